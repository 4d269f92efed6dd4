"""The ways of writing numbers and dates, each with its way back to the standard spelling."""

import datetime
import re
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# Null in a column of numbers, dates or truth values. Among other text they are text.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "\\N")
SPACES = " \t\u00a0"


def tidied(cells: pa.Array) -> pa.Array:
    """The cells without spaces around them, and null where they say that a value is missing."""
    trimmed = pc.utf8_trim(cells, SPACES)
    missing = pc.is_in(trimmed, pa.array(MISSING))
    return pc.if_else(missing, None, trimmed) if missing.true_count else trimmed


def without(values: pa.Array, positions: list[int]) -> pa.Array:
    """With null at these positions."""
    mask = np.zeros(len(values), bool)
    mask[positions] = True
    return pc.if_else(mask, None, values) if positions else values


def matches(values: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(values, f"^(?:{pattern})$")


def all_match(values: pa.Array, pattern: str) -> bool:
    return not matches(values, pattern).false_count


class Notation(Protocol):
    name: str

    def fits(self, value: str) -> bool:
        """A quick test of one value, which saves looking at a whole column."""

    def standardised(self, values: pa.Array) -> pa.Array:
        """The values as Arrow's cast takes them, and null for those in another notation."""


class Truth:
    name = "truth"

    def fits(self, value: str) -> bool:
        return value.lower() in ("true", "false")

    def standardised(self, values: pa.Array) -> pa.Array:
        return pc.if_else(matches(values, "(?i:true|false)"), values, None)


class Number:
    """Numbers with one decimal mark. A leading zero, or a plus on an integer, makes a code."""

    def __init__(self, mark: str, thousands: str) -> None:
        self.name = self.mark = mark
        self.grouping = f"[{thousands} '\u00a0\u202f\u2019]"
        self.plain = self._pattern("(?:0|[1-9][0-9]*)")
        self._any = self._pattern(
            f"(?:0|[1-9][0-9]*|[1-9][0-9]{{0,2}}(?:{self.grouping}[0-9]{{3}})+)"
        )
        self._compiled = re.compile(self._any)

    def _pattern(self, whole: str) -> str:
        mark, exponent = f"[{self.mark}]", "(?:[eE][-+]?[0-9]+)"
        fraction = f"(?:{whole}{mark}[0-9]*|{mark}[0-9]+){exponent}?"
        return f"-?{whole}|[-+]?(?:{fraction}|{whole}{exponent}|(?i:nan|inf|infinity))"

    def fits(self, value: str) -> bool:
        return self._compiled.fullmatch(value) is not None

    def standardised(self, values: pa.Array) -> pa.Array:
        if not all_match(values, self.plain):
            fitting = pc.if_else(matches(values, self._any), values, None)
            values = pc.replace_substring_regex(fitting, self.grouping, "")
        return values if self.mark == "." else pc.replace_substring(values, self.mark, ".")


_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    name[:length]: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for length in (3, 4, 9)
}
_YEAR, _MONTH, _DAY = r"(?P<year>\d{4})", r"(?P<month>\d\d?)", r"(?P<day>\d\d?)"
_NAMED_MONTH = r"(?P<month>[a-z]{3,9})\.?"
_TIME = (
    r"(?:(?:T|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?P<fraction>\.\d{1,9})?)?"
    r"(?: ?(?P<half>[ap]m))?(?: ?(?P<zone>Z|UTC|[-+][01]\d(?::?[0-5]\d)?))?)?"
)
_ISO = r"[1-9]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[-+][01]\d:[0-5]\d)?)?"


def _iso_text(parts: dict[str, str]) -> str:
    """Raises ValueError or KeyError if there is no such day or time."""
    month = int(parts["month"]) if parts["month"].isdigit() else _MONTHS[parts["month"].lower()]
    day = datetime.date(int(parts["year"]), month, int(parts["day"]))
    if not parts["hour"]:
        return day.isoformat()
    hour = int(parts["hour"])
    if parts["half"]:
        if hour > 12:
            raise ValueError
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    time = datetime.time(hour, int(parts["minute"]), int(parts["second"] or 0))
    zone = parts["zone"].replace(":", "")
    zone = "Z" if zone.isalpha() else zone and f"{zone[:3]}:{zone[3:] or '00'}"
    return f"{day} {time}{parts['fraction']}{zone}"


class Date:
    """Dates, with or without a time. A year of two digits is not taken: its century is a guess."""

    def __init__(self, name: str, *patterns: str) -> None:
        self.name = name
        self._patterns = [re.compile(p + _TIME, re.IGNORECASE | re.ASCII) for p in patterns]

    def _standardised(self, value: str) -> str | None:
        for pattern in self._patterns:
            if match := pattern.fullmatch(value):
                try:
                    return _iso_text(match.groupdict(""))
                except (ValueError, KeyError):
                    break
        return None

    def fits(self, value: str) -> bool:
        return self._standardised(value) is not None

    def standardised(self, values: pa.Array) -> pa.Array:
        if self is CLEAR_DATE and all_match(values, _ISO):
            # The fraction is left out so that one unit serves for every year.
            seconds = pc.utf8_slice_codeunits(values, 0, len("2000-01-01 00:00:00"))
            return without(values, uncastable(seconds, pa.timestamp("s")))
        encoded = values.dictionary_encode()
        distinct = list(map(self._standardised, encoded.dictionary.to_pylist()))
        return pa.array(distinct, pa.string()).take(encoded.indices)


TRUTH = Truth()
POINT, COMMA = Number(".", ","), Number(",", ".")
CLEAR_DATE = Date(
    "date",
    rf"{_YEAR}(?P<gap>[-/.]){_MONTH}(?P=gap){_DAY}",
    rf"{_DAY}[- /]{_NAMED_MONTH}[- /]{_YEAR}",
    rf"{_NAMED_MONTH} {_DAY},? {_YEAR}",
)
DAY_FIRST = Date("day first", rf"{_DAY}(?P<gap>[-/.]){_MONTH}(?P=gap){_YEAR}")
MONTH_FIRST = Date("month first", rf"{_MONTH}(?P<gap>[-/.]){_DAY}(?P=gap){_YEAR}")

NUMBERS = (POINT, COMMA)
DATES = (CLEAR_DATE, DAY_FIRST, MONTH_FIRST)
NOTATIONS: dict[str, Notation] = {TRUTH.name: TRUTH}
NOTATIONS.update((notation.name, notation) for notation in NUMBERS)
NOTATIONS.update((notation.name, notation) for notation in DATES)


def notations_for(kind: pa.DataType) -> tuple[Notation, ...]:
    """The notations in which a declared type may be written."""
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return NUMBERS
    return DATES if pa.types.is_date(kind) or pa.types.is_timestamp(kind) else ()


def uncastable(values: pa.Array, kind: pa.DataType, first: int = 0) -> list[int]:
    """The positions of the values that Arrow cannot cast, found by halving."""
    try:
        values.cast(kind)
        return []
    except pa.ArrowInvalid:
        half = len(values) // 2
        if not half:
            return [first]
        return uncastable(values[:half], kind, first) + uncastable(
            values[half:], kind, first + half
        )
