"""Dates and times from text."""

import _strptime  # type: ignore[import-not-found]
import re
import sys
from datetime import date, datetime

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.date_formatting import MONTHS, NAMED, names_are_english
from raypipe.compiler.runtime.dates import (
    DAY,
    Date,
    DateTime,
    checked_clock,
    checked_days,
)
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.json_scanning import byte_at
from raypipe.compiler.runtime.primitives import Bytes, Ints
from raypipe.compiler.runtime.regex.calls import first_match
from raypipe.compiler.runtime.regex.matches import Pattern

_NAIVE = -(2**31)
_SHORT_MONTHS = p.utf8("".join(f" {month[:3].lower()}" for month in MONTHS.split()) + "    ")


def _is_digit(data: Bytes, at: int) -> bool:
    return p.below(byte_at(data, at) - ord("0"), 10)


@separate
def _two_digits(data: Bytes, at: int) -> int:
    """Or -1."""
    if not (_is_digit(data, at) and _is_digit(data, at + 1)):
        return -1
    return int((data[at] & 15) * 10 + (data[at + 1] & 15))


@separate
def _fraction(data: Bytes, at: int) -> tuple[int, int]:
    """In microseconds, and where its digits end."""
    micros = 0
    for _ in range(6):
        micros *= 10
        if _is_digit(data, at):
            micros += data[at] & 15
            at += 1
    while _is_digit(data, at):
        at += 1
    return micros, at


@separate
def _offset(data: Bytes) -> int:
    """The seconds of Z, +HH, +HHMM or +HH:MM. It declines the rest."""
    sign = byte_at(data, 0)
    if sign == ord("Z") and len(data) == 1:
        return 0
    hours, minutes = _two_digits(data, 1), -1
    if len(data) == 3:
        minutes = 0
    elif len(data) == 5 or (len(data) == 6 and data[3] == ord(":")):
        minutes = _two_digits(data, len(data) - 2)
    if not ((sign == ord("+") or sign == ord("-")) and 0 <= hours < 24 and 0 <= minutes < 60):
        p.decline()
    return (hours * 60 + minutes) * (60 if sign == ord("+") else -60)


@separate
def _iso_days(data: Bytes) -> tuple[int, int]:
    """The date that the text starts with, and where that ends."""
    century, year = _two_digits(data, 0), _two_digits(data, 2)
    if century < 0 or year < 0:
        raise ValueError
    dash = 1 if byte_at(data, 4) == ord("-") else 0
    if byte_at(data, 4 + dash) == ord("W"):
        p.decline()
    month, day = _two_digits(data, 4 + dash), _two_digits(data, 6 + 2 * dash)
    if dash and byte_at(data, 7) != ord("-"):
        raise ValueError
    return checked_days(100 * century + year, month, day), 8 + 2 * dash


@implements(date.fromisoformat)
def _iso_date(text: str, /) -> Date:
    days, end = _iso_days(p.utf8(text))
    if end == len(p.utf8(text)):
        return Date(days)
    if len(p.utf8(text)) == 10:  # Python overlooks what follows YYYYMMDD.
        p.decline()
    raise ValueError


@separate
def _iso_time(data: Bytes) -> tuple[int, int]:
    days, at = _iso_days(data)
    if at == len(data):
        return days * DAY, _NAIVE
    hour, minute, second, microsecond = _two_digits(data, at + 1), 0, 0, 0
    # Versions differ on hour 24, and on much that is malformed.
    if data[at] >= 0x80 or hour < 0 or hour == 24:
        p.decline()
    at += 3
    step = 3 if byte_at(data, at) == ord(":") else 2
    if step == 3 or _is_digit(data, at):
        at += step
        minute = _two_digits(data, at - 2)
        if byte_at(data, at) == ord(":") if step == 3 else _is_digit(data, at):
            at += step
            second = _two_digits(data, at - 2)
            if byte_at(data, at) | 2 == ord(".") and _is_digit(data, at + 1):  # Or a comma.
                microsecond, at = _fraction(data, at + 1)
    if minute < 0 or second < 0:
        p.decline()
    offset = _NAIVE if at == len(data) else _offset(p.part(data, at, len(data)))
    return days * DAY + checked_clock(hour, minute, second, microsecond), offset


@implements(datetime.fromisoformat)
def _iso_datetime(text: str, /) -> DateTime:
    micros, offset = _iso_time(p.utf8(text))
    return DateTime(micros, None if offset == _NAIVE else offset)


@at_compile_time
def _plan(form: str, is_english: bool) -> tuple[Pattern, Bytes, bool]:
    """Python's own pattern for a format, the letter of each group, and whether it has an offset."""
    letters = set(re.findall("%(.?)", form, re.DOTALL))
    if unknown := letters - set("YmdHMSfyIzFT%" + NAMED * is_english):
        raise NotImplementedError(f"%{min(unknown)} in a format")
    if sys.version_info >= (3, 13) and "d" in letters and not letters & set("YyF"):
        raise NotImplementedError("a day with no year, which Python warns of")
    try:
        pattern = _strptime.TimeRE().compile(form)
    except (re.error, KeyError, ValueError) as error:
        raise NotImplementedError("a format that is not valid") from error
    names = {group: name for name, group in pattern.groupindex.items()}
    groups = "".join(names.get(group, " ")[0] for group in range(pattern.groups + 1))
    return pattern, p.utf8(groups), "z" in letters


@separate
def _assembled(data: Bytes, marks: Ints, letters: Bytes) -> tuple[int, int]:
    if marks[1] != len(data):
        raise ValueError
    year, month, day, hour, minute, second, microsecond = 1900, 1, 1, 0, 0, 0, 0
    offset, is_of_twelve, is_afternoon = _NAIVE, False, False
    for group in range(1, len(letters)):
        letter = letters[group]
        if letter == ord(" "):
            continue
        field = p.part(data, marks[2 * group], marks[2 * group + 1])
        number = 0
        for index in range(len(field)):
            # Python takes the digits of any script, and letters that fold to ASCII.
            if field[index] >= 0x80:
                p.decline()
            number = 10 * number + (field[index] & 15)
        if letter == ord("Y"):
            year = number
        elif letter == ord("m"):
            month = number
        elif letter == ord("d"):
            day = number
        elif letter == ord("H") or letter == ord("I"):
            hour, is_of_twelve = number, letter == ord("I")
        elif letter == ord("M"):
            minute = number
        elif letter == ord("S"):
            second = number
        elif letter == ord("y"):
            year = number + (2000 if number <= 68 else 1900)
        elif letter == ord("f"):
            microsecond = _fraction(field, 0)[0]
        elif letter == ord("p"):
            is_afternoon = field[0] | 0x20 == ord("p")
        elif letter == ord("z"):
            offset = _offset(field)
        elif letter | 0x20 == ord("b"):
            name = (field[0] << 8 | field[1] << 16 | field[2] << 24) | 0x20202020
            month = 1
            while p.word(_SHORT_MONTHS, 4 * month - 4) & 0xFFFFFFFF != name:
                month += 1
    if is_of_twelve:
        hour = hour % 12 + (12 if is_afternoon else 0)
    days = checked_days(year, month, day)
    return days * DAY + checked_clock(hour, minute, second, microsecond), offset


@implements(datetime.strptime)
def _strptime_datetime(text: str, form: str, /) -> DateTime:
    pattern, letters, has_offset = _plan(form, names_are_english())
    match = first_match(pattern, text, "match")
    if match is None:
        raise ValueError
    micros, offset = _assembled(p.utf8(text), match.marks, letters)
    return DateTime(micros, offset if has_offset else None)
