"""The tight loops that call a function on many rows, and keep the errors that it raises."""

import time
import traceback
from collections.abc import Callable, Sequence
from itertools import islice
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
    count: int | None = None,
) -> None:
    """Append the results of the next `count` calls, or of all, with None where one raised.

    A loop, unlike `map`, cannot mistake a function's StopIteration for the end of the rows.
    """
    calls = islice(arguments[0] if len(arguments) == 1 else zip(*arguments), count)
    while True:
        try:
            if len(arguments) == 1:
                for value in calls:
                    results.append(fn(value))
            elif len(arguments) == 2:
                for first, second in calls:
                    results.append(fn(first, second))
            else:
                for values in calls:
                    results.append(fn(*values))
            return
        except (Exception, SystemExit) as error:
            hold(errors, len(results), error)
            results.append(None)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["errors"] = errors  # for `failures_kept_on_interrupt`
            raise


def call_until_large(
    most_seconds: float,
    fn: Callable[..., Any],
    results: list[Any],
    arguments: Sequence[Arguments],
    errors: Errors,
) -> None:
    """Like `call_each` on iterators, but it stops once the results are large or have taken long."""
    count, size, began = 1, 0, time.perf_counter()
    while size < _MOST_RUN_BYTES:
        due = len(results) + count
        call_each(fn, results, arguments, errors, count)
        seconds = time.perf_counter() - began
        if len(results) < due or seconds > most_seconds:
            return
        each = cols.value_size(results[-1])
        size += each * count
        count = _UNMEASURED_CALLS if each < 1 << 16 else (_MOST_RUN_BYTES >> 2) // each + 1
        count = 1 if seconds > _SLOW_CALL_SECONDS * len(results) else count


def forget_frames(errors: Errors) -> None:
    """An error's frames hold its whole batch, in a cycle that only the collector would free."""
    for error in errors.values():
        error.__traceback__ = error.__context__ = None
