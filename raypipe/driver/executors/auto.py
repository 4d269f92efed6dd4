"""A run that begins in this process, and moves to Ray if it would finish sooner there.

The move is the one that a growing pool makes anyway: Ray's workers join, and the worker here
commits the rows that it has done and leaves. So no row is done twice.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter, process_time
from typing import Any

from raypipe.actors import crash_marker
from raypipe.actors.protocol import AdvanceRequest, Job
from raypipe.driver.executors.base import Died, Executor, Ready, Work, WorkerEvent
from raypipe.driver.executors.local import LocalExecutor
from raypipe.driver.executors.ray import connection
from raypipe.failures.records import message_of, printable
from raypipe.monitor.report import Report
from raypipe.plan.stages import DEFAULT_POOL

HERE = 0  # the number of the worker in this process. Ray's begin at 1.
RAY_START_SECONDS = 3.0
ACTOR_START_SECONDS = 1.0


def cpu_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pace:
    """How long the stages that are under way will still take in this process."""

    def __init__(self) -> None:
        self.seconds: defaultdict[int, float] = defaultdict(float)  # spent so far, by stage
        self._samples: dict[int, list[tuple[float, float]]] = {}  # seconds and share, by stage

    def seconds_left(self, shares: Sequence[float]) -> float:
        """A stage's time before its first sample is left out, as it may have gone on imports."""
        left = 0.0
        for stage, share in enumerate(shares):
            samples = self._samples.setdefault(stage, [])
            if share > (samples[-1][1] if samples else 0):
                samples.append((self.seconds[stage], share))
            if len(samples) > 1:
                (seconds, reached), earlier = samples[-1], (samples[0], samples[-2])
                left += (1 - share) * min((seconds - s) / (reached - r) for s, r in earlier)
        return left


