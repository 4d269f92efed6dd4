"""The names that a function's code uses, read from its bytecode."""

import dis
import functools
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from types import CodeType
from typing import NamedTuple

from raypipe.functions.recompile import nested_code

_ATTRIBUTE_USES = ("LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR")
_GLOBAL_USES = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_LOCAL_LOADS = re.compile("LOAD_FAST|DEREF")
# Calls that take the names of variables, or of modules, as text.
_EVALUATING = frozenset(["eval", "exec", "query", "evaluate"])
_IMPORTING = ("import_module", "__import__", "modules")

Chain = tuple[str, ...]  # a name, then the attributes that are taken from it


class Import(NamedTuple):
    module: str  # with leading dots if it is relative
    is_top: bool  # whether it gives the top package, as `import a.b` does
    attributes: Chain = ()


class Names(NamedTuple):
    """Those of nested functions and comprehensions too, in order of first use."""

    of_globals: list[Chain]
    of_closure: list[Chain]
    of_imports: list[Import]
    attributes: frozenset[str]
    assigned: frozenset[str]  # the globals and attributes that it sets


def _bound_by_imports(steps: list[dis.Instruction]) -> Iterator[tuple[str, Import]]:
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            module, wanted = "." * steps[at - 2].argval + step.argval, steps[at - 1].argval
            stores = (s for s in steps[at + 1 :] if s.opname.startswith("STORE"))
            for name, store in zip(wanted or [None], stores):
                is_top = not wanted and store is steps[at + 1]
                yield _operands(store)[0], Import(module, is_top, (name,) if wanted else ())


def _operands(step: dis.Instruction) -> Chain:
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and type(step.argval) is str


def _chains(steps: list[dis.Instruction]) -> Iterator[tuple[bool, Chain]]:
    """Each use of a variable, with whether it is a global one."""
    for at, step in enumerate(steps):
        if (is_global := step.opname in _GLOBAL_USES) or _LOCAL_LOADS.search(step.opname):
            after = (steps[later] for later in range(at + 1, len(steps)))
            attributes = [s.argval for s in takewhile(lambda s: s.opname in _ATTRIBUTE_USES, after)]
            *others, last = _operands(step)
            yield is_global, (last, *attributes)
            yield from ((False, (name,)) for name in others)


@functools.lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    codes = list(nested_code(code))
    steps = [s for c in codes for s in dis.get_instructions(c) if s.opname != "EXTENDED_ARG"]
    chains = list(dict.fromkeys(_chains(steps)))
    of_globals = [chain for is_global, chain in chains if is_global]
    of_closure = [c for is_global, c in chains if not is_global and c[0] in code.co_freevars]
    of_imports = [
        bound._replace(attributes=bound.attributes + chain[1:])
        for name, bound in _bound_by_imports(steps)
        for _, chain in chains
        if chain[0] == name
    ]
    mentioned = frozenset(name for inner in codes for name in inner.co_names)
    texts = [constant for inner in codes for constant in inner.co_consts if type(constant) is str]
    if mentioned & _EVALUATING:
        mark = "" if {("eval",), ("exec",)}.intersection(of_globals) else "@"  # as pandas has it
        found = re.findall(mark + r"\b([^\W\d][\w.]*)", " ".join(texts))
        of_globals += [tuple(words.split(".")) for words in found]
    loads = [step for step in steps if step.opname != "PUSH_NULL"]
    for call, argument in pairwise(loads):
        if call.argval in _IMPORTING and _is_text(argument) and not _is_text(call):
            of_imports.append(Import(argument.argval, False))
    assigned = frozenset(s.argval for s in steps if s.opname in ("STORE_GLOBAL", "STORE_ATTR"))
    return Names(of_globals, of_closure, of_imports, mentioned, assigned)
