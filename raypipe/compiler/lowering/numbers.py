"""Arithmetic. A result that 64 bits cannot hold exactly declines the row, except in the runtime."""

from raypipe.compiler import types as t
from raypipe.compiler.lowering import calls
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.runtime import arithmetic
from raypipe.compiler.types import Value

NUMBERS = (t.INT, t.FLOAT, t.BOOL)

_FLOAT_ORDERS = {"eq": "oeq", "lt": "olt", "le": "ole", "gt": "ogt", "ge": "oge"}
_BITWISE = ("and", "or", "xor")


def integer(register: str) -> Value:
    return Value(t.INT, (register,))


def as_int(cx: Lowering, value: Value) -> str:
    return cx.op(f"zext i1 {value.register} to i64") if value.type is t.BOOL else value.register


def as_float(cx: Lowering, value: Value, exactly: bool = False) -> str:
    if value.type is t.FLOAT:
        return value.register
    whole = as_int(cx, value)
    if exactly:
        cx.require(cx.op(f"icmp ule i64 {cx.op(f'add i64 {whole}, {2**53}')}, {2**54}"))
    return cx.op(f"sitofp i64 {whole} to double")


def is_nonzero(cx: Lowering, value: Value) -> Value:
    if value.type is t.BOOL:
        return value
    test = "fcmp une double {}, 0.0" if value.type is t.FLOAT else "icmp ne i64 {}, 0"
    return Value(t.BOOL, (cx.op(test.format(value.register)),))


def checked(cx: Lowering, name: str, a: str, b: str) -> Value:
    pair = cx.outside("{i64, i1}", f"llvm.s{name}.with.overflow.i64", f"i64 {a}", f"i64 {b}")
    cx.require(cx.op(f"xor i1 {cx.op(f'extractvalue {{i64, i1}} {pair}, 1')}, true"))
    return integer(cx.op(f"extractvalue {{i64, i1}} {pair}, 0"))


def unary(cx: Lowering, name: str, value: Value) -> Value:
    if value.type is t.FLOAT:
        if name == "invert":
            cx.fail(TypeError)
        return Value(t.FLOAT, (cx.op(f"fneg double {value.register}"),)) if name == "neg" else value
    if name == "invert":  # on a bool it warns
        return binary(cx, "xor", value, integer("-1")) if value.type is t.INT else cx.decline()
    return binary(cx, "sub" if name == "neg" else "add", integer("0"), value)


def compare(cx: Lowering, name: str, a: Value, b: Value) -> Value:
    if t.FLOAT in (a.type, b.type):
        test = f"fcmp {_FLOAT_ORDERS[name]} double {as_float(cx, a, True)}, {as_float(cx, b, True)}"
    else:
        test = f"icmp {'s' * (name != 'eq')}{name} i64 {as_int(cx, a)}, {as_int(cx, b)}"
    return Value(t.BOOL, (cx.op(test),))


def binary(cx: Lowering, name: str, a: Value, b: Value) -> Value:
    if name == "matmul":
        cx.fail(TypeError)
    if name in ("truediv", "floordiv", "mod"):
        cx.fail_unless(is_nonzero(cx, b).register, ZeroDivisionError)
    if t.FLOAT in (a.type, b.type) or name == "truediv":
        are_whole = t.FLOAT not in (a.type, b.type)
        return _on_floats(cx, name, as_float(cx, a, are_whole), as_float(cx, b, are_whole))
    if name in _BITWISE and a.type is b.type is t.BOOL:
        return Value(t.BOOL, (cx.op(f"{name} i1 {a.register}, {b.register}"),))
    return _on_integers(cx, name, as_int(cx, a), as_int(cx, b))


def _on_floats(cx: Lowering, name: str, a: str, b: str) -> Value:
    if name in ("add", "sub", "mul", "truediv"):
        return Value(t.FLOAT, (cx.op(f"f{name.removeprefix('true')} double {a}, {b}"),))
    if name not in arithmetic.ON_FLOATS:
        cx.fail(TypeError)
    return calls.runtime(cx, arithmetic.ON_FLOATS[name], Value(t.FLOAT, (a,)), Value(t.FLOAT, (b,)))


def _on_integers(cx: Lowering, name: str, a: str, b: str) -> Value:
    wraps = cx.frame.is_runtime
    if name in _BITWISE or (wraps and name in ("add", "sub", "mul")):
        return integer(cx.op(f"{name} i64 {a}, {b}"))
    if name in ("add", "sub", "mul"):
        return checked(cx, name, a, b)
    if name == "pow":
        if b.isdigit():
            return calls.runtime(cx, arithmetic.whole_power, integer(a), integer(b))
        return calls.runtime(cx, arithmetic.power, integer(a), integer(b))
    if name in ("lshift", "rshift"):
        cx.require(cx.op(f"icmp ult i64 {b}, 64"))
        shifted = cx.op(f"{'shl' if name == 'lshift' else 'ashr'} i64 {a}, {b}")
        if name == "lshift" and not wraps:
            cx.require(cx.op(f"icmp eq i64 {cx.op(f'ashr i64 {shifted}, {b}')}, {a}"))
        return integer(shifted)
    if not b.isdigit():  # the lowest integer cannot be divided by -1
        cx.require(cx.op(f"icmp ne i64 {a}, {-(2**63)}"))
    rest = cx.op(f"srem i64 {a}, {b}")
    signs_differ = cx.op(f"icmp slt i64 {cx.op(f'xor i64 {rest}, {b}')}, 0")
    rounds_up = cx.op(f"and i1 {signs_differ}, {cx.op(f'icmp ne i64 {rest}, 0')}")
    if name == "mod":
        return integer(cx.op(f"add i64 {rest}, {cx.op(f'select i1 {rounds_up}, i64 {b}, i64 0')}"))
    quotient = cx.op(f"sdiv i64 {a}, {b}")
    return integer(cx.op(f"add i64 {quotient}, {cx.op(f'sext i1 {rounds_up} to i64')}"))
