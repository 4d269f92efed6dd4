"""Running a row function as machine code, and comparing it with the interpreter."""

import copy
import functools

from raypipe.compiler.captured import Constants
from raypipe.compiler.columns.from_python import as_array
from raypipe.compiler.function import program_for
from raypipe.compiler.kernel import Kernel, NotCompiled
from raypipe.compiler.verification import are_identical
from raypipe.compiler.wanted import Result, Wanted
from raypipe.data import loose, loose_arrays


def columns_of(rows):
    names = dict.fromkeys(name for row in [max(rows, key=len), *rows] for name in row)
    return {name: as_array([row.get(name, loose.ABSENT) for row in rows]) for name in names}


def _for_each_row(results, kind, count):
    if kind is Result.VALUES:
        return loose.to_python(results["value"])
    if kind is Result.ROW:
        return loose_arrays.to_dicts(results, count)
    made = list(zip(results.parents, loose_arrays.to_dicts(results.columns, len(results.parents))))
    return [[row for parent, row in made if parent == index] for index in range(count)]


def compiled_results(fn, rows, kind=Result.VALUES, columns=None, constants=None):
    """For each row its result, or the reason for which it was declined."""
    columns = columns or columns_of(rows)
    program = functools.partial(program_for, Wanted("fn", kind, None, ("value",)), {"fn": fn})
    try:
        kernel = Kernel(program, columns, columns, constants or Constants([fn]))
    except NotCompiled as refusal:
        return [(False, refusal.reason)] * len(rows)
    if kernel.obstacle:
        return [(False, kernel.obstacle)] * len(rows)
    outcomes = []
    while len(outcomes) < len(rows):
        rest = {name: column[len(outcomes) :] for name, column in columns.items()}
        status, results = kernel.run(rest, rest, len(rows) - len(outcomes), [])
        for code, value in zip(status, _for_each_row(results, kind, len(status))):
            outcomes.append((False, kernel.reasons[code]) if code else (True, value))
    return outcomes


def agrees(fn, rows, kind=Result.VALUES, columns=None):
    """Check each row that was not declined against Python, and give the share of those rows."""
    outcomes = compiled_results(fn, rows, kind, columns)
    for row, (is_native, value) in zip(rows, outcomes):
        if is_native:
            try:
                expected = fn({name: copy.deepcopy(given) for name, given in row.items()})
                expected = list(map(copy.deepcopy, expected)) if kind is Result.ROWS else expected
            except Exception as error:
                raise AssertionError(f"{row!r} gave {value!r}, but Python raises") from error
            assert are_identical(value, expected), f"{row!r} gave {value!r}, not {expected!r}"
    print("declined:", {reason for is_native, reason in outcomes if not is_native})
    return sum(is_native for is_native, _ in outcomes) / len(rows)
