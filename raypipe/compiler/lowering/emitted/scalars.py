"""The bits of integers, and floats."""

from collections.abc import Callable
from typing import Any

from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    numbers,
)
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.lowering.intrinsics import (
    boolean,
    int_of,
    intrinsic,
    of_kind,
    real,
)
from raypipe.compiler.lowering.numbers import integer
from raypipe.compiler.runtime import primitives
from raypipe.compiler.types import Value

_MOST_NUMBER_BYTES = 400


def _on_ints(original: Any, emit: Callable[..., Value]) -> None:
    takes = "R" * original.__code__.co_argcount
    intrinsic(original, takes)(lambda cx, *given: emit(cx, *(int_of(cx, one) for one in given)))


def _multiply_high(cx: Lowering, *factors: str) -> Value:
    product = cx.op("mul i128 {}, {}".format(*(cx.op(f"zext i64 {f} to i128") for f in factors)))
    return integer(cx.op(f"trunc i128 {cx.op(f'lshr i128 {product}, 64')} to i64"))


def _counting(name: str, *flags: str) -> Callable[..., Value]:
    return lambda cx, a: integer(cx.outside("i64", f"llvm.{name}.i64", f"i64 {a}", *flags))


intrinsic(primitives.wrapped, "G")(
    lambda cx, v: t.constant(primitives.wrapped(t.known(v))) if type(t.known(v)) is int else v
)
_on_ints(
    primitives.shift_right,
    lambda cx, a, n: integer(cx.op(f"lshr i64 {a}, {cx.op(f'and i64 {n}, 63')}")),
)
_on_ints(primitives.below, lambda cx, a, b: boolean(cx.op(f"icmp ult i64 {a}, {b}")))
_on_ints(primitives.multiply_high, _multiply_high)
_on_ints(primitives.checked_add, lambda cx, a, b: numbers.checked(cx, "add", a, b))
_on_ints(primitives.checked_multiply, lambda cx, a, b: numbers.checked(cx, "mul", a, b))
_on_ints(primitives.trailing_zeros, _counting("cttz", "i1 false"))
_on_ints(primitives.leading_zeros, _counting("ctlz", "i1 false"))
_on_ints(primitives.count_ones, _counting("ctpop"))
_on_ints(primitives.to_float, lambda cx, a: real(cx.op(f"sitofp i64 {a} to double")))
_on_ints(primitives.float_from_bits, lambda cx, a: real(cx.op(f"bitcast i64 {a} to double")))


@intrinsic(primitives.float_bits, "R")
def _float_bits(cx: Lowering, value: Value) -> Value:
    return integer(cx.op(f"bitcast double {of_kind(cx, value, t.FLOAT)[0]} to i64"))


@intrinsic(primitives.truncated, "R")
def _truncated(cx: Lowering, value: Value) -> Value:
    (number,) = of_kind(cx, value, t.FLOAT)
    cx.require(cx.op(f"fcmp oge double {number}, -9223372036854775808.0"))
    cx.require(cx.op(f"fcmp olt double {number}, 9223372036854775808.0"))
    return integer(cx.op(f"fptosi double {number} to i64"))


@intrinsic(primitives.c_math, "O*")
def _c_math(cx: Lowering, name: Value, *arguments: Value) -> Value:
    given = [f"double {of_kind(cx, one, t.FLOAT)[0]}" for one in arguments]
    if (called := t.known(name)) in ("floor", "ceil", "trunc", "rint", "fabs", "sqrt", "copysign"):
        return real(cx.outside("double", f"llvm.{called}.f64", *given))
    # LLVM would rewrite some, such as pow(x, 0.5), in ways that may round differently.
    result = cx.outside("double", called, *given)
    cx.block.lines[-1] += " nobuiltin"
    return real(result)


@intrinsic(primitives.float_text, "ROR")
def _float_text(cx: Lowering, value: Value, code: Value, precision: Value) -> Value:
    is_repr, digits = t.known(code) == "r", int_of(cx, precision)
    cx.check_range("0", digits, str(_MOST_NUMBER_BYTES))
    start = cx.allocate(2 * _MOST_NUMBER_BYTES)
    digits = "0" if is_repr else cx.op(f"trunc i64 {digits} to i32")
    number, letter = of_kind(cx, value, t.FLOAT)[0], ord(t.known(code))
    arguments = (
        f"double {number}",
        f"i8 {letter}",
        f"i32 {digits}",
        f"i32 {2 * is_repr}",
        "ptr null",
    )
    made = cx.outside("ptr", "PyOS_double_to_string", *arguments)
    cx.require(cx.op(f"icmp ne ptr {made}, null"))
    size = cx.outside("i64", "strlen", f"ptr {made}")
    cx.copy_bytes(start, made, size)
    cx.outside("void", "PyMem_Free", f"ptr {made}")
    return Value(t.TEXT, (start, size, "true"))


@intrinsic(primitives.parsed_float, "R")
def _parsed_float(cx: Lowering, digits: Value) -> Value:
    start, size = of_kind(cx, digits, t.BYTES)
    ended, stop = cx.allocate(cx.op(f"add i64 {size}, 1")), cx.op("alloca ptr", cx.entry)
    cx.require(cx.op(f"icmp ne i64 {size}, 0"))
    cx.copy_bytes(ended, start, size)
    cx.store("i8", 0, ended, size)
    number = cx.outside(
        "double", "PyOS_string_to_double", f"ptr {ended}", f"ptr {stop}", "ptr null"
    )
    cx.outside("void", "PyErr_Clear")
    cx.require(cx.op(f"icmp eq ptr {cx.load('ptr', stop)}, {cx.at(ended, size)}"))
    return real(number)
