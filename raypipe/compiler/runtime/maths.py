"""`round`, `ord` and the functions of `math`."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

from raypipe.compiler.runtime.characters import decoded
from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.parsing import (
    EXACT_POWER,
    FLOAT_POWERS,
    NoNumber,
    float_of_number,
    int_of_float,
    int_of_int,
)
from raypipe.compiler.runtime.primitives import (
    c_math,
    checked_multiply,
    decline,
    float_text,
    parsed_float,
    to_float,
    truncated,
    utf8,
)

Real: TypeAlias = float | int | bool

# Below this, a float can lie halfway between two integers.
HAS_HALVES = 2.0**52
# More places than any float needs to stay as it is.
_MOST_PLACES = 323
_INT_DIGITS = 18


@implements(ord)
def code_point_of(text: str, /) -> int:
    data = utf8(text)
    if len(data) == 0:
        raise TypeError
    code_point, stop = decoded(data, 0)
    if stop < len(data):
        raise TypeError
    return code_point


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
    if not isfinite(number) or ndigits > _MOST_PLACES:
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


@implements(math.isnan)
def isnan(x: Real, /) -> bool:
    return x != x


@implements(math.isinf)
def isinf(x: Real, /) -> bool:
    return abs(float_of_number(x)) == math.inf


@implements(math.isfinite)
def isfinite(x: Real, /) -> bool:
    return abs(float_of_number(x)) < math.inf


@implements(math.degrees)
def degrees(x: Real, /) -> float:
    return float_of_number(x) * (180.0 / math.pi)


@implements(math.radians)
def radians(x: Real, /) -> float:
    return float_of_number(x) * (math.pi / 180.0)


def _from_c(name: str, x: float, may_overflow: bool) -> float:
    result = c_math(name, x)
    if not isfinite(result):
        if result != result and x == x:
            raise ValueError
        if isfinite(x):
            if may_overflow:
                raise OverflowError
            raise ValueError
    return result


def _define(name: str, may_overflow: bool) -> None:
    @implements(getattr(math, name))
    def call(x: Real, /) -> float:
        return _from_c(name, float_of_number(x), may_overflow)


_GROWING = ("exp", "exp2", "expm1", "sinh", "cosh")
_OTHERS = ("fabs", "sqrt", "cbrt", "log2", "log10", "log1p", "erf", "erfc")
_OF_ANGLES = ("sin", "cos", "tan", "asin", "acos", "atan", "tanh", "asinh", "acosh", "atanh")
for _name in (*_GROWING, *_OTHERS, *_OF_ANGLES):
    _define(_name, _name in _GROWING)


@implements(math.log)
def log(x: Real, /) -> float:
    return _from_c("log", float_of_number(x), False)


@implements(math.log)
def log_in_base(x: Real, base: Real, /) -> float:
    above, below = log(x), log(base)
    if below == 0.0:
        raise ZeroDivisionError
    return above / below


@implements(
    *(getattr(math, name) for name in (*_GROWING, *_OTHERS, *_OF_ANGLES)),
    *(math.log, math.floor, math.ceil, math.trunc, math.isnan, math.isinf, math.isfinite),
    *(math.degrees, math.radians),
)
def refuse(x: str | NoNumber, /) -> float:
    raise TypeError


def _finite_from_c(name: str, x: Real, y: Real) -> float:
    # Python has rules of its own for the rest.
    result = c_math(name, float_of_number(x), float_of_number(y))
    return result if isfinite(result) and isfinite(x) and isfinite(y) else decline()


@implements(math.pow)
def power(x: Real, y: Real, /) -> float:
    return _finite_from_c("pow", x, y)


@implements(math.atan2)
def atan2(y: Real, x: Real, /) -> float:
    return _finite_from_c("atan2", y, x)


@implements(math.fmod)
def fmod(x: Real, y: Real, /) -> float:
    return _finite_from_c("fmod", x, y)


@implements(math.copysign)
def copysign(x: Real, y: Real, /) -> float:
    # Which sign arithmetic gives a NaN is not defined.
    return decline() if y != y else c_math("copysign", float_of_number(x), float_of_number(y))


@implements(math.modf)
def modf(x: Real, /) -> tuple[float, float]:
    fraction = fmod(x, 1.0)
    return fraction, c_math("trunc", float_of_number(x))


@implements(math.isclose)
def isclose(a: Real, b: Real, *, rel_tol: Real = 1e-09, abs_tol: Real = 0.0) -> bool:
    x, y = float_of_number(a), float_of_number(b)
    relative, absolute = float_of_number(rel_tol), float_of_number(abs_tol)
    if relative < 0.0 or absolute < 0.0:
        raise ValueError
    if x == y or isinf(x) or isinf(y):
        return x == y
    apart = abs(y - x)
    return apart <= abs(relative * y) or apart <= abs(relative * x) or apart <= absolute


@implements(math.hypot)
def hypot(x: Real, y: Real, /) -> float:
    return _hypot(float_of_number(x), float_of_number(y))


@separate
def _hypot(x: float, y: float) -> float:
    """The nearest float. So is Python's, but for a result very near a tie, which is declined."""
    if x == 0.0 and y == 0.0:
        return 0.0
    large, small = (x, y) if abs(x) > abs(y) else (y, x)
    first, second = large * large, small * small
    total = first + second
    if not 1e-200 < total < 1e200:
        decline()
    lost = first - total + second
    lost += c_math("fma", large, large, -first) + c_math("fma", small, small, -second)
    root = c_math("sqrt", total)
    step = (c_math("fma", -root, root, total) + lost) / (2.0 * root)
    result = root + step * 1.000001
    return result if result == root + step * 0.999999 else decline()


@implements(math.fsum)
def fsum(numbers: Iterable[Any], /) -> float:
    """The nearest float to the exact sum, where two floats can hold that sum."""
    total = 0.0
    lost = 0.0
    for number in numbers:
        if not isinstance(number, float | int):
            decline()
        total, error = _exact_sum(total, float_of_number(number))
        lost, error = _exact_sum(lost, error)
        if error != 0.0:
            decline()
    return total + lost if isfinite(total + lost) else decline()


def _exact_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@implements(math.gcd)
def gcd(a: int, b: int, /) -> int:
    while b != 0:
        a, b = b, a % b
    return checked_multiply(a, -1) if a < 0 else a


@implements(math.isqrt)
def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError
    root = truncated(c_math("sqrt", to_float(n)))
    return root - 1 if checked_multiply(root, root) > n else root


@implements(math.factorial)
def factorial(n: int, /) -> int:
    if n < 0:
        raise ValueError
    product = 1
    while n > 1:
        product = checked_multiply(product, n)
        n -= 1
    return product
