"""A stage's steps, joined up for one task: blocks go in at the root and flow to the buffers."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from time import perf_counter

from raypipe.actors import profiling
from raypipe.actors.calling.row_loop import RowLoop
from raypipe.actors.left_out import LeftOut
from raypipe.actors.protocol import Job, TaskMetrics, TaskSpec
from raypipe.actors.task.output_buffer import LARGE_ROWS, OutputBuffer
from raypipe.actors.task.whole_rows import WholeRows, reaching
from raypipe.data import origins as orig
from raypipe.data.block import Block, Gatherer
from raypipe.data.columns import has_python_values
from raypipe.data.shuffle_block import ShuffleBlock
from raypipe.failures.records import merge_batches
from raypipe.functions.awaited import Awaited
from raypipe.io.sink import Collect, CountRows, Sink, SinkWriter
from raypipe.io.source import Read
from raypipe.operator.exchange import Exchange
from raypipe.operator.operation import Step
from raypipe.operator.rows import with_python_values
from raypipe.plan.stages import EdgeKind, StepSpec

STREAM_BYTES = 16 << 20
SHUFFLE_BYTES = 32 << 20
LONG_BATCH_SECONDS = 0.5
_GATHER_TO_COMBINE = (1 << 17, 48 << 20)
_GATHER = (1 << 16, 8 << 20)
# Each column of a block has a fixed cost to write, far above that of gathering it.
_WIDE_COLUMNS = 100
_GATHER_WIDE = (1 << 14, 32 << 20)
_CALLS_PER_SLOT = 8  # async calls gathered for each one in flight, so that few slots stand idle


class _Running:
    """One step, in one task."""

    def __init__(self, step: StepSpec, context: RowLoop, job: Job, writes: bool) -> None:
        self.step, self.context = step, context
        self.children: list[_Running] = []
        self.output_buffers: list[OutputBuffer] = []
        self.unseen = set(step.expected)
        self.writer: SinkWriter | None = None
        self.writes = writes and isinstance(step.op, Sink)
        self._gathers_wide = False
        self._job = job
        op = step.op
        size: tuple[int, float] | None = None
        self._enough_rows = math.inf  # a block of this many needs no gathering, nor cutting
        if isinstance(op, Sink) and writes:
            size = _GATHER if op.groups_rows else None
            self._gathers_wide = size is None and op.takes_columns
        elif isinstance(op, Exchange):
            size = _GATHER_TO_COMBINE if op.combines else _GATHER
        elif isinstance(op, Step):
            size = op.gather()
            if isinstance(context.function("fn"), Awaited):
                rows, most_bytes = size or (_CALLS_PER_SLOT, 64 << 20)
                size = rows * step.options.concurrency, most_bytes
            if size and not op.needs_full_batches:
                self._enough_rows = size[0]
        if size is _GATHER:
            self._enough_rows = LARGE_ROWS
        self.gatherer = size and Gatherer(*size)

    @property
    def may_change_rows(self) -> bool:
        """Whether it might change a block in place, or hold it while a sibling does."""
        op = self.step.op
        only_reads = isinstance(op, Sink) and op.only_reads_rows
        return bool(self.gatherer) or not (only_reads or isinstance(op, CountRows))

    @property
    def shows_key_order(self) -> bool:
        """Whether its rows end as dicts or text, in which each keeps its own order of keys."""
        op = self.step.op
        if isinstance(op, Sink):
            return not op.takes_columns
        return isinstance(op, Collect) and op.as_python

    def take(self, block: Block) -> Iterator[Block | ShuffleBlock | int]:
        """What the step gives for a block: blocks, blocks to send, or a count of rows written."""
        op, side = self.step.op, self.step.sends
        prepared: Iterable[Block] = [block]
        if isinstance(op, Exchange) and side is not None:
            if self.step.keeps is not None:
                block = block.only(self.step.keeps.__contains__)
            prepared = op.prepare(block, self.context, side)
        for part in filter(len, prepared):
            if self._gathers_wide and part.is_columnar and len(part.data) > _WIDE_COLUMNS:
                self.gatherer, self._gathers_wide = Gatherer(*_GATHER_WIDE), False
            if not self.gatherer:
                yield from self._work(part)
            elif len(part) >= self._enough_rows:
                yield from self.drain()
                yield from self._work(part)
            else:
                for gathered in self.gatherer.add(part):
                    yield from self._work(gathered)

    def drain(self) -> Iterator[Block | ShuffleBlock | int]:
        for gathered in self.gatherer.drain() if self.gatherer else ():
            yield from self._work(gathered)

    def _work(self, block: Block) -> Iterable[Block | ShuffleBlock | int]:
        op = self.step.op
        if isinstance(op, Step):
            return op.apply(block, self.context)
        if isinstance(op, Exchange):
            return op.send(block, self.context, self.step.sends or 0)
        if self.writes and isinstance(op, Sink):
            self.writer = self.writer or op.writer(self._job.staging[self.step.name])
            return [self.writer.write_block(block, self.context)]
        if isinstance(op, Collect) and op.as_python and block.is_columnar:
            block = with_python_values(block, block.names(), self.context)
        return [block] if op.is_routing or isinstance(op, Collect) else [len(block)]


class Pipeline:
    def __init__(
        self, job: Job, spec: TaskSpec, context_for: Callable[[StepSpec], RowLoop]
    ) -> None:
        plan, window = job.plan, spec.window
        self._job = job
        self.metrics = TaskMetrics()
        self.output_buffers: list[OutputBuffer] = []
        self._steps = {
            index: _Running(plan.steps[index], context_for(plan.steps[index]), job, window is None)
            for index in plan.stages[spec.stage].steps
        }
        for running in self._steps.values():
            step = running.step
            if not plan.stages[spec.stage].fixed_rows:  # else blocks are cut by their rows alone
                running.context.most_run_seconds = LONG_BATCH_SECONDS / 2
            children = [self._steps[child] for child in step.children]
            running.children = sorted(children, key=lambda child: child.may_change_rows)
            for edge in (plan.edges[edge] for edge in step.edges):
                if window is None or window.slot == edge.id:
                    streams = edge.kind in (EdgeKind.STREAM, EdgeKind.RESULT)
                    exchange = step.op if step.sends is not None else None
                    assert exchange is None or isinstance(exchange, Exchange)
                    full = STREAM_BYTES if streams else SHUFFLE_BYTES
                    running.output_buffers.append(
                        OutputBuffer(job, edge.id, full, exchange, edge.limit is not None)
                    )
            self.output_buffers += running.output_buffers
        self.root = next(iter(self._steps.values()))
        self._filters = self._pushed_filters()
        self._choose_forms()
        self._union_sides = {
            edge.id: edge.side
            for edge in (plan.edges[output_buffer.slot] for output_buffer in self.output_buffers)
            if edge.kind is EdgeKind.STREAM and plan.root(edge.target or 0).op.concatenates
        }

    def _pushed_filters(self) -> list[_Running]:
        """The steps whose conditions the source was given."""
        op, chain = self.root.step.op, [self.root]
        for _ in op.filters if isinstance(op, Read) else ():
            chain += chain[-1].children[:1]
        return chain[1:]

    def _count_pruned(self) -> None:
        """Rows that a source left out count as read, and as dropped by the filter after it."""
        root, metrics = self.root.step.id, self.metrics
        rows = self.root.context.left_out.pop((root, None))
        metrics.rows_out[root] = metrics.rows_out.get(root, 0) + rows
        for step in (running.step.id for running in self._filters[:1]):
            metrics.rows_in[step] = metrics.rows_in.get(step, 0) + rows

    def _look_at_pruned(self, block: Block) -> None:
        """A block with no rows shows the columns of those that were left out."""
        for running in (self.root, *self._filters):
            self._see(running, block)
        if self.root.step.notes_columns:
            self._note_columns(self.root.step, block)

    def _choose_forms(self) -> None:
        steps = list(self._steps.values())
        for running in reversed(steps):
            contexts = (child.context for child in running.children)
            running.context.dicts_follow = any(
                context.dicts_follow or context.needs_dicts for context in contexts
            )
        root = self.root.context
        root.prefers_columns = not (root.dicts_follow or any(r.shows_key_order for r in steps))

    @property
    def awaits_a_column(self) -> bool:
        return any(running.unseen for running in self._steps.values())

    def show_whole_rows(self, whole_rows: WholeRows) -> None:
        for running in list(self._steps.values())[1:]:
            if reaches := reaching(self._job.plan, running.step):
                running.context.completed = functools.partial(whole_rows.completed, reaches=reaches)

    @property
    def gave_up(self) -> bool:
        return any(running.context.gave_up for running in self._steps.values())

    @property
    def function_seconds(self) -> float:
        return sum(running.context.seconds for running in self._steps.values())

    @property
    def writes(self) -> bool:
        return any(running.writes for running in self._steps.values())

    def feed(self, block: Block) -> Iterator[None]:
        """Run a block that came from another stage through the root step and on."""
        return self._flow(self._enter(self.root, block))

    def feed_loaded(self, block: Block) -> Iterator[None]:
        """Run on a block that the root step, a source or an exchange, has made."""
        if self.root.context.left_out and isinstance(self.root.step.op, Read):
            self._count_pruned()
        if not len(block) and self._filters:
            self._look_at_pruned(block)
        self._look(self.root, block)
        return self._flow(self._hand_on(self.root, iter([block])))

    def drain(self) -> Iterator[None]:
        for running in self._steps.values():
            yield from self._flow(self._hand_on(running, running.drain()))

    def settle(self) -> TaskMetrics:
        """Finish what the writers have staged, and start new metrics."""
        for running in self._steps.values():
            if running.writer:
                began = perf_counter()
                self.metrics.parts[running.step.id] = running.writer.finish()
                if not running.writer.is_reusable:
                    running.writer = None
                self.add_time(running.step, began)
        metrics, self.metrics = self.metrics, TaskMetrics()
        metrics.failures, metrics.left_out = merge_batches(metrics.failures), self.left_out()
        for running in self._steps.values():
            running.context.left_out.clear()
        return metrics

    def left_out(self) -> LeftOut:
        return {
            k: v for running in self._steps.values() for k, v in running.context.left_out.items()
        }

    def abandon(self) -> None:
        for running in self._steps.values():
            if running.writer:
                running.writer.abandon()

    def add_time(self, step: StepSpec, began: float) -> None:
        seconds = self.metrics.seconds
        seconds[step.id] = seconds.get(step.id, 0.0) + profiling.charge(step.id, began)

    def _flow(self, first: Iterator[tuple[_Running, Block] | None]) -> Iterator[None]:
        """Depth first, with a stack, as a chain may be long. Yields after each step's output."""
        stack = [first]
        while stack:
            for handed in stack[-1]:
                if handed is None:
                    yield
                else:
                    stack.append(self._enter(*handed))
                    break
            else:
                stack.pop()

    def _look(self, running: _Running, block: Block) -> None:
        if len(block):
            self._see(running, block)

    def _see(self, running: _Running, block: Block) -> None:
        if running.unseen:
            seen = {expected for expected in running.unseen if block.has(expected.column)}
            running.unseen -= seen
            self.metrics.seen |= seen
            if not running.step.notes_columns:
                self.metrics.names.setdefault(running.step.id, block.slice(0, 16).names()[:200])

    def _note_columns(self, step: StepSpec, block: Block) -> None:
        known = self.metrics.names.get(step.id, ())
        self.metrics.names[step.id] = list(dict.fromkeys([*known, *block.names()]))

    def _enter(self, running: _Running, block: Block) -> Iterator[tuple[_Running, Block] | None]:
        self._look(running, block)
        if (uses := running.step.uses) is not None and block.is_columnar:
            # Whether or not it was read, a column that is not used cannot fail a row.
            block = block.only(lambda name: name in uses or has_python_values(block.column(name)))
        counts = self.metrics.rows_in
        counts[running.step.id] = counts.get(running.step.id, 0) + len(block)
        return self._hand_on(running, running.take(block))

    def _hand_on(
        self, running: _Running, outputs: Iterator[Block | ShuffleBlock | int]
    ) -> Iterator[tuple[_Running, Block] | None]:
        step = running.step
        while True:
            began = perf_counter()
            output = next(outputs, None)
            self.add_time(step, began)
            if output is None:
                return
            if isinstance(output, ShuffleBlock):
                for output_buffer in running.output_buffers:
                    output_buffer.add(output)
                yield None
                continue
            counts = self.metrics.rows_out
            rows = output if isinstance(output, int) else len(output)
            counts[step.id] = counts.get(step.id, 0) + rows
            yield None  # a batch whose rows turn out slow must not keep its task from reporting
            if isinstance(output, int) or not rows:
                continue
            if step.notes_columns:
                self._note_columns(step, output)
            for output_buffer in running.output_buffers:
                shared = len(running.output_buffers) > 1 or running.children
                as_it_is = isinstance(step.op, Collect) and not self._job.remote
                block = output if as_it_is else output.compact()
                if output_buffer.slot in self._union_sides:
                    # Rows of different sides may share a place, and must not share a random draw.
                    side = self._union_sides[output_buffer.slot]
                    block = block.with_origins(orig.salted(block.origins, side))
                output_buffer.add(ShuffleBlock(block.copy() if shared else block))
                yield None
            for child in running.children:
                is_last = child is running.children[-1]
                yield child, output if is_last or not child.may_change_rows else output.copy()
