"""The digits of integers and floats."""

import numpy as np

from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.maths import HAS_HALVES, rounded_product
from raypipe.compiler.runtime.parsing import EXACT_POWER, FLOAT_POWERS
from raypipe.compiler.runtime.primitives import (
    Bytes,
    c_math,
    float_bits,
    float_text,
    multiply_high,
    new_array,
    part,
    shift_right,
    text_of,
    truncated,
    utf8,
    wrapped,
)

_ROOM = 32
# Eight tenths of 2**64.
_TENTH = wrapped(0xCCCC_CCCC_CCCC_CCCD)
# No two decimals of this many digits give the same float.
_SURE_DIGITS = 15


def int_text(value: int) -> str:
    return decimal_text(magnitude(value), 0, value < 0)


def magnitude(value: int) -> int:
    """With no sign, so that the least integer has one too."""
    return -value if value < 0 else value


def is_negative(value: float) -> bool:
    """Whether it is written with a minus, as -0.0 is and no NaN is."""
    return float_bits(value) < 0 and value == value


@separate
def decimal_text(digits: int, places: int, has_minus: bool) -> str:
    """The text of `digits / 10**places`, for digits with no sign."""
    out: Bytes = new_array(np.uint8, _ROOM)
    at = _ROOM
    while digits != 0 or places >= 0:
        at -= 1
        tens = _tenth(digits)
        out[at] = ord("0") + digits - tens * 10
        digits = tens
        places -= 1
        if places == 0:
            at -= 1
            out[at] = ord(".")
    out[at - 1] = ord("-")
    return text_of(part(out, at - 1 if has_minus else at, _ROOM), True)


def _tenth(digits: int) -> int:
    return shift_right(multiply_high(digits, _TENTH), 3)


@separate
def bits_text(digits: int, bits_each: int) -> str:
    """Digits with no sign, in base 2, 8 or 16."""
    out: Bytes = new_array(np.uint8, 64)
    at = 64
    while digits != 0 or at == 64:
        at -= 1
        out[at] = b"0123456789abcdef"[digits & (1 << bits_each) - 1]
        digits = shift_right(digits, bits_each)
    return text_of(part(out, at, 64), True)


@separate
def fixed_text(value: float, places: int) -> str:
    if places <= EXACT_POWER and abs(value) * FLOAT_POWERS[places] < HAS_HALVES:
        digits = truncated(rounded_product(abs(value), FLOAT_POWERS[places]))
        return decimal_text(digits, places, is_negative(value))
    return float_text(value, "f", places)


@separate
def shortest_text(value: float) -> str:
    """What `repr` gives. It is quick for a float that a short decimal gives."""
    size = abs(value)
    if size == 0.0:
        return decimal_text(0, 1, is_negative(value))
    if 1e-4 <= size < 1e13:
        # 1233 / 2**12 is log10(2).
        whole_digits = (((float_bits(size) >> 52) - 1022) * 1233 >> 12) + 1
        places = _SURE_DIGITS - whole_digits
        scaled = c_math("rint", size * FLOAT_POWERS[places])
        if scaled / FLOAT_POWERS[places] == size:
            digits = truncated(scaled)
            while places > 4 and digits % 10000 == 0:
                digits //= 10000
                places -= 4
            while places > 1 and _tenth(digits) * 10 == digits:
                digits = _tenth(digits)
                places -= 1
            return decimal_text(digits, places, value < 0.0)
    return float_text(value, "r", 0)


@separate
def grouped(number: str, mark: int) -> str:
    """With a mark between the thousands of the digits that it starts with."""
    data = utf8(number)
    whole = 0
    while whole < len(data) and ord("0") <= data[whole] <= ord("9"):
        whole += 1
    out: Bytes = new_array(np.uint8, 2 * len(data))
    size = 0
    for at in range(len(data)):
        if 0 < at < whole and (whole - at) % 3 == 0:
            out[size] = mark
            size += 1
        out[size] = data[at]
        size += 1
    return text_of(part(out, 0, size), True)
