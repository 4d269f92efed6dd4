"""Whether a function can change a result after returning it, and guarding against that."""

import builtins
import dis
import functools
import re
import sys
from collections.abc import Callable
from itertools import chain
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from raypipe.data.columns import IMMUTABLE
from raypipe.data.snapshots import snapshot
from raypipe.functions.awaited import Awaited
from raypipe.functions.recompile import nested_code

_KEEPING = frozenset({"STORE_GLOBAL", "STORE_ATTR", "IMPORT_NAME"})
_FINDING_STATE = frozenset({"globals", "setattr", "vars", "eval", "exec", "__import__", "sys"})


def snapshotting(fn: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with each result copied before its next call can change it."""
    if not isinstance(fn, Awaited):
        return lambda *arguments: snapshot(fn(*arguments))

    async def call(*arguments: Any) -> Any:
        results, yielded = await fn.results(arguments, snapshot)
        return results if yielded else results[0]

    return fn.like(call)


def has_memory(fn: Any) -> bool:
    """Whether a function may be able to reach a result that it has returned."""
    seen: set[int] = set()
    reached = [fn]
    while reached:
        value = reached.pop()
        if id(value) not in seen:
            seen.add(id(value))
            if (inner := _holds(value)) is None:
                return True
            reached += inner
    return False


def _holds(value: Any) -> list[Any] | None:
    """What can be reached through a value, or None if it could itself hold a result."""
    kind = type(value)
    if kind in IMMUTABLE or kind in (re.Pattern, np.ufunc):
        return []
    if kind in (tuple, frozenset):
        return list(value)
    if kind is functools.partial:
        return [value.func, *value.args, *value.keywords.values()]
    if kind is BuiltinFunctionType:
        return [value.__self__]
    if kind is ModuleType:
        return [] if _is_trusted(value.__name__) else None
    if isinstance(value, type):
        return [] if _is_trusted(value.__module__) else None
    if kind is not FunctionType:
        return None
    if not value.__closure__ and _is_trusted(value.__globals__.get("__name__") or ""):
        return []
    return None if vars(value) else _reached_by(value)


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> frozenset[str] | None:
    """None if the code could keep a value, or find one by other ways than these names."""
    names = set()
    for instruction in chain.from_iterable(map(dis.get_instructions, nested_code(code))):
        name, action = instruction.argval, instruction.opname
        if action in _KEEPING or (action == "STORE_DEREF" and name in code.co_freevars):
            return None
        if action in ("LOAD_GLOBAL", "LOAD_NAME"):
            names.add(name)
    return frozenset(names) if _FINDING_STATE.isdisjoint(names) else None


def _reached_by(fn: FunctionType) -> list[Any] | None:
    names = _globals_read(fn.__code__)
    if names is None or not all(n in fn.__globals__ or hasattr(builtins, n) for n in names):
        return None
    found = [*(fn.__defaults__ or ()), *(fn.__kwdefaults__ or {}).values()]
    found += map(fn.__globals__.get, names)
    try:
        return found + [cell.cell_contents for cell in fn.__closure__ or ()]
    except ValueError:  # a variable that has no value yet
        return None


def _is_trusted(module: str) -> bool:
    """Any other installed package may be the user's own."""
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package in ("numpy", "pandas", "pyarrow")
