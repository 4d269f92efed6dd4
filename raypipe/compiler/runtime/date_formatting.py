"""Dates, times and durations as text."""

import re
import sys
import time
from datetime import date, datetime, timedelta

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.dates import (
    DAY,
    Date,
    DateTime,
    TimeDelta,
    civil,
    clock,
    days_from_civil,
    iso_week,
    weekday_of,
)
from raypipe.compiler.runtime.declaring import (
    at_compile_time,
    at_each_compile,
    implements,
    separate,
)
from raypipe.compiler.runtime.primitives import Bytes

MONTHS = "January February March April May June July August September October November December"
WEEKDAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
NAMED = "aAbBp"  # The directives whose text is the locale's.
SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%D": "%m/%d/%y", "%R": "%H:%M"}

# A layout is UTF-8 in which each directive is two bytes: one that UTF-8 lacks, and then its letter.
_PADDED, _UNPADDED = 0xFF, 0xFE
_NUMBERS = "YmdHMSfyIjuwGVUW"
# Of our own: a year of four digits, milliseconds, a fraction unless it is 0, an offset with colons.
_OURS = "4L.:"
_MOST_BYTES = 9
_NAME_BYTES = 10
_NAMES = p.utf8("".join(name.ljust(_NAME_BYTES) for name in f"{MONTHS} {WEEKDAYS} AM PM".split()))
_CLOCKS = {
    "auto": "%H:%M:%S%.",
    "hours": "%H",
    "minutes": "%H:%M",
    "seconds": "%H:%M:%S",
    "milliseconds": "%H:%M:%S.%L",
    "microseconds": "%H:%M:%S.%f",
}


@at_each_compile
def names_are_english() -> bool:
    moments = [(2001, month, 1, 2 * month - 1, 0, 0, month % 7, 1, 0) for month in range(1, 13)]
    for moment in moments:
        month, weekday = MONTHS.split()[moment[1] - 1], WEEKDAYS.split()[moment[6]]
        half = "AM" if moment[3] < 12 else "PM"
        if time.strftime("%B%b%A%a%p", moment) != month + month[:3] + weekday + weekday[:3] + half:
            return False
    return True


def _layout(form: str, letters: str) -> bytes:
    layout = b""
    for index, piece in enumerate(re.split(r"(%-?.?)", form, flags=re.DOTALL)):
        if index % 2 == 0 and not re.search("[\0\ud800-\udfff]", piece):
            layout += piece.encode()
        elif piece == "%%":
            layout += b"%"
        elif piece in SHORTHANDS:
            layout += _layout(SHORTHANDS[piece], letters)
        elif len(piece) == 2 and piece[0] == "%" and piece[1] in letters:
            layout += bytes([_PADDED, ord(piece[1])])
        elif re.fullmatch("%-[mdHMSIj]", piece) and sys.platform in ("linux", "darwin"):
            layout += bytes([_UNPADDED, ord(piece[2])])
        else:
            raise NotImplementedError(f"{piece!r} in a format")
    return layout


@at_compile_time
def _users_layout(form: str, is_english: bool) -> Bytes:
    return np.frombuffer(_layout(form, _NUMBERS + "zZ" + NAMED * is_english), np.uint8)


@at_compile_time
def _own_layout(form: str) -> Bytes:
    return np.frombuffer(_layout(form, _NUMBERS + _OURS), np.uint8)


@at_compile_time
def _iso_layout(separator: str | None, timespec: str) -> Bytes:
    form = "%4-%m-%d"
    if separator is not None:
        if len(separator) != 1 or timespec not in _CLOCKS:
            raise NotImplementedError("these arguments of isoformat")
        form += separator.replace("%", "%%") + _CLOCKS[timespec] + "%:"
    return _own_layout(form)


def _put_digits(out: Bytes, size: int, number: int, width: int) -> int:
    for index in range(width):
        out[size + width - 1 - index] = ord("0") + number % 10
        number //= 10
    return size + width


