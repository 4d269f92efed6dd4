"""The one place that calls users' code, for every step and on both executors."""

import functools
import math
import random
import signal
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, islice, repeat
from typing import Any

import numpy as np

from raypipe.actors import left_out
from raypipe.actors.calling import folding
from raypipe.actors.calling.failure_site import FailureSite
from raypipe.actors.calling.functions import Built
from raypipe.actors.crash_marker import CrashMarker
from raypipe.actors.protocol import TaskSpec
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data import snapshots
from raypipe.data.block import Block, Row
from raypipe.data.origins import Ints, Origins
from raypipe.failures import records as failures
from raypipe.failures.records import FailureBatch
from raypipe.functions.awaited import Awaited
from raypipe.functions.memory import has_memory
from raypipe.functions.unpacked import Unpacked
from raypipe.operator.context import (
    Arguments,
    Calls,
    Errors,
    Members,
    failures_kept_on_interrupt,
    survivors,
)
from raypipe.plan.stages import StepSpec

FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 30.0
_MOST_RUN_BYTES = 16 << 20
_UNMEASURED_CALLS = 61  # a prime, so that it is unlikely to miss every nth row
_SLOW_CALL_SECONDS = 0.005
_RUN_CALLS_PER_SLOT = 32


def _each(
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
            folding.hold(errors, len(results), error)
            results.append(None)
        except KeyboardInterrupt as interrupt:
            vars(interrupt)["errors"] = errors  # for `failures_kept_on_interrupt`
            raise


def _until_large(
    most_seconds: float,
    fn: Callable[..., Any],
    results: list[Any],
    arguments: Sequence[Arguments],
    errors: Errors,
) -> None:
    """Like `_each` on iterators, but it stops once the results are large or have taken long."""
    count, size, began = 1, 0, time.perf_counter()
    while size < _MOST_RUN_BYTES:
        due = len(results) + count
        _each(fn, results, arguments, errors, count)
        seconds = time.perf_counter() - began
        if len(results) < due or seconds > most_seconds:
            return
        each = cols.value_size(results[-1])
        size += each * count
        count = _UNMEASURED_CALLS if each < 1 << 16 else (_MOST_RUN_BYTES >> 2) // each + 1
        count = 1 if seconds > _SLOW_CALL_SECONDS * len(results) else count


def _forget_frames(errors: Errors) -> None:
    """An error's frames hold its whole batch, in a cycle that only the collector would free."""
    for error in errors.values():
        error.__traceback__ = error.__context__ = None


def _without(results: list[Any], errors: Errors) -> list[Any]:
    # In place, as the errors' tracebacks hold this list.
    if errors:
        results[:] = compress(results, survivors(len(results), errors).tobytes())
    return results


class RowLoop:
    """One step's `core.step.Loop`, for one task."""

    def __init__(
        self,
        step: StepSpec,
        functions: Built,
        spec: TaskSpec,
        note: CrashMarker,
        record: Callable[[FailureBatch], None],
        node: str,
    ) -> None:
        self._step, self._options, self._functions = step, step.options, functions
        self._spec, self._note, self._record, self._node = spec, note, record, node
        # The pipeline sets these two, as they depend on the steps after this one.
        self.prefers_columns = False
        self.dicts_follow = False  # so this step may as well make them
        # Given a failed row and its place, it adds the columns that were not read.
        self.completed: Callable[[Row, int], Row] | None = None
        self.known_columns = spec.columns.get(step.id, {})
        self.seconds = 0.0  # spent in the user's functions
        self.gave_up = False  # whether it has left rows undone, because the run is lost
        self._room = math.inf if spec.window else spec.budgets.get(step.id, math.inf)
        self.most_run_seconds = float("inf")
        self.left_out: left_out.LeftOut = {}  # since the last flush
        self._sites: dict[tuple[type, Any], FailureSite] = {}
        self._memories: dict[str, bool] = {}
        self._poisoned = {
            mark: poison for (s, mark), poison in spec.poisoned.items() if s == step.id
        }
        self._guarded = bool(spec.track_each_row or step.options.timeout or step.options.retries)
        self._guarded = bool(step.op.functions) and (self._guarded or bool(self._poisoned))

    def function(self, role: str) -> Any:
        return self._functions.by_role.get(role)

    def unpacked(self, role: str, block: Block) -> Unpacked | None:
        unpacker = self._functions.unpackers.get(role)
        found = unpacker.for_columns(block.names()) if unpacker and block.is_columnar else None
        if not (found and found.shape):
            return found
        # A column that is handed on is not among its results, which alone are kept as they stood.
        is_edited_later = found.shape.keeps and (found.shape.is_lazy or self.has_memory(role))
        if is_edited_later and any(snapshots.can_change(block.column(n)) for n in found.inputs):
            return None
        return None if self.dicts_follow else found

    def has_memory(self, role: str) -> bool:
        if role not in self._memories:
            self._memories[role] = has_memory(self.function(role))
        return self._memories[role]

    @property
    def needs_dicts(self) -> bool:
        """Whether some function of the step has to be given its rows as dicts."""
        unpackers = map(self._functions.unpackers.get, self._step.op.row_takers())
        return not all(unpacker and unpacker.for_columns(None) for unpacker in unpackers)

    def runs(self, fn: Callable[..., Any], calls: Calls) -> Iterator[tuple[list[Any], Block]]:
        block, start = calls.block, 0
        arguments: list[Arguments] = list(map(iter, calls.arguments))
        most = self._options.concurrency * _RUN_CALLS_PER_SLOT if isinstance(fn, Awaited) else None
        each = functools.partial(_until_large, self.most_run_seconds)
        while start < len(block):
            some = [islice(values, most) for values in arguments] if most else arguments
            origins = block.origins[start:][:most]
            with failures_kept_on_interrupt(block.slice(start, len(block)), self):
                results, errors = self._attempt(fn, origins, repeat(1), some, True, each)
            stop = start + len(results)
            kept = self.reject(block.slice(start, stop), errors)
            if calls.edited is not None:
                kept = calls.edited.slice(start, stop).keep(survivors(stop - start, errors))
            yield _without(results, errors), kept
            start = stop

    def attempt(
        self, fn: Callable[..., Any], origins: Origins, *arguments: Arguments
    ) -> tuple[list[Any], Errors]:
        results, errors = self._attempt(fn, origins, repeat(1), arguments, True)
        return _without(results, errors), errors

    def _attempt(
        self,
        fn: Any,
        origins: Origins,
        sizes: Iterable[int],
        arguments: Sequence[Arguments],
        retry: bool,
        each: Callable[..., None] = _each,
    ) -> tuple[list[Any], Errors]:
        """One call for each origin, on `sizes` rows. A failed call's result is None."""
        results: list[Any] = []
        errors: Errors = {}
        if not len(origins):
            return results, errors
        attempts = functools.partial(self._attempts, retries=self._options.retries * retry)
        began = time.perf_counter()
        try:
            if isinstance(fn, Awaited) and not self._is_suspect(origins):
                place, mark = self._tags(origins[:1])[0]
                rows = sum(islice(sizes, len(origins)))
                self._note.begin(self._step.id, place, mark, (rows + 1) * self._spec.track_each_row)
                options = self._options
                outcomes = fn.each(zip(*arguments), options.concurrency, options.timeout, attempts)
                errors = {i: error for i, (_, error) in enumerate(outcomes) if error is not None}
                return [result for result, _ in outcomes], errors
            if not self._guarded:
                self._note.begin_batch(self._step.id, origins, results)
                each(fn, results, arguments, errors)
                return results, errors
            with self._note.alarms(self._options.timeout) as timed:

                def guarded(tag: tuple[int, int], size: int, *values: Any) -> Any:
                    for copies, pause_after in attempts(values):
                        try:
                            return self._noted(fn, tag, size, timed, *copies)
                        except Exception as error:
                            if tag[1] in self._poisoned or (pause := pause_after(error)) is None:
                                raise
                        time.sleep(pause)

                each(guarded, results, [iter(self._tags(origins)), sizes, *arguments], errors)
                return results, errors
        finally:
            self.seconds += time.perf_counter() - began
            self._note.end()

    def _tags(self, origins: Origins) -> list[tuple[int, int]]:
        marks = orig.marks(origins).view(np.int64)
        return list(zip(origins[:, orig.PLACE].tolist(), marks.tolist()))

    def _is_suspect(self, origins: Origins) -> bool:
        return bool(self._poisoned) and any(
            mark in self._poisoned for _, mark in self._tags(origins)
        )

    def _noted(
        self, fn: Callable[..., Any], tag: tuple[int, int], size: int, timed: bool, *values: Any
    ) -> Any:
        """One call, noted so that the driver can blame it, and ended at its timeout."""
        poison = self._poisoned.get(tag[1])
        if poison and poison.error:
            raise failures.raised_at(poison.error(poison.message), poison.frames)
        self._note.begin(self._step.id, *tag, size)
        if not timed:
            return fn(*values)
        signal.setitimer(signal.ITIMER_REAL, self._options.timeout or 0)
        try:
            return fn(*values)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _attempts(
        self, values: tuple[Any, ...], retries: int
    ) -> Iterator[tuple[Sequence[Any], Callable[[BaseException], float | None]]]:
        """Each attempt's own arguments, and how long to pause after its error (None: give up)."""
        for number in range(retries):
            copies = [v if isinstance(v, Block) else cols.copy_value(v) for v in values]
            yield copies, functools.partial(self._backoff, number)
        yield values, lambda error: None

    def _backoff(self, number: int, error: BaseException) -> float | None:
        if number >= self._options.retries or not isinstance(error, self._options.retry_on):
            return None
        pause: float = min(FIRST_BACKOFF_SECONDS * 2 ** min(number, 20), LONGEST_BACKOFF_SECONDS)
        return pause * _JITTER.uniform(0.75, 1.25)

    def call(
        self, fn: Callable[..., Any], block: Block, *arguments: Arguments
    ) -> tuple[list[Any], Block]:
        with failures_kept_on_interrupt(block, self):
            results, errors = self.attempt(fn, block.origins, *arguments)
        return results, self.reject(block, errors)

    def check(
        self, fn: Callable[..., Any], block: Block, *arguments: Arguments
    ) -> tuple[list[Any], Block]:
        results: list[Any] = []
        errors: Errors = {}
        _each(fn, results, arguments, errors)
        return _without(results, errors), self.reject(block, errors)

    def isolate(self, fn: Callable[[Block], Any], blocks: Sequence[Block]) -> Iterable[Any]:
        # A crash cannot be halved cheaply, so a batch that caused one goes row by row.
        blocks = [
            part
            for block in blocks
            for part in (block.batches(1) if self._is_suspect(block.origins) else [block])
        ]
        return self._isolate(fn, blocks, True)

    def _isolate(self, fn: Any, blocks: Sequence[Block], retry: bool) -> Iterator[Any]:
        for some in [blocks] if isinstance(fn, Awaited) else ([block] for block in blocks):
            self.gave_up = self._room < 0
            if not self.gave_up:
                yield from self._halve_failing(fn, some, retry)

    def _halve_failing(self, fn: Any, blocks: Sequence[Block], retry: bool) -> Iterator[Any]:
        firsts = np.array([block.origins[0, : orig.FURTHER] for block in blocks])
        results, errors = self._attempt(fn, firsts, list(map(len, blocks)), [blocks], retry)
        for index, (block, result) in enumerate(zip(blocks, results)):
            if index not in errors:
                yield result
            elif len(block) == 1:
                self.reject(block, {0: errors[index]})
            else:
                _forget_frames({0: errors[index]})
                halves = list(block.batches(-(-len(block) // 2)))
                for half in halves:
                    yield from self._isolate(fn, [half], retry=len(block) <= 3)

    def fold(
        self,
        init: Callable[[Any], Any],
        reduce: Callable[[Any, Any], Any],
        keys: Sequence[Any],
        members: Members,
    ) -> tuple[list[Any], Errors, Errors]:
        began = time.perf_counter()
        try:
            if not self._guarded:
                self._note.begin_batch(self._step.id, members.origins[members.indexes[:1]], ())
                return folding.fold(init, reduce, keys, members)
            with self._note.alarms(self._options.timeout) as timed:
                tags = self._tags(members.origins[members.indexes])

                def guard(index: int, fn: Callable[..., Any], *values: Any) -> Any:
                    # `init` is told apart from the `reduce` of the group's first row.
                    place, mark = tags[index]
                    return self._noted(fn, (place, mark ^ (fn is init)), 1, timed, *values)

                return folding.fold(init, reduce, keys, members, guard, self._backoff)
        finally:
            self.seconds += time.perf_counter() - began
            self._note.end()

    def values(self, block: Block, names: Sequence[str] | None) -> tuple[list[list[Any]], Block]:
        def convert(rows: Block) -> list[list[Any]]:
            if names is None:
                return [rows.own_rows()]
            return [snapshots.own_values(rows.column(name)) for name in names]

        try:
            return convert(block), block
        except (
            ValueError,
            OverflowError,
            RecursionError,
        ):  # such as a date that Python cannot hold
            _, block = self.check(convert, block, list(block.batches(1)))
            return convert(block), block

    def leave_out(self, count: int) -> None:
        left_out.merge(self.left_out, left_out.rows(self._step.id, count))

    def leave_unmatched(self, first: Origins, mask: Any) -> None:
        left_out.merge(self.left_out, left_out.unmatched(self._step.id, first, mask))

    def reject(self, block: Block, errors: Errors, weights: Ints | None = None) -> Block:
        if not errors:
            return block
        self._room -= len(errors)
        by_cause: dict[tuple[type, Any], list[int]] = {}
        for index, error in sorted(errors.items()):
            by_cause.setdefault((type(error), failures.site(error)), []).append(index)
        for kind, indexes in by_cause.items():
            failed = block.take(np.array(indexes))
            rows = _shown_rows(failed)
            if self.completed:
                rows = list(map(self.completed, rows, failed.origins[:, orig.PLACE].tolist()))
            alike = [errors[index] for index in indexes]
            if kind not in self._sites:
                self._sites[kind] = FailureSite(self._step, alike[0], self._node)
            sizes = np.ones(len(indexes), np.int64) if weights is None else weights[indexes]
            self._record(self._sites[kind].batch(alike, rows, failed.origins, sizes))
        _forget_frames(errors)
        return block.keep(survivors(len(block), errors))


_JITTER = random.Random()


def _shown_rows(block: Block) -> list[dict[str, Any]]:
    try:
        return block.rows()
    except (ValueError, OverflowError):
        if len(block) > 1:
            return [row for single in block.batches(1) for row in _shown_rows(single)]
        return [{name: _shown_value(column) for name, column in block.columns().items()}]


def _shown_value(column: Any) -> Any:
    try:
        return cols.to_list(column)[0]
    except (ValueError, OverflowError):
        return f"<a {column.type} that Python cannot hold>"
