"""The functions of `math` on floats."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.parsing import (
    NoNumber,
    float_of_number,
)
from raypipe.compiler.runtime.primitives import (
    c_math,
    checked_multiply,
    decline,
    unsupported,
)

Real: TypeAlias = float | int | bool

_POINT = tuple, list


@implements(math.isnan)
def isnan(x: Real, /) -> bool:
    return x != x


@implements(math.isinf)
def isinf(x: Real, /) -> bool:
    return abs(float_of_number(x)) == math.inf


@implements(math.isfinite)
def isfinite(x: Real, /) -> bool:
    return abs(float_of_number(x)) < math.inf


@implements(float.is_integer)
def is_integer(x: float, /) -> bool:
    return isfinite(x) and c_math("floor", x) == x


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


@implements(math.dist)
def dist(p: Any, q: Any, /) -> float:
    if len(p) != 2 or len(q) != 2 or not (isinstance(p, _POINT) and isinstance(q, _POINT)):
        unsupported("math.dist of anything but two pairs")
    return _hypot(_real(p[0]) - _real(q[0]), _real(p[1]) - _real(q[1]))


def _real(value: object) -> float:
    return float_of_number(value) if isinstance(value, float | int) else decline()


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
        total, error = _exact_sum(total, _real(number))
        lost, error = _exact_sum(lost, error)
        if error != 0.0:
            decline()
    return total + lost if isfinite(total + lost) else decline()


@implements(math.prod)
def product(numbers: Iterable[Any], /, *, start: Real = 1) -> Real:
    result = start
    for number in numbers:
        if not isinstance(number, float | int):
            decline()
        if isinstance(result, float) or isinstance(number, float):
            result = float_of_number(result) * float_of_number(number)
        else:
            result = checked_multiply(result, number)
    return result


def _exact_sum(a: float, b: float) -> tuple[float, float]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)
