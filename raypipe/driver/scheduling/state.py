"""What work a run has, as outputs become the inputs of later stages. It knows no workers.

Nothing that a task did counts until it is flushed, so a retry from the last flush neither loses
nor doubles a row. A lost output is made again from its range; if that does not give the same
rows, `Diverged` asks for the run to start over.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from raypipe.actors.protocol import END, BlockMetadata, TaskResult
from raypipe.driver.scheduling import shuffle
from raypipe.driver.scheduling.ordered_output import OrderedOutput
from raypipe.driver.scheduling.tasks import (
    AFTER_ALL,
    FIXED_WORKERS,
    BlockRef,
    CommittedRange,
    Key,
    TaskInput,
    TaskState,
)
from raypipe.operator.exchange import Exchange
from raypipe.plan import columns
from raypipe.plan.stages import Edge, EdgeKind, Plan, Pool, Stage, StepSpec


class Diverged(Exception):
    """A lost output came out differently when it was made again."""


@dataclass(eq=False)
class StageState:
    stage: Stage
    inputs: list[Edge]  # other than `sides`
    sides: list[Edge]
    outputs: list[Edge]
    ready: list[TaskState] = field(default_factory=list)  # a heap
    remakes: deque[TaskState] = field(default_factory=deque)
    started: dict[TaskState, None] = field(default_factory=dict)  # all that are in neither of those
    paused: dict[TaskState, None] = field(default_factory=dict)  # started, and between two calls
    planned: bool = False  # whether its barrier inputs have become units
    done: bool = False
    cancelled: bool = False
    cut_short: bool = False
    frontier: tuple[Key, TaskState | None] = ((), None)  # the first work to come, here or upstream


class ExecutionState:
    def __init__(
        self,
        plan: Plan,
        workers: Mapping[Pool, int],
        sources: Iterable[TaskInput],
        restored: Iterable[CommittedRange] = (),
    ) -> None:
        self.plan, self.workers = plan, workers
        self.stages = list(map(self._state_of, plan.stages))
        ordered = (edge for edge in plan.edges if edge.limit is not None or edge.target is None)
        self.ordered_outputs = {edge.id: OrderedOutput(edge.limit) for edge in ordered}
        self.queued = [0] * len(plan.edges)  # bytes, by stream edge
        self.collected: list[list[BlockRef]] = [[] for _ in plan.edges]  # by shuffle or side edge
        self.results: deque[BlockRef] = deque()  # for the caller, in order
        # Others empty these two. A committed range comes with whether a checkpoint should save it.
        self.settled: list[tuple[CommittedRange, bool]] = []
        self.dropped: list[TaskState] = []
        self.may_cancel: Callable[[int], bool] = lambda stage: True
        self._made_columns: dict[
            int, list[tuple[Key, list[str]]]
        ] = {}  # by step, then committed range
        self._has_given_up = False  # after which no work is sure to be whole
        self._restored: dict[tuple[int, Key], list[CommittedRange]] = {}
        for committed_range in sorted(restored, key=lambda committed_range: committed_range.start):
            self._restored.setdefault((committed_range.stage, committed_range.unit), []).append(
                committed_range
            )
        self._add_all(list(sources))

    def _state_of(self, stage: Stage) -> StageState:
        inputs = [self.plan.edges[edge] for edge in stage.inputs]
        return StageState(
            stage,
            [edge for edge in inputs if edge.kind is not EdgeKind.SIDE],
            [edge for edge in inputs if edge.kind is EdgeKind.SIDE],
            [self.plan.edges[edge] for edge in stage.outputs],
        )

    @property
    def done(self) -> bool:
        return all(state.done for state in self.stages) and not self.results

    def take_result(self) -> None:
        held = self.results.popleft()
        self.queued[held.output.slot] -= held.output.size
        held.handle = None

    def queue(self, task: TaskState) -> None:
        state = self.stages[task.unit.stage]
        if not state.cancelled:
            task.unit.open_tasks += 1
            heapq.heappush(state.ready, task)

    def requeue(self, task: TaskState) -> None:
        """Have a started task begin again, from its last flush."""
        state = self.stages[task.unit.stage]
        del state.started[task]
        state.paused.pop(task, None)
        task.worker = task.live = None
        if task.remakes:
            state.remakes.append(task)
        elif not state.cancelled:
            heapq.heappush(state.ready, task)

    def advance(
        self, task: TaskState, result: TaskResult, handles: Mapping[int, Any], node: str
    ) -> None:
        unit, state = task.unit, self.stages[task.unit.stage]
        if task.remakes and result.done:
            self._remade(task, result, handles, node)
            return
        reached_its_stop = result.done and not result.cut_short and task.stop
        stop = task.stop if reached_its_stop or not result.flushed else result.position
        self._has_given_up |= result.gave_up
        is_lost = result.gave_up and not self.plan.root(unit.stage).routes
        self._emit(task, () if is_lost else result.outputs, handles, node, stop, result.flushed)
        task.live = None if result.flushed or task.remakes else result.metrics
        if result.flushed:
            covered = max(stop, task.stop) if result.done else stop
            extent = unit.stage, unit.key, task.start, covered
            committed_range = CommittedRange(
                *extent, result.metrics, result.outputs, unit.weight, result.cut_short
            )
            self._settle(committed_range, not self._has_given_up)
            task.start, task.emitted, task.sent, task.setbacks = stop, 0, {}, 0
        if result.done:
            del state.started[task]
            self._close_one(unit)
        else:
            state.paused[task] = None

    def _settle(self, committed_range: CommittedRange, is_new: bool) -> None:
        self.settled.append((committed_range, is_new))
        for step, names in committed_range.metrics.names.items():
            if self.plan.steps[step].notes_columns:
                self._made_columns.setdefault(step, []).append((committed_range.key, names))
        self.stages[committed_range.stage].cut_short |= committed_range.cut_short

    def _emit(
        self,
        task: TaskState,
        outputs: Sequence[BlockMetadata],
        handles: Mapping[int, Any],
        node: str,
        stop: int,
        whole: bool,
    ) -> None:
        for output in outputs:
            handle = output.stored or handles[output.slot]
            held = BlockRef(handle, output, node, task.key, task.unit, task.start, stop, whole)
            task.emitted += 1
            task.sent[output.slot] = output.skip + output.rows
            if task.unit.regrouping:
                task.unit.regrouping.outputs.append(held)
                continue
            edge = self.plan.edges[output.slot]
            if edge.kind in (EdgeKind.SHUFFLE, EdgeKind.SIDE):
                self.collected[edge.id].append(held)
            elif edge.id not in self.ordered_outputs:
                self.queued[edge.id] += output.size
                self._stream(edge, held, END)
            elif self.ordered_outputs[edge.id].last is None:
                self.queued[edge.id] += output.size
                self.ordered_outputs[edge.id].add(held)

    def _stream(self, edge: Edge, held: BlockRef, rows: int) -> None:
        assert edge.target is not None
        unit = TaskInput(edge.target, (edge.side, *held.key), held.output.size, (), [[held]])
        unit.queued_on, unit.stop = edge.id, rows if rows < held.output.rows else END
        self._add_all([unit])

    def _add_all(self, units: list[TaskInput]) -> None:
        # All readers are counted first, since a checkpoint may have the first units finished.
        for held in (held for unit in units for held in unit.held()):
            held.readers += 1
        for unit in units:
            unit.open_tasks, start = 1, unit.start
            for committed_range in self._restored.pop((unit.stage, unit.key), ()):
                if start < committed_range.start:
                    self.queue(TaskState(unit, start, committed_range.start))
                done = TaskState(unit, committed_range.start, committed_range.stop)
                self._emit(done, committed_range.outputs, {}, "", committed_range.stop, True)
                self._settle(committed_range, False)
                start = committed_range.stop
            if start < unit.stop:
                self.queue(TaskState(unit, start, unit.stop))
            self._close_one(unit)

    def _close_one(self, unit: TaskInput) -> None:
        unit.open_tasks -= 1
        if unit.open_tasks:
            return
        _release(unit)
        if unit.queued_on is not None:
            self.queued[unit.queued_on] -= unit.inputs[0][0].output.size
        if regrouping := unit.regrouping:
            regrouping.unfinished -= 1
            if not regrouping.unfinished:
                self._add_all(regrouping.next_units())

    def lose(self, lost: BlockRef) -> None:
        """An output is gone, and so most likely are the others on its node."""
        known = [held for side in self.collected for held in side] + list(self.results)
        for state in self.stages:
            known += (h for task in (*state.ready, *state.started) for h in task.unit.held())
        for held in (lost, *known):
            if held.node == lost.node and not held.output.stored:
                held.handle = None

    def remake(self, held: BlockRef) -> None:
        if not held.remaking:
            held.remaking = True
            for needed in held.unit.held():
                needed.readers += 1
            task = TaskState(held.unit, held.start, held.stop, remakes=held)
            self.stages[held.unit.stage].remakes.append(task)

    def _remade(
        self, task: TaskState, result: TaskResult, handles: Mapping[int, Any], node: str
    ) -> None:
        held = task.remakes
        assert held is not None
        if [output.fingerprint for output in result.outputs] != [held.output.fingerprint]:
            raise Diverged(self.plan.stage_name(task.unit.stage))
        del self.stages[task.unit.stage].started[task]
        held.handle, held.node, held.remaking = handles[held.output.slot], node, False
        _release(task.unit)
        while held.waiters:
            waiter = held.waiters.pop()
            if waiter in self.stages[waiter.unit.stage].started:
                self.requeue(waiter)

    def update(self) -> None:
        """Plan the stages whose inputs are complete, and let ordered outputs through."""
        for state in self.stages:
            if not state.done:
                self._update(state)
        if any(self._cancel_if_unneeded(state) for state in self.stages if not state.done):
            self.update()

    def _update(self, state: StageState) -> None:
        barriers = [edge for edge in state.inputs if edge.kind is EdgeKind.SHUFFLE]
        if not state.planned and all(self.stages[edge.source].done for edge in barriers):
            state.planned = True
            if barriers:
                self._add_all(self._units_after(state.stage, barriers))
        self._cancel_if_unneeded(state)
        is_open = state.ready or any(not task.remakes for task in state.started)
        is_fed = state.cancelled or all(map(self._is_exhausted, state.inputs))
        state.done = state.planned and is_fed and not is_open
        if self.ordered_outputs:
            state.frontier = self.frontier(state)
        for edge in state.outputs:
            if edge.id in self.ordered_outputs:
                for held, rows in self.ordered_outputs[edge.id].release(state.frontier[0]):
                    if edge.target is None:
                        self.results.append(held)
                    else:
                        self._stream(edge, held, rows)
            elif state.done:
                self.collected[edge.id].sort(key=lambda held: held.key)

    def _is_exhausted(self, edge: Edge) -> bool:
        is_full = edge.id in self.ordered_outputs and self.ordered_outputs[edge.id].last is not None
        return is_full or self.stages[edge.source].done

    def _units_after(self, stage: Stage, barriers: list[Edge]) -> list[TaskInput]:
        op, sides = self.plan.root(stage.id).op, [self.collected[edge.id] for edge in barriers]
        if op.part_count is not None:
            return shuffle.even_units(stage.id, sides[0], op.part_count)
        assert isinstance(op, Exchange)
        workers = FIXED_WORKERS if stage.fixed_rows else self.workers[stage.pool]
        names = (
            self._names_sent_to(self.plan.root(stage.id), sides)
            if op.names_columns_at_run_time
            else [[]] * len(sides)
        )
        return shuffle.Shuffle(
            stage.id, op, sides, workers, names, self.plan.streams_ranges
        ).first_units()

    def _names_sent_to(self, step: StepSpec, sides: list[list[BlockRef]]) -> list[list[str]]:
        made = {
            index: dict.fromkeys(name for _, names in sorted(noted) for name in names)
            for index, noted in self._made_columns.items()
            # What was made on the way to a limit depends on how soon it was reached.
            if not (self.plan.steps[index].routes and all(sides))
        }
        step.sent_names = columns.sent_names(self.plan, step, made, [not side for side in sides])
        return step.sent_names

    def frontier(self, state: StageState) -> tuple[Key, TaskState | None]:
        if not state.planned:
            return (), None
        tasks = [*state.ready[:1], *(task for task in state.started if not task.remakes)]
        firsts: list[tuple[Key, TaskState | None]] = [(task.key, task) for task in tasks]
        for edge in state.inputs:
            if not (state.cancelled or self._is_exhausted(edge)):
                key, task = self.stages[edge.source].frontier
                firsts.append(((edge.side, *key), task))
        return min(firsts, key=lambda first: first[0], default=(AFTER_ALL, None))

    def _cancel_if_unneeded(self, state: StageState) -> bool:
        """Stop a stage that only feeds a full limit. Tasks that it needed still report."""
        limits = self.plan.root(state.stage.id).limits
        full = [
            (last[0], sides)
            for ordered_output, sides in limits
            if (last := self.ordered_outputs[ordered_output].last)
        ]
        if state.cancelled or not full or not self.may_cancel(state.stage.id):
            return False
        state.cancelled = True
        state.cut_short |= bool(state.ready or state.started)
        state.ready.clear()
        for task in [task for task in state.started if not task.remakes]:
            was_needed = all((*sides, *task.unit.key, task.start) < key for key, sides in full)
            if was_needed and task.worker is not None:
                task.stop = 0
            else:
                del state.started[task]
                state.paused.pop(task, None)
                self.dropped.append(task)
        return True


def _release(unit: TaskInput) -> None:
    for held in unit.held():
        held.readers -= 1
        if not held.readers and not held.output.stored:
            held.handle = None
