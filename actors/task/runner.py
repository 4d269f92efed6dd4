"""One task in a worker: a generator that pauses to report, and goes on when it is advanced."""

from collections.abc import Callable, Generator, Iterator
from itertools import groupby
from operator import methodcaller
from time import perf_counter

from raypipe.actors.calling.payoff import Outlook
from raypipe.actors.calling.row_loop import RowLoop
from raypipe.actors.protocol import (
    PATIENT_ROWS,
    AdvanceRequest,
    BlockMetadata,
    Job,
    Reply,
    TaskMetrics,
    TaskResult,
    TaskSpec,
)
from raypipe.actors.task import inputs
from raypipe.actors.task.output_buffer import OutputBuffer
from raypipe.actors.task.pipeline import LONG_BATCH_SECONDS, Pipeline
from raypipe.actors.task.progress import WORTH_SPLITTING_SECONDS
from raypipe.actors.task.reader import TaskReader
from raypipe.actors.task.whole_rows import WholeRows
from raypipe.data.block import Block, concat
from raypipe.failures.records import FailureBatch, merge_batches
from raypipe.plan.stages import EdgeKind, StepSpec

_form = methodcaller("form")


class TaskRunner:
    """Feeds what the reader gives to the pipeline, and decides when to report and to flush."""

    def __init__(
        self,
        job: Job,
        spec: TaskSpec,
        loop_for: Callable[[StepSpec, Callable[[FailureBatch], None]], RowLoop],
        session_began: float,
        outlook: Outlook,
    ) -> None:
        self._job, self._spec, self._session_began = job, spec, session_began
        self._pipeline = Pipeline(job, spec, lambda step: loop_for(step, self._record))
        self._root = root = self._pipeline.root.step
        self._input = inputs.Input(root, spec, self._pipeline.root.context)
        whole_rows = None
        if source := self._input.narrowed_source:
            whole_rows = WholeRows(source, spec.splits, loop_for(root, lambda batch: None))
            self._pipeline.show_whole_rows(whole_rows)
        self._reader = TaskReader(job, spec, self._input, self._pipeline, whole_rows)
        self._progress = self._reader.progress
        self._outlook, progress = outlook, self._progress
        # Under a limit, most of the input may never be read.
        self._expected_rows = lambda: 0 if spec.quota else progress.expected_records / spec.portion
        self._buffers = self._pipeline.output_buffers
        for buffer in self._buffers:
            buffer.skip = spec.sent.get(buffer.slot, 0)
            if spec.recompute:
                buffer.skip, buffer.most = spec.recompute.skip, spec.recompute.rows or buffer.most
        stage = job.plan.stages[spec.stage]
        targets = (job.plan.edges[edge].target for edge in stage.outputs)
        self._fixed_rows = stage.fixed_rows
        self._feeds_fixed_stage = any(
            target is not None and job.plan.stages[target].fixed_rows for target in targets
        )
        self._rows = self._failures = self._reported_batches = 0
        self._earlier_seconds = self._slowest_batch = self._seconds_before_pause = 0.0
        self._seconds_at_flush = self._covered_at_flush = 0.0
        self._stored: list[BlockMetadata] = []
        self._replies = self._run()

    def advance(self, request: AdvanceRequest) -> Reply:
        self._request, self._began, self._reader.stop = request, perf_counter(), request.stop
        self._outlook.expected_rows = self._expected_rows
        try:
            reply = next(self._replies)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # in-process, where the driver will find this
                vars(error)["unreported"] = request.task, self._unflushed_metrics()
            self.close()
            raise
        self._earlier_seconds = self._busy_seconds()
        if reply[0].done:
            self.close()
        return reply

    def close(self) -> None:
        self._replies.close()
        self._pipeline.abandon()
        # A task is in reference cycles, and would hold its input until the next rare collection.
        vars(self).clear()

    def _busy_seconds(self) -> float:
        return self._earlier_seconds + perf_counter() - self._began

    def _record(self, batch: FailureBatch) -> None:
        if batch.cause.step == self._root.id:
            batch = self._input.asked_for(batch)
        self._failures += len(batch.details)
        if self._spec.recompute is None and len(batch.details):
            self._pipeline.metrics.failures.append(batch)

    def _unflushed_metrics(self) -> TaskMetrics:
        """The counts since the last flush, and the failures that the driver has yet to see."""
        metrics = self._pipeline.metrics
        news = TaskMetrics(metrics.rows_in, metrics.rows_out, metrics.seconds, metrics.share)
        news.failures = merge_batches(metrics.failures[self._reported_batches :])
        news.left_out, news.compiled = self._pipeline.left_out(), self._pipeline.compiled()
        self._reported_batches = len(metrics.failures)
        return news

    def _run(self) -> Generator[Reply]:
        reader, pipeline = self._reader, self._pipeline
        cut_short = False
        for batch, began in reader.batches():
            before = pipeline.function_seconds
            yield from self._feed(batch)
            earlier, self._seconds_before_pause = self._seconds_before_pause, 0.0
            seconds = earlier + perf_counter() - max(began, self._began)
            self._slowest_batch = max(self._slowest_batch, seconds)
            in_functions = min(seconds, pipeline.function_seconds - before)
            reader.batch_size.record(seconds, in_functions, reader.batch_was_full)
            if pipeline.gave_up or (cut_short := self._has_enough()):
                break
            if self._fixed_rows and self._progress.is_at_fixed_cut:
                yield from self._replies_during(pipeline.drain())
            if self._spec.recompute is None and self._must_flush():
                yield from self._replies_during(pipeline.drain())
                if pipeline.gave_up:
                    break
                yield self._with_estimates(self._flush())
            elif earlier or self._is_due_to_report():
                yield self._with_estimates(self._report([], self._progress.covered))
        yield from self._replies_during(pipeline.drain())
        result, blocks = self._flush()
        result.done, result.cut_short, result.gave_up = True, cut_short, pipeline.gave_up
        yield result, blocks

    def _feed(self, batch: list[Block]) -> Iterator[Reply]:
        feed = self._pipeline.feed_loaded if self._input.is_loaded else self._pipeline.feed
        for _, alike in groupby(batch, _form) if len(batch) > 1 else [(None, batch)]:
            block = concat(list(alike))
            self._rows += len(block)
            self._outlook.rows_read += len(block)
            yield from self._replies_during(feed(block))
        # Nothing else here holds these rows, so the next ones take their place in the CPU's cache.
        batch.clear()

    def _has_enough(self) -> bool:
        spec = self._spec
        if spec.recompute:
            return self._buffers[0].is_satisfied
        if spec.quota is None or self._buffers[0].total < spec.quota:
            return False
        return self._rows >= PATIENT_ROWS or not self._pipeline.awaits_a_column

    def _must_flush(self) -> bool:
        if any(buffer.passed < buffer.skip for buffer in self._buffers):
            return False  # a retry has yet to pass what the attempt before it delivered
        if self._fixed_rows and (self._feeds_fixed_stage or not self._progress.is_at_fixed_cut):
            return self._progress.is_at_fixed_cut
        if self._failures > self._request.allowance:
            return True
        if any(buffer.size >= buffer.full_bytes for buffer in self._buffers):
            return True
        # Intervals grow with the run, so that early rows come soon and later files are not small.
        since = self._busy_seconds() - self._seconds_at_flush
        age = perf_counter() - self._session_began
        if self._spec.track_each_row or self._job.store:
            return since > min(60.0, max(0.25, age / 20))
        edges = (self._job.plan.edges[buffer.slot] for buffer in self._buffers if buffer.size)
        is_awaited = any(edge.kind is EdgeKind.STREAM or edge.awaited for edge in edges)
        return is_awaited and not self._pipeline.writes and since > min(10.0, max(0.05, age / 4))

    def _is_due_to_report(self) -> bool:
        """A report costs a few milliseconds, so a task that is nearly done goes on instead."""
        overdue = perf_counter() - self._began - self._request.seconds
        grace = 2 * WORTH_SPLITTING_SECONDS
        return overdue > grace or (overdue > 0 and not 0 < self._seconds_left() < grace)

    def _replies_during(self, pauses: Iterator[None]) -> Iterator[Reply]:
        """Send early when one batch makes far more than a buffer holds. Report if it is slow."""
        reader = self._reader
        for _ in pauses:
            if self._spec.recompute:
                continue
            seconds = perf_counter() - max(self._began, reader.batch_began)
            over = [b for b in self._buffers if b.size >= 2 * b.full_bytes and b.may_send_early]
            if over:
                yield self._report(over, reader.covered_before_batch)
            elif seconds > LONG_BATCH_SECONDS and reader.batch_records > 1:
                self._seconds_before_pause += seconds
                yield self._report([], reader.covered_before_batch)

    def _empty(self, buffers: list[OutputBuffer], covered: float) -> Reply:
        result, blocks = TaskResult(self._progress.position), {}
        for metadata, taken in filter(None, map(OutputBuffer.take, buffers)):
            # What a checkpoint holds is reported only with the flush that it belongs to.
            (self._stored if taken is None else result.outputs).append(metadata)
            blocks[metadata.slot] = taken
        self._pipeline.metrics.share = max(0.0, covered - self._covered_at_flush)
        return result, blocks

    def _report(self, buffers: list[OutputBuffer], covered: float) -> Reply:
        """Send these buffers' rows and the counts so far, and commit nothing."""
        result, blocks = self._empty(buffers, covered)
        result.metrics = self._unflushed_metrics()
        return result, blocks

    def _flush(self) -> Reply:
        result, blocks = self._empty(self._buffers, self._progress.covered)
        result.flushed, result.metrics = True, self._pipeline.flush()
        result.outputs += self._stored
        self._stored, self._failures, self._reported_batches = [], 0, 0
        self._covered_at_flush = self._progress.covered
        self._seconds_at_flush = self._busy_seconds()
        for buffer in self._buffers:
            buffer.restart_count()
        return result, blocks

    def _with_estimates(self, reply: Reply) -> Reply:
        """Between batches, a reply also says how the rest of the task could be shared."""
        if not (self._spec.recompute or any(buffer.skip for buffer in self._buffers)):
            result = reply[0]
            result.seconds_left = self._seconds_left()
            result.split_at = self._progress.split_point(self._request.stop, result.seconds_left)
        return reply

    def _seconds_left(self) -> float:
        # The slowest batch may have paid for an import, once.
        busy_seconds = self._busy_seconds() - self._slowest_batch
        return self._progress.seconds_left(self._request.stop, busy_seconds)
