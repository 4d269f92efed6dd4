"""CSV cells that are plain numbers or dates, told from the others.

Each such cell has a form, which is all that its column's type could depend on: whether a number has
a sign or a point, say. Any other cell has the form 0.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate, guarded
from raypipe.compiler.native import native
from raypipe.compiler.readers.spans import PADDING, array_of, padded
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.dates import is_valid_date
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.digit_runs import digit_count, digit_value, digits
from raypipe.compiler.runtime.parsing import decimal_float
from raypipe.compiler.runtime.primitives import Bytes, Int32s, Ints
from raypipe.data import columns as cols

# The bits of a number's form. 1.234 could be a thousand, and a long one may not survive as a float.
_PLAIN, _NEGATIVE, _HAS_POINT, _LIKE_THOUSANDS, _IS_LONG = 1, 2, 4, 8, 16
_SHORT_BYTES = 15
_FORMS = 256
_ZERO = ord("0")
_MOMENT = b"0000-00-00 00:00:00.000000000"
_DAY_BYTES, _SECOND_BYTES = len("0000-00-00"), len("0000-00-00 00:00:00")
_UTC = b"+00:00"
_UTC_WORD = int.from_bytes(_UTC, "little")


class Forms(NamedTuple):
    each: Bytes
    firsts: Ints  # the first cell of each form, or -1


@separate
def _long_number(data: Bytes, at: int, stop: int) -> tuple[int, int]:
    """The digits of a number with no sign, or -1, and how many follow its point."""
    value, point = digits(data, at, stop, 0)
    end = point
    if point + 1 < stop and data[point] == ord("."):
        value, end = digits(data, point + 1, stop, value)
    is_plain = end == stop and (point == at + 1 or (point > at and data[at] != _ZERO))
    return value if is_plain else -1, max(end - point - 1, 0)


@separate
def _read_numbers(
    data: Bytes, offsets: Int32s, forms: Bytes, firsts: Ints, values: Ints, as_floats: bool
) -> int:
    for row in range(len(forms)):
        start, stop = offsets[row], offsets[row + 1]
        size, word = stop - start, p.word(data, start)
        sign = form = places = 0
        if 0 < size <= digit_count(word) and (size == 1 or word & 0xFF != _ZERO):
            form, value = _PLAIN, digit_value(word, size)
        elif size:
            sign = 1 if word & 0xFF == ord("-") else 0
            value, places = _long_number(data, start + sign, stop)
            if value >= 0:
                form = _PLAIN | sign * _NEGATIVE | (_HAS_POINT if places else 0)
                form |= _LIKE_THOUSANDS if places == 3 and 1000 <= value < 1000_000 else 0
                form |= _IS_LONG if size > _SHORT_BYTES else 0
        else:
            value = 0
        if as_floats and form:
            real = decimal_float(value, -places)
            form, values[row] = form if real == real else 0, p.float_bits(real) | sign << 63
        else:
            values[row] = -value if sign else value
        forms[row] = form
        if firsts[form] < 0:
            firsts[form] = row
    return 0


def _pair(data: Bytes, at: int) -> int:
    return 10 * data[at] + data[at + 1] - 11 * _ZERO  # type: ignore[no-any-return]


@separate
def _date_form(cell: Bytes) -> int:
    size, zone = len(cell), 0
    if size > _SECOND_BYTES and cell[size - 1] == ord("Z"):
        zone = 1
    elif size > _SECOND_BYTES and p.word(cell, size - 8) >> 16 == _UTC_WORD:
        zone = len(_UTC)
    size -= zone
    is_timed = size == _SECOND_BYTES or _SECOND_BYTES + 1 < size <= len(_MOMENT)
    if not is_timed and len(cell) != _DAY_BYTES:
        return 0
    for at in range(size):
        is_due = p.below(cell[at] - _MOMENT[at], 10 if _MOMENT[at] == _ZERO else 1)
        if not is_due and (at != _DAY_BYTES or cell[at] != ord("T")):
            return 0
    year = 100 * _pair(cell, 0) + _pair(cell, 2)
    # Nanoseconds can be counted only for these years.
    if not (1678 <= year < 2262 and is_valid_date(year, _pair(cell, 5), _pair(cell, 8))):
        return 0
    if is_timed and (_pair(cell, 11) > 23 or cell[14] > ord("5") or cell[17] > ord("5")):
        return 0
    return 2 * size + (1 if zone else 0)


@separate
def _read_dates(data: Bytes, offsets: Int32s, forms: Bytes, firsts: Ints) -> int:
    for row in range(len(forms)):
        form = forms[row] = _date_form(p.part(data, offsets[row], offsets[row + 1]))
        if firsts[form] < 0:
            firsts[form] = row
    return 0


def _prepared(cells: pa.Array) -> tuple[Bytes, Int32s, Bytes, Ints]:
    """For cells whose nulls have no text, as a CSV parser's have not."""
    _, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    text = np.frombuffer(data or b"", np.uint8)
    text = text if len(text) >= bounds[-1] + PADDING else padded(text)
    return guarded(text), guarded(bounds), allocate(len(cells)), guarded(np.full(_FORMS, -1))


def _numbers(cells: pa.Array, as_floats: bool) -> tuple[Forms, Ints]:
    """The forms, and the bits of each number. As an integer, one with a point has no value."""
    given, values = _prepared(cells), allocate(len(cells), np.int64)
    native(_read_numbers)(*given, values, as_floats)
    return Forms(*given[2:]), values


def _dates(cells: pa.Array) -> Forms:
    """The forms of valid ISO dates and times, with no zone or in UTC."""
    given = _prepared(cells)
    native(_read_dates)(*given)
    return Forms(*given[2:])


def _cast(array: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        return array if array.type == kind else array.cast(kind)
    except pa.ArrowInvalid:
        return None


def plain_values(cells: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Ints] | None:
    """The plain cells in this type, and where the others are. None if it cannot hold them all."""
    column: pa.Array | None
    if pa.types.is_integer(kind) or kind == pa.float64():
        as_floats = kind == pa.float64()
        (forms, _), values = _numbers(cells, as_floats)
        barred = 0 if as_floats else _HAS_POINT | _NEGATIVE * pa.types.is_unsigned_integer(kind)
        is_plain = forms & (_PLAIN | barred) == _PLAIN
        column = array_of(kind if as_floats else pa.int64(), len(cells), is_plain, values)
    elif (pa.types.is_date(kind) or pa.types.is_timestamp(kind)) and not cells.offset:
        if (column := _cast(cells[:64], kind) and _cast(cells, kind)) is not None:
            return column, np.empty(0, np.int64)
        is_plain = _dates(cells).each != 0
        column = array_of(cells.type, len(cells), is_plain, *cells.buffers()[1:])
    else:
        return None
    if column.null_count == cells.null_count:
        odd = np.empty(0, np.int64)
    else:
        odd = np.flatnonzero(~(is_plain | cols.null_mask(cells)))
    return None if (column := _cast(column, kind)) is None else (column, odd)


def telling_cells(cells: pa.Array, as_dates: bool) -> Ints:
    """Where the cells are that are not plain, and the first of each form that is."""
    forms = _dates(cells) if as_dates else _numbers(cells, False)[0]
    is_telling = forms.each == 0 if as_dates else forms.each & (_PLAIN | _IS_LONG) != _PLAIN
    is_telling[forms.firsts[forms.firsts >= 0]] = True
    return np.flatnonzero(is_telling & ~cols.null_mask(cells))
