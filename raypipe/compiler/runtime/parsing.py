"""`int` and `float`: numbers from text, and from each other."""

import math
from typing import Any, TypeAlias

import numpy as np

from raypipe.compiler.runtime.characters import decoded, is_decimal, is_space
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import (
    Bytes,
    Ints,
    below,
    checked_add,
    checked_multiply,
    decline,
    float_from_bits,
    leading_zeros,
    multiply_high,
    new_array,
    parsed_float,
    part,
    same,
    shift_right,
    to_float,
    truncated,
    utf8,
)

# Neither a number nor text: `int`, `float` and `round` raise TypeError for these.
NoNumber: TypeAlias = list[Any] | dict[Any, Any] | None

# Floats hold these powers of ten exactly, and integers up to this one.
EXACT_POWER = 22
EXACT_INTEGER = 2**53
FLOAT_POWERS = np.array([float(10**power) for power in range(EXACT_POWER + 1)])
# Twenty digits times a power of ten in this range give a float of full precision.
_LEAST_POWER = -307
_GREATEST_POWER = 288
# Python may be set to refuse integers of more digits than this, even if they are zeros.
_SURE_DIGITS = 640
_NO_DIGIT = 99
_DIGIT_VALUES = bytes(
    int(chr(byte), 36) if bytes([byte]).isalnum() else _NO_DIGIT for byte in range(256)
)


@implements(int)
def int_of_int(value: int | bool = 0, /) -> int:
    if isinstance(value, bool):
        return 1 if value else 0
    return value


@implements(int, math.trunc)
def int_of_float(value: float, /) -> int:
    if value != value:
        raise ValueError
    if abs(value) == math.inf:
        raise OverflowError
    return truncated(value)


@implements(int)
def int_of_text(text: str, /, base: int = 10) -> int:
    if base == 10:
        return _read_int(utf8(text), 10, False)
    return _read_prefixed_int(utf8(text), base)


@implements(float)
def float_of_number(value: float | int | bool = 0.0, /) -> float:
    return value if isinstance(value, float) else to_float(int_of_int(value))


@implements(float)
def float_of_text(text: str, /) -> float:
    return _read_float(utf8(text), False)


@implements(int, float)
def refuse(value: NoNumber, /) -> int:
    raise TypeError


@separate
def _read_int(data: Bytes, base: int, is_plain: bool) -> int:
    size = len(data)
    first = _sign_size(data, 0)
    if size > _SURE_DIGITS:
        decline()
    if first == size:
        raise ValueError
    value = 0
    for at in range(first, size):
        digit = _DIGIT_VALUES[data[at]]
        if digit >= base:
            if is_plain:
                raise ValueError
            return _read_int(_plain(data, base), base, True)
        value = checked_add(checked_multiply(value, base), digit)
    return -value if data[0] == ord("-") else value


@separate
def _read_prefixed_int(data: Bytes, base: int) -> int:
    if not 2 <= base <= 36:
        decline()
    plain = _plain(data, base)
    at = _sign_size(plain, 0)
    letter = ord("x") if base == 16 else ord("o") if base == 8 else ord("b") if base == 2 else 0
    if at + 2 < len(plain) and plain[at] == ord("0") and plain[at + 1] | 0x20 == letter:
        plain[at + 1] = ord("0")
    return _read_int(plain, base, True)


@separate
def _read_float(data: Bytes, is_plain: bool) -> float:
    size = len(data)
    first = _sign_size(data, 0)
    mantissa, at = _read_digits(data, first, 0)
    digits = at - first
    exponent = 0
    if at < size and data[at] == ord("."):
        point = at + 1
        mantissa, at = _read_digits(data, point, mantissa)
        digits += at - point
        exponent = point - at
    if at < size and data[at] | 0x20 == ord("e"):
        start = at + 1 + _sign_size(data, at + 1)
        power, stop = _read_digits(data, start, 0)
        if stop > start:
            power = power if stop - start < 9 else 10**18
            exponent += -power if data[at + 1] == ord("-") else power
            at = stop
    if digits > 0 and at == size:
        value = decimal_float(mantissa, exponent) if digits < 20 else math.nan
        if value != value:
            return parsed_float(data)
    elif is_plain:
        value = _named_float(part(data, first, size))
    else:
        return _read_float(_plain(data, 10), True)
    return -value if data[0] == ord("-") else value


