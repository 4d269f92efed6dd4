"""The row loop's part for reducers, where a row that raises must leave no trace in the state."""

import functools
import sys
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np

from raypipe.actors.calling.plain_loops import ERRORS_KEPT_WHOLE, hold
from raypipe.actors.calling.retries import NO_RETRIES, RetryPolicy
from raypipe.actors.calling.untouched import left_untouched
from raypipe.data import columns as cols
from raypipe.data.block import VALUE_ROWS
from raypipe.failures import records as failures
from raypipe.operator.context import Errors, Members, Resumed

_NO_STATE: Any = object()

Guard = Callable[..., Any]

# A first state that `init` still holds, such as a captured list, must not be shared between keys.
_CONTAINERS = frozenset({list, dict, set, Counter, np.ndarray})
_HELD_BY_ONE_NAME = (lambda state: sys.getrefcount(state))([])


def _cannot_change(state: Any) -> bool:
    return (
        all(map(_cannot_change, state)) if type(state) is tuple else type(state) in cols.IMMUTABLE
    )


def fold(
    init: Callable[[Any], Any],
    reduce: Callable[[Any, Any], Any],
    keys: Sequence[Any],
    members: Members,
    guard: Guard | None = None,
    policy: RetryPolicy = NO_RETRIES,
) -> tuple[list[Any], Errors, Errors]:
    """Fold consecutive groups. Gives the states, `init`'s errors by group, and errors by row."""
    states: list[Any] = []
    group_errors: Errors = {}
    row_errors: Errors = {}
    rows = members.rows(0, len(members.indexes))
    stop = 0
    for key, count in zip(keys, members.counts.tolist()):
        stop += count
        if guard is None:
            own, state = islice(rows, count), _NO_STATE
            try:
                state = init(key)
                if type(state) in _CONTAINERS and sys.getrefcount(state) > _HELD_BY_ONE_NAME:
                    state = cols.copy_value(state)
                for row in own:
                    state = reduce(state, row)
                states.append(state)
                continue
            except (Exception, SystemExit) as error:
                first_error = failures.caught(error)
            # The rows that are left are held only if they are few, and else made again.
            left = list(islice(own, VALUE_ROWS))
            index, failed = stop - 1 - len(left) - sum(1 for _ in own), {}
            if state is _NO_STATE:
                state, group_errors[len(states)] = None, first_error
            else:
                failed[index] = first_error
                rest = chain(left, members.rows(index + 1 + len(left), stop))
                is_intact = _is_intact(state, reduce, first_error)
                state = (
                    _carry_on(reduce, state, rest, index + 1, failed) if is_intact else _NO_STATE
                )
            if len(row_errors) > ERRORS_KEPT_WHOLE:
                traceback.clear_frames(first_error.__traceback__)
            if state is not _NO_STATE:
                states.append(state)
                row_errors |= failed
                continue
        else:
            failed = {}
        group = _Refold(init, reduce, key, members.rows, stop - count, stop, guard or _call, policy)
        try:
            states.append(group.run(failed))
            row_errors |= failed
        except (Exception, SystemExit) as error:
            group_errors[len(states)] = failures.caught(error)
            states.append(None)
    return states, group_errors, row_errors


def _is_intact(state: Any, reduce: Any, error: BaseException) -> bool:
    return _cannot_change(state) or left_untouched(state, reduce, error)


def _carry_on(reduce: Any, state: Any, rows: Iterator[Any], first: int, failed: Errors) -> Any:
    """Fold the rows after a failed one, if no failed row can have changed the state."""
    for index, row in enumerate(rows, first):
        try:
            state = reduce(state, row)
        except (Exception, SystemExit) as error:
            hold(failed, index, error)
            if not _is_intact(state, reduce, error):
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
    rows: Callable[[int, int], Iterator[Any]]
    first: int  # the position of the group's first row
    stop: int
    call: Guard
    policy: RetryPolicy
    doubtful: set[int] = field(default_factory=set)  # rows to try on a copy of the state
    failed_tries: Counter[int] = field(default_factory=Counter)
    is_spoiled: bool = False  # whether a failed row may have changed this pass's state

    def run(self, failed: Errors) -> Any:
        while True:
            state, self.is_spoiled = self._fresh_state(self.init), False
            for index, row in enumerate(self.rows(self.first, self.stop), self.first):
                if index not in failed:
                    add = self._probe if self.is_spoiled else self._add
                    state = add(state, index, row, failed)
            if not self.is_spoiled:
                return state
            # Their frames would keep the spoiled state beside the next one.
            for error in islice(failed.values(), 1, None):
                traceback.clear_frames(error.__traceback__)

    def _add(self, state: Any, index: int, row: Any, failed: Errors) -> Any:
        # Not a closure, whose variables an error's frames would keep even once they are cleared.
        attempt = functools.partial(self._attempt, state, index, [row])
        try:
            return self.policy.call(attempt, (), self.failed_tries.get(index, 0))
        except (Exception, SystemExit) as error:
            hold(failed, index, error)
            return state

    def _attempt(self, state: Any, index: int, unused: list[Any]) -> Any:
        """`unused` has the row until a try has been given it, and may have changed it."""
        if self.is_spoiled:  # the next pass tries the row again, on a copy of the state
            return state
        is_copy = index in self.doubtful
        given = cols.copy_value(state) if is_copy else state
        row = unused.pop() if unused else self._row(index)
        try:
            return self.call(index, self.reduce, given, row)
        except (Exception, SystemExit) as error:
            self.failed_tries[index] += 1
            if not _is_intact(given, self.reduce, error):
                self.doubtful.add(index)
                self.is_spoiled = not is_copy
            raise

    def _probe(self, state: Any, index: int, row: Any, failed: Errors) -> Any:
        """Going on with a spoiled state finds the other bad rows in this pass, not one in each."""
        try:
            return self.call(index, self.reduce, state, row)
        except (Exception, SystemExit) as error:
            may_retry = self.policy.allows(self.failed_tries[index], failures.caught(error))
            if not _is_intact(state, self.reduce, error):
                self.doubtful.add(index)
            if not may_retry and self._fails_alone(index, error):
                hold(failed, index, error)
            return state

    def _fresh_state(self, init: Callable[[Any], Any]) -> Any:
        state = self.policy.call(functools.partial(self.call, self.first, init, self.key), ())
        is_shared = type(state) in _CONTAINERS and not isinstance(init, Resumed)
        return cols.copy_value(state) if is_shared else state

    def _row(self, index: int) -> Any:
        return next(self.rows(index, index + 1))

    def _fails_alone(self, index: int, error: BaseException) -> bool:
        """Whether the row fails in the same way on a new state, so the spoiled one is no cause."""
        init = self.init.init if isinstance(self.init, Resumed) else self.init
        try:
            self.call(index, self.reduce, self._fresh_state(init), self._row(index))
        except (Exception, SystemExit) as again:
            return type(again) is type(error) and failures.site(again) == failures.site(error)
        return False
