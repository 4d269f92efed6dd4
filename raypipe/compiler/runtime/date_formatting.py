"""Dates, times and durations as text."""

import re
import sys
from collections.abc import Callable
from datetime import date, datetime, time
from time import strftime

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.dates import (
    DAY,
    Date,
    DateTime,
    TimeDelta,
    TimeOfDay,
    civil,
    clock,
    days_from_civil,
    days_of,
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

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
NAMED = "aAbBp"  # The directives whose text is the locale's.

_WEEKDAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%D": "%m/%d/%y", "%R": "%H:%M"}
_UNNAMED = "YmdHMSfyIjuwGVUWzZ"
_UNPADDED = "|%-[mdHMSIj]" if sys.platform in ("linux", "darwin") else ""
# With our own: a year of four digits, milliseconds, a fraction unless 0, an offset with a colon.
_ISO = _UNNAMED + "4L.:"
_MOST_BYTES = 9  # Of a directive's text.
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
        month, weekday = MONTHS[moment[1] - 1], _WEEKDAYS[moment[6]]
        half = "AM" if moment[3] < 12 else "PM"
        if strftime("%B%b%A%a%p", moment) != month + month[:3] + weekday + weekday[:3] + half:
            return False
    return True


def _pieces(form: str, letters: str) -> list[tuple[str, str]]:
    """The letter and the text of each directive. Plain text has no letter."""
    pieces = []
    for piece in re.findall(r"%-?.?|[^%]+", form, re.DOTALL):
        if piece in _SHORTHANDS:
            pieces += _pieces(_SHORTHANDS[piece], letters)
        elif re.fullmatch(f"%[{letters}]{_UNPADDED}", piece):
            pieces.append((piece[-1], piece))
        elif re.fullmatch("%%|[^%\0\ud800-\udfff]+", piece):
            pieces.append(("", piece.removeprefix("%")))
        else:
            raise NotImplementedError(f"{piece!r} in a format")
    return pieces


@at_compile_time
def _writer(form: str, letters: str) -> Callable[[DateTime], str]:
    """A function with the code for just this format."""
    pieces = _pieces(form, letters)
    room, is_ascii = len(form.encode()) + _MOST_BYTES * len(pieces), form.isascii()

    @separate
    def write(value: DateTime) -> str:
        out, size = p.new_array(np.uint8, room), 0
        day, hours = civil(value.micros // DAY), clock(value.micros)
        for letter, text in p.unrolled(pieces):
            if not letter:
                size = _put_text(out, size, text)
            elif letter in "zZ:":
                if value.offset is not None:
                    size = _put_offset(out, size, value.offset, letter)
            elif letter in NAMED:
                size = _put_text(out, size, _name(letter, days_of(value), day[1], hours[0]))
            elif letter == ".":
                if hours[3]:
                    size = _put_digits(out, _put_text(out, size, "."), hours[3], 6)
            else:
                number, width = _number(letter, days_of(value), day, hours)
                if "-" in text:
                    width = 1 if number < 10 else 2 if number < 100 else 3
                size = _put_digits(out, size, number, width)
        return p.text_of(p.part(out, 0, size), is_ascii)

    return write


def _put_text(out: Bytes, size: int, text: str) -> int:
    p.copy(out, size, p.utf8(text))
    return size + len(p.utf8(text))


@separate
def _put_digits(out: Bytes, size: int, number: int, width: int) -> int:
    at = size + width
    number &= 0xFFFFFF  # It tells the optimizer that this is not negative.
    while at > size:
        at -= 1
        out[at] = ord("0") + number % 10
        number //= 10
    return size + width


def _put_offset(out: Bytes, size: int, offset: int, letter: str) -> int:
    if letter == "Z":
        size = _put_text(out, size, "UTC")
        if offset == 0:
            return size
    if offset % 60:
        p.decline()
    out[size] = ord("-") if offset < 0 else ord("+")
    minutes = max(offset, -offset) // 60
    size = _put_digits(out, size + 1, minutes // 60, 2)
    return _put_digits(out, size if letter == "z" else _put_text(out, size, ":"), minutes % 60, 2)


def _name(letter: str, days: int, month: int, hour: int) -> str:
    if letter == "p":
        return "AM" if hour < 12 else "PM"
    name = _WEEKDAYS[weekday_of(days)] if letter in "aA" else MONTHS[month - 1]
    return name if letter in "AB" else p.text_of(p.part(p.utf8(name), 0, 3), True)


def _number(
    letter: str, days: int, day: tuple[int, ...], hours: tuple[int, ...]
) -> tuple[int, int]:
    """And its width."""
    if letter in "YG":
        year = day[0] if letter == "Y" else iso_week(days)[0]
        return year if year >= 1000 else p.decline(), 4  # Systems differ in how they pad it.
    if letter == "4":
        return day[0], 4
    if letter in "ymd":
        return day["ymd".index(letter)], 2
    if letter in "HMS":
        return hours["HMS".index(letter)], 2
    if letter in "fL":
        return (hours[3], 6) if letter == "f" else (hours[3] // 1000, 3)
    if letter in "IV":
        return (hours[0] + 11) % 12 + 1 if letter == "I" else iso_week(days)[1], 2
    weekday = (weekday_of(days) + 1) % 7 if letter in "wU" else weekday_of(days)
    if letter in "uw":
        return weekday + 1 if letter == "u" else weekday, 1
    passed = days - days_from_civil(day[0], 1, 1)
    return (passed + 1, 3) if letter == "j" else ((passed + 7 - weekday) // 7, 2)


@at_compile_time
def _iso_form(separator: str, timespec: str) -> str:
    if len(separator) != 1 or timespec not in _CLOCKS:
        raise NotImplementedError("these arguments of isoformat")
    return f"%4-%m-%d{separator.replace('%', '%%')}{_CLOCKS[timespec]}%:"


def _as_time(value: Date | DateTime | TimeOfDay) -> DateTime:
    if isinstance(value, TimeOfDay):
        return DateTime(days_from_civil(1900, 1, 1) * DAY + value.micros, None)
    return DateTime(value.days * DAY, None) if isinstance(value, Date) else value


@implements(date.strftime, time.strftime)
def _strftime(value: Date | DateTime | TimeOfDay, /, format: str) -> str:
    return _writer(format, _UNNAMED + NAMED if names_are_english() else _UNNAMED)(_as_time(value))


@implements(format)
def _format(value: Date | DateTime | TimeOfDay, spec: str = "", /) -> str:
    return _strftime(value, spec) if spec else str(value)


@implements(date.isoformat, str)
def _date_text(value: Date, /) -> str:
    return _writer("%4-%m-%d", _ISO)(_as_time(value))


@implements(datetime.isoformat)
def _isoformat(value: DateTime, /, sep: str = "T", timespec: str = "auto") -> str:
    return _writer(_iso_form(sep, timespec), _ISO)(value)


@implements(str)
def _time_text(value: DateTime, /) -> str:
    return _isoformat(value, " ")


@implements(time.isoformat)
def _clock_isoformat(value: TimeOfDay, /, timespec: str = "auto") -> str:
    return _writer(_CLOCKS[timespec], _ISO)(_as_time(value))


@implements(str)
def _clock_text(value: TimeOfDay, /) -> str:
    return _clock_isoformat(value)


@implements(str)
def _duration_text(value: TimeDelta, /) -> str:
    days = value.micros // DAY
    rest = _writer("%-H:%M:%S%.", _ISO)(DateTime(value.micros % DAY, None))
    return rest if days == 0 else f"{days} {'day' if abs(days) == 1 else 'days'}, {rest}"


@implements(format)
def _format_duration(value: TimeDelta, spec: str = "", /) -> str:
    return p.decline() if spec else _duration_text(value)
