"""Users' named tuples and dataclasses, which compiled code can make and read but not change."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

from raypipe.compiler import purity
from raypipe.compiler import types as t
from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.types import Value

_HOOKS = {"__post_init__", "__getattribute__", "__del__"}


def _field_names(cls: Any) -> tuple[str, ...] | None:
    """If making one runs no code of the user's, and reading a field gives what was put there."""
    own = vars(cls)
    if type(cls) is not type or not _HOOKS.isdisjoint(own):
        return None
    if cls.__bases__ == (tuple,) and "_fields" in own and "__init__" not in own:
        return own["_fields"] if _is_generated(cls.__new__) else None
    if cls.__bases__ != (object,) or "__new__" in own or not dataclasses.is_dataclass(cls):
        return None
    is_plain = own["__dataclass_params__"].frozen and _is_generated(own.get("__init__"))
    return tuple(field.name for field in dataclasses.fields(cls)) if is_plain else None


def _is_generated(fn: Any) -> bool:
    return inspect.isfunction(fn) and fn.__code__.co_filename == "<string>"


def made(cx: Lowering, cls: type, arguments: Sequence[Value], keywords: Keywords) -> Value | None:
    if not (names := _field_names(cls)):
        return None
    signature = inspect.signature(cls)
    if set(signature.parameters) != set(names):
        return None
    defaults = {n: p.default for n, p in signature.parameters.items() if p.default is not p.empty}
    for name in names:
        in_class = vars(cls).get(name)
        is_own = type(in_class).__name__ in ("_tuplegetter", "member_descriptor")
        if not (is_own or purity.is_immutable(in_class)):
            return None
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError:
        cx.decline("a call with the wrong arguments")
    if not all(name in given or purity.is_immutable(defaults[name]) for name in names):
        return None
    fields = [given[name] if name in given else t.constant(defaults[name]) for name in names]
    return t.tuple_of(fields, t.Instance(cls, names))
