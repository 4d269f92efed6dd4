"""`int` and `float`: numbers from text, and from each other."""

import math

import numpy as np

from raypipe.compiler.runtime.declaring import at_compile_time, separate
from raypipe.compiler.runtime.primitives import (
    Ints,
    below,
    float_from_bits,
    leading_zeros,
    multiply_high,
    shift_right,
    to_float,
)

# Floats hold these powers of ten exactly, and integers up to this one.
EXACT_POWER = 22
EXACT_INTEGER = 2**53
FLOAT_POWERS = np.array([float(10**power) for power in range(EXACT_POWER + 1)])
# Twenty digits times a power of ten in this range give a float of full precision.
_LEAST_POWER = -307
_GREATEST_POWER = 288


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
