"""The tight loops that call a function on many rows, and keep the errors that it raises."""

import traceback
from collections.abc import Callable, Sequence
from itertools import islice
from time import perf_counter
from typing import Any

from raypipe.data import columns as cols
from raypipe.failures import records as failures
from raypipe.operator.context import Arguments, Errors

ERRORS_KEPT_WHOLE = 4
_MOST_RUN_BYTES = 16 << 20
_UNMEASURED_CALLS = 61  # a prime, so that it is unlikely to miss every nth row
_SLOW_CALL_SECONDS = 0.005


def hold(errors: Errors, index: int, error: BaseException) -> None:
    """Keep an error. But for the first few, without its frames' variables, which may be large."""
    errors[index] = failures.caught(error)
    if len(errors) > ERRORS_KEPT_WHOLE:
        traceback.clear_frames(error.__traceback__)


def call_each(
    fn: Callable[..., Any],
    results: list[Any],
    arguments: Sequence[Arguments],
    errors: Errors,
    most_seconds: float | None = None,
) -> None:
    """Append each call's result, or None where it raised.

    With `most_seconds` it stops early once the results are large or have taken that long, which it
    tells from a sample. A loop, unlike `map`, cannot mistake a function's StopIteration for the end
    of the rows.
    """
    width = len(arguments)
    calls = iter(arguments[0]) if width == 1 else zip(*arguments)
    count, size, began = 1, 0, perf_counter()
    while True:
        due = len(results) + count
        some = calls if most_seconds is None else islice(calls, count)
        try:
            if width == 1:
                for value in some:
                    results.append(fn(value))
            elif width == 2:
                for first, second in some:
                    results.append(fn(first, second))
            else:
                for values in some:
                    results.append(fn(*values))
            if most_seconds is None or len(results) < due:
                return
            last = results[-1]
        except (Exception, SystemExit) as error:
            hold(errors, len(results), error)
            results.append(None)
            if most_seconds is None:
                continue
            last = results[-2:][0]
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["errors"] = errors  # for `failures_kept_on_interrupt`
            raise
        each = len(last) if type(last) is str else cols.value_size(last)
        size += each * count
        seconds = perf_counter() - began
        if size >= _MOST_RUN_BYTES or seconds > most_seconds:
            return
        if seconds > _SLOW_CALL_SECONDS * len(results):
            count = 1
        else:
            count = _UNMEASURED_CALLS if each < 1 << 16 else (_MOST_RUN_BYTES >> 2) // each + 1


def forget_frames(errors: Errors) -> None:
    """An error's frames hold its whole batch, in a cycle that only the collector would free."""
    for error in errors.values():
        error.__traceback__ = error.__context__ = None
