"""The table of calls for which code is emitted directly. The modules in `emitted` fill it."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    calls,
    numbers,
    objects,
)
from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.runtime import primitives
from raypipe.compiler.types import Value

_Emit = Callable[..., Value | None]
_E = TypeVar("_E", bound=_Emit)
INTRINSICS: dict[Any, tuple[_Emit, str]] = {}


def intrinsic(original: Any, takes: str) -> Callable[[_E], _E]:
    """`takes` has a letter for each argument: as Given, of One type, or that in Registers."""

    def declare(emit: _E) -> _E:
        INTRINSICS[original] = emit, takes
        return emit

    return declare


def lower(cx: Lowering, original: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    emit, takes = INTRINSICS[original]
    if keywords and inspect.isfunction(original):
        arguments, keywords = inspect.signature(original).bind(*arguments, **keywords).args, {}
    takes = takes.replace("*", "R" * (len(arguments) - len(takes) + 1))
    if keywords or len(arguments) != len(takes):
        cx.decline("a call with the wrong arguments")

    def from_place(done: list[Value]) -> Value:
        if len(done) == len(takes):
            return emit(cx, *done) or t.NO_VALUE
        given, letter = arguments[len(done)], takes[len(done)]
        if letter == "G":
            return from_place([*done, given])
        given = (
            objects.plain(cx, given)
            if letter == "R" and original is not primitives.following
            else given
        )
        return cx.split(given, lambda one: from_place([*done, _taken(cx, one, letter)]))

    return from_place([])


def _taken(cx: Lowering, value: Value, letter: str) -> Value:
    if letter == "O":
        return value
    value = cx.held(value)
    return value if value.registers else cx.decline()


def of_kind(cx: Lowering, value: Value, kind: Any) -> tuple[str, ...]:
    """Its registers. The row is declined if the runtime was given something else."""
    if value.type is t.BOOL and kind is t.INT:
        return (numbers.as_int(cx, value),)
    is_right = isinstance(value.type, kind) if isinstance(kind, type) else value.type == kind
    return value.registers if is_right else cx.decline(f"{calls.described(value.type)} here")


def int_of(cx: Lowering, value: Value) -> str:
    return of_kind(cx, value, t.INT)[0]


def boolean(register: str) -> Value:
    return Value(t.BOOL, (register,))


def real(register: str) -> Value:
    return Value(t.FLOAT, (register,))