@separate
def _put_offset(out: Bytes, size: int, offset: int, letter: int) -> int:
    if letter == ord("Z"):
        p.copy(out, size, p.utf8("UTC"))
        size += 3
        if offset == 0:
            return size
    if offset % 60:
        p.decline()
    out[size] = ord("-") if offset < 0 else ord("+")
    size = _put_digits(out, size + 1, abs(offset) // 3600, 2)
    if letter != ord("z"):
        out[size] = ord(":")
        size += 1
    return _put_digits(out, size, abs(offset) // 60 % 60, 2)


@separate
def _rare_number(days: int, year: int, letter: int) -> tuple[int, int]:
    """And its width."""
    weekday, passed = weekday_of(days), days - days_from_civil(year, 1, 1)
    if letter == ord("j"):
        return passed + 1, 3
    if letter == ord("u") or letter == ord("w"):
        return (weekday + 1 if letter == ord("u") else (weekday + 1) % 7), 1
    if letter == ord("U") or letter == ord("W"):
        return (passed + 7 - (weekday if letter == ord("W") else (weekday + 1) % 7)) // 7, 2
    year, week = iso_week(days)
    if year < 1000:
        p.decline()
    return (year, 4) if letter == ord("G") else (week, 2)


@separate
def _written(value: DateTime, layout: Bytes) -> str:
    days = value.micros // DAY
    year, month, day = civil(days)
    hour, minute, second, microsecond = clock(value.micros)
    out = p.new_array(np.uint8, _MOST_BYTES * len(layout))
    at, size, is_ascii = 0, 0, True
    while at < len(layout):
        style = layout[at]
        if style < _UNPADDED:
            out[size] = style
            at, size, is_ascii = at + 1, size + 1, is_ascii and style < 0x80
            continue
        letter, number, width = layout[at + 1], 0, 2
        at += 2
        if letter == ord("Y") or letter == ord("4"):
            # Systems differ in how they pad an early year.
            if year < 1000 and letter == ord("Y"):
                p.decline()
            number, width = year, 4
        elif letter == ord("m"):
            number = month
        elif letter == ord("d"):
            number = day
        elif letter == ord("H"):
            number = hour
        elif letter == ord("M"):
            number = minute
        elif letter == ord("S"):
            number = second
        elif letter == ord("y"):
            number = year
        elif letter == ord("I"):
            number = (hour + 11) % 12 + 1
        elif letter == ord("f"):
            number, width = microsecond, 6
        elif letter == ord("L"):
            number, width = microsecond // 1000, 3
        elif letter == ord("."):
            if microsecond == 0:
                continue
            out[size] = letter
            size, number, width = size + 1, microsecond, 6
        elif letter == ord(":") or letter | 0x20 == ord("z"):
            if value.offset is not None:
                size = _put_offset(out, size, value.offset, letter)
            continue
        elif letter | 0x20 == ord("a") or letter | 0x20 == ord("b") or letter == ord("p"):
            name = 12 + weekday_of(days) if letter | 0x20 == ord("a") else month - 1
            name = _NAME_BYTES * (19 + hour // 12 if letter == ord("p") else name)
            stop = p.find_byte(_NAMES, ord(" "), name)
            stop = min(stop, name + 3) if letter >= ord("a") else stop
            p.copy(out, size, p.part(_NAMES, name, stop))
            size += stop - name
            continue
        else:
            number, width = _rare_number(days, year, letter)
        if style == _UNPADDED:
            width = 1 if number < 10 else 2 if number < 100 else 3
        size = _put_digits(out, size, number, width)
    return p.text_of(p.part(out, 0, size), is_ascii)


def _as_time(value: Date | DateTime) -> DateTime:
    return DateTime(value.days * DAY, None) if isinstance(value, Date) else value


@implements(date.strftime)
def _strftime(value: Date | DateTime, /, format: str) -> str:
    return _written(_as_time(value), _users_layout(format, names_are_english()))


@implements(date.__format__)
def _format(value: Date | DateTime, spec: str, /) -> str:
    return _strftime(value, spec) if spec else str(value)


@implements(date.isoformat, date.__str__)
def _date_text(value: Date, /) -> str:
    return _written(_as_time(value), _iso_layout(None, ""))


@implements(datetime.isoformat)
def _isoformat(value: DateTime, /, sep: str = "T", timespec: str = "auto") -> str:
    return _written(value, _iso_layout(sep, timespec))


@implements(datetime.__str__)
def _time_text(value: DateTime, /) -> str:
    return _isoformat(value, " ")


@implements(timedelta.__str__)
def _duration_text(value: TimeDelta, /) -> str:
    days = value.micros // DAY
    rest = _written(DateTime(value.micros % DAY, None), _own_layout("%-H:%M:%S%."))
    return rest if days == 0 else f"{days} {'day' if abs(days) == 1 else 'days'}, {rest}"
