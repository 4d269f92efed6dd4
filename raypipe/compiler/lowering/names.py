"""Variables and attributes: those of compiled frames, and the constants that are captured."""

import builtins
import enum
import inspect
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from raypipe.compiler import purity
from raypipe.compiler import types as t
from raypipe.compiler.lowering import calls, objects
from raypipe.compiler.lowering.context import Lowering, Method
from raypipe.compiler.runtime import primitives
from raypipe.compiler.runtime.declaring import is_runtime
from raypipe.compiler.types import Value

_MISSING: Any = object()
_WITHOUT_OWN_ATTRIBUTES = {*t.SCALARS, list, tuple, dict, set, frozenset, range}
_IS_WRITTEN_IN_C = 1 << 8  # the flag of a class that cannot be changed
_PLAIN_LOOKUPS: tuple[Any, ...] = object.__getattribute__, tuple.__getattribute__


def assign(cx: Lowering, name: str, value: Value) -> None:
    owner = cx.frame.owner(name)
    assert owner is not None
    cx.variables[owner.site, name] = value


def variable(cx: Lowering, name: str) -> Value:
    if owner := cx.frame.owner(name):
        return cx.get(owner, name)
    fn = cx.frame.fn
    if name in fn.__code__.co_freevars:
        cell = (fn.__closure__ or ())[fn.__code__.co_freevars.index(name)]
        return captured(cx, name, lambda: cell.cell_contents)
    space = fn.__globals__
    return captured(cx, name, lambda: space[name] if name in space else getattr(builtins, name))


def captured(cx: Lowering, name: str, get: Callable[[], Any]) -> Value:
    """What a name from outside stands for, which is a constant if nothing can change it."""
    if name.startswith("__") and not name.endswith("__"):
        cx.decline(f"the private name {name}")
    try:
        value = get()
    except (AttributeError, ValueError):
        cx.decline(f"{name}, which is not defined")
    if value is primitives.ABSENT:
        return t.NOT_SET
    if not (cx.frame and cx.frame.is_runtime) and (problem := cx.constants.add(name, get)):
        cx.decline(problem)
    return t.constant(value)


def attribute(cx: Lowering, holder: Value, name: str) -> Value:
    return cx.split(holder, lambda one: _attribute(cx, one, name))


def _attribute(cx: Lowering, holder: Value, name: str) -> Value:
    of = holder.type
    if of is t.OBJECT or (
        isinstance(of, t.Fixed) and purity.is_library_value(of.value) and not of.stand_in
    ):
        return objects.attribute(cx, holder, name)
    if made := t.instance_of(of):
        if name in made.names:
            return holder.items()[made.names.index(name)]
        if type(own := vars(made.cls).get(name)) in (property, FunctionType):
            captured(cx, name, lambda: vars(made.cls)[name])
            return _bound(cx, own, holder)
    if isinstance(of, t.Fixed) and of.stand_in:
        holder = Value(of.stand_in)
    if isinstance(holder.type, t.TupleOf) and cx.frame.is_runtime:
        if name in (fields := getattr(holder.type.cls, "_fields", ())):
            return holder.items()[fields.index(name)]
        own = vars(holder.type.cls).get(name)
        if isinstance(own, property | FunctionType):
            return _bound(cx, own, holder)
    cls = t.python_type(of)
    if isinstance(of, t.Fixed) and (found := _of_object(cx, of.value, name)):
        return found
    if cls is None or (isinstance(of, t.Fixed) and calls.is_internal(of.value)):
        cx.decline(f".{name} of {calls.described(of)}")
    if not hasattr(cls, name):
        cx.fail(AttributeError) if cls in _WITHOUT_OWN_ATTRIBUTES else cx.decline(f".{name}")
    if inspect.isdatadescriptor(getattr(cls, name)):
        return calls.implemented(cx, getattr(cls, name), [holder], {}, f"{cls.__name__}.{name}")
    if not inspect.isroutine(getattr(cls, name)):
        cx.decline(f".{name}")
    return t.constant(Method(cx.put_aside(Value(of, holder.registers)), name))


def _bound(cx: Lowering, member: Any, holder: Value) -> Value:
    if isinstance(member, property):
        return calls.call(cx, t.constant(member.fget), [holder], {})
    return t.constant(calls.Partial(t.constant(member), [cx.put_aside(holder)]))


def _of_object(cx: Lowering, holder: Any, name: str) -> Value | None:
    """An attribute that is found without running any code but a property's."""
    cls = type(holder)
    if cls is ModuleType:
        return captured(cx, name, lambda: inspect.getattr_static(holder, name))
    if calls.is_internal(holder):
        return None
    found = inspect.getattr_static(holder, name, _MISSING)
    if isinstance(holder, enum.Enum) and name in ("name", "value"):
        return captured(cx, name, lambda: getattr(holder, name))
    if isinstance(holder, type):
        is_safe = isinstance(found, staticmethod | classmethod | FunctionType | enum.Enum)
        is_safe |= bool(holder.__flags__ & _IS_WRITTEN_IN_C) or not hasattr(found, "__get__")
        is_safe |= isinstance(holder, enum.EnumType) and name in holder.__members__
        return captured(cx, name, lambda: getattr(holder, name)) if is_safe else None
    if cls.__getattribute__ not in _PLAIN_LOOKUPS:
        return None
    if found is _MISSING or cls.__module__ in ("builtins", "re", "datetime", "collections"):
        return None
    if type(found) is property and not is_runtime(cls):
        return _bound(cx, found, t.constant(holder))
    is_plain = isinstance(found, FunctionType | staticmethod | classmethod | MemberDescriptorType)
    is_plain |= type(found).__name__ == "_tuplegetter" or isinstance(found, MethodType)
    if is_plain or not hasattr(type(found), "__get__") or name in getattr(holder, "__dict__", ()):
        return captured(cx, name, lambda: getattr(holder, name))
    return None
