"""The row loop's part for reducers, where a row that raises must leave no trace in the state."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from operator import length_hint
from typing import Any

from raypipe.core import columns as cols
from raypipe.core import failures
from raypipe.core.block import Block
from raypipe.core.origins import Ints
from raypipe.core.step import Errors

Guard = Callable[..., Any]
Backoff = Callable[[int, BaseException], float | None]


def _rows(block: Block) -> Iterator[Any]:
    """Rows of the reducer's own, so that they are intact if the group is folded again."""
    return chain.from_iterable(map(_own_rows, block.batches()))


def _own_rows(block: Block) -> list[Any]:
    try:
        return block.copy().rows()
    except (ValueError, OverflowError) as error:  # a value that Python cannot hold
        if len(block) == 1:
            return [_Unreadable(error)]
        return [row for single in block.batches(1) for row in _own_rows(single)]


class _Unreadable(dict[str, Any]):
    """A row that raises when it is read, and so fails like any other."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __missing__(self, *_: Any) -> Any:
        raise self._error

    get = items = values = __missing__


def _cannot_change(state: Any) -> bool:
    return (
        all(map(_cannot_change, state)) if type(state) is tuple else type(state) in cols.IMMUTABLE
    )


def fold(
    init: Callable[[Any], Any],
    reduce: Callable[[Any, Any], Any],
    keys: Sequence[Any],
    block: Block,
    counts: Ints,
    guard: Guard | None = None,
    backoff: Backoff = lambda number, error: None,
) -> tuple[list[Any], Errors, Errors]:
    """Fold consecutive groups. Gives the states, `init`'s errors by group, and errors by row."""
    states: list[Any] = []
    group_errors: Errors = {}
    row_errors: Errors = {}
    rows = _rows(block)
    stop = 0
    for key, count in zip(keys, counts.tolist()):
        stop += count
        failed: Errors = {}
        if guard is None:
            members: Iterator[Any] = islice(rows, count)
            try:
                state = init(key)
            except (Exception, SystemExit) as error:
                state, group_errors[len(states)] = None, failures.caught(error)
                deque(members, 0)
            while True:
                try:
                    for row in members:
                        state = reduce(state, row)
                    break
                except (Exception, SystemExit) as error:
                    members = members if failed else iter(list(members))  # to count what is left
                    failed[stop - 1 - length_hint(members)] = failures.caught(error)
                    if not _cannot_change(state):
                        break
            if not failed or _cannot_change(state):
                states.append(state)
                row_errors |= failed
                continue
        group = _Refold(init, reduce, key, block.slice(stop - count, stop), stop - count, guard)
        try:
            states.append(group.run(failed, backoff))
            row_errors |= failed
        except (Exception, SystemExit) as error:
            group_errors[len(states)] = failures.caught(error)
            states.append(None)
    return states, group_errors, row_errors


class _Refold:
    """Folds one group until a pass ends with a state that no failed row has touched."""

    def __init__(
        self, init: Any, reduce: Any, key: Any, rows: Block, first: int, guard: Guard | None
    ) -> None:
        self._init, self._reduce, self._key, self._rows, self._first = (
            init,
            reduce,
            key,
            rows,
            first,
        )
        self._call = guard or (lambda index, fn, *values: fn(*values))
        self._doubtful: set[int] = set()  # rows to try on a copy of the state
        self._tries: Counter[int] = Counter()

    def run(self, failed: Errors, backoff: Backoff) -> Any:
        while True:
            state, spoiled = self._fresh_state(), False
            for index, row in enumerate(_rows(self._rows), self._first):
                while index not in failed:
                    copied = index in self._doubtful and not spoiled
                    try:
                        state = self._call(
                            index, self._reduce, cols.copy_value(state) if copied else state, row
                        )
                        break
                    except (Exception, SystemExit) as error:
                        failures.caught(error)
                        row = self._row(index)
                        pause = backoff(self._tries[index], error)
                        if spoiled:
                            # Going on finds the other bad rows in this pass, not one in each.
                            if pause is None and self._fails_alone(index, error):
                                failed[index] = error
                            self._doubtful.add(index)
                            break
                        spoiled = not copied and not _cannot_change(state)
                        self._doubtful.add(index)
                        self._tries[index] += 1
                        if pause is None:
                            failed[index] = error
                        elif spoiled:
                            break
                        time.sleep(pause or 0)
            if not spoiled:
                return state

    def _fresh_state(self) -> Any:
        return self._call(self._first, self._init, self._key)

    def _row(self, index: int) -> Any:
        return _own_rows(self._rows.slice(index - self._first, index - self._first + 1))[0]

    def _fails_alone(self, index: int, error: BaseException) -> bool:
        """Whether the row fails in the same way on a new state, so the spoiled one is no cause."""
        try:
            self._call(index, self._reduce, self._fresh_state(), self._row(index))
        except (Exception, SystemExit) as again:
            return type(again) is type(error) and failures.site(again) == failures.site(error)
        return False
