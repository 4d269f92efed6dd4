"""Running a row function as machine code, and comparing it with the interpreter."""

import copy
import functools

from raypipe.compiler import programs
from raypipe.compiler.captured import Constants
from raypipe.compiler.columns.from_python import as_array
from raypipe.compiler.kernel import Kernel
from raypipe.compiler.verification import are_identical
from raypipe.data import loose


def columns_of(rows):
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: as_array([row.get(name, loose.ABSENT) for row in rows]) for name in names}


def compiled_results(fn, rows):
    """For each row its result, or the reason for which it was declined."""
    columns = columns_of(rows)
    program = functools.partial(programs.Values, programs.Call(fn), ["value"])
    kernel = Kernel(program, columns, columns, Constants([fn]))
    if kernel.obstacle:
        return [(False, kernel.obstacle)] * len(rows)
    outcomes = []
    while len(outcomes) < len(rows):
        rest = {name: column[len(outcomes) :] for name, column in columns.items()}
        status, results = kernel.run(rest, rest, len(rows) - len(outcomes), [])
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
