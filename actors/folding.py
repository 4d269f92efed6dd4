"""The row loop's part for reducers, where a row that raises must leave no trace in the state."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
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
        first = stop - count
        group = _Refold(init, reduce, key, block.slice(first, stop), first, guard or _call, backoff)
        try:
            states.append(group.run(failed))
            row_errors |= failed
        except (Exception, SystemExit) as error:
            group_errors[len(states)] = failures.caught(error)
            states.append(None)
    return states, group_errors, row_errors


def _call(index: int, fn: Callable[..., Any], *values: Any) -> Any:
    return fn(*values)


@dataclass
class _Refold:
    """Folds one group until a pass ends with a state that no failed row has touched."""

    init: Callable[[Any], Any]
    reduce: Callable[[Any, Any], Any]
    key: Any
    rows: Block
    first: int  # the index of the group's first row
    call: Guard
    backoff: Backoff
    doubtful: set[int] = field(default_factory=set)  # rows to try on a copy of the state
    tries: Counter[int] = field(default_factory=Counter)

    def run(self, failed: Errors) -> Any:
        while True:
            state, spoiled = self._fresh_state(), False
            for index, row in enumerate(_rows(self.rows), self.first):
                while index not in failed:
                    copied = index in self.doubtful and not spoiled
                    given = cols.copy_value(state) if copied else state
                    try:
                        state = self.call(index, self.reduce, given, row)
                        break
                    except (Exception, SystemExit) as error:
                        pause = self.backoff(self.tries[index], failures.caught(error))
                        row = self._row(index)
                        self.doubtful.add(index)
                        if spoiled:
                            # Going on finds the other bad rows in this pass, not one in each.
                            if pause is None and self._fails_alone(index, error):
                                failed[index] = error
                            break
                        spoiled = not copied and not _cannot_change(state)
                        self.tries[index] += 1
                        if pause is None:
                            failed[index] = error
                        time.sleep(pause or 0)
                        if spoiled:
                            break
            if not spoiled:
                return state

    def _fresh_state(self) -> Any:
        tries = 0
        while True:
            try:
                return self.call(self.first, self.init, self.key)
            except Exception as error:
                if (pause := self.backoff(tries, error)) is None:
                    raise
            time.sleep(pause)
            tries += 1

    def _row(self, index: int) -> Any:
        return _own_rows(self.rows.slice(index - self.first, index - self.first + 1))[0]

    def _fails_alone(self, index: int, error: BaseException) -> bool:
        """Whether the row fails in the same way on a new state, so the spoiled one is no cause."""
        try:
            self.call(index, self.reduce, self._fresh_state(), self._row(index))
        except (Exception, SystemExit) as again:
            return type(again) is type(error) and failures.site(again) == failures.site(error)
        return False
