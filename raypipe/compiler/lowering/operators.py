"""Operators and truth. Numbers and text are compared here, and the rest by the runtime."""

import ast
import functools
import operator
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from types import NoneType, UnionType
from typing import Any

from raypipe.compiler import purity
from raypipe.compiler import types as t
from raypipe.compiler.lowering import calls, numbers, objects
from raypipe.compiler.lowering.context import Generator, Lowering
from raypipe.compiler.runtime import sequences
from raypipe.compiler.runtime.declaring import IMPLEMENTATIONS, STAND_INS
from raypipe.compiler.runtime.text import membership
from raypipe.compiler.types import Value

_BINARY = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.MatMult: "matmul", ast.BitXor: "xor"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.LShift: "lshift", ast.RShift: "rshift"},
}
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_COMPARISONS = {ast.Eq: "eq", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_OPPOSITES = {ast.NotEq: ast.Eq(), ast.IsNot: ast.Is(), ast.NotIn: ast.In()}
# Whether an operator raises TypeError for these depends only on their types.
_SAMPLES: dict[Any, Any] = {type(v): v for v in list[Any]([None, True, 1, 1.0, "a", [], (), {}])}
_ALIKE = ({int, float, bool}, {set, frozenset}, {dict, Counter, defaultdict})


def negated(cx: Lowering, value: Value) -> Value:
    if isinstance(value.type, t.Fixed):
        return t.constant(not value.type.value)
    register = cx.op(f"xor i1 {value.register}, true")
    if value.register in cx.tests:
        tag, yes, no = cx.tests[value.register]
        cx.tests[register] = tag, no, yes
    return Value(t.BOOL, (register,))


def truth(cx: Lowering, value: Value) -> Value:
    return cx.split(value, functools.partial(_truth, cx))


def _truth(cx: Lowering, value: Value) -> Value:
    of, cls, given = value.type, t.python_type(value.type), t.known(value)
    if _is_for_python(value):
        return objects.call(cx, bool, [value])
    if cls is None or calls.is_internal(given):
        cx.decline(f"the truth of {calls.described(of)}")
    if given is not t.UNKNOWN and cls.__module__ in ("builtins", "datetime", "re"):
        return t.constant(bool(given))
    if of in numbers.NUMBERS or of is t.TEXT:
        return numbers.is_nonzero(cx, Value(t.INT, value.registers[1:2]) if of is t.TEXT else value)
    if hasattr(cls, "__bool__"):
        return calls.method(cx, value, "__bool__", [])
    if hasattr(cls, "__len__"):
        return truth(cx, calls.method(cx, value, "__len__", []))
    return t.constant(True)


def unary(cx: Lowering, op: ast.unaryop, operand: Value) -> Value:
    if isinstance(op, ast.Not):
        return negated(cx, truth(cx, operand))
    name = _UNARY[type(op)]

    def of_one_type(one: Value) -> Value:
        if type(given := t.known(one)) is int or (type(given) is float and name != "invert"):
            return t.constant(getattr(operator, name)(given))
        if t.general(one.type) in numbers.NUMBERS:
            return numbers.unary(cx, name, cx.general(one))
        return calls.method(cx, one, f"__{name}__", [])

    return cx.split(operand, of_one_type)


def binary(
    cx: Lowering, op: ast.operator, left: Value, right: Value, *, in_place: bool = False
) -> Value:
    name = _BINARY[type(op)]

    def of_one_type(a: Value, b: Value) -> Value:
        if folded := _folded(cx, name, a, b):
            return folded
        if _are_numbers(a, b):
            return numbers.binary(cx, name, cx.general(a), cx.general(b))
        if name == "add" and t.general(a.type) is t.general(b.type) is t.TEXT:
            return concatenated(cx, [a, b])
        if name == "add" and isinstance(a.type, t.TupleOf) and a.type.cls is tuple:
            return calls.method(cx, a, "__add__", [b])
        if in_place and a.type is t.OBJECT:
            can_change = objects.call(cx, isinstance, [a, t.constant((list, dict, set, bytearray))])
            cx.either(can_change, cx.decline, lambda: None)
        if in_place and hasattr(t.python_type(a.type), f"__i{name}__"):
            return calls.method(cx, a, f"__i{name}__", [b])
        return _by_methods(cx, name, a, b, f"r{name}")

    return cx.split_all([left, right], of_one_type)


def _are_numbers(a: Value, b: Value) -> bool:
    return t.general(a.type) in numbers.NUMBERS and t.general(b.type) in numbers.NUMBERS


def _folded(cx: Lowering, name: str, a: Value, b: Value) -> Value | None:
    left, right = t.known(a), t.known(b)
    kinds = {type(left), type(right)}
    if name == "or" and kinds <= {type, UnionType, NoneType} and kinds != {NoneType}:
        return t.constant(left | right)
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        return None
    is_plain = all(type(one).__module__ in ("builtins", "re") for one in (left, right))
    if not is_plain or (name in ("pow", "lshift") and not abs(right) <= 1024):
        return None
    try:
        return t.constant(getattr(operator, f"__{name}__")(left, right))
    except (ArithmeticError, ValueError, TypeError):
        return None


def _by_methods(cx: Lowering, name: str, a: Value, b: Value, reflected: str) -> Value:
    left, right = t.python_type(a.type), t.python_type(b.type)
    if _is_for_python(a) or _is_for_python(b):
        return objects.call(cx, getattr(operator, f"__{name}__"), [a, b])

    def neither() -> Value:
        if left in _SAMPLES and right in _SAMPLES and not (name == "mod" and left is str):
            try:
                with warnings.catch_warnings(action="ignore"):
                    getattr(operator, f"__{name}__")(_SAMPLES[left], _SAMPLES[right])
            except TypeError:
                cx.fail(TypeError)
        cx.decline(f"`{name}` of {calls.described(a.type)} and {calls.described(b.type)}")

    def attempt(method: str, x: Value, y: Value, otherwise: Callable[[], Value]) -> Value:
        original = getattr(t.python_type(x.type), f"__{method}__", None)
        if original not in IMPLEMENTATIONS:
            return otherwise()
        return calls.implemented(cx, original, [x, y], {}, method, otherwise)

    return attempt(
        name, a, b, lambda: attempt(reflected, b, a, neither) if _is_plain(a) else neither()
    )


def _is_for_python(value: Value) -> bool:
    return value.type is t.OBJECT or purity.is_library_value(t.known(value))


def _is_plain(value: Value) -> bool:
    """Whether it is of a built-in type whose operators hold no surprise."""
    cls = t.python_type(value.type)
    return cls in _SAMPLES or cls in STAND_INS.values()


def concatenated(cx: Lowering, texts: Sequence[Value]) -> Value:
    if all(type(t.known(text)) is str for text in texts):
        return t.constant("".join(map(t.known, texts)))
    texts = [cx.split(text, lambda one: _as_text(cx, one)) for text in texts]
    if len(texts) == 1:
        return texts[0]
    ends, is_ascii = ["0"], "true"
    for text in texts:
        ends.append(cx.op(f"add i64 {ends[-1]}, {text.registers[1]}"))
        is_ascii = cx.op(f"and i1 {is_ascii}, {text.registers[2]}")
    start = cx.allocate(ends[-1])
    for text, at in zip(texts, ends):
        cx.copy_bytes(cx.at(start, at), *text.registers[:2])
    return Value(t.TEXT, (start, ends[-1], is_ascii))


def _as_text(cx: Lowering, value: Value) -> Value:
    value = objects.plain(cx, value, [t.TEXT])
    return cx.general(value) if t.general(value.type) is t.TEXT else cx.decline()


def same_bytes(cx: Lowering, a: Value, b: Value) -> Value:
    size = b.registers[1] if b.registers[1].isdigit() else a.registers[1]

    def contents() -> Value:
        order = cx.outside("i32", "memcmp", f"ptr {a.register}", f"ptr {b.register}", f"i64 {size}")
        return Value(t.BOOL, (cx.op(f"icmp eq i32 {order}, 0"),))

    sizes = Value(t.BOOL, (cx.op(f"icmp eq i64 {a.registers[1]}, {b.registers[1]}"),))
    return cx.either(sizes, contents, lambda: t.constant(False))


def order_of_bytes(cx: Lowering, a: Value, b: Value) -> Value:
    (first, m), (second, n) = a.registers[:2], b.registers[:2]
    size = cx.outside("i64", "llvm.umin.i64", f"i64 {m}", f"i64 {n}")
    order = cx.outside("i32", "memcmp", f"ptr {first}", f"ptr {second}", f"i64 {size}")
    is_tied, wide = cx.op(f"icmp eq i32 {order}, 0"), cx.op(f"sext i32 {order} to i64")
    return Value(
        t.INT, (cx.op(f"select i1 {is_tied}, i64 {cx.op(f'sub i64 {m}, {n}')}, i64 {wide}"),)
    )


def compare(cx: Lowering, op: ast.cmpop, left: Value, right: Value) -> Value:
    if type(op) in _OPPOSITES:
        return negated(cx, compare(cx, _OPPOSITES[type(op)], left, right))
    if isinstance(op, ast.Is):
        return _is(cx, cx.narrow(left), cx.narrow(right))
    if isinstance(op, ast.In):
        return truth(cx, cx.split(right, lambda one: _contains(cx, one, left)))
    return truth(
        cx, cx.split_all([left, right], functools.partial(_compare, cx, _COMPARISONS[type(op)]))
    )


def _contains(cx: Lowering, holder: Value, item: Value) -> Value:
    if isinstance(items := t.known(holder), Generator):
        if items.is_view and any(t.python_type(of) not in t.SCALARS for of in t.members(item.type)):
            cx.decline("`in` on a view of a dict, with a value that may have no hash")
        return calls.runtime(cx, sequences.contains, holder, item)
    is_constant = type(t.known(holder)) in (str, tuple, list, set, frozenset)
    if is_constant and item.type is t.TEXT and cx.loops_begun:
        return calls.runtime(cx, membership.is_in, holder, item)
    return calls.method(cx, holder, "__contains__", [item])


def _compare(cx: Lowering, name: str, a: Value, b: Value) -> Value:
    if folded := _folded(cx, name, a, b):
        return folded
    if _are_numbers(a, b):
        return numbers.compare(cx, name, cx.general(a), cx.general(b))
    if t.general(a.type) is t.general(b.type) is t.TEXT:
        if isinstance(a.type, t.Fixed) and isinstance(b.type, t.Fixed):
            return t.constant(getattr(operator, name)(a.type.value, b.type.value))
        if name == "eq":
            return same_bytes(cx, cx.general(a), cx.general(b))
        order = order_of_bytes(cx, cx.general(a), cx.general(b))  # UTF-8 sorts as code points do
        return numbers.compare(cx, name, order, Value(t.INT, ("0",)))
    kinds = {t.python_type(a.type), t.python_type(b.type)}
    if name == "eq" and kinds == {type}:
        return t.constant(a.type == b.type)
    types_decide = kinds == {NoneType} or (len(kinds) > 1 and not any(kinds <= s for s in _ALIKE))
    if name == "eq" and types_decide and _is_plain(a) and _is_plain(b):
        return t.constant(len(kinds) == 1)
    mirrored = {"eq": "eq", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}[name]
    return _by_methods(cx, name, a, b, mirrored)


def _is(cx: Lowering, left: Value, right: Value) -> Value:
    if left.type in (t.NONE, t.ABSENT):
        left, right = right, left
    if right.type in (t.NONE, t.ABSENT):
        is_doubtful = any(getattr(one, "may_be_none", False) for one in t.members(left.type))
        if is_doubtful and right.type is t.NONE:
            cx.decline(f"a test of {calls.described(t.members(left.type)[-1])}")
        return cx.is_among(left, lambda one: one is right.type)

    def of_one_type(a: Value, b: Value) -> Value:
        kinds = {t.python_type(a.type), t.python_type(b.type)}
        if kinds == {bool} or kinds == {NoneType}:
            return _compare(cx, "eq", a, b)
        is_object = all(isinstance(v.type, t.Fixed) and v.type.general is v.type for v in (a, b))
        if None not in kinds and (len(kinds) > 1 or (is_object and not kinds & {*_SAMPLES})):
            return t.constant(a.type == b.type)
        cx.decline(f"`is` on {calls.described(a.type)}")

    return cx.split_all([left, right], of_one_type)
