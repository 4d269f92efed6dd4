"""Columns of numbers as columns of their digits."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate, guarded
from raypipe.compiler.native import native
from raypipe.compiler.readers.spans import array_of
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.number_text import LEAST_QUICK, shortest_decimal
from raypipe.compiler.runtime.primitives import Bytes, Int32s, Ints
from raypipe.data import columns as cols

_DIGITS = 24  # three words hold the digits of any number here, after some zeros
_ZEROS = int.from_bytes(b"0" * 8, "little")
_EIGHT_DIGITS = 10**8
_SHORT_SCALE = 10**7  # with eight digits before the point, no shorter decimal gives the same float


def _eight_digits(value: int) -> int:
    """A digit in each byte, the first lowest. Halves are cut into fours, pairs and then digits."""
    value &= 0x7FF_FFFF
    first = value // 10_000
    word = first | value - first * 10_000 << 32
    first = word * 10_486 >> 20 & 0x7F_0000_007F
    word = first | word - first * 100 << 16
    first = word * 103 >> 10 & 0x000F_000F_000F_000F
    return first | word - first * 10 << 8


@separate
def _put_decimal(text: Bytes, at: int, digits: int, places: int, room: Bytes) -> int:
    """Write a number with no sign, and a point unless `places` is negative. Gives its end."""
    first, stop = _DIGITS - 1 - max(places, 0), 0
    for start in range(_DIGITS - 8, -1, -8):
        rest = digits // _EIGHT_DIGITS
        word = _eight_digits(digits - rest * _EIGHT_DIGITS)
        p.store_word(room, start, word | _ZEROS)
        if word:
            first = min(first, start + (p.trailing_zeros(word) >> 3))
            stop = max(stop, start + 8 - (p.leading_zeros(word) >> 3))
        digits = rest
    point = _DIGITS - max(places, 0)
    p.copy(text, at, p.part(room, first, first + _DIGITS))
    at += point - first
    if places < 0:
        return at
    text[at] = ord(".")
    p.copy(text, at + 1, p.part(room, point, point + _DIGITS))
    return at + 1 + max(stop - point, 1)


@separate
def _spell(values: Ints, beyond: float, offsets: Int32s, text: Bytes, room: Bytes) -> int:
    """Floats, by their bits, or integers if `beyond` is zero. One that is left has no text."""
    at = offsets[0] = left = 0
    for row in range(len(values)):
        value = values[row]
        text[at] = ord("-")
        start = at + 1 if value < 0 else at
        digits, places, fraction = -value if value < 0 else value, -1, -1
        if beyond:
            size = p.float_from_bits(value & 2**63 - 1)
            scaled = p.c_math("rint", size * _SHORT_SCALE)
            if not (LEAST_QUICK <= size < beyond or size == 0.0):
                digits = -1
            elif size < _EIGHT_DIGITS and scaled / _SHORT_SCALE == size:
                digits = p.truncated(size)
                fraction = p.truncated(scaled) - digits * _SHORT_SCALE
            else:
                digits, places = shortest_decimal(p.float_bits(size))
        if digits < 0:
            left += 1
        elif places >= 0 or digits >= _EIGHT_DIGITS:
            at = _put_decimal(text, start, digits, places, room)
        else:
            word = _eight_digits(digits)
            zeros = p.trailing_zeros(word | 1 << 56) >> 3 & 7
            p.store_word(text, start, (word | _ZEROS) >> 8 * zeros)
            at = start + 8 - zeros
            if fraction >= 0:
                word = _eight_digits(fraction)  # whose first is a zero, where the point goes
                p.store_word(text, at, word | _ZEROS - ord("0") + ord("."))
                at += 8 - (p.leading_zeros(word | 1 << 8) >> 3)
        offsets[row + 1] = at
    return left


def can_spell(kind: pa.DataType) -> bool:
    return cols.is_number_type(kind) and kind not in (pa.uint64(), pa.float16())


def spelled(numbers: pa.Array, beyond: float, spell: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The numbers as `repr` writes them.

    `spell` is given the few others: floats that are tiny, from `beyond` on, or not finite.
    """
    is_float, length = pa.types.is_floating(numbers.type), len(numbers)
    wide = cols.as_type(numbers, pa.float64() if is_float else pa.int64())
    values = np.frombuffer(wide.buffers()[1], np.int64, length, 8 * wide.offset)
    valid = ~cols.null_mask(numbers) if numbers.null_count else None
    offsets, text = allocate(length + 1, np.int32), allocate((length + 2) * _DIGITS)
    room = guarded(np.full(2 * _DIGITS, ord("0"), np.uint8))
    given = guarded(values if valid is None else values * valid)
    left = native(_spell)(given, beyond if is_float else 0.0, offsets, text, room)
    texts = array_of(pa.string(), length, valid, offsets, text[: offsets[-1]].copy())
    if not left:
        return texts
    odd = np.flatnonzero(offsets[1:] == offsets[:-1])
    return cols.replaced(texts, odd, spell(cols.take(numbers, odd)))
