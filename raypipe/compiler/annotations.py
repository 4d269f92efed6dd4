"""What the annotations of the runtime's functions mean to the compiler."""

import functools
import inspect
import re
import typing
from collections.abc import Callable, Hashable
from types import NoneType, UnionType
from typing import Any, ForwardRef, TypeVar

import numpy as np

from raypipe.compiler import types as t
from raypipe.compiler.runtime import primitives, tables
from raypipe.compiler.runtime.declaring import STAND_INS

_JSON_VALUES, _JSON_KEYS, _CODES, _INDEX = (
    t.ListOf(frozenset([name])) for name in ("json values", "json keys", "codes", "index")
)
JSON_OBJECT = t.TupleOf((_CODES, _INDEX, _JSON_KEYS, _JSON_VALUES), tables.Dict)
JSON = t.OneOf((*t.SCALARS.values(), _JSON_VALUES, JSON_OBJECT))
JSON_ITEMS: dict[Hashable, t.Type] = {
    "json values": JSON,
    "json keys": t.TEXT,
    "codes": t.BYTES,
    "index": t.ArrayOf("int64"),
}


def holds_json(of: t.Type) -> bool:
    """Whether it is, or may be, a list or a dict that `json.loads` made."""
    lists = (part for part in t.inside(of) if isinstance(part, t.ListOf))
    return any(one.sites >= _JSON_VALUES.sites for one in lists)


def _is_json(annotation: Any) -> bool:
    text = annotation.__forward_arg__ if isinstance(annotation, ForwardRef) else annotation
    return isinstance(text, str) and text in (primitives.Json, "Json")


def _alternatives(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, UnionType)
    return typing.get_args(annotation) if is_union else (annotation or NoneType,)


@functools.cache
def parameters_of(fn: Callable[..., Any]) -> dict[str, Any]:
    """The annotations that choose between implementations."""
    return {
        name: parameter.annotation
        for name, parameter in inspect.signature(fn).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and parameter.annotation is not Any
        and not isinstance(parameter.annotation, TypeVar)
    }


@functools.cache
def defaults_of(fn: Callable[..., Any]) -> dict[str, Any]:
    parameters = inspect.signature(fn).parameters.values()
    return {p.name: p.default for p in parameters if p.default is not p.empty}


def fits(of: t.Type, annotation: Any) -> bool:
    return any(_fits(of, typing.get_origin(one) or one) for one in _alternatives(annotation))


def _fits(of: t.Type, wanted: Any) -> bool:
    cls = t.python_type(of)
    if wanted in STAND_INS:  # a dict with known keys is no hash table
        return cls is STAND_INS[wanted] and isinstance(of, t.Fixed | t.TupleOf)
    if wanted in (object, Any, cls) or wanted.__module__ == "collections.abc":
        return True  # iterating or calling it will tell
    return wanted is int and cls is re.RegexFlag


def needs_held(of: t.Type, annotation: Any) -> bool:
    """Whether a constant must be put in memory, or as its stand-in, to be this parameter."""
    cls = t.python_type(of)
    wanted = (typing.get_origin(one) or one for one in _alternatives(annotation))
    return isinstance(of, t.Fixed) and any(
        STAND_INS.get(one) is cls or one is cls is list for one in wanted
    )


def declared(annotation: Any, site: Hashable, lists: dict[Hashable, t.Type]) -> t.Type:
    """The type of a separate function's parameter or result. `lists` gets its lists' items."""
    origin, inner = typing.get_origin(annotation), typing.get_args(annotation)
    if _is_json(annotation):
        return JSON
    if len(alternatives := _alternatives(annotation)) > 1:
        found = (declared(one, (site, at), lists) for at, one in enumerate(alternatives))
        return functools.reduce(t.join, found)
    if alternatives[0] in t.SCALARS:
        return t.SCALARS[alternatives[0]]
    if origin is list:
        if _is_json(inner[0]):
            return _JSON_VALUES
        lists[site] = declared(inner[0], (site, "item"), lists)
        return t.ListOf(frozenset([site]))
    if origin is dict:
        return JSON_OBJECT
    if annotation is bytes:
        return t.BYTES
    if origin is np.ndarray or getattr(origin, "__name__", "") == "NDArray":
        item = typing.get_args(inner[-1]) or inner
        return t.ArrayOf(np.dtype(item[-1]).name)
    items = inner if origin is tuple else typing.get_type_hints(annotation).values()
    types = (declared(item, (site, at), lists) for at, item in enumerate(items))
    return t.TupleOf(tuple(types), origin or annotation)