def _sign_size(data: Bytes, at: int) -> int:
    return 1 if at < len(data) and (data[at] == ord("-") or data[at] == ord("+")) else 0


def _read_digits(data: Bytes, at: int, value: int) -> tuple[int, int]:
    while at < len(data) and below(data[at] - ord("0"), 10):
        value = value * 10 + data[at] - ord("0")
        at += 1
    return value, at


def _named_float(name: Bytes) -> float:
    if same(name, utf8("nan")):
        return math.nan
    if same(name, utf8("inf")) or same(name, utf8("infinity")):
        return math.inf
    raise ValueError


@separate
def _plain(data: Bytes, base: int) -> Bytes:
    """A copy of a number in lower case ASCII, with no space round it and no underscore in it."""
    plain: Bytes = new_array(np.uint8, len(data))
    size = 0
    at = 0
    has_ended = False
    wants_digit = False
    while at < len(data):
        code, at = decoded(data, at)
        # Four control characters are spaces to `strip`, but not here.
        if is_space(code) and not 28 <= code <= 31:
            has_ended = size > 0
            continue
        if code >= 0x80:
            code = ord("0") + _decimal_value(code)
        if has_ended or (wants_digit and _DIGIT_VALUES[code] >= base):
            raise ValueError
        wants_digit = code == ord("_")
        if not wants_digit:
            plain[size] = code | 0x20 if ord("A") <= code <= ord("Z") else code
            size += 1
        elif base != 10:
            decline()
        elif size == 0 or _DIGIT_VALUES[plain[size - 1]] >= base:
            raise ValueError
    if wants_digit:
        raise ValueError
    return part(plain, 0, size)


def _decimal_value(code_point: int) -> int:
    # Unicode keeps each script's digits in order, from 0 to 9.
    count = 0
    while is_decimal(code_point - count):
        count += 1
    if count == 0:
        raise ValueError
    return (count - 1) % 10


def decimal_float(mantissa: int, exponent10: int) -> float:
    """The float nearest `mantissa * 10**exponent10`, or NaN if that takes longer arithmetic.

    The mantissa has no sign, so it may use all 64 bits.
    """
    if below(mantissa, EXACT_INTEGER) and -EXACT_POWER <= exponent10 <= 0:
        scale: float = FLOAT_POWERS[-exponent10]
        return to_float(mantissa) / scale
    return _long_decimal_float(mantissa, exponent10)


@separate
def _long_decimal_float(mantissa: int, exponent10: int) -> float:
    if mantissa == 0:
        return 0.0
    if not _LEAST_POWER <= exponent10 <= _GREATEST_POWER:
        return math.nan
    zeros = leading_zeros(mantissa)
    product = multiply_high(mantissa << zeros, _leading_bits()[exponent10 - _LEAST_POWER])
    dropped = 10 + shift_right(product, 63)
    half = 1 << (dropped - 1)
    rest = product & (2 * half - 1)
    # The true product is less than 2 above this one, which matters only next to a tie.
    if half - 1 <= rest <= half:
        return math.nan
    kept = shift_right(product, dropped) + (1 if rest > half else 0)
    # 217706 / 2**16 is log2(10). The leading bit of `kept` adds the last 1 to the exponent.
    exponent2 = (217706 * exponent10 >> 16) + dropped - zeros + 1075
    return float_from_bits((exponent2 << 52) + kept)


@at_compile_time
def _leading_bits() -> Ints:
    """The first 64 bits of each power of ten."""
    powers = range(_LEAST_POWER, _GREATEST_POWER + 1)
    scaled = (5**power << 64 if power >= 0 else (1 << 800) // 5**-power for power in powers)
    return np.array([big >> big.bit_length() - 64 for big in scaled], np.uint64).view(np.int64)
