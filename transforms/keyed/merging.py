"""A reducer's `merge`: whether a key may be folded in parts, and joining those parts."""

import contextlib
import dis
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from raypipe.data import columns as cols
from raypipe.data.keys import canonical
from raypipe.functions.recompile import innermost
from raypipe.support import pickling


def _are_equal(a: Any, b: Any) -> bool:
    """Whether two states can be shown to be equal. Their class need not define equality."""
    with contextlib.suppress(Exception):
        if a == b:
            return True
    with contextlib.suppress(Exception):
        return canonical(a) == canonical(b) or pickling.dumps(a) == pickling.dumps(b)
    return False


def ignores_its_key(init: Any) -> bool:
    found = innermost(init)
    return found is not None and _is_unused(*found)


@functools.lru_cache(maxsize=64)
def _is_unused(code: CodeType, position: int) -> bool:
    if position >= code.co_argcount or not {"locals", "vars", "eval"}.isdisjoint(code.co_names):
        return False
    used = (step.argval for step in dis.get_instructions(code) if step.opcode not in dis.hasconst)
    name = code.co_varnames[position]
    return not any(name in (one if type(one) is tuple else [one]) for one in used)


def neutrality_test(init: Any, merge: Any) -> Callable[[Any], bool]:
    """Each part begins with `init`, so merging two first states must give the same one again."""
    neutral: list[Any] = []  # the last one that was, as most keys begin alike

    def is_neutral(key: Any) -> bool:
        try:
            state = init(key)
        except Exception:  # folding its rows will report it
            return False
        if neutral and _are_equal(state, neutral[0]):
            return True
        try:
            merged = merge(cols.copy_value(state), cols.copy_value(state))
        except Exception:  # it has no meaning for no rows, as with a mean
            merged = state
        neutral[:] = [cols.copy_value(state)] * _are_equal(merged, state)
        return bool(neutral)

    return is_neutral


def merger(merge: Callable[[Any, Any], Any]) -> Callable[[list[Any]], Any]:
    def merge_all(states: list[Any]) -> Any:
        merged = states[0]
        for state in states[1:]:
            merged = merge(merged, state)
        return merged

    return merge_all
