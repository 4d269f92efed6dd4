"""Which worker does what next. A pure state machine: events in, calls out, no Ray and no clock."""

import heapq
import math
from collections.abc import Iterator, Mapping
from itertools import count, islice
from typing import Any

from raypipe.actors.protocol import AdvanceRequest, RecomputeSpec, TaskResult, TaskSpec
from raypipe.actors.task.pipeline import STREAM_BYTES
from raypipe.driver.scheduling.state import ExecutionState, StageState
from raypipe.driver.scheduling.tasks import Key, TaskState
from raypipe.io.source import InputSplits
from raypipe.plan.stages import Edge, Pool

Assignment = tuple[int, TaskState, AdvanceRequest]

_FEW_WORKERS = 50
_WORTH_A_WORKER_SECONDS = 10
_NEARBY = 8  # how many waiting tasks are looked at for one whose input is on the worker's node


class Scheduler:
    def __init__(self, execution: ExecutionState) -> None:
        self._execution, plan = execution, execution.plan
        self.running: dict[int, TaskState] = {}  # by worker
        self.only_before: tuple[int, Key] | None = None  # set when the run is ending in failure
        self._idle: dict[Pool, dict[int, None]] = {pool: {} for pool in plan.pools}
        self._workers: dict[int, tuple[Pool, str]] = {}
        self._abandoned: dict[int | None, list[int]] = {}
        self._leaving: set[int] = set()
        self._ids = count()
        # Later stages go first, which keeps queues short.
        depth = [0] * len(plan.stages)
        for edge in sorted(plan.edges, key=lambda edge: -edge.source):
            if edge.target is not None:
                depth[edge.source] = max(depth[edge.source], depth[edge.target] + 1)
        self._by_priority = sorted(execution.stages, key=lambda state: depth[state.stage.id])

    @property
    def workers(self) -> int:
        return len(self._workers)

    def backlog(self, pool: Pool) -> int:
        states = (state for state in self._execution.stages if state.stage.pool == pool)
        return sum(len(state.ready) for state in states if self._may_run(state))

    def could_use(self, pool: Pool) -> int:
        states = [state for state in self._execution.stages if state.stage.pool == pool]
        started = sum(self._shares(task) for state in states for task in state.started)
        waiting = self.backlog(pool) + sum(len(state.remakes) for state in states)
        return max(started + waiting, int(not all(state.done for state in states)))

    def can_be_shared(self) -> bool:
        started = [task for state in self._execution.stages for task in state.started]
        return sum(task.parts for task in started) + sum(map(self.backlog, self._idle)) > 1

    def _shares(self, task: TaskState) -> int:
        """Among how many workers the rest of a task would be worth dividing."""
        return max(1, min(math.ceil(task.seconds_left / _WORTH_A_WORKER_SECONDS), task.parts))

    def dismiss(self, worker: int) -> bool:
        if worker not in self._workers:
            return True
        self._leaving.add(worker)
        for state in self._execution.stages:
            for task in [task for task in state.paused if task.worker == worker]:
                self._wind_down(task)
        started = (task for state in self._execution.stages for task in state.started)
        if worker in self.running or any(task.worker == worker for task in started):
            return False
        self.lose_worker(worker)
        return True

    def _wind_down(self, task: TaskState) -> None:
        """Have a paused task end where it is, so that no row's work is lost or done twice."""
        if task.remakes or task.sent or not task.unit.splittable or task.position >= task.stop:
            return
        if task.position == task.start:
            self._abandoned.setdefault(task.worker, []).append(task.id)
            self._execution.requeue(task)
        else:
            self._execution.queue(
                TaskState(task.unit, task.position, task.stop, track_each_row=task.track_each_row)
            )
            task.stop = task.position

    def add_worker(self, worker: int, pool: Pool, node: str) -> None:
        self._leaving.discard(worker)
        if worker not in self._workers:  # else it was about to leave, and now stays
            self._workers[worker] = pool, node
            self._idle[pool][worker] = None

    def lose_worker(self, worker: int) -> None:
        self._leaving.discard(worker)
        if worker in self._workers:
            self._idle[self._workers.pop(worker)[0]].pop(worker, None)
            self.running.pop(worker, None)
            for state in self._execution.stages:
                for task in [task for task in state.started if task.worker == worker]:
                    self._execution.requeue(task)

    def receive(self, worker: int, result: TaskResult, handles: Mapping[int, Any]) -> None:
        execution, task = self._execution, self.running.pop(worker)
        pool, node = self._workers[worker]
        state = execution.stages[task.unit.stage]
        if task in state.started and result.lost:
            execution.requeue(task)
            side, index = result.lost
            execution.lose(
                (execution.collected[-1 - side] if side < 0 else task.unit.inputs[side])[index]
            )
        elif task in state.started:
            execution.advance(task, result, handles, node)
            cut, task.seconds_left = result.split_at, result.seconds_left
            can_split = cut is not None and cut < task.stop and task.unit.splittable
            task.position = result.position
            task.parts = 2 * (cut - result.position) if cut and can_split else 1
            if worker in self._leaving:
                if not result.done:
                    self._wind_down(task)
            elif cut and can_split and len(self._idle[pool]) > self.backlog(pool):
                execution.queue(
                    TaskState(task.unit, cut, task.stop, track_each_row=task.track_each_row)
                )
                task.stop, task.seconds_left = cut, task.seconds_left / 2
        self._idle[pool][worker] = None

    def next_calls(self) -> list[Assignment]:
        execution = self._execution
        execution.update()
        while execution.dropped:
            task = execution.dropped.pop()
            self._abandoned.setdefault(task.worker, []).append(task.id)
        calls = [
            c for state in self._by_priority for c in self._assign(state, self._may_run(state))
        ]
        if self.running or execution.results or self.only_before:
            return calls
        # Full queues are waiting for work that they themselves hold back, so that goes ahead.
        firsts = (
            execution.stages[execution.plan.edges[ordered_output].source].frontier[1]
            for ordered_output in execution.ordered_outputs
        )
        states = [execution.stages[task.unit.stage] for task in firsts if task] + self._by_priority
        startable = filter(self._has_its_sides, states)
        return list(islice((c for s in startable for c in self._assign(s, True, in_order=True)), 1))

    def _has_its_sides(self, state: StageState) -> bool:
        return all(self._execution.stages[edge.source].done for edge in state.sides)

    def _may_run(self, state: StageState) -> bool:
        return self._has_its_sides(state) and not any(map(self._is_full, state.outputs))

    def _is_full(self, edge: Edge) -> bool:
        execution = self._execution
        if edge.target is None:
            return edge.awaited and execution.queued[edge.id] >= STREAM_BYTES * (self.workers + 1)
        target = execution.stages[edge.target]
        room = STREAM_BYTES * 2 * (execution.workers[target.stage.pool] + 1)
        return execution.queued[edge.id] >= room and self._has_its_sides(target)

    def _assign(
        self, state: StageState, may_run: bool, in_order: bool = False
    ) -> Iterator[Assignment]:
        idle = self._idle[state.stage.pool]
        for task in sorted(state.paused) if idle else ():
            is_next = not (in_order and state.ready and state.ready[0] < task)
            if (
                task.worker in idle
                and (may_run or task.remakes or task.worker in self._leaving)
                and is_next
                and self._is_wanted(task)
            ):
                del state.paused[task]
                yield self._call(task, task.worker, None)
        while (worker := next((w for w in idle if w not in self._leaving), None)) is not None:
            if state.remakes:
                task = state.remakes.popleft()
            elif may_run and state.ready and self._is_wanted(state.ready[0]):
                task = self._pop_ready(state, None if in_order else self._workers[worker][1])
            else:
                return
            state.started[task] = None
            if order := self._order(task, state):
                task.id, task.worker = next(self._ids), worker
                yield self._call(task, worker, order)

    def _is_wanted(self, task: TaskState) -> bool:
        return not self.only_before or (
            task.unit.stage == self.only_before[0] and task.key < self.only_before[1]
        )

    def _pop_ready(self, state: StageState, node: str | None) -> TaskState:
        """The first ready task, or one soon after it whose input is on this node."""
        if not (node and state.ready[0].unit.inputs) or self.only_before:
            return heapq.heappop(state.ready)
        firsts = [heapq.heappop(state.ready) for _ in range(min(_NEARBY, len(state.ready)))]
        chosen = next((task for task in firsts if task.unit.node == node), firsts[0])
        for task in firsts:
            if task is not chosen:
                heapq.heappush(state.ready, task)
        return chosen

    def _order(self, task: TaskState, state: StageState) -> TaskSpec | None:
        """The task's order, or None if it has to wait for an input to be made again."""
        unit, execution = task.unit, self._execution
        sides = {edge.id: execution.collected[edge.id] for edge in state.sides}
        needed = unit.held() + [held for side in sides.values() for held in side]
        if missing := [held for held in needed if held.handle is None]:
            for held in missing:
                execution.remake(held)
            missing[-1].waiters.append(task)
            return None
        splits = InputSplits(unit.splits)
        order = TaskSpec(unit.stage, task.start, splits, bounds=unit.bounds, detail=unit.detail)
        order.regroups = unit.regrouping is not None
        order.inputs = [[held.handle for held in side] for side in unit.inputs]
        order.sides = {edge: [held.handle for held in side] for edge, side in sides.items()}
        order.sent, order.track_each_row = dict(task.sent), task.track_each_row
        limits = execution.plan.root(unit.stage).limits
        if task.remakes:
            slot, skip, rows = task.remakes.output[:3]
            order.window = RecomputeSpec(slot, skip, None if task.remakes.whole else rows)
        elif limits and limits[0][0] in state.stage.outputs and not unit.regrouping:
            order.quota = int(execution.ordered_outputs[limits[0][0]].room) + sum(
                task.sent.values()
            )
        return order

    def _call(self, task: TaskState, worker: int, order: TaskSpec | None) -> Assignment:
        state = self._execution.stages[task.unit.stage]
        del self._idle[state.stage.pool][worker]
        self.running[worker] = task
        abandoned = self._abandoned.pop(worker, ())
        call = AdvanceRequest(
            task.id, order, task.stop, self._call_seconds(task), abandoned=abandoned
        )
        return worker, task, call

    def _call_seconds(self, task: TaskState) -> float:
        """Near a stage's end, a task reports before a worker is due to be idle and want a share."""
        state = self._execution.stages[task.unit.stage]
        if len(state.ready) > self.workers:
            return 2.0
        if self.workers > _FEW_WORKERS:
            return self.workers / 500  # as often as the driver can keep up with
        if len(self._idle[state.stage.pool]) > len(state.paused) + len(state.ready):
            return 0.1 if task.live else 0.05
        soonest = min(other.seconds_left for other in (*self.running.values(), *state.paused))
        return min(max(0.1, soonest / 2), 1.0)
