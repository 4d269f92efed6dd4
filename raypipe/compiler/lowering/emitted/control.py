"""Declining, unrolling, and what can be asked of a value's type."""

import typing
from collections.abc import Callable
from types import UnionType
from typing import Any, cast

import numpy as np

from raypipe.compiler import annotations
from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    calls,
    objects,
    operator_calls,
)
from raypipe.compiler.lowering.context import Generator, Lowering
from raypipe.compiler.lowering.intrinsics import (
    INTRINSICS,
    int_of,
    intrinsic,
)
from raypipe.compiler.lowering.numbers import integer
from raypipe.compiler.runtime import primitives
from raypipe.compiler.types import Value

INTRINSICS.update(operator_calls.INTRINSICS)
intrinsic(primitives.decline, "")(lambda cx: cx.decline())
intrinsic(primitives.unsupported, "G")(lambda cx, what: cx.decline(str(t.known(what))))
intrinsic(primitives.spend, "R")(lambda cx, steps: cx.spend(int_of(cx, steps)))
intrinsic(primitives.is_constant, "G")(lambda cx, v: t.constant(t.known(v) is not t.UNKNOWN))
intrinsic(primitives.is_in_a_loop, "")(lambda cx: t.constant(cx.loops_begun > 0))
intrinsic(primitives.plain, "G")(objects.plain)
intrinsic(primitives.following, "R")(objects.following)
intrinsic(typing.cast, "GG")(lambda cx, kind, value: value)


@intrinsic(primitives.unrolled, "O")
def _unrolled(cx: Lowering, items: Value) -> Value:
    is_tuple = isinstance(items.type, t.TupleOf) and issubclass(
        t.python_type(items.type) or object, tuple
    )
    if not is_tuple and t.known(items) is t.UNKNOWN:
        cx.decline("items that are not constant")
    values = items.items() if is_tuple else list(map(t.constant, t.known(items)))
    values = list(map(cx.put_aside, values))

    def run(take: Callable[[Value], object]) -> None:
        # A loop in the body must not take this loop's constants for variables of its own.
        before, cx.expected_to_change = cx.expected_to_change, ()
        try:
            for value in values:
                take(cx.taken_back(value))
        finally:
            cx.expected_to_change = before

    return t.constant(Generator(run, cx.loops_begun))


# Types


def _classes(cx: Lowering, given: Any) -> list[type]:
    if isinstance(given, tuple | UnionType):
        return [c for one in typing.get_args(given) or cast(Any, given) for c in _classes(cx, one)]
    is_plain = isinstance(given, type) and type(given).__module__ in ("builtins", "abc")
    return [given] if is_plain else cx.decline("isinstance with this class")


@intrinsic(isinstance, "GO")
def _isinstance(cx: Lowering, value: Value, classes: Value) -> Value:
    wanted = tuple(_classes(cx, t.known(classes)))

    def test(of: t.Type) -> bool:
        if (made := t.instance_of(of)) and not cx.frame.is_runtime:
            return issubclass(made.cls, wanted)
        held = t.general(of)
        cls = np.ndarray if isinstance(of, t.ArrayOf) and cx.frame.is_runtime else t.python_type(of)
        if cls is None or (isinstance(of, t.Fixed) and calls.is_internal(of.value)):
            if cx.frame.is_runtime and not (made or isinstance(of, t.Opaque)):
                return False
            cx.decline(f"isinstance of {calls.described(of)}")
        is_stand_in = cx.frame.is_runtime and isinstance(held, t.TupleOf) and held.cls in wanted
        return is_stand_in or issubclass(cls, wanted)

    return cx.is_among(value, test)


@intrinsic(primitives.is_generator, "O")
def _is_generator(cx: Lowering, value: Value) -> Value:
    return t.constant(isinstance(t.known(value), Generator))


@intrinsic(primitives.to_iterate, "O")
def _to_iterate(cx: Lowering, items: Value) -> Value:
    can_wait = t.python_type(items.type) in (str, list, tuple, range, set, frozenset)
    can_wait |= type(t.known(items)) in (dict, Generator) or isinstance(items.type, t.ArrayOf)
    return items if can_wait else calls.method(cx, items, "__iter__", [])


@intrinsic(primitives.as_view, "O")
def _as_view(cx: Lowering, items: Value) -> Value:
    t.known(items).is_view = True
    return items


intrinsic(primitives.is_view, "O")(lambda cx, v: t.constant(getattr(t.known(v), "is_view", False)))


@intrinsic(primitives.is_json, "G")
def _is_json(cx: Lowering, value: Value) -> Value:
    kinds = list, annotations.JSON_OBJECT.kind
    return cx.is_among(value, lambda of: of.kind in kinds and annotations.holds_json(of))


@intrinsic(primitives.fields_of, "O")
def _fields_of(cx: Lowering, value: Value) -> Value:
    return t.tuple_of(value.items()) if isinstance(value.type, t.TupleOf) else cx.decline()


@intrinsic(callable, "O")
def _callable(cx: Lowering, value: Value) -> Value:
    given, cls = t.known(value), t.python_type(value.type)
    if calls.is_internal(given):
        return t.constant(not isinstance(given, Generator))
    return t.constant(callable(given)) if cls else cx.decline()


@intrinsic(type, "O")
def _type(cx: Lowering, value: Value) -> Value:
    cls = t.python_type(value.type)
    if cls is None or calls.is_internal(t.known(value)):
        cx.decline(f"the type of {calls.described(value.type)}")
    return t.constant(cls)


@intrinsic(len, "O")
def _len(cx: Lowering, value: Value) -> Value:
    if isinstance(value.type, t.ListOf):
        return integer(cx.length(value))
    if isinstance(value.type, t.TupleOf) and value.type.cls is tuple:
        return t.constant(len(value.type.items))
    if type(given := t.known(value)) in (str, bytes, tuple, list, dict, set, frozenset):
        return t.constant(len(given))
    return calls.method(cx, value, "__len__", [])


for _sized in (list, tuple):
    intrinsic(_sized.__len__, "O")(_len)
