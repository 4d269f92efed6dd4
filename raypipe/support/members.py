"""One way to read and set what a module, class, function, container or instance holds."""

import contextlib
import functools
from types import CellType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

CachedFunction: Any = type(functools.cache(len))
ABSENT: Any = object()

# What stands in front of a function, with the attributes that lead to it.
WRAPPERS: dict[Any, tuple[str, ...]] = {
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    CachedFunction: ("__wrapped__",),
}
_ATTRIBUTES = WRAPPERS | {
    FunctionType: ("__code__", "__defaults__", "__kwdefaults__"),
    MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
}


def is_a(value: Any, kinds: Any) -> bool:
    """Unlike `isinstance`, this neither wakes a lazy proxy nor believes a mock."""
    return issubclass(type(value), kinds)


def is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def cell_key(name: str) -> str:
    return f"<{name}>"


def namespace(holder: Any) -> dict[str, Any]:
    try:
        found: dict[str, Any] = object.__getattribute__(holder, "__dict__")
    except AttributeError:
        return {}
    return found


def _cells(holder: Any) -> dict[str, CellType]:
    if type(holder) is not FunctionType:
        return {}
    return dict(zip(map(cell_key, holder.__code__.co_freevars), holder.__closure__ or ()))


def _slots(kind: type) -> tuple[str, ...]:
    declared = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return tuple(n for own in declared for n, v in own.items() if type(v) is MemberDescriptorType)


def members(holder: Any) -> dict[Any, Any]:
    """All that it holds, in a new dict."""
    if is_a(holder, dict):
        return dict(holder)
    if is_a(holder, list | tuple):
        return dict(enumerate(holder))
    if is_a(holder, type):
        return dict(vars(holder))
    found = {} if type(holder) in WRAPPERS else dict(namespace(holder))
    for name in _ATTRIBUTES.get(type(holder)) or _slots(type(holder)):
        with contextlib.suppress(AttributeError):
            found[name] = object.__getattribute__(holder, name)
    for key, cell in _cells(holder).items():
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            found[key] = cell.cell_contents
    return found


def member(holder: Any, key: Any) -> Any:
    return (holder if type(holder) is dict else members(holder)).get(key, ABSENT)


def set_member(holder: Any, key: Any, value: Any) -> None:
    """Set it, or with ABSENT remove it, past any `__setattr__` of the holder's own."""
    base: Any = type if is_a(holder, type) else object
    if (cell := _cells(holder).get(key)) is not None:
        holder, key = cell, "cell_contents"
    if not is_a(holder, dict | list | tuple):
        base.__delattr__(holder, key) if value is ABSENT else base.__setattr__(holder, key, value)
    elif value is ABSENT:
        del holder[key]
    else:
        holder[key] = value
