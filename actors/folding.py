"""The row loop's part for reducers, where a row that raises must leave no trace in the state."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from raypipe.core import columns as cols
from raypipe.core import failures
from raypipe.core.block import Block
from raypipe.core.origins import Ints
from raypipe.core.step import Errors

_NO_STATE: Any = object()

Guard = Callable[..., Any]
Backoff = Callable[[int, BaseException], float | None]

# A first state that `init` still holds, such as a captured list, must not be shared between keys.
_CONTAINERS = frozenset({list, dict, set, Counter, np.ndarray})
_HELD_BY_ONE_NAME = (lambda state: sys.getrefcount(state))([])


def _rows(block: Block) -> Iterator[Any]:
    """Rows of the reducer's own, so that they are intact if the group is folded again."""
    return chain.from_iterable(batch.copy().iter_rows() for batch in block.batches())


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
        if guard is None:
            members, state = islice(rows, count), _NO_STATE
            try:
                state = init(key)
                if type(state) in _CONTAINERS and sys.getrefcount(state) > _HELD_BY_ONE_NAME:
                    state = cols.copy_value(state)
                for row in members:
                    state = reduce(state, row)
                states.append(state)
                continue
            except (Exception, SystemExit) as error:
                left = list(members)
                failed = {stop - len(left) - 1: failures.caught(error)}
            if state is _NO_STATE:
                state, group_errors[len(states)] = None, failed.popitem()[1]
                left = []
            state = _carry_on(reduce, state, left, stop - len(left), failed)
            if state is not _NO_STATE:
                states.append(state)
                row_errors |= failed
                continue
        else:
            failed = {}
        first = stop - count
        group = _Refold(init, reduce, key, block.slice(first, stop), first, guard or _call, backoff)
        try:
            states.append(group.run(failed))
            row_errors |= failed
        except (Exception, SystemExit) as error:
            group_errors[len(states)] = failures.caught(error)
            states.append(None)
    return states, group_errors, row_errors


def _carry_on(reduce: Any, state: Any, rows: list[Any], first: int, failed: Errors) -> Any:
    """Fold the rows after a failed one, if no failed row can have changed the state."""
    if not _cannot_change(state):
        return _NO_STATE
    for index, row in enumerate(rows, first):
        try:
            state = reduce(state, row)
        except (Exception, SystemExit) as error:
            failed[index] = failures.caught(error)
            if not _cannot_change(state):
                return _NO_STATE
    return state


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
                state = self.call(self.first, self.init, self.key)
                return cols.copy_value(state) if type(state) in _CONTAINERS else state
            except Exception as error:
                if (pause := self.backoff(tries, error)) is None:
                    raise
            time.sleep(pause)
            tries += 1

    def _row(self, index: int) -> Any:
        return next(_rows(self.rows.slice(index - self.first, index - self.first + 1)))

    def _fails_alone(self, index: int, error: BaseException) -> bool:
        """Whether the row fails in the same way on a new state, so the spoiled one is no cause."""
        try:
            self.call(index, self.reduce, self._fresh_state(), self._row(index))
        except (Exception, SystemExit) as again:
            return type(again) is type(error) and failures.site(again) == failures.site(error)
        return False
