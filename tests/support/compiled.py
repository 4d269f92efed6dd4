"""Running a row function as machine code, and comparing it with the interpreter."""

import copy
import functools

import numpy as np
import pyarrow as pa

from raypipe.compiler import programs
from raypipe.compiler.captured import Constants
from raypipe.compiler.kernel import Kernel, NotCompiled
from raypipe.compiler.verification import are_identical
from raypipe.data import loose


def array_of(values):
    """Any plain values as a loose array, where `loose.ABSENT` is a key that is lacking."""
    kinds = list(dict.fromkeys(_kind(value) for value in values))
    if len(kinds) == 1 and kinds[0] not in ("none", "absent"):
        return _array_of_one_kind(values)
    children = []
    for kind in kinds:
        first = next(value for value in values if _kind(value) == kind)
        own = [value if _kind(value) == kind else first for value in values]
        is_empty = kind in ("none", "absent")
        children.append(pa.nulls(len(values)) if is_empty else _array_of_one_kind(own))
    special = {"none": loose.NONE_FIELD, "absent": loose.ABSENT_FIELD}
    names = [special.get(kind, str(at)) for at, kind in enumerate(kinds)]
    codes = pa.array([kinds.index(_kind(value)) for value in values], pa.int8())
    return pa.UnionArray.from_sparse(codes, children, names) if values else pa.nulls(0)


def _kind(value):
    if value is None or value is loose.ABSENT:
        return "none" if value is None else "absent"
    return tuple(value) if type(value) is dict else type(value)


def _array_of_one_kind(values):
    if type(values[0]) is list:
        ends = np.cumsum([0, *map(len, values)], dtype=np.int32)
        return pa.ListArray.from_arrays(ends, array_of([x for items in values for x in items]))
    if type(values[0]) is dict and values[0]:
        fields = [array_of([value[name] for value in values]) for name in values[0]]
        return pa.StructArray.from_arrays(fields, list(values[0]))
    return pa.array(values)


def columns_of(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: array_of([row.get(name, loose.ABSENT) for row in rows]) for name in names}


def compiled_results(fn, rows):
    """For each row its result, or the reason for which it was declined."""
    columns = columns_of(rows)
    program = functools.partial(programs.Values, programs.Call(fn), ["value"])
    try:
        kernel = Kernel(program, columns, Constants([fn]))
    except NotCompiled as refusal:
        return [(False, refusal.reason)] * len(rows)
    outcomes = []
    while len(outcomes) < len(rows):
        rest = {name: column[len(outcomes) :] for name, column in columns.items()}
        status, results = kernel.run(rest, rest, len(rows) - len(outcomes))
        for code, value in zip(status, loose.to_python(results["value"])):
            outcomes.append((False, kernel.reasons[code]) if code else (True, value))
    return outcomes


def agrees(fn, rows):
    """Check each row that was not declined against Python, and give the share of those rows."""
    outcomes = compiled_results(fn, rows)
    for row, (is_native, value) in zip(rows, outcomes):
        if is_native:
            try:
                expected = fn(copy.deepcopy(row))
            except Exception as error:
                raise AssertionError(f"{row!r} gave {value!r}, but Python raises") from error
            assert are_identical(value, expected), f"{row!r} gave {value!r}, not {expected!r}"
    print("declined:", {reason for is_native, reason in outcomes if not is_native})
    return sum(is_native for is_native, _ in outcomes) / len(rows)
