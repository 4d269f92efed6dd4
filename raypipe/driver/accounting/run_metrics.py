"""The run's accounts. Only committed ranges enter them, so a retry is never counted twice."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from raypipe.actors.crash_marker import MarkedCall
from raypipe.actors.protocol import PATIENT_ROWS, TaskMetrics, TaskResult
from raypipe.data import origins as orig
from raypipe.driver.accounting.failure_file import FailureFile
from raypipe.driver.accounting.step_counts import Counts, Timings
from raypipe.driver.scheduling.ordered_output import BEFORE_EVERY_RANK, OrderedOutput
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.driver.scheduling.tasks import Attempt, CommittedRange, Key, TaskState, TaskStatus
from raypipe.errors import SchemaError, suggest
from raypipe.failures.records import FailureBatch, merge_batches
from raypipe.io.source import WRONG_FORMAT
from raypipe.monitor.report import BadFile
from raypipe.plan.node import Expectation
from raypipe.plan.stages import Plan, Route, StepSpec

_MOST_DIAGNOSED_FILES = 100  # as the driver opens each


@dataclass
class _Unflushed:
    """What one attempt at a task has reported since it last flushed."""

    attempt: Attempt | None
    metrics: TaskMetrics  # the latest, which has the counts so far
    offsets: list[int] = field(default_factory=list)  # of its failures, in the failure file
    rows: Counter[tuple[str, str]] = field(default_factory=Counter)


class RunMetrics:
    def __init__(
        self,
        plan: Plan,
        split_index: SplitIndex,
        ordered_outputs: Mapping[int, OrderedOutput],
        on_message: Callable[[str, Key, Any], int],
    ) -> None:
        self._plan, self._split_index, self._ordered_outputs = plan, split_index, ordered_outputs
        self._on_message = on_message  # takes a sink's commit message, and gives its bytes
        self.counts, self.timings = Counts(), Timings()
        self._unflushed: dict[TaskState, _Unflushed] = {}
        self._names: dict[int, list[str]] = {}
        self._undecided: list[CommittedRange] = []  # under a limit that may not need them
        self._unseen: dict[Expectation, list[StepSpec]] = {}
        for step in plan.steps:
            for expectation in step.expected:
                self._unseen.setdefault(expectation, []).append(step)
        self.failures = FailureFile(plan, split_index)
        self.failed: Counter[str] = Counter()  # rows, by step
        self.by_error: Counter[tuple[str, str]] = Counter()
        self.first_failing: tuple[int, Key] = (len(plan.stages), ())
        self.rows_read: Counter[int] = Counter()  # by source step
        self.passed = [0.0] * len(plan.stages)  # the weight of each stage's committed input
        self.bad_files: dict[str, BadFile] = {}
        self.unread_splits: set[int] = set()  # of bad files, those that gave no record at all
        self.bytes_written = 0
        self.source_bytes = {  # by stage
            plan.steps[step].stage: sum(split.size for split in splits)
            for step, splits in split_index.by_step.items()
        }

    def enter(self, committed_range: CommittedRange) -> None:
        metrics = committed_range.metrics
        self.counts.add(metrics)
        self._names = metrics.names | self._names
        self._split_index.lines |= metrics.lines
        self.passed[committed_range.stage] += metrics.share * committed_range.weight
        for expectation in metrics.seen:
            self._unseen.pop(expectation, None)
        for step, message in metrics.parts.items():
            name = self._plan.steps[step].name
            self.bytes_written += self._on_message(name, committed_range.key, message)
        self._undecided.append(committed_range)

    def observe(self, task: TaskState, result: TaskResult) -> None:
        """Record a worker's reply, before the scheduler is told of it."""
        if result.profile:
            self.timings.add(result.profile)
        if result.flushed:
            self._unflushed.pop(task, None)
        else:
            self.observe_unflushed(task, result.metrics)

    def observe_death(self, call: MarkedCall | None) -> None:
        """A call that ran into its timeout took its worker, and that worker's timings, with it."""
        if call and call.timed_out:
            timeout = self._plan.steps[call.step].options.timeout or 0.0
            self.timings.add_lost(call.step, timeout, call.frames[-1] if call.frames else None)

    def observe_unflushed(
        self, task: TaskState, metrics: TaskMetrics, is_whole: bool = False
    ) -> None:
        """Keep a task's counts and new failures, or with `is_whole`, all since its last flush."""
        kept = self._unflushed.get(task)
        if is_whole or kept is None or kept.attempt != task.attempt:
            kept = self._unflushed[task] = _Unflushed(task.attempt, metrics)
        kept.metrics = metrics
        if metrics.failures:
            kept.offsets.append(self.failures.hold(metrics.failures))
            kept.rows.update(self._rows_by_error(metrics.failures))

    def unflushed(self) -> dict[TaskState, TaskMetrics]:
        """What the tasks under way have reported since they last flushed."""
        return {
            task: kept.metrics
            for task, kept in self._unflushed.items()
            if kept.attempt == task.attempt
            and task.status is not TaskStatus.CANCELLED
            and not task.recomputes
        }

    def enter_unflushed(self, task: TaskState, metrics: TaskMetrics) -> None:
        """Enter a task that will never flush, because the run is ending."""
        offsets = self._unflushed.pop(task).offsets
        failures = merge_batches(batch for at in offsets for batch in self.failures.load(at))
        whole = replace(metrics, failures=failures, parts={})
        extent = task.stage, task.input.key, task.start, task.stop
        self.enter(CommittedRange(*extent, whole, [], task.input.weight, False))

    def decide(self, all_needed: bool = False) -> None:
        """Count the failures and rows of the committed ranges whose need is now known."""
        self._undecided = [s for s in self._undecided if not self._decide(s, all_needed)]

    def _needed_up_to(self, step: StepSpec, committed_range: CommittedRange) -> float | None:
        ranks = [self._needed_along(route, committed_range) for route in step.routes]
        known = [rank for rank in ranks if rank is not None]
        return max(known, default=math.inf) if known == ranks else None

    def _needed_along(self, route: Route, committed_range: CommittedRange) -> float | None:
        ranks = [
            self._ordered_outputs[ordered_output].needed_up_to(
                (*input_indexes, *committed_range.key)
            )
            for ordered_output, input_indexes in route
        ]
        known = [rank for rank in ranks if rank is not None]
        is_known = known == ranks or BEFORE_EVERY_RANK in known
        return min(known, default=math.inf) if is_known else None

    def _decide(self, committed_range: CommittedRange, all_needed: bool) -> bool:
        metrics, root = committed_range.metrics, self._plan.root(committed_range.stage)
        steps = {root.id, *(batch.cause.step for batch in metrics.failures)}
        needed = {
            step: self._needed_up_to(self._plan.steps[step], committed_range) for step in steps
        }
        last_ranks = {step: rank for step, rank in needed.items() if rank is not None}
        if len(last_ranks) < len(needed) and not all_needed:
            return False
        last_ranks = dict.fromkeys(steps, math.inf) | last_ranks
        batches = [_up_to(batch, last_ranks[batch.cause.step]) for batch in metrics.failures]
        sharers = self._plan.sharers(root.id)
        batches += [
            replace(batch, cause=batch.cause._replace(step=sharer))
            for sharer in sharers
            for batch in batches
            if batch.cause.step == root.id
        ]
        if batches := [batch for batch in batches if batch.details]:
            self.failures.add(committed_range.stage, committed_range.key, batches)
            self.first_failing = min(
                self.first_failing, (committed_range.stage, committed_range.key)
            )
        for (name, error), rows in self._rows_by_error(batches).items():
            self.failed[name] += rows
            self.by_error[name, error] += rows
        if root.is_source and not self._plan.is_constant(root):
            rows = metrics.rows_out.get(root.id, 0)
            rows += sum(len(b.details) for b in metrics.failures if b.cause.step == root.id)
            last = last_ranks[root.id]
            last = last if last == math.inf else int(last) >> orig.SIBLING_BITS
            for read in (root.id, *sharers):
                self.rows_read[read] += int(min(rows, max(0, last - committed_range.start + 1)))
            for split, position, error, message in metrics.bad_files:
                if position <= last:
                    self._add_bad_file(root.op.kind, split, error, message)
                if not position & orig.INDEX_MASK:
                    self.unread_splits.add(split)
        return True

    def _add_bad_file(self, reader: str, split: int, error: str, message: str) -> None:
        path = self._split_index.path(split)
        if path and path not in self.bad_files:
            is_early = len(self.bad_files) < _MOST_DIAGNOSED_FILES
            if is_early and (diagnosis := self._split_index.splits[split].diagnose(reader)):
                error, message = WRONG_FORMAT, diagnosis
            self.bad_files[path] = BadFile(path, error, message)

    def rows_loaded(self, step: int) -> int:
        """A source's rows so far, with those that a limit may yet turn out not to need."""
        waiting = (
            batch
            for committed_range in self._undecided
            for batch in committed_range.metrics.failures
        )
        failed = sum(len(batch.details) for batch in waiting if batch.cause.step == step)
        return self.counts.rows_out[step] + self.failed[self._plan.steps[step].name] + failed

    def _rows_looked_at(self, steps: Iterable[StepSpec]) -> int:
        counts = self.counts
        return sum((counts.rows_out if s.is_source else counts.rows_in)[s.id] for s in steps)

    def awaited(self) -> dict[Expectation, list[StepSpec]]:
        """The named columns that no row has had yet, while too few rows have passed to tell."""
        return {
            e: steps
            for e, steps in self._unseen.items()
            if self._rows_looked_at(steps) < PATIENT_ROWS
        }

    def missing_column(self, cut_short: set[int]) -> SchemaError | None:
        """The error for a column that none of a step's rows had, if it was given all of them."""
        for (name, _, column), steps in self._unseen.items():
            if self._rows_looked_at(steps) and not any(
                s.limits and s.stage in cut_short for s in steps
            ):
                names = [name for step in steps for name in self._names.get(step.id, ())]
                return SchemaError(
                    f"{name} names the column {column!r}, which no row has. "
                    + suggest(column, set(names))
                )
        return None

    def unseen_by(self, step: str) -> list[str]:
        return [expectation.column for expectation in self._unseen if expectation.step == step]

    def _rows_by_error(self, batches: Iterable[FailureBatch]) -> Counter[tuple[str, str]]:
        rows: Counter[tuple[str, str]] = Counter()
        for batch in batches:
            step, error, _ = batch.cause
            rows[self._plan.steps[step].name, error] += int(batch.weights.sum())
        return rows

    def failing(self, tasks: Iterable[TaskState]) -> Counter[tuple[str, str]]:
        """The rows that have failed, by step and error, with what these tasks have not flushed."""
        rows = self.by_error.copy()
        for task in filter(self._unflushed.__contains__, tasks):
            rows.update(self._unflushed[task].rows)
        return rows


def _up_to(batch: FailureBatch, rank: float) -> FailureBatch:
    return batch if rank == math.inf else batch.keep(batch.origins[:, orig.RANK] <= rank)
