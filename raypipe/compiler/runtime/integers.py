"""The functions of `math` on integers. A result past 64 bits is declined."""

import math

from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.primitives import (
    c_math,
    checked_multiply,
    leading_zeros,
    to_float,
    truncated,
)


def _size(value: int) -> int:
    return checked_multiply(value, -1) if value < 0 else value


@implements(int.bit_length)
def bit_length(value: int, /) -> int:
    return 64 - leading_zeros(_size(value))


@implements(math.gcd)
@separate
def gcd(a: int, b: int, /) -> int:
    a, b = _size(a), _size(b)
    while b != 0:
        a, b = b, a % b
    return a


@implements(math.lcm)
def lcm(a: int, b: int, /) -> int:
    return 0 if a == 0 else _size(checked_multiply(a // gcd(a, b), b))


@implements(math.isqrt)
def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError
    root = truncated(c_math("sqrt", to_float(n)))
    return root - 1 if checked_multiply(root, root) > n else root


@implements(math.factorial)
@separate
def factorial(n: int, /) -> int:
    if n < 0:
        raise ValueError
    product = 1
    while n > 1:
        product = checked_multiply(product, n)
        n -= 1
    return product


@implements(math.comb)
@separate
def comb(n: int, k: int, /) -> int:
    if n < 0 or k < 0:
        raise ValueError
    ways = 1 if k <= n else 0
    for taken in range(min(k, n - k)):
        ways = checked_multiply(ways, n - taken) // (taken + 1)
    return ways
