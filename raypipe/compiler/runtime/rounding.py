"""`round`, `floor` and `ceil`."""

import math

from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.parsing import (
    EXACT_POWER,
    FLOAT_POWERS,
    NoNumber,
    int_of_float,
    int_of_int,
)
from raypipe.compiler.runtime.primitives import (
    c_math,
    checked_multiply,
    decline,
    float_text,
    parsed_float,
    truncated,
    utf8,
)

# Below this, a float can lie halfway between two integers.
HAS_HALVES = 2.0**52
# More places than any float needs to stay as it is.
_MOST_PLACES = 323
_INT_DIGITS = 18


@implements(round)
def round_float(number: float, ndigits: int | None = None) -> float | int:
    if ndigits is None:
        return int_of_float(c_math("rint", number))
    if 0 <= ndigits <= EXACT_POWER:
        scale: float = FLOAT_POWERS[ndigits]
        if abs(number * scale) < HAS_HALVES:
            return rounded_product(number, scale) / scale
    return _round_far(number, ndigits)


def rounded_product(number: float, scale: float) -> float:
    """The integer nearest the exact product, which is below `HAS_HALVES`. Ties go to even."""
    product = number * scale
    nearest = c_math("rint", product)
    if abs(product - nearest) == 0.5:
        return _tie_broken(product, c_math("fma", number, scale, -product))
    return nearest


@separate
def _tie_broken(half: float, error: float) -> float:
    """Round `half + error`, where the error is too small to be added."""
    if error == 0.0:
        return c_math("rint", half)
    return c_math("copysign", half + c_math("copysign", 0.5, error), half)


@separate
def _round_far(number: float, ndigits: int) -> float:
    if not math.isfinite(number) or ndigits > _MOST_PLACES:
        return number
    if ndigits >= 0:
        return parsed_float(utf8(float_text(number, "f", ndigits)))
    if ndigits < -EXACT_POWER:
        decline()
    scale: float = FLOAT_POWERS[-ndigits]
    quotient = number / scale
    if abs(quotient) >= HAS_HALVES:
        decline()
    nearest = c_math("rint", quotient)
    if abs(quotient - nearest) == 0.5:
        nearest = _tie_broken(quotient, c_math("fma", -quotient, scale, number))
    return nearest * scale


@implements(round)
def round_int(number: int | bool, ndigits: int | None = None) -> int:
    if ndigits is None or ndigits >= 0:
        return int_of_int(number)
    return _round_to_tens(int_of_int(number), ndigits)


@separate
def _round_to_tens(number: int, ndigits: int) -> int:
    if ndigits < -_INT_DIGITS:
        decline()
    unit = truncated(FLOAT_POWERS[-ndigits])
    units = number // unit
    if 2 * (number % unit) + (units & 1) > unit:
        units += 1
    return checked_multiply(units, unit)


@implements(round)
def refuse_to_round(number: str | NoNumber, ndigits: object = None) -> int:
    raise TypeError


@implements(math.floor, math.ceil, math.trunc)
def whole_already(number: int | bool, /) -> int:
    return int_of_int(number)


@implements(math.floor)
def floor(number: float, /) -> int:
    return int_of_float(c_math("floor", number))


@implements(math.ceil)
def ceil(number: float, /) -> int:
    return int_of_float(c_math("ceil", number))