class AutoExecutor:
    def __init__(
        self,
        report: Report,
        most: int | None,
        start_ray: Callable[[], Executor],
        log: Callable[..., None],
    ) -> None:
        self._report, self._most, self._start_ray, self._log = report, most, start_ray, log
        self._local = LocalExecutor([DEFAULT_POOL])
        self._ray: Executor | None = None
        self.workers = dict(self._local.workers)
        self._pace = Pace()
        self._stages: dict[int, int] = {}  # by task
        self._local_stage: int | None = None  # of the request that is to be run here
        self._cpu_seconds = 0.0
        self._is_decided = False
        self._has_worked = False  # since the last look
        self._state: Any = None  # of the functions, when Ray first seemed worth it
        self._ray_workers: set[int] = set()
        self._events: list[WorkerEvent] = []
        self._stored: dict[int, tuple[Any, Any]] = {}  # blocks made here, and Ray's copy, by id

    @property
    def in_process(self) -> bool:
        return self._ray is None

    @property
    def needs_caller(self) -> bool:
        return self._ray is None or self._local_stage is not None or self._ray.needs_caller

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        self._job, self._paths, began = job, paths, perf_counter()
        self._local.open(job, paths)
        self._set_up_seconds = perf_counter() - began

    def measure(self, shares: Sequence[float], work: Work) -> None:
        """Record each stage's progress, and move the second time that it would pay."""
        if self._is_decided or not self._has_worked:
            return
        self._has_worked = False
        left = self._pace.seconds_left(shares)
        if not (self._would_gain(left) and work.can_be_shared()):
            return
        from raypipe.driver.executors.movable import FunctionState

        state = FunctionState(self._job, self._local.instances())
        if self._state is None and not state.obstacle:
            self._state = state
            return
        self._is_decided = True
        if obstacle := state.obstacle or state.change_since(self._state):
            self._stay(obstacle)
        else:
            self._move(left, work)

    def _would_gain(self, left: float) -> bool:
        # A function that keeps several cores busy by itself has less to gain.
        cores_in_use = max(1.0, self._cpu_seconds / (sum(self._pace.seconds.values()) or 1))
        speedup = min(cpu_count() / cores_in_use, self._most or float("inf"))
        start = ACTOR_START_SECONDS if connection.is_connected() else RAY_START_SECONDS
        return start + self._set_up_seconds + left / speedup < left

    def _stay(self, reason: str) -> None:
        self._log("this run uses one core", reason=printable(reason, 400))

    def _move(self, left: float, work: Work) -> None:
        self._log("moving to Ray", reason=f"about {left:,.0f} s of work is left for one core")
        try:
            self._ray = self._start_ray()
            self._ray.open(replace(self._job, remote=True), self._paths)
        except Exception as error:
            self._give_up_ray(error)
            return
        self._report.executor = "ray"
        self.workers.update(self._ray.workers)
        work.dismiss(HERE)

    def _give_up_ray(self, error: Exception) -> None:
        """What fails only there, such as a row that cannot be pickled, must not fail the run."""
        ray_executor, self._ray = self._ray, None
        if ray_executor:
            ray_executor.close(at_once=False)
        self._report.executor, self.workers[DEFAULT_POOL] = "local", 1
        reason = "the run went back to this process"
        self._events += [Died(worker, reason, None, True) for worker in self._ray_workers]
        self._events.append(Ready(HERE, DEFAULT_POOL, ""))
        self._ray_workers.clear()
        self._stay(f"on Ray: {message_of(getattr(error, 'cause', error))}")

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return (self._ray or self._local).map(fn, arguments)

    def submit(self, worker: int, request: AdvanceRequest, slots: Sequence[int], name: str) -> None:
        if worker == HERE:
            if request.spec:
                self._stages[request.task] = request.spec.stage
            self._local_stage = self._stages[request.task]
            self._local.submit(worker, request, slots, name)
        elif self._ray:
            try:
                if spec := request.spec:
                    spec.inputs = list(map(self._in_ray, spec.inputs))
                    spec.side_inputs = {
                        edge: self._in_ray(side) for edge, side in spec.side_inputs.items()
                    }
                self._ray.submit(worker, request, slots, name)
            except Exception as error:
                self._give_up_ray(error)

    def _in_ray(self, handles: Sequence[Any]) -> list[Any]:
        """Shuffle blocks that were made here are sent once, however many tasks read them."""
        for handle in handles:
            if isinstance(handle, list) and id(handle) not in self._stored:
                self._stored[id(handle)] = handle, connection.import_ray().put(handle)
        return [self._stored[id(h)][1] if isinstance(h, list) else h for h in handles]

    def wait(self) -> None:
        if (ray_executor := self._ray) and self._local_stage is None and not self._events:
            ray_executor.wait()

    def events(self, work: Work) -> list[WorkerEvent]:
        if self._events:
            events, self._events = self._events, []
            return events
        events = self._run_here(work)
        if self._ray:
            try:
                events += self._hear_from(self._ray, work)
            except Exception as error:
                self._give_up_ray(error)
        return events

    def _run_here(self, work: Work) -> list[WorkerEvent]:
        began, cpu_began = perf_counter(), process_time()
        events = self._local.events(work)
        if self._local_stage is not None and events:
            self._pace.seconds[self._local_stage] += perf_counter() - began
            self._cpu_seconds += process_time() - cpu_began
            self._local_stage, self._has_worked = None, True
        return events

    def _hear_from(self, ray_executor: Executor, work: Work) -> list[WorkerEvent]:
        work.dismiss(HERE)
        events = ray_executor.events(work)
        self._ray_workers.update(event.worker for event in events)
        self.workers.update(ray_executor.workers)
        return events

    def _owner(self, worker: int) -> Executor:
        return self._ray if self._ray and worker != HERE else self._local

    def is_busy(self, worker: int) -> bool:
        return self._owner(worker).is_busy(worker)

    def current_call(self, worker: int) -> crash_marker.MarkedCall | None:
        return self._owner(worker).current_call(worker)

    def restart(self) -> None:
        self._local.restart()
        self._local_stage = None
        if self._ray:
            self._ray.restart()

    def forget_memory_limits(self) -> None:
        (self._ray or self._local).forget_memory_limits()

    def close(self, at_once: bool) -> list[str]:
        try:
            problems = self._ray.close(at_once) if self._ray else []
        finally:
            own = self._local.close(at_once)
        return own + problems
