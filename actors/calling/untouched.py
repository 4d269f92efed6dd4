"""Telling from a reducer's bytecode that it raised before it could have changed its state.

Most reducers check a row and only then add it. Knowing that saves copying the state for each row
that is refused. Whatever is not understood counts as a change.
"""

import dis
import functools
from types import CodeType
from typing import Any

from raypipe.functions import recompile

_READ_WITHOUT_CHANGE = (set, dict, list, tuple)  # a defaultdict, for one, is not
_SEEING_VARIABLES = frozenset({"locals", "vars", "eval", "exec"})


def left_untouched(state: Any, reduce: Any, error: BaseException) -> bool:
    found, call = recompile.innermost(reduce), error.__traceback__
    while found and call and call.tb_frame.f_code is not found[0]:
        call = call.tb_next
    if not (found and call) or type(state) not in _READ_WITHOUT_CHANGE:
        return False
    return call.tb_lasti < _first_touch(*found)


@functools.lru_cache(maxsize=256)
def _first_touch(code: CodeType, position: int) -> int:
    """The offset before which the state can only have been looked at."""
    if position >= code.co_argcount or not _SEEING_VARIABLES.isdisjoint(code.co_names):
        return 0
    name, steps = code.co_varnames[position], list(dis.get_instructions(code))
    touches = (
        step.offset
        for index, step in enumerate(steps)
        if _uses(step, name) and not _only_looks(steps[max(index - 1, 0)], steps[index:])
    )
    first = next(touches, len(code.co_code))
    jumps = [s for s in steps if s.opcode in dis.hasjrel and s.argval < s.offset]
    for jump in reversed(jumps):  # in a loop, what comes later may have run already
        if jump.offset >= first:
            first = min(first, jump.argval)
    return first


def _uses(step: dis.Instruction, name: str) -> bool:
    is_variable = step.opcode in dis.haslocal or step.opcode in dis.hasfree
    return is_variable and name in (step.argval if type(step.argval) is tuple else [step.argval])


def _only_looks(before: dis.Instruction, steps: list[dis.Instruction]) -> bool:
    """Whether it is `x in state` or `len(state)`, or either on `state[constant]`."""
    load, *rest = steps[:5]
    if not load.opname.startswith("LOAD_FAST") or type(load.argval) is tuple:
        return False
    is_item = len(rest) > 2 and (rest[1].opname == "BINARY_SUBSCR" or rest[1].argrepr == "[]")
    if is_item and rest[0].opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
        rest = rest[2:]
    is_length = (before.opname, before.argval) == ("LOAD_GLOBAL", "len")
    return rest[0].opname in (("PRECALL", "CALL") if is_length else ("CONTAINS_OP",))
