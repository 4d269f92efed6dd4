"""One task in a worker: a generator that pauses to report, and goes on when called again."""

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from itertools import accumulate, groupby, pairwise
from time import perf_counter
from typing import Any

import numpy as np

from raypipe.actors.calling.row_loop import RowLoop
from raypipe.actors.protocol import (
    PATIENT_ROWS,
    AdvanceRequest,
    BlockMetadata,
    Job,
    TaskMetrics,
    TaskResult,
    TaskSpec,
)
from raypipe.actors.task import inputs
from raypipe.actors.task.batch_sizing import BATCH_SECONDS, BatchSize
from raypipe.actors.task.output_buffer import OutputBuffer
from raypipe.actors.task.pipeline import LONG_BATCH_SECONDS, SHUFFLE_BYTES, Pipeline
from raypipe.actors.task.whole_rows import WholeRows
from raypipe.data import origins as orig
from raypipe.data import shuffle_block as shuffle_blocks
from raypipe.data.block import CACHE_ROWS, Block, Chunk, concat
from raypipe.data.origins import INDEX_BITS, INDEX_MASK, place
from raypipe.errors import RaypipeError, SourceError
from raypipe.failures.records import FailureBatch, merge_batches, message_of, printable
from raypipe.io.memory import Materialized
from raypipe.io.source import Source
from raypipe.operator.exchange import Exchange
from raypipe.plan.stages import EdgeKind, StepSpec

Reply = tuple[TaskResult, dict[int, Any]]  # with shuffle blocks by slot

_FIXED_BATCH_ROWS = 512
_TINY_ROWS = 256
_WORTH_SPLITTING_SECONDS = 0.04


