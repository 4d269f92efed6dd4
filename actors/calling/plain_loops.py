"""The tight loops that call a function on many rows, and keep the errors that it raises."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from time import perf_counter
from typing import Any

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.failures import records as failures
from raypipe.operator.context import Arguments, Errors

ERRORS_KEPT_WHOLE = 4
_MOST_RUN_BYTES = 16 << 20
_LARGE_RESULT_BYTES = 64 << 10
_BITE_BYTES = 4 << 20
_UNMEASURED_CALLS = 61  # a prime, so that it is unlikely to miss every nth row
_SLOW_CALL_SECONDS = 0.005


def hold(errors: Errors, index: int, error: BaseException) -> None:
    """Keep an error. But for the first few, without its frames' variables, which may be large."""
    errors[index] = failures.caught(error)
    if len(errors) > ERRORS_KEPT_WHOLE and error.__traceback__:
        traceback.clear_frames(error.__traceback__.tb_next)  # the first frame is still running


def call_each(
    fn: Callable[..., Any], results: list[Any], arguments: Sequence[Arguments], errors: Errors
) -> None:
    """Append each call's result, or None where it raised."""
    _call(fn, results, _zipped(arguments), len(arguments), errors)


def call_some(
    fn: Callable[..., Any],
    results: list[Any],
    arguments: Sequence[Arguments],
    errors: Errors,
    most_seconds: float,
) -> None:
    """Like `call_each`, but it stops early once a sample shows the results to be large or slow."""
    calls, width = _zipped(arguments), len(arguments)
    count, done, size, began = 1, len(results), 0, perf_counter()
    while True:
        _call(fn, results, islice(calls, count), width, errors)
        done += count
        if len(results) < done:
            return
        last = results[-1]
        if last is None:  # as for a call that failed
            last = next((result for result in results[-count:] if result is not None), None)
        each = len(last) if type(last) is str else cols.value_size(last)
        size += each * count
        seconds = perf_counter() - began
        if size >= _MOST_RUN_BYTES or seconds > most_seconds:
            return
        if seconds > _SLOW_CALL_SECONDS * done:
            count = 1
        else:
            count = _UNMEASURED_CALLS if each < _LARGE_RESULT_BYTES else _BITE_BYTES // each + 1


def bites(results: list[Any], block: Block) -> Iterator[tuple[list[Any], Block]]:
    """What `call_some` gave, cut up if it ends in large results, as later steps copy them."""
    each = cols.value_size(results[-1]) if results else 0
    if each < _LARGE_RESULT_BYTES:
        yield results, block
        return
    step = _BITE_BYTES // each + 1
    cuts = range(max(0, len(results) - _UNMEASURED_CALLS) + step, len(results), step)
    for start, stop in pairwise([0, *cuts, len(results)]):
        yield results[start:stop], block.slice(start, stop)


def _zipped(arguments: Sequence[Arguments]) -> Iterator[Any]:
    return iter(arguments[0]) if len(arguments) == 1 else zip(*arguments)


def _call(
    fn: Callable[..., Any], results: list[Any], calls: Iterator[Any], width: int, errors: Errors
) -> None:
    """A loop, unlike `map`, cannot mistake a function's StopIteration for the end of the rows."""
    while True:
        try:
            if width == 1:
                for value in calls:
                    results.append(fn(value))
            elif width == 2:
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


def forget_frames(errors: Errors) -> None:
    """An error's frames hold its whole batch, in a cycle that only the collector would free."""
    for error in errors.values():
        error.__traceback__ = error.__context__ = None
