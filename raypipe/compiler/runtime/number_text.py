"""The digits of integers and floats."""

import numpy as np

from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.parsing import EXACT_POWER, FLOAT_POWERS
from raypipe.compiler.runtime.primitives import (
    Bytes,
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
from raypipe.compiler.runtime.rounding import HAS_HALVES, rounded_product

# The floats that `shortest_decimal` takes.
LEAST_QUICK, BEYOND_QUICK = 1e-4, 1e14
_ROOM = 32
# Eight tenths of 2**64.
_TENTH = wrapped(0xCCCC_CCCC_CCCC_CCCD)
_POWERS_OF_FIVE = 5 ** np.arange(EXACT_POWER, dtype=np.int64)
_FRACTION_BITS = 52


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
    """What `repr` gives."""
    if value == 0.0:
        return decimal_text(0, 1, is_negative(value))
    if not LEAST_QUICK <= abs(value) < BEYOND_QUICK:
        return float_text(value, "r", 0)
    digits, places = shortest_decimal(float_bits(abs(value)))
    while places > 4 and digits % 10_000 == 0:
        digits //= 10_000
        places -= 4
    while places > 1 and _tenth(digits) * 10 == digits:
        digits = _tenth(digits)
        places -= 1
    return decimal_text(digits, places, value < 0.0)


def shortest_decimal(bits: int) -> tuple[int, int]:
    """The digits and places of the shortest decimal that gives this float, by Schubfach's method.

    It takes so many places that from one to ten steps of the last lie between the float's bounds.
    """
    fraction, exponent = bits & (1 << _FRACTION_BITS) - 1, (bits >> _FRACTION_BITS) - 1075
    quarters = (fraction | 1 << _FRACTION_BITS) * 4
    # The float below a power of two is only half as far. The factors are log10 of 2 and of 4/3.
    is_lopsided = fraction == 0
    places = -(exponent * 1262611 - is_lopsided * 524031 >> 22)
    low = _scaled(quarters - 2 + is_lopsided, exponent, places) + (fraction & 1)
    high = _scaled(quarters + 2, exponent, places) - (fraction & 1)
    middle = _scaled(quarters, exponent, places)
    digits = middle >> 2
    tens = _tenth(digits) * 10
    if low <= 4 * tens:
        return tens, places
    if 4 * (tens + 10) <= high:
        return tens + 10, places
    is_nearer_above = (middle & 3) + (digits & 1) > 2
    goes_up = low > 4 * digits or (is_nearer_above and 4 * (digits + 1) <= high)
    return digits + goes_up, places


def _scaled(number: int, exponent: int, places: int) -> int:
    """`number * 2**exponent * 10**places`, cut to an integer that is odd if anything was lost."""
    factor: int = _POWERS_OF_FIVE[places]
    shift = -exponent - places
    low = number * factor
    kept = multiply_high(number, factor) << 64 - shift | shift_right(low, shift)
    return kept | (low << 64 - shift != 0)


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