class TaskRunner:
    def __init__(
        self,
        job: Job,
        spec: TaskSpec,
        loop_for: Callable[[StepSpec, Callable[[FailureBatch], None]], RowLoop],
        session_began: float,
    ) -> None:
        self._job, self._spec, self._session_began = job, spec, session_began
        self._pipeline = Pipeline(job, spec, lambda step: loop_for(step, self._record))
        self._root = root = self._pipeline.root.step
        receives = isinstance(root.op, Exchange) and root.sends is None
        self._input = inputs.Input(root.op, spec, self._pipeline.root.context, receives)
        # A branch may lead to a limit even where the root also feeds others.
        self._ranks_rows = any(edge.limit is not None for edge in job.plan.edges) and (
            self._input.is_loaded or root.op.part_count is not None
        )
        self._whole_rows = None
        if isinstance(root.op, Source) and root.op.wanted is not None:
            self._whole_rows = WholeRows(root.op, spec.splits, loop_for(root, lambda batch: None))
            self._pipeline.show_whole_rows(self._whole_rows)
        self._passed_before = [0, *accumulate(self._input.weights)]
        self._output_buffers = self._pipeline.output_buffers
        for output_buffer in self._output_buffers:
            output_buffer.skip = spec.sent.get(output_buffer.slot, 0)
            if spec.window:
                output_buffer.skip, output_buffer.most = (
                    spec.window.skip,
                    spec.window.rows or output_buffer.most,
                )
        targets = (job.plan.edges[edge].target for edge in job.plan.stages[spec.stage].outputs)
        self._feeds_fixed_stage = any(
            t is not None and job.plan.stages[t].fixed_rows for t in targets
        )
        self._position = spec.start
        self._records = 1.0  # how many the current split is thought to have
        self._scanned_records = 0
        self._scan_seconds = 0.0  # per record, to pass over it without loading it
        self._share = self._first_share = self._flushed_share = -1.0
        self._fixed_rows = job.plan.stages[spec.stage].fixed_rows
        self._batch = BatchSize(job.block_rows or (self._fixed_rows and _FIXED_BATCH_ROWS))
        self._rows = self._failures = 0
        self._busy_seconds = self._flushed_at = self._slowest_batch = 0.0
        self._stored: list[BlockMetadata] = []
        self._reported_batches = 0
        self._batch_began = self._share_before_batch = self._seconds_before_pause = 0.0
        self._may_pause = False
        self._steps = self._regroup() if len(spec.bounds) > 2 else self._run()

    def advance(self, call: AdvanceRequest) -> Reply:
        self._call, self._began = call, perf_counter()
        try:
            reply = next(self._steps)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt):  # in-process, where the driver will find this
                vars(error)["unreported"] = call.task, self._news()
            self.close()
            raise
        self._busy_seconds += perf_counter() - self._began
        if reply[0].done:
            self.close()
        return reply

    def close(self) -> None:
        self._steps.close()
        self._pipeline.abandon()
        # A task is in reference cycles, and would hold its input until the next rare collection.
        vars(self).clear()

    def _record(self, batch: FailureBatch) -> None:
        if batch.cause.step == self._root.id:
            batch = self._input.asked_for(batch)
        self._failures += len(batch.details)
        if self._spec.window is None and len(batch.details):
            self._pipeline.metrics.failures.append(batch)

    def _news(self) -> TaskMetrics:
        """The counts since the last flush, and the failures that the driver has yet to see."""
        metrics = self._pipeline.metrics
        news = TaskMetrics(metrics.rows_in, metrics.rows_out, metrics.seconds, metrics.share)
        news.failures = merge_batches(metrics.failures[self._reported_batches :])
        news.left_out = self._pipeline.left_out()
        self._reported_batches = len(metrics.failures)
        return news

    def _run(self) -> Generator[Reply]:
        spec, pipeline = self._spec, self._pipeline
        cut_short = False
        for batch, began in self._batches():
            before = pipeline.function_seconds
            yield from self._feed(batch)
            earlier, self._seconds_before_pause = self._seconds_before_pause, 0.0
            seconds = earlier + perf_counter() - max(began, self._began)
            self._slowest_batch = max(self._slowest_batch, seconds)
            in_functions = min(seconds, pipeline.function_seconds - before)
            self._batch.record(seconds, in_functions, self._batch_was_full)
            if pipeline.gave_up or (cut_short := self._has_enough()):
                break
            if self._fixed_rows and self._is_at_fixed_cut():
                yield from self._watch_output_buffers(pipeline.drain())
            if spec.window is None and self._must_flush():
                yield from self._watch_output_buffers(pipeline.drain())
                if pipeline.gave_up:
                    break
                yield self._reply(flushed=True)
            elif earlier or self._is_due_to_report():
                yield self._reply()
        yield from self._watch_output_buffers(pipeline.drain())
        reply = self._reply(flushed=True, done=True)
        reply[0].cut_short, reply[0].gave_up = cut_short, pipeline.gave_up
        yield reply

    def _feed(self, batch: list[Block]) -> Iterator[Reply]:
        feed = self._pipeline.feed_loaded if self._input.is_loaded else self._pipeline.feed
        for _, alike in groupby(batch, Block.form) if len(batch) > 1 else [(None, batch)]:
            block = concat(list(alike))
            self._rows += len(block)
            yield from self._watch_output_buffers(feed(block))
        # Nothing else here holds these rows, so the next ones take their place in the CPU's cache.
        batch.clear()

    def _batches(self) -> Iterator[tuple[list[Block], float]]:
        """Runs of blocks, each with when its loading began. Tiny files go several to a run."""
        held: list[Block] = []
        rows, began = 0, 0.0
        for block in self._blocks():
            began = began if held else self._batch_began
            held.append(block)
            rows += len(block)
            del block
            self._batch_was_full |= rows >= self._batch.rows
            is_quick = perf_counter() - began < BATCH_SECONDS / 4
            is_tiny = len(held[-1]) < _TINY_ROWS and rows < CACHE_ROWS and not self._batch_was_full
            if not (is_tiny and is_quick) or self._root.limits or self._fixed_rows:
                yield held, began
                held, rows = [], 0
        if held:
            yield held, began

    def _blocks(self) -> Iterator[Block]:
        for index in range(self._position >> INDEX_BITS, len(self._input.weights)):
            if place(index, 0) >= self._call.stop:
                return
            try:
                if not (yield from self._blocks_of(index)):
                    return
            except Exception as error:
                split = self._spec.splits[index] if self._input.is_source else None
                if split is None or split.file is None or isinstance(error, RaypipeError):
                    raise
                why = type(error).__name__, message_of(error)
                if self._root.strict and self._root.options.max_failures is None:
                    raise SourceError(
                        f"{printable(split.file.location.shown)} cannot be read: "
                        f"{printable(why[1])}\n  Its lost rows would change others, so "
                        "max_bad_files= covers it only if its read has a max_failures= of its own."
                    ) from None
                self._pipeline.metrics.bad_files.append((split.number, self._position, *why))
            self._move_to(place(index + 1, 0))

    def _blocks_of(self, index: int) -> Generator[Block, None, bool]:
        """Yield a split's blocks, from the current position. Return whether its end was reached."""
        first, scanned = place(index, 0), 0.0
        began = perf_counter()
        for chunk in self._input.chunks(index):
            scanned += perf_counter() - began
            self._pipeline.add_time(self._root, began)
            end = first + chunk.count
            self._scanned_records = max(end & INDEX_MASK, 1)
            self._records = self._scanned_records / max(chunk.share, 1e-9)
            self._scan_seconds = scanned / self._scanned_records
            while self._position < end:
                start = self._position
                stop = min(end, start + self._batch.rows, self._call.stop, self._next_cut(start))
                if stop <= start:
                    return False
                yield self._load(chunk, first, start, stop)
            first, began = end, perf_counter()
        if self._input.is_source:
            self._pipeline.metrics.lines[self._spec.splits[index].number] = first & INDEX_MASK
        return True

    def _load(self, chunk: Chunk, first: int, start: int, stop: int) -> Block:
        self._move_to(start)
        self._share_before_batch = self._share
        self._may_pause = stop - start > 1 and self._spec.window is None
        self._batch_began = perf_counter()
        self._batch_was_full = stop - start == self._batch.rows
        block = chunk.load(start - first, stop - first)
        if self._spec.salts and not isinstance(self._root.op, Materialized):
            orig.identify(block.origins, self._spec.salts[start >> INDEX_BITS])
        if self._whole_rows:
            self._whole_rows.note(block, start, stop)
        block = self._ranked(block, start, stop)
        self._pipeline.add_time(self._root, self._batch_began)
        self._move_to(stop)
        return block

    def _ranked(self, block: Block, start: int, stop: int) -> Block:
        """Number rows by position, where a limit will need to know which came first."""
        if not self._ranks_rows:
            return block
        places = block.origins[:, orig.PLACE]
        recorded = [] if self._root.op.ranks_its_failures else self._pipeline.metrics.failures
        failed = [b for b in recorded if b.cause.step == self._root.id and not b.ranked]
        ordinals = np.sort(np.concatenate([places, *(b.origins[:, orig.PLACE] for b in failed)]))
        for batch in failed:
            positions = start + np.searchsorted(ordinals, batch.origins[:, orig.PLACE])
            batch.origins[:, orig.RANK] = positions << orig.SIBLING_BITS
            batch.ranked = True
        origins = block.origins.copy()
        in_order = np.searchsorted(ordinals, places) if failed else np.arange(len(block))
        origins[:, orig.RANK] = (start + in_order) << orig.SIBLING_BITS
        return block.with_origins(origins)

    def _share_at(self, position: int) -> float:
        index, record = position >> INDEX_BITS, position & INDEX_MASK
        if index >= len(self._input.weights):
            return 1.0
        within = min(1.0, record / self._records) * self._input.weights[index]
        return (self._passed_before[index] + within) / self._passed_before[-1]

    def _move_to(self, position: int) -> None:
        self._position, self._share = position, self._share_at(position)
        if self._first_share < 0:
            self._first_share = self._flushed_share = self._share

    def _next_cut(self, position: int) -> int:
        """The next position at which a stage with fixed batches may be cut."""
        rows = self._fixed_rows or 1 << INDEX_BITS
        return position + rows - (position & INDEX_MASK) % rows

    def _is_at_fixed_cut(self) -> bool:
        return self._next_cut(self._position - 1) == self._position

    def _has_enough(self) -> bool:
        spec = self._spec
        if spec.window:
            return self._output_buffers[0].is_satisfied
        if spec.quota is None or self._output_buffers[0].total < spec.quota:
            return False
        return self._rows >= PATIENT_ROWS or not self._pipeline.awaits_a_column

    def _must_flush(self) -> bool:
        if any(output_buffer.passed < output_buffer.skip for output_buffer in self._output_buffers):
            return False  # a retry has yet to pass what the attempt before it delivered
        if self._fixed_rows and (self._feeds_fixed_stage or not self._is_at_fixed_cut()):
            return self._is_at_fixed_cut()
        if self._failures > self._call.allowance:
            return True
        if any(
            output_buffer.size >= output_buffer.full_bytes for output_buffer in self._output_buffers
        ):
            return True
        # Intervals grow with the run, so that early rows come soon and later files are not small.
        since = self._busy_seconds + perf_counter() - self._began - self._flushed_at
        age = perf_counter() - self._session_began
        if self._spec.track_each_row or self._job.store:
            return since > min(60.0, max(0.25, age / 20))
        edges = (
            self._job.plan.edges[output_buffer.slot]
            for output_buffer in self._output_buffers
            if output_buffer.size
        )
        is_awaited = any(edge.kind is EdgeKind.STREAM or edge.awaited for edge in edges)
        return is_awaited and not self._pipeline.writes and since > min(10.0, max(0.05, age / 4))

    def _watch_output_buffers(self, pauses: Iterator[None]) -> Iterator[Reply]:
        """Send early when one batch makes far more than an buffer holds. Report if it is slow."""
        for _ in pauses:
            seconds = perf_counter() - max(self._began, self._batch_began)
            over = [
                o for o in self._output_buffers if o.size >= 2 * o.full_bytes and o.may_send_early
            ]
            if over and self._spec.window is None:
                yield self._reply(output_buffers=over)
            elif seconds > LONG_BATCH_SECONDS and self._may_pause:
                self._seconds_before_pause += seconds
                yield self._reply(output_buffers=[])

    def _reply(
        self,
        flushed: bool = False,
        done: bool = False,
        output_buffers: list[OutputBuffer] | None = None,
    ) -> Reply:
        result, sent = TaskResult(self._position, flushed, done), {}
        for output_buffer in self._output_buffers if flushed else output_buffers or ():
            if taken := output_buffer.take():
                # What a checkpoint holds is reported only with the flush that it belongs to.
                (self._stored if taken[1] is None else result.outputs).append(taken[0])
                sent[output_buffer.slot] = taken[1]
        metrics = self._pipeline.metrics
        passed = self._share if output_buffers is None else self._share_before_batch
        metrics.share = max(0.0, passed - self._flushed_share)
        if flushed:
            result.metrics, self._reported_batches = self._pipeline.settle(), 0
            result.outputs += self._stored
            self._stored, self._failures, self._flushed_share = [], 0, self._share
            self._flushed_at = self._busy_seconds + perf_counter() - self._began
            for output_buffer in self._output_buffers:
                output_buffer.restart_count()
        else:
            result.metrics = self._news()
        is_mid_batch = output_buffers is not None
        if not (
            done or is_mid_batch or self._spec.window or any(o.skip for o in self._output_buffers)
        ):
            result.seconds_left = self._seconds_left()
            result.split_at = self._split_point(result.seconds_left)
        return result, sent

    def _seconds_left(self) -> float:
        """How long the rest would take at the pace so far, or 0 if that is not known yet."""
        passed, left = self._share - self._first_share, self._share_at(self._stop) - self._share
        # Passing over records that this task has not worked on says nothing of its pace.
        worked = self._position - max(self._spec.start, self._position & ~INDEX_MASK)
        busy = self._busy_seconds + perf_counter() - self._began
        busy -= self._scan_seconds * max(0, self._scanned_records - worked)
        busy -= self._slowest_batch  # which may have paid for an import, once
        return busy * left / passed if busy >= _WORTH_SPLITTING_SECONDS and passed > 0 else 0.0

    @property
    def _stop(self) -> int:
        return min(self._call.stop, place(len(self._input.weights), 0))

    def _is_due_to_report(self) -> bool:
        """A report costs a few milliseconds, so a task that is nearly done goes on instead."""
        overdue = perf_counter() - self._began - self._call.seconds
        grace = 2 * _WORTH_SPLITTING_SECONDS
        return overdue > grace or (overdue > 0 and not 0 < self._seconds_left() < grace)

    def _split_point(self, seconds_left: float) -> int | None:
        """Where to hand over so that both workers end together, if that would save time."""
        if seconds_left < 2 * _WORTH_SPLITTING_SECONDS:
            return None
        stop, left = self._stop, self._share_at(self._stop) - self._share
        index, last = self._position >> INDEX_BITS, (stop - 1) >> INDEX_BITS
        if index < last and not self._fixed_rows:
            middle = (self._share + left / 2) * self._passed_before[-1]
            return place(min(max(bisect_left(self._passed_before, middle), index + 1), last), 0)
        record = self._position & INDEX_MASK
        end = min(self._records, stop - place(index, 0))
        if end - record < 2:
            return None
        # The other worker first has to pass over all the records before its own.
        work = seconds_left / (end - record)
        cut = int((end + record) * work / (2 * work - min(self._scan_seconds, work)))
        if self._fixed_rows:
            cut = self._next_cut(max(record, cut - self._fixed_rows // 2))
        worth_it = cut > record and (end - cut) * work > _WORTH_SPLITTING_SECONDS
        return place(index, cut) if worth_it else None

    def _regroup(self) -> Generator[Reply]:
        """Cut blocks into narrower ranges, so that no reader fetches all of a large shuffle."""
        spec, exchange, began = self._spec, self._root.op, perf_counter()
        assert isinstance(exchange, Exchange)
        ranges = list(pairwise(spec.bounds))
        self._output_buffers = [
            OutputBuffer(self._job, slot, SHUFFLE_BYTES) for slot in range(len(ranges))
        ]
        for handle in (handle for side in spec.inputs for handle in side):
            for shuffle_block in shuffle_blocks.fetch(handle):
                slots = sum(
                    ~exchange.below(shuffle_block, bound) * 1 for bound in spec.bounds[1:-1]
                )
                for output_buffer in self._output_buffers:
                    if spec.window is None or spec.window.slot == output_buffer.slot:
                        output_buffer.add(
                            shuffle_block.keep(np.asarray(slots == output_buffer.slot))
                        )
        self._pipeline.add_time(self._root, began)
        yield self._reply(flushed=True, done=True)
