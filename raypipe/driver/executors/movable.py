"""Whether a job that began in this process would do the same in workers.

Here a function may fill a list of the script's, draw on a seeded generator or stop in a debugger.
In a worker it would have only copies, and no terminal.
"""

import collections
import hashlib
import random
import sys
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

from raypipe.actors.protocol import Job
from raypipe.data import columns as cols
from raypipe.driver.user_code import reach
from raypipe.driver.user_code.module_state import Gatherer
from raypipe.functions.code_names import names_in
from raypipe.functions.recompile import is_debugged
from raypipe.functions.variables import survey
from raypipe.support.members import is_a, members

_CONTAINERS = (list, set, dict, collections.deque)
_ADDING = frozenset(["append", "appendleft", "extend", "insert", "add", "update", "setdefault"])


class FunctionState:
    """What a job's functions reach, at one moment."""

    def __init__(self, job: Job, instances: Sequence[Any]) -> None:
        functions = [step.op.functions for step in job.plan.steps]
        survey(functions, None)  # the first pickling of a class may add to it
        gatherer, whole = Gatherer(), survey(functions, None)
        gatherer.add_job(whole)
        modules, digest = gatherer.state(), hashlib.blake2b()
        for data, buffers in (whole.pickled, *(group.pickled for group in modules.groups)):
            for part in (data, *buffers):
                digest.update(part)
        self._facts = {
            "a function changes a variable outside itself": digest.digest(),
            "a function draws on the random generator of this process": _global_draws(),
            "a class keeps state from row to row": list(map(_outline, instances)),
        }
        captured = [
            pair for roles in functions for fn in roles.values() for pair in fn.values.items()
        ]
        obstacles = [
            *["a debugger is attached"] * is_debugged(),
            *["a function uses something that cannot be pickled"] * (not whole.is_whole),
            *["a function uses something that a worker would make anew"] * bool(modules.unsent),
            *(f"a function may fill {name}" for name, value in captured if _is_empty(value)),
            *(found for function in gatherer.functions for found in _obstacles(function)),
        ]
        self.obstacle = next(iter(obstacles), None)

    def change_since(self, earlier: "FunctionState") -> str | None:
        return next((why for why, fact in self._facts.items() if fact != earlier._facts[why]), None)


def _is_empty(value: Any) -> bool:
    return is_a(value, _CONTAINERS) and not value


def _obstacles(function: FunctionType) -> Iterator[str]:
    """From its code, since only a rare row may take the branch that does it."""
    names, name = names_in(function.__code__), function.__name__
    if ("breakpoint",) in names.of_globals or "set_trace" in names.attributes:
        yield f"{name} may stop in a debugger"
    uses = (*names.of_globals, *names.of_closure)
    added_to = {chain[-2] for chain in uses if len(chain) > 1 and chain[-1] in _ADDING}
    for variable in reach.variables_of(function, sys.modules.get):
        key, value = variable.key.strip("<>"), variable.value
        is_counter = type(value) in (int, float, bool) and key in names.assigned
        if is_counter or _is_empty(value) or (is_a(value, _CONTAINERS) and key in added_to):
            yield f"{name} may change {key}, which is outside it"


def _global_draws() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    state = numpy.get_state(legacy=False)["state"] if numpy else {}
    return [random.getstate(), [getattr(v, "tobytes", lambda v=v: v)() for v in state.values()]]


def _outline(instance: Any) -> dict[Any, Any]:
    """Its plain values and the sizes of its containers. A model in it is too large to look into."""
    return {
        name: len(value) if is_a(value, _CONTAINERS) else repr(value)
        for name, value in members(instance).items()
        if is_a(value, _CONTAINERS) or type(value) in cols.IMMUTABLE
    }
