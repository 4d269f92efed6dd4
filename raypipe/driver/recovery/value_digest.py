"""A digest of a value or of code that is the same in every process, and what it must leave out."""

import contextlib
import copyreg
import dataclasses
import enum
import functools
import hashlib
import importlib
import inspect
import io
import marshal
import os
import pickle
import random
import sys
import weakref
from collections.abc import Iterable, Mapping, MappingView
from itertools import chain, islice
from types import (
    CodeType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raypipe.actors.generators import was_given_a_seed
from raypipe.driver.recovery import stored_names
from raypipe.driver.recovery.fingerprint import digest, hashed
from raypipe.driver.user_code import local_code, reach
from raypipe.driver.user_code.reach import Variable
from raypipe.io.storage.files import File, Location
from raypipe.support.members import WRAPPERS, is_a, members, namespace

Parts = Iterable[bytes | str]

_SCALARS = frozenset([NoneType, bool, int, float, complex, str, bytes])
# Their objects only order or note the work, and hold nothing that a result is made from.
_WITHOUT_VALUES = frozenset(
    ["_thread", "threading", "asyncio.locks", "multiprocessing.synchronize"]
    + [f"concurrent.futures.{kind}" for kind in ("thread", "process")]
)
_HOLDING_USERS_VALUES = frozenset(["builtins", "types", "functools", "collections", "raypipe"])
_CODE_FIELDS = (
    "co_code co_consts co_names co_varnames co_freevars co_cellvars co_exceptiontable "
    "co_argcount co_posonlyargcount co_kwonlyargcount"
)
_NUMPY_GENERATORS = ("Generator", "RandomState")
_TABLE_ITEMS = 64
_CALL_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class _NoRecipe(Exception):
    pass


class Digest(NamedTuple):
    hex: str
    variables: list[Variable]  # that its code reaches, which the digest leaves out
    unknown: list[str]  # the types of what it holds that may have changed unseen, such as a client
    passed_over: list[str]  # and of what it holds that has nothing to compare, such as a lock


def digest_of(value: Any, with_code: bool = True) -> Digest:
    """Without `with_code`, the user's functions and classes count only by their names."""
    hasher = _Hasher(with_code)
    try:
        return Digest(hasher.of(value).hex(), hasher.variables, hasher.unknown, hasher.passed_over)
    except RecursionError:
        return Digest("too deep", [], [f"deeply nested {type(value).__name__}"], [])


def fields_in_use(value: Any) -> dict[str, Any]:
    """A dataclass's fields that are not at their defaults, so that adding one changes nothing."""

    def is_default(field: "dataclasses.Field[Any]", setting: Any) -> bool:
        factory = field.default_factory
        default = field.default if factory is dataclasses.MISSING else factory()
        is_alike = type(setting) is type(default) and bool(setting) == bool(default)
        return is_alike and digest(setting) == digest(default)

    settings = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return {
        stored_names.of_field(f): setting for f, setting in settings if not is_default(f, setting)
    }


def _package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


def _is_small_and_flat(value: Any) -> bool:
    if type(value) not in (list, tuple, dict) or len(value) >= _TABLE_ITEMS:
        return False
    items = chain(value, value.values()) if type(value) is dict else value
    return _SCALARS.issuperset(map(type, items))


class _TableHasher(pickle.Pickler):
    """Quick on plain values. In protocol 3 a set is not one, which suits, as its order varies."""

    def __init__(self) -> None:
        self._hasher = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hasher.update), 3)
        self.fast = True  # or the pickle would mark what is shared

    def reducer_override(self, value: Any) -> Any:
        raise _NoRecipe

    def of(self, table: Any) -> bytes:
        items = chain(table, table.values()) if type(table) is dict else iter(table)
        while some := list(islice(items, 1000)):
            self.dump(some)
        return self._hasher.digest()


