"""Which worker does what next. A pure state machine: events in, calls out, no Ray and no clock.

Nothing that a task did counts until it is flushed, so a retry from the last flush neither loses
nor doubles a row. A lost output is made again from its range; if that does not give the same
rows, `Diverged` asks for the run to start over.
"""

import heapq
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from raypipe.actors.pipeline import STREAM_BYTES
from raypipe.actors.protocol import END, Call, Order, Output, Result, Window
from raypipe.core.step import Exchange
from raypipe.driver import shuffle
from raypipe.driver.gate import Gate
from raypipe.driver.work import AFTER_ALL, Held, Key, Segment, Task, Unit
from raypipe.plan.stages import Edge, Kind, Plan, Pool, Stage
from raypipe.transforms.routing import Repartition

_NEARBY = 8  # how many waiting tasks are looked at for one whose input is on the worker's node


class Diverged(Exception):
    """A lost output came out differently when it was made again."""


@dataclass(eq=False)
class StageState:
    stage: Stage
    ready: list[Task] = field(default_factory=list)  # a heap
    remakes: deque[Task] = field(default_factory=deque)
    paused: dict[Task, None] = field(default_factory=dict)
    started: dict[Task, None] = field(default_factory=dict)  # all that are not in `ready`
    planned: bool = False  # whether its barrier inputs have become units
    done: bool = False
    cancelled: bool = False
    cut_short: bool = False
    busy: int = 0
    frontier: tuple[Key, Task | None] = ((), None)  # the first work to come, here or upstream


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        workers: Mapping[Pool, int],
        sources: Iterable[Unit],
        restored: Iterable[Segment] = (),
    ) -> None:
        self.plan = plan
        self.stages = [StageState(stage) for stage in plan.stages]
        self.gates = {
            e.id: Gate(e.limit) for e in plan.edges if e.limit is not None or e.target is None
        }
        self.queued = [0] * len(plan.edges)  # bytes, by stream edge
        # Each with whether it is new, or came from a checkpoint. The driver empties this.
        self.settled: list[tuple[Segment, bool]] = []
        self.results: deque[Held] = deque()  # for the caller, in order
        self.may_cancel: Callable[[int], bool] = lambda stage: True
        self.only_before: tuple[int, Key] | None = None  # set when the run is ending in failure
        self._planned_workers = workers
        self._collected: list[list[Held]] = [[] for _ in plan.edges]
        self._idle: dict[Pool, dict[int, None]] = {pool: {} for pool in plan.pools}
        self._workers: dict[int, tuple[Pool, str]] = {}
        self._running: dict[int, Task] = {}
        self._abandoned: dict[int, list[int]] = {}
        self._ids = count()
        self._restored: dict[tuple[int, Key], list[Segment]] = {}
        for segment in restored:
            self._restored.setdefault((segment.stage, segment.unit), []).append(segment)
        # Later stages go first, which keeps queues short.
        depth = [0] * len(plan.stages)
        for edge in sorted(plan.edges, key=lambda edge: -edge.source):
            if edge.target is not None:
                depth[edge.source] = max(depth[edge.source], depth[edge.target] + 1)
        self._by_priority = sorted(self.stages, key=lambda state: depth[state.stage.id])
        for unit in sources:
            self._add(unit)

    @property
    def done(self) -> bool:
        return all(state.done for state in self.stages) and not self.results

    def backlog(self, pool: Pool) -> int:
        return sum(len(state.ready) for state in self.stages if state.stage.pool == pool)

    def task_of(self, worker: int) -> Task | None:
        return self._running.get(worker)

    # Events

    def add_worker(self, worker: int, pool: Pool, node: str) -> None:
        self._workers[worker] = pool, node
        self._idle[pool][worker] = None

    def lose_worker(self, worker: int) -> None:
        if worker in self._workers:
            self._idle[self._workers.pop(worker)[0]].pop(worker, None)
            if task := self._running.pop(worker, None):
                self.stages[task.unit.stage].busy -= 1
            for state in self.stages:
                for task in [task for task in state.started if task.worker == worker]:
                    self._requeue(task)

    def receive(self, worker: int, result: Result, handles: Mapping[int, Any]) -> None:
        task = self._running.pop(worker)
        pool, node = self._workers[worker]
        state = self.stages[task.unit.stage]
        state.busy -= 1
        if task not in state.started:
            self._abandon(task)
        elif result.lost:
            self._requeue(task)
            side, index = result.lost
            self.lose((self._collected[-1 - side] if side < 0 else task.unit.inputs[side])[index])
        elif task.remakes and result.done:
            self._remade(task, result, handles, node)
        else:
            self._progress(task, result, handles, node)
        self._idle[pool][worker] = None

    def lose(self, lost: Held) -> None:
        """An output is gone, and so most likely are the others on its node."""
        known = [held for side in self._collected for held in side] + list(self.results)
        for state in self.stages:
            known += (h for task in (*state.ready, *state.started) for h in task.unit.held())
        for held in (lost, *known):
            if held.node == lost.node and not held.output.stored:
                held.handle = None
        if self.results and self.results[0].handle is None:
            self.remake(self.results[0])

    def take_result(self) -> None:
        held = self.results.popleft()
        self.queued[held.output.slot] -= held.output.size
        held.handle = None

    # Decisions

    def next_calls(self) -> list[tuple[int, Task, Call]]:
        self.update()
        calls: list[tuple[int, Task, Call]] = []
        for state in self._by_priority:
            self._assign(state, calls, self._may_run(state))
        if not (self._running or self.results or self.only_before):
            # Full queues wait on work that is held back by them, so that work goes ahead.
            firsts = (self.stages[self.plan.edges[gate].source].frontier[1] for gate in self.gates)
            states = [self.stages[task.unit.stage] for task in firsts if task] + self._by_priority
            for state in filter(self._has_its_sides, states):
                self._assign(state, calls, True, most=1)
                if calls:
                    break
        return calls

    def _has_its_sides(self, state: StageState) -> bool:
        edges = (self.plan.edges[edge] for edge in state.stage.inputs)
        return all(self.stages[edge.source].done for edge in edges if edge.kind is Kind.SIDE)

    def _may_run(self, state: StageState) -> bool:
        edges = (self.plan.edges[edge] for edge in state.stage.outputs)
        return self._has_its_sides(state) and not any(map(self._is_full, edges))

    def _is_full(self, edge: Edge) -> bool:
        if edge.target is None:
            return edge.awaited and self.queued[edge.id] >= STREAM_BYTES * (len(self._workers) + 1)
        target = self.stages[edge.target]
        room = STREAM_BYTES * 2 * (self._planned_workers[target.stage.pool] + 1)
        return self.queued[edge.id] >= room and self._has_its_sides(target)

    def _assign(
        self, state: StageState, calls: list[tuple[int, Task, Call]], may_run: bool, most: int = END
    ) -> None:
        idle = self._idle[state.stage.pool]
        if not idle:
            return
        paused = [
            task for task in state.paused if task.worker in idle and (may_run or task.remakes)
        ]
        if most == 1 and paused and state.ready and state.ready[0] < min(paused):
            paused = []
        for task in sorted(paused):
            if task.worker in idle and len(calls) < most and self._is_wanted(task):
                del state.paused[task]
                calls.append(self._call(task, task.worker, None))
        while idle and len(calls) < most and (state.remakes or (may_run and state.ready)):
            worker = next(iter(idle))
            if not state.remakes and not self._is_wanted(state.ready[0]):
                break
            task = (
                state.remakes.popleft() if state.remakes else self._pop_nearby(state, worker, most)
            )
            state.started[task] = None
            if order := self._order(task):
                task.id, task.worker = next(self._ids), worker
                calls.append(self._call(task, worker, order))

    def _is_wanted(self, task: Task) -> bool:
        return not self.only_before or (
            task.unit.stage == self.only_before[0] and task.key < self.only_before[1]
        )

    def _pop_nearby(self, state: StageState, worker: int, most: int) -> Task:
        if state.ready[0].unit.inputs and most > 1 and not self.only_before:
            node = self._workers[worker][1]
            for index, task in enumerate(state.ready[:_NEARBY]):
                if any(side and side[0].node == node for side in task.unit.inputs):
                    state.ready.pop(index)
                    heapq.heapify(state.ready)
                    return task
        return heapq.heappop(state.ready)

    def _order(self, task: Task) -> Order | None:
        """The task's order, or None if it has to wait for an input to be made again."""
        unit, plan = task.unit, self.plan
        stage = plan.stages[unit.stage]
        sides = {e: self._collected[e] for e in stage.inputs if plan.edges[e].kind is Kind.SIDE}
        needed = unit.held() + [held for side in sides.values() for held in side]
        if missing := [held for held in needed if held.handle is None]:
            for held in missing:
                self.remake(held)
            missing[-1].waiters.append(task)
            return None
        order = Order(unit.stage, task.start, unit.pieces, bounds=unit.bounds, detail=unit.detail)
        order.inputs = [[held.handle for held in side] for side in unit.inputs]
        order.sides = {edge: [held.handle for held in side] for edge, side in sides.items()}
        order.sent, order.careful = dict(task.sent), task.careful
        limits = plan.root(unit.stage).limits
        if held := task.remakes:  # type: ignore[assignment]
            order.window = Window(
                held.output.slot, held.output.skip, None if held.whole else held.output.rows
            )
        elif limits and limits[0][0] in stage.outputs and not unit.regrouping:
            order.quota = int(self.gates[limits[0][0]].room) + sum(task.sent.values())
        return order

    def _call(self, task: Task, worker: int, order: Order | None) -> tuple[int, Task, Call]:
        state = self.stages[task.unit.stage]
        del self._idle[state.stage.pool][worker]
        self._running[worker] = task
        state.busy += 1
        # Near the end of a stage, tasks report often enough to share their work with idle workers.
        workers = len(self._workers)
        seconds = 2.0 if len(state.ready) > workers else max(0.1, workers / 500)
        call = Call(task.id, order, task.stop, seconds, abandoned=self._abandoned.pop(worker, ()))
        return worker, task, call

    # Bookkeeping

    def _add(self, unit: Unit) -> None:
        state = self.stages[unit.stage]
        for held in unit.held():
            held.readers += 1
        unit.open_tasks, start = 1, unit.start
        for segment in sorted(
            self._restored.pop((unit.stage, unit.key), ()), key=lambda s: s.start
        ):
            if start < segment.start:
                self._queue(Task(unit, start, segment.start))
            task = Task(unit, segment.start, segment.stop)
            self._emit(task, segment.outputs, {}, "", segment.stop, True)
            self.settled.append((segment, False))
            state.cut_short |= segment.cut_short
            start = segment.stop
        if start < unit.stop:
            self._queue(Task(unit, start, unit.stop))
        self._close_one(unit)

    def _queue(self, task: Task) -> None:
        state = self.stages[task.unit.stage]
        if not state.cancelled:
            task.unit.open_tasks += 1
            heapq.heappush(state.ready, task)

    def _requeue(self, task: Task) -> None:
        state = self.stages[task.unit.stage]
        del state.started[task]
        state.paused.pop(task, None)
        task.worker = task.live = None
        if task.remakes:
            state.remakes.append(task)
        elif not state.cancelled:
            heapq.heappush(state.ready, task)

    def _abandon(self, task: Task) -> None:
        if task.worker is not None:
            self._abandoned.setdefault(task.worker, []).append(task.id)

    def _progress(self, task: Task, result: Result, handles: Mapping[int, Any], node: str) -> None:
        unit, state = task.unit, self.stages[task.unit.stage]
        stop = task.stop if result.done and not result.cut_short and task.stop else result.position
        self._emit(
            task,
            result.outputs,
            handles,
            node,
            stop if result.flushed else task.stop,
            result.flushed,
        )
        task.live = None if result.flushed or task.remakes else result.tally
        if result.flushed:
            covered = max(stop, task.stop) if result.done else stop
            segment = Segment(
                unit.stage,
                unit.key,
                task.start,
                covered,
                result.tally,
                result.outputs,
                unit.weight,
                result.cut_short,
            )
            self.settled.append((segment, True))
            state.cut_short |= result.cut_short
            task.start, task.emitted, task.sent, task.setbacks = stop, 0, {}, 0
        if result.done:
            del state.started[task]
            self._close_one(unit)
            return
        state.paused[task] = None
        pool = state.stage.pool
        has_spare = self._idle[pool] and not self.backlog(pool) and self._may_run(state)
        if has_spare and unit.splittable and result.split_at and result.split_at < task.stop:
            self._queue(Task(unit, result.split_at, task.stop, careful=task.careful))
            task.stop = result.split_at

    def _emit(
        self,
        task: Task,
        outputs: Sequence[Output],
        handles: Mapping[int, Any],
        node: str,
        stop: int,
        whole: bool,
    ) -> None:
        for output in outputs:
            handle = output.stored or handles[output.slot]
            held = Held(handle, output, node, task.key, task.unit, task.start, stop, whole)
            task.emitted += 1
            task.sent[output.slot] = output.skip + output.rows
            if task.unit.regrouping:
                task.unit.regrouping.outputs.append(held)
                continue
            edge = self.plan.edges[output.slot]
            if edge.kind in (Kind.SHUFFLE, Kind.SIDE):
                self._collected[edge.id].append(held)
            elif edge.id not in self.gates:
                self.queued[edge.id] += output.size
                self._stream(edge, held, END)
            elif self.gates[edge.id].last is None:
                self.queued[edge.id] += output.size
                self.gates[edge.id].add(held)

    def _stream(self, edge: Edge, held: Held, rows: int) -> None:
        assert edge.target is not None
        unit = Unit(edge.target, (edge.side, *held.key), held.output.size, (), [[held]])
        unit.queued_on, unit.stop = edge.id, rows if rows < held.output.rows else END
        self._add(unit)

    def _close_one(self, unit: Unit) -> None:
        unit.open_tasks -= 1
        if unit.open_tasks:
            return
        self._release(unit)
        if unit.queued_on is not None:
            self.queued[unit.queued_on] -= unit.inputs[0][0].output.size
        if regrouping := unit.regrouping:
            regrouping.unfinished -= 1
            if not regrouping.unfinished:
                self._add_all(regrouping.next_units())

    def _add_all(self, units: list[Unit]) -> None:
        # Counted as a reader meanwhile, in case a checkpoint has the first units finished.
        held = list({one: None for unit in units for one in unit.held()})
        for one in held:
            one.readers += 1
        for unit in list(units):
            self._add(unit)
        self._free(held)

    def _release(self, unit: Unit) -> None:
        self._free(unit.held())

    def _free(self, all_held: Iterable[Held]) -> None:
        for held in all_held:
            held.readers -= 1
            if not held.readers and not held.output.stored:
                held.handle = None

    def remake(self, held: Held) -> None:
        if not held.remaking:
            held.remaking = True
            for needed in held.unit.held():
                needed.readers += 1
            task = Task(held.unit, held.start, held.stop, remakes=held)
            self.stages[held.unit.stage].remakes.append(task)

    def _remade(self, task: Task, result: Result, handles: Mapping[int, Any], node: str) -> None:
        held, state = task.remakes, self.stages[task.unit.stage]
        assert held is not None
        if [output.fingerprint for output in result.outputs] != [held.output.fingerprint]:
            raise Diverged(self.plan.stage_name(task.unit.stage))
        del state.started[task]
        held.handle, held.node, held.remaking = handles[held.output.slot], node, False
        self._release(task.unit)
        while held.waiters:
            waiter = held.waiters.pop()
            if waiter in self.stages[waiter.unit.stage].started:
                self._requeue(waiter)

    def update(self) -> None:
        """Plan the stages whose inputs are complete, and let ordered outputs through."""
        for state in self.stages:
            if state.done:
                continue
            stage = state.stage
            edges = [
                edge for e in stage.inputs if (edge := self.plan.edges[e]).kind is not Kind.SIDE
            ]
            if not state.planned and all(
                self.stages[e.source].done for e in edges if e.kind is Kind.SHUFFLE
            ):
                state.planned = True
                self._plan_barrier(stage, [edge for edge in edges if edge.kind is Kind.SHUFFLE])
            self._cancel_if_unneeded(state)
            is_open = state.ready or any(not task.remakes for task in state.started)
            is_fed = state.cancelled or all(map(self._is_exhausted, edges))
            state.done = state.planned and is_fed and not is_open
            if self.gates or self.only_before:
                state.frontier = self._frontier(state, edges)
            for edge in (self.plan.edges[edge] for edge in stage.outputs):
                if edge.id in self.gates:
                    self._open_gate(edge, state.frontier[0])
                elif state.done:
                    self._collected[edge.id].sort(key=lambda held: held.key)
        if any(self._cancel_if_unneeded(state) for state in self.stages if not state.done):
            self.update()

    def _is_exhausted(self, edge: Edge) -> bool:
        return self.stages[edge.source].done or bool(
            edge.id in self.gates and self.gates[edge.id].last
        )

    def _plan_barrier(self, stage: Stage, edges: list[Edge]) -> None:
        op, sides = self.plan.root(stage.id).op, [self._collected[edge.id] for edge in edges]
        if isinstance(op, Repartition):
            self._add_all(shuffle.even_units(stage.id, sides[0], op.count))
        elif isinstance(op, Exchange) and edges:
            workers = self._planned_workers[stage.pool]
            self._add_all(shuffle.Shuffle(stage.id, op, sides, workers).first_units())

    def _frontier(self, state: StageState, edges: list[Edge]) -> tuple[Key, Task | None]:
        if not state.planned:
            return (), None
        tasks = [*state.ready[:1], *(task for task in state.started if not task.remakes)]
        firsts: list[tuple[Key, Task | None]] = [(task.key, task) for task in tasks]
        for edge in edges:
            if not (state.cancelled or self._is_exhausted(edge)):
                key, task = self.stages[edge.source].frontier
                firsts.append(((edge.side, *key), task))
        return min(firsts, key=lambda first: first[0], default=(AFTER_ALL, None))

    def _open_gate(self, edge: Edge, frontier: Key) -> None:
        for held, rows in self.gates[edge.id].release(frontier):
            if edge.target is None:
                self.results.append(held)
            else:
                self._stream(edge, held, rows)

    def _cancel_if_unneeded(self, state: StageState) -> bool:
        """Stop a stage that only feeds a full limit. Tasks that it needed still report."""
        full = [
            (last[0], sides)
            for gate, sides in self.plan.root(state.stage.id).limits
            if (last := self.gates[gate].last)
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
                if state.paused.pop(task, True) is None:
                    self._abandon(task)
        return True
