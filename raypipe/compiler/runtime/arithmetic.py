"""The arithmetic that takes more than an instruction or two."""

from typing import Any

from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.primitives import c_math, checked_multiply, decline, to_float


@separate
def float_divmod(a: float, b: float) -> tuple[float, float]:
    """For a divisor that is not zero."""
    rest = c_math("fmod", a, b)
    quotient = (a - rest) / b
    if not rest:
        rest = c_math("copysign", 0.0, b)
    elif (b < 0) != (rest < 0):
        rest, quotient = rest + b, quotient - 1.0
    if not quotient:
        return c_math("copysign", 0.0, a / b), rest
    floor = c_math("floor", quotient)
    return floor + 1.0 if quotient - floor > 0.5 else floor, rest


def float_floor_divide(a: float, b: float) -> float:
    return float_divmod(a, b)[0]


def float_modulo(a: float, b: float) -> float:
    return float_divmod(a, b)[1]


def float_power(a: float, b: float) -> float:
    result = c_math("pow", a, b)
    # Python raises, gives a complex number or has rules of its own wherever one is not finite.
    return result if (result - result) + (a - a) + (b - b) == 0.0 else decline()


ON_FLOATS = {"floordiv": float_floor_divide, "mod": float_modulo, "pow": float_power}


@separate
def whole_power(base: int, exponent: int) -> int:
    result = 1
    while exponent > 0:
        if exponent & 1:
            result = checked_multiply(result, base)
        exponent >>= 1
        if exponent:
            base = checked_multiply(base, base)
    return result


def power(base: int, exponent: int) -> int | float:
    if exponent < 0:
        return float_power(to_float(base), to_float(exponent))
    return whole_power(base, exponent)


@implements(pow)
def _pow(base: int | float, exp: int | float) -> Any:
    return base**exp


@implements(divmod)
def _divmod(a: int | float, b: int | float, /) -> Any:
    return a // b, a % b


@implements(abs)
def _abs(value: int | float | bool | None, /) -> Any:
    if value is None:
        raise TypeError
    if isinstance(value, float):
        return c_math("fabs", value)
    return checked_multiply(value, -1) if value < 0 else value + 0