class _Hasher:
    def __init__(self, with_code: bool) -> None:
        self._with_code = with_code
        self._known: dict[int, tuple[bytes, Any]] = {}  # with the value, so that its id is kept
        self.variables: list[Variable] = []
        self.unknown: list[str] = []
        self.passed_over: list[str] = []

    def of(self, value: Any) -> bytes:
        if id(value) in self._known:
            return self._known[id(value)][0]
        if type(value) in _SCALARS or _is_small_and_flat(value):
            return hashed(marshal.dumps(value, 2))  # later versions mark what is shared
        self._known[id(value)] = b"cycle %d" % len(self._known), value
        name = stored_names.of_class(type(value))
        self._known[id(value)] = hashed(name, *self._compared(value)), value
        return self._known[id(value)][0]

    def _compared(self, value: Any) -> Parts:
        kind, unknown, variables = type(value), len(self.unknown), len(self.variables)
        with contextlib.suppress(_NoRecipe):
            parts = list(self._parts(value))
            if len(self.unknown) == unknown:
                return parts
            if _package_of(kind) in _HOLDING_USERS_VALUES or reach.is_users(kind):
                return parts
        # A library's client is left out whole: its other insides differ in every process.
        self.unknown[unknown:], self.variables[variables:] = [kind.__name__], []
        return []

    def _parts(self, value: Any) -> Parts:
        kind = type(value)
        if kind in (list, tuple, dict) and len(value) >= _TABLE_ITEMS:
            with contextlib.suppress(_NoRecipe, ValueError):  # which is a cycle
                return [_TableHasher().of(value)]
        if kind in (set, frozenset) and set(map(type, value)) in ({str}, {int}):
            return [self.of(sorted(value))]
        if kind in (list, tuple):
            return map(self.of, value)
        if kind in (dict, MappingProxyType):
            return [self.of(list(value)), self.of(list(value.values()))]
        if is_a(value, set | frozenset):
            return [self.of(kind), self.of(namespace(value)), *sorted(map(self.of, value))]
        if is_a(value, MappingView):
            return [self.of(list(value))]
        if kind in (pickle.PickleBuffer, memoryview, bytearray):
            data = value.raw() if kind is pickle.PickleBuffer else bytes(value)
            return [hashlib.sha256(data).digest()]
        if kind is CodeType:
            fields = [getattr(value, name) for name in _CODE_FIELDS.split()]
            return [self.of([*fields, value.co_flags & _CALL_FLAGS])]
        if kind in (*WRAPPERS, MethodType, functools.partial):
            return [self.of(members(value))]
        if kind is FunctionType or is_a(value, type | ModuleType):
            return self._of_code(value)
        return self._of_instance(value)

    def _of_code(self, code: Any) -> Parts:
        is_module = is_a(code, ModuleType)
        name = str(namespace(code).get("__name__")) if is_module else code.__qualname__
        if not reach.is_users(code):
            return [name] if is_module else self._of_installed(code)
        if not self._with_code:
            return [name]
        if is_module:
            self.variables += reach.all_variables(namespace(code))
            return [name]
        return self._of_class(code) if is_a(code, type) else self._of_function(code)

    def _of_installed(self, code: Any) -> Parts:
        """Its name, and what the user gave the library to make it from."""
        if is_a(code, type) and stored_names.is_ours(code):
            return [stored_names.of_class(code)]
        name = f"{_package_of(code)} {code.__qualname__}"
        if is_a(code, type) or "<locals>" not in code.__code__.co_qualname:
            return [name]
        inside = members(code)
        del inside["__code__"]
        return [name, code.__code__.co_qualname, self.of(_of_wrapper(inside))]

    def _of_function(self, function: FunctionType) -> Parts:
        sources: list[Mapping[str, bytes]] = []

        def find_module(name: str) -> ModuleType | None:
            if name not in sys.modules and (files := local_code.files_of(name)):
                try:
                    return importlib.import_module(name)
                except (Exception, SystemExit):  # it may need what only the workers have
                    sources.append(files)
            return sys.modules.get(name)

        reached = reach.variables_of(function, find_module)
        self.variables += (variable for variable in reached if not variable.is_on_the_way)
        own = function.__code__, function.__defaults__, function.__kwdefaults__, vars(function)
        return [self.of((*own, sources))]

    def _of_class(self, kind: Any) -> Parts:
        self.variables += reach.class_variables(kind)
        parts = [kind.__name__, self.of((kind.__bases__, type(kind)))]
        if issubclass(kind, enum.Enum):
            return [*parts, self.of({name: one.value for name, one in kind.__members__.items()})]
        if _package_of(type(kind)) not in ("builtins", "abc"):
            with contextlib.suppress(OSError, TypeError):  # a framework keeps its fields elsewhere
                parts.append(inspect.getsource(kind))
        return parts

    def _of_instance(self, value: Any) -> Parts:
        kind = type(value)
        if (known := _stand_in(value)) is not None:
            return [self.of(known)]
        if _has_no_value(value):
            self.passed_over.append(kind.__name__)
            return [self.of(kind)]
        if kind is weakref.finalize:  # its owner, such as a temporary folder, is of this process
            raise _NoRecipe
        if "__wrapped__" in namespace(value) and not reach.is_users(kind):
            return [self.of((kind, _of_wrapper(namespace(value))))]
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe: Any = reducer(value) if reducer else value.__reduce_ex__(5)
            if isinstance(recipe, str):
                return [recipe, self.of(kind)]
            parts = [list(part) if hasattr(type(part), "__next__") else part for part in recipe]
        except RecursionError:
            raise
        except Exception:
            raise _NoRecipe from None
        return [self.of(parts)]


