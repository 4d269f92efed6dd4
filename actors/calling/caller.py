"""Calling one step's functions under its timeout and retries, so that a crash can be traced."""

import functools
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from raypipe.actors.calling import folding
from raypipe.actors.calling.plain_loops import call_each
from raypipe.actors.calling.retries import NO_RETRIES, RetryPolicy
from raypipe.actors.crash_marker import CrashMarker
from raypipe.actors.protocol import TaskSpec
from raypipe.data import origins as orig
from raypipe.data.origins import Origins
from raypipe.failures import records as failures
from raypipe.functions.awaited import Awaited
from raypipe.operator.context import Arguments, Errors, Members
from raypipe.plan.stages import StepSpec

RowTag = tuple[int, int]  # a row's place and its mark


class Caller:
    """The crash marker is written once for each batch, or for each row if the step is guarded."""

    def __init__(self, step: StepSpec, spec: TaskSpec, marker: CrashMarker) -> None:
        self._step, self._options, self._marker = step.id, step.options, marker
        self._track_each_row = spec.track_each_row
        self._policy = RetryPolicy(step.options.retries, step.options.retry_on)
        self._poisoned = {
            mark: poison for (owner, mark), poison in spec.poisoned.items() if owner == step.id
        }
        self._is_guarded = bool(step.op.functions) and bool(
            spec.track_each_row or step.options.timeout or step.options.retries or self._poisoned
        )
        self.seconds = 0.0  # spent in the user's functions

    def is_suspect(self, origins: Origins) -> bool:
        """Whether a worker has died at one of these rows."""
        return bool(self._poisoned) and any(mark in self._poisoned for _, mark in _tags(origins))

    def call(
        self,
        fn: Any,
        origins: Origins,
        sizes: Iterable[int],
        arguments: Sequence[Arguments],
        retry: bool = True,
        loop: Callable[..., None] = call_each,
    ) -> tuple[list[Any], Errors]:
        """One call for each origin, on `sizes` rows. A failed call's result is None."""
        results: list[Any] = []
        errors: Errors = {}
        if not len(origins):
            return results, errors
        policy, began = self._policy if retry else NO_RETRIES, time.perf_counter()
        try:
            if isinstance(fn, Awaited) and not self.is_suspect(origins):
                return self._call_together(fn, origins, sizes, arguments, policy)
            if not self._is_guarded:
                self._marker.begin_batch(self._step, origins, results)
                loop(fn, results, arguments, errors)
                return results, errors
            with self._marker.alarms(self._options.timeout) as timed:

                def guarded(tag: RowTag, size: int, *values: Any) -> Any:
                    own = policy._replace(retry_on=()) if tag[1] in self._poisoned else policy
                    return own.call(functools.partial(self._marked, fn, tag, size, timed), values)

                loop(guarded, results, [iter(_tags(origins)), sizes, *arguments], errors)
                return results, errors
        finally:
            self.seconds += time.perf_counter() - began
            self._marker.end()

    def _call_together(
        self,
        fn: Awaited,
        origins: Origins,
        sizes: Iterable[int],
        arguments: Sequence[Arguments],
        policy: RetryPolicy,
    ) -> tuple[list[Any], Errors]:
        # The calls overlap, so even with one row a crash is at first laid to the batch.
        rows = sum(islice(sizes, len(origins))) + 1 if self._track_each_row else 0
        self._marker.begin(self._step, *_tags(origins[:1])[0], rows)
        options = self._options
        outcomes = fn.each(zip(*arguments), options.concurrency, options.timeout, policy)
        errors = {index: error for index, (_, error) in enumerate(outcomes) if error is not None}
        return [result for result, _ in outcomes], errors

    def fold(
        self,
        init: Callable[[Any], Any],
        reduce: Callable[[Any, Any], Any],
        keys: Sequence[Any],
        members: Members,
    ) -> tuple[list[Any], Errors, Errors]:
        began = time.perf_counter()
        try:
            if not self._is_guarded:
                self._marker.begin_batch(self._step, members.origins[members.indexes[:1]], ())
                return folding.fold(init, reduce, keys, members)
            with self._marker.alarms(self._options.timeout) as timed:
                tags = _tags(members.origins[members.indexes])

                def guard(index: int, fn: Callable[..., Any], *values: Any) -> Any:
                    # `init` is told apart from the `reduce` of the group's first row.
                    place, mark = tags[index]
                    return self._marked(fn, (place, mark ^ (fn is init)), 1, timed, *values)

                return folding.fold(init, reduce, keys, members, guard, self._policy)
        finally:
            self.seconds += time.perf_counter() - began
            self._marker.end()

    def _marked(
        self, fn: Callable[..., Any], tag: RowTag, size: int, timed: bool, *values: Any
    ) -> Any:
        """One call, marked so that the driver can blame it, and ended at its timeout."""
        poison = self._poisoned.get(tag[1])
        if poison and poison.error:
            raise failures.raised_at(poison.error(poison.message), poison.frames)
        self._marker.begin(self._step, *tag, size)
        if not timed:
            return fn(*values)
        signal.setitimer(signal.ITIMER_REAL, self._options.timeout or 0)
        try:
            return fn(*values)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _tags(origins: Origins) -> list[RowTag]:
    marks = orig.marks(origins).view(np.int64)
    return list(zip(origins[:, orig.PLACE].tolist(), marks.tolist()))
