"""Dates and times from text."""

import _strptime  # type: ignore[import-not-found]
import re
import sys
from datetime import date, datetime

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.date_formatting import MONTHS, NAMED, names_are_english
from raypipe.compiler.runtime.dates import (
    DAY,
    SECOND,
    Date,
    DateTime,
    checked_clock,
    checked_days,
)
from raypipe.compiler.runtime.declaring import at_each_compile, implements, separate
from raypipe.compiler.runtime.json_scanning import byte_at
from raypipe.compiler.runtime.primitives import Bytes
from raypipe.compiler.runtime.regex.calls import first_match
from raypipe.compiler.runtime.regex.matches import Pattern, group_names, group_of

_NAIVE = -(2**31)
_SHORT_MONTHS = p.utf8("".join(month[:3].lower() for month in MONTHS) + " " * 5)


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
    micros, unit = 0, SECOND
    while _is_digit(data, at):
        unit //= 10
        micros, at = micros + unit * (data[at] & 15), at + 1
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


@at_each_compile
def _pattern(form: str) -> Pattern:
    """Python's own, whose groups are named by the letters of the directives."""
    letters = set(re.findall("%(.?)", form, re.DOTALL))
    zone = "z" if "z" in letters else "Z"  # Both together give a zone with a name.
    if unknown := letters - set("YmdHMSfyIFT%" + zone + NAMED * names_are_english()):
        raise NotImplementedError(f"%{min(unknown)} in a format")
    if sys.version_info >= (3, 13) and "d" in letters and not letters & set("YyF"):
        raise NotImplementedError("a day with no year, which Python warns of")
    try:
        pattern: Pattern = _strptime.TimeRE().compile(form)
    except (re.error, KeyError, ValueError) as error:
        raise NotImplementedError("a format that is not valid") from error
    return pattern


@separate
def _number(text: str) -> int:
    """Of digits, and perhaps a space before them."""
    data, number, at = p.utf8(text), 0, 0
    while at < len(data):
        if data[at] >= 0x80:  # Python takes the digits of any script.
            p.decline()
        number, at = 10 * number + (data[at] & 15), at + 1
    return number


def _month(name: Bytes) -> int:
    start, month = (name[0] | name[1] << 8 | name[2] << 16) | 0x202020, 1
    while p.word(_SHORT_MONTHS, 3 * month - 3) & 0xFFFFFF != start:
        month += 1
    return month


@implements(datetime.strptime)
def _strptime_datetime(text: str, form: str, /) -> DateTime:
    match = first_match(_pattern(form), text, "match")
    if match is None or match.marks[1] != len(p.utf8(text)):
        raise ValueError
    year, month, day, hour, minute, second, microsecond = 1900, 1, 1, 0, 0, 0, 0
    offset, is_of_twelve, is_afternoon = None, False, False
    for letter in p.unrolled(group_names(match.pattern)):
        field = group_of(match, letter)
        # Python finds no name for a letter that only folds to ASCII.
        if letter in NAMED and not field.isascii():
            p.decline()
        if letter == "Y":
            year = _number(field)
        elif letter == "y":
            year = (_number(field) + 31) % 100 + 1969
        elif letter == "m":
            month = _number(field)
        elif letter in "bB":
            month = _month(p.utf8(field))
        elif letter == "d":
            day = _number(field)
        elif letter in "HI":
            hour, is_of_twelve = _number(field), letter == "I"
        elif letter == "p":
            is_afternoon = p.utf8(field)[0] | 0x20 == ord("p")
        elif letter == "M":
            minute = _number(field)
        elif letter == "S":
            second = _number(field)
        elif letter == "f":
            microsecond = _fraction(p.utf8(field), 0)[0]
        elif letter == "z":
            offset = _offset(p.utf8(field))
    if is_of_twelve:
        hour = hour % 12 + (12 if is_afternoon else 0)
    days = checked_days(year, month, day)
    return DateTime(days * DAY + checked_clock(hour, minute, second, microsecond), offset)