def _of_wrapper(inside: dict[str, Any]) -> dict[str, Any]:
    """Of a library's decorator, the function and its plain settings. The rest may be a cache."""
    if "__wrapped__" not in inside:
        return inside
    return {
        name: value
        for name, value in inside.items()
        if name in ("__wrapped__", "registry") or (type(value) in _SCALARS and name[0] != "_")
    }


def _stand_in(value: Any) -> Any:
    """What to compare in place of a value whose pickle differs between processes, if anything."""
    kind = type(value)
    if value is os.environ:
        return "the environment"
    if is_a(value, Location):
        return value.identity
    if is_a(value, File):  # its other fields may differ between machines
        return value.location, value.size, value.modified
    if stored_names.is_ours(kind) and dataclasses.is_dataclass(kind):
        return sorted(fields_in_use(value).items())
    if stored_names.of_class(kind) == "choices" and stored_names.is_ours(kind):
        return value.values  # its array has them in any order
    if is_a(value, pa.DataType) and "extension<" not in str(value):
        return str(value)
    if is_a(value, pa.ExtensionType) and stored_names.is_ours(kind):
        return value.extension_name, value.storage_type
    if is_a(value, np.memmap) and value.filename:
        status = os.stat(value.filename)
        place = str(value.filename), value.offset, status.st_size, status.st_mtime_ns
        return place, value.dtype, value.shape
    if kind.__module__.startswith("numpy.random") and kind.__name__ in _NUMPY_GENERATORS:
        return None if was_given_a_seed(value) else "a generator with no seed"
    if is_a(value, pa.Table | pa.RecordBatch):
        return value.schema.names, value.columns
    if is_a(value, pa.ChunkedArray):
        return value.combine_chunks()
    if is_a(value, pa.DictionaryArray):
        return str(value.type), value.dictionary, value.indices
    if is_a(value, pa.ExtensionArray) and stored_names.is_ours(type(value.type)):
        return value.type, value.storage
    if is_a(value, pa.Array):
        is_plain = pa.types.is_primitive(value.type) and not value.null_count
        with contextlib.suppress(ValueError, OverflowError, pa.ArrowException):
            return str(value.type), value.to_numpy(False) if is_plain else value.to_pylist()
    return None


def _has_no_value(value: Any) -> bool:
    """Locks and their like, files that are only written, and `Random`, which keeps no seed."""
    kind = type(value)
    if is_a(value, io.IOBase) and not is_a(value, io.StringIO | io.BytesIO):
        return bool(value.closed or not value.readable() or value in (sys.stdout, sys.stderr))
    return is_a(value, random.Random) or kind.__module__ in _WITHOUT_VALUES
