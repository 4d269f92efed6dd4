"""The variables of users' modules, as they are sent with a job.

Functions and classes go by name, so that there is one of each in a worker. The worker imports
their module, and sets those variables that the import left otherwise than the driver has them.
"""

import collections
import contextlib
import functools
import importlib
import io
import pickle
import weakref
from collections.abc import Callable, Collection, Sequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from raypipe.support import pickling
from raypipe.support.members import is_a, is_special, members, set_member
from raypipe.support.pickling import Pickled

Place = tuple[Any, ...]  # a module's name, then the key of each member on the way

_LABELS = ("__name__", "__qualname__", "__module__", "__doc__")
_LARGE_ITEMS = 2000
_MOST_ITEM_BYTES = 256
_TABLES = (dict, list, tuple, set, frozenset)
_MORE_TABLES = (collections.Counter, collections.defaultdict, collections.OrderedDict)


class Group(NamedTuple):
    """Variables whose values share objects, so that all are replaced or none is."""

    places: list[Place]
    pickled: Pickled


class Unsent(NamedTuple):
    kind: str
    is_users: bool  # a library's handle may rightly be of another type in a worker, as stdout is


class ModuleState(NamedTuple):
    loaded: frozenset[str]  # the user's modules that the driver has imported
    holders: list[Place]  # all that hold one of the variables below, or a definition
    groups: list[Group]
    codes: dict[Place, CodeType]  # which a file edited since its import no longer gives
    absent: list[Place]
    keys: dict[Place, list[Any]]  # of containers that cannot be sent whole
    unsent: dict[Place, Unsent]


class Shipment(NamedTuple):
    """A job, and the surroundings that its functions had when the action started."""

    job: Pickled  # with the classes that go by value, which a worker keeps from run to run
    modules: ModuleState
    packages: frozenset[str]  # the top-level names of the user's shipped code
    environment: dict[str, str | None]  # what differs from the workers'; None removes


def place_name(place: Place) -> str:
    return "".join(f".{key}" if isinstance(key, str) else f"[{key!r}]" for key in place)[1:]


def kind_name(value: Any) -> str:
    is_function = type(value) is FunctionType
    return f"function {value.__code__.co_qualname}" if is_function else type(value).__name__


class Survey(NamedTuple):
    """A pickle, and what was met in making it."""

    pickled: Pickled
    code: list[tuple[Any, bool]]  # functions, classes and modules, and whether each went by name
    is_whole: bool  # false if something in it cannot be sent, which makes the pickle useless
    objects: Callable[[], Sequence[Any]]


def _in_module(code: CodeType, module: str) -> FunctionType:
    cells = tuple(CellType() for _ in code.co_freevars)
    return FunctionType(code, vars(importlib.import_module(module)), None, None, cells)


def _fill(holder: Any, state: dict[str, Any]) -> None:
    for key, value in state.items():
        set_member(holder, key, value)


def _is_of_this_process(value: Any) -> bool:
    """Whether a copy would be wrong, though it pickles: it owns a file, say, or maps one."""
    is_handle = is_a(value, (io.IOBase, np.memmap, weakref.finalize))
    return is_handle or type(getattr(type(value), "__del__", None)) is FunctionType


def survey(
    value: Any, modules: Collection[str] | None, code: list[tuple[Any, bool]] | None = None
) -> Survey:
    """Pickle a job or, given the names of the user's `modules`, the values of variables.

    `code` is filled in as the pickling goes on.
    """
    code = [] if code is None else code
    unsendable: list[Any] = []

    def reduce(inner: Any, usual: Callable[[], Any]) -> Any:
        if type(inner) is FunctionType or is_a(inner, type | ModuleType):
            recipe = usual()
            code.append((inner, recipe is NotImplemented))
            if type(inner) is FunctionType and recipe is not NotImplemented:
                module = inner.__globals__.get("__name__")
                if module in (modules or ()):  # it keeps the real module as its globals
                    state = members(inner) | {name: getattr(inner, name) for name in _LABELS}
                    return _in_module, (state.pop("__code__"), module), state, None, None, _fill
            return recipe
        with contextlib.suppress(Exception):
            if modules is None or not _is_of_this_process(inner):
                recipe = usual()
                if isinstance(recipe, str):
                    code.append((inner, True))
                elif _has_fragile_state(inner, recipe):
                    return (*(*recipe, None, None)[:5], _fill)
                return recipe
        unsendable.append(inner)
        return object, ()

    try:
        pickled, pickler = pickling.dumps_with(value, reduce)
    except Exception:
        return Survey(Pickled(b"", []), code, False, list)
    objects = functools.cache(lambda: [held for _, held in pickler.memo.copy().values()])
    return Survey(pickled, code, not unsendable, objects)


def _has_fragile_state(value: Any, recipe: tuple[Any, ...]) -> bool:
    """Unpickling asks an empty instance for `__setstate__`, and its `__getattr__` may recurse."""
    kind = type(value)
    is_plain = 2 < len(recipe) < 6 and type(recipe[2]) is dict and not is_a(value, _TABLES)
    asks = hasattr(kind, "__getattr__") and not hasattr(kind, "__setstate__")
    return is_plain and asks and not any(map(is_special, recipe[2]))


class _NotPlain(Exception):
    pass


class _TablePickler(pickle.Pickler):
    """Without a memo, a large table of plain values pickles several times faster."""

    def __init__(self, most_bytes: int) -> None:
        self.chunks: list[bytes] = []
        self._room = most_bytes
        super().__init__(self, 5)
        self.fast = True

    def write(self, data: Any) -> None:
        self._room -= len(data)
        if self._room < 0:  # its items may be one large value, many times over
            raise _NotPlain
        self.chunks.append(data)

    def reducer_override(self, value: Any) -> Any:
        is_builtin = type(value) is type and value.__module__ in ("builtins", "collections")
        if is_builtin or type(value) in _MORE_TABLES:
            return NotImplemented
        raise _NotPlain


def survey_values(values: list[Any], modules: Collection[str]) -> Survey:
    """Equal values give equal pickles in every process, but for the order of sets."""
    first = values[0]
    is_table = type(first) in (*_TABLES, *_MORE_TABLES) and len(first) > _LARGE_ITEMS
    if is_table and all(value is first for value in values):
        pickler = _TablePickler(len(first) * _MOST_ITEM_BYTES)
        with contextlib.suppress(_NotPlain, ValueError, RecursionError):  # ValueError is a cycle
            pickler.dump(first)
            table = np.frombuffer(b"".join(pickler.chunks), np.uint8)
            pickled, _ = pickling.dumps_with(_Repeated(table, len(values)))
            return Survey(pickled, [], True, lambda: [first])
    return survey(values, modules)


class _Repeated(NamedTuple):
    table: Any
    times: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _repeat, tuple(self)


def _repeat(table: Any, times: int) -> list[Any]:
    return [pickle.loads(table)] * times
