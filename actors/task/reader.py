"""Reading a task's range of its input, a batch at a time."""

from collections.abc import Generator, Iterator
from time import perf_counter

import numpy as np

from raypipe.actors.protocol import Job, TaskSpec
from raypipe.actors.task.batch_sizing import BATCH_SECONDS, BatchSize
from raypipe.actors.task.inputs import Input
from raypipe.actors.task.pipeline import Pipeline
from raypipe.actors.task.progress import Progress
from raypipe.actors.task.whole_rows import WholeRows
from raypipe.data import origins as orig
from raypipe.data.block import VALUE_ROWS, Block, Chunk
from raypipe.data.origins import INDEX_BITS, INDEX_MASK, place
from raypipe.errors import RaypipeError, SourceError
from raypipe.failures.records import message_of, printable

_FIXED_BATCH_ROWS = 512
_TINY_ROWS = 256


class TaskReader:
    def __init__(
        self,
        job: Job,
        spec: TaskSpec,
        task_input: Input,
        pipeline: Pipeline,
        whole_rows: WholeRows | None,
    ) -> None:
        self._spec, self._input, self._pipeline = spec, task_input, pipeline
        self._root, self._whole_rows = pipeline.root.step, whole_rows
        self._fixed_rows = job.plan.stages[spec.stage].fixed_rows
        # A branch may lead to a limit even where the root also feeds others.
        self._ranks_rows = any(edge.limit is not None for edge in job.plan.edges) and (
            task_input.is_loaded or self._root.op.part_count is not None
        )
        self._salts = () if self._root.op.has_own_salts else spec.salts
        self.progress = Progress(spec.start, task_input.weights, self._fixed_rows)
        self.stop = spec.start  # each request of the driver's sets it
        self.batch_size = BatchSize(job.block_rows or (self._fixed_rows and _FIXED_BATCH_ROWS))
        # Of the block that was loaded last:
        self.batch_began = self.covered_before_batch = 0.0
        self.batch_records = 0
        self.batch_was_full = False

    def batches(self) -> Iterator[tuple[list[Block], float]]:
        """Runs of blocks, each with when its loading began. Tiny files go several to a run."""
        run: list[Block] = []
        rows, began = 0, 0.0
        for block in self._blocks():
            began = began if run else self.batch_began
            run.append(block)
            rows += len(block)
            del block
            self.batch_was_full |= rows >= self.batch_size.rows
            is_quick = perf_counter() - began < BATCH_SECONDS / 2
            is_tiny = len(run[-1]) < _TINY_ROWS and rows < VALUE_ROWS and not self.batch_was_full
            if not (is_tiny and is_quick) or self._root.limits or self._fixed_rows:
                yield run, began
                run, rows = [], 0
        if run:
            yield run, began

    def _blocks(self) -> Iterator[Block]:
        for index in range(self.progress.position >> INDEX_BITS, len(self._input.weights)):
            if place(index, 0) >= self.stop:
                return
            try:
                if not (yield from self._blocks_of(index)):
                    return
            except Exception as error:
                split = self._spec.splits[index] if self._input.is_source else None
                if split is None or split.label is None or isinstance(error, RaypipeError):
                    raise
                why = type(error).__name__, message_of(error)
                if self._root.strict and self._root.options.max_failures is None:
                    raise SourceError(
                        f"{printable(split.label)} cannot be read: "
                        f"{printable(why[1])}\n  Its lost rows would change others, so "
                        "max_bad_files= covers it only if its read has a max_failures= of its own."
                    ) from None
                position = self.progress.position
                self._pipeline.metrics.bad_files.append((split.number, position, *why))
            self.progress.move_to(place(index + 1, 0))

    def _blocks_of(self, index: int) -> Generator[Block, None, bool]:
        """Yield a split's blocks, from the current position. Return whether its end was reached."""
        progress, first, scan_seconds = self.progress, place(index, 0), 0.0
        began = perf_counter()
        for chunk in self._input.chunks(index):
            scan_seconds += perf_counter() - began
            self._pipeline.add_time(self._root, began)
            end = first + chunk.count
            progress.scanned(end & INDEX_MASK, chunk.share, scan_seconds)
            while progress.position < end:
                start = progress.position
                stop = min(end, start + self.batch_size.rows, self.stop, progress.next_cut(start))
                if stop <= start:
                    return False
                yield self._load(chunk, first, start, stop)
            first, began = end, perf_counter()
        if self._input.is_source:
            self._pipeline.metrics.lines[self._spec.splits[index].number] = first & INDEX_MASK
        return True

    def _load(self, chunk: Chunk, first: int, start: int, stop: int) -> Block:
        self.progress.move_to(start)
        self.covered_before_batch = self.progress.covered
        self.batch_began, self.batch_records = perf_counter(), stop - start
        self.batch_was_full = stop - start == self.batch_size.rows
        block = chunk.load(start - first, stop - first)
        if self._salts:
            orig.identify(block.origins, self._salts[start >> INDEX_BITS])
        if self._whole_rows:
            self._whole_rows.add_batch(block, start, stop)
        if self._ranks_rows:
            block = self._ranked(block, start)
        self._pipeline.add_time(self._root, self.batch_began)
        self.progress.move_to(stop)
        return block

    def _ranked(self, block: Block, start: int) -> Block:
        """Number rows by position, where a limit will need to know which came first."""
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
