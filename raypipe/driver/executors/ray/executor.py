"""The executor on Ray: pools of actors that are replaced when lost and grow with the cluster."""

import contextlib
import functools
import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import ray

from raypipe.actors import crash_marker
from raypipe.actors.protocol import AdvanceRequest, Job
from raypipe.driver.executors.base import Died, Ready, Replied, Work, WorkerEvent
from raypipe.driver.executors.ray import (
    bootstrap,
    connection,
    memory_pressure,
    shared_paths,
    shipping,
    worker_output,
)
from raypipe.driver.executors.ray import pool as actor_cache
from raypipe.driver.executors.ray.capacity import Capacity
from raypipe.driver.executors.ray.job_pickle import pickled
from raypipe.driver.executors.ray.placement import Place
from raypipe.driver.executors.setbacks import Setbacks
from raypipe.errors import GraphError, InitError, RaypipeError, ResourceError
from raypipe.plan.stages import Pool
from raypipe.support import retrying

_RESIZE_SECONDS = 1.0
_GRACE_SECONDS = 1.5
_CLOSE_SECONDS = 120.0
_MOST_FAILED_STARTS = 4
_LOST = (
    ray.exceptions.RayActorError,
    ray.exceptions.OutOfMemoryError,
    ray.exceptions.ObjectLostError,
    ray.exceptions.ActorUnschedulableError,
)


@dataclass(eq=False)
class _Worker:
    id: int
    pool: Pool
    place: Place
    actor: actor_cache.CachedActor
    node: str = ""  # set when Ray has placed it, as are the next two
    marker_path: str = ""
    kernel_kills: int = 0
    is_ready: bool = False
    is_leaving: bool = False
    busy: bool = True  # until its answer has been dealt with
    answer: Any = None  # the future of its last call
    company: memory_pressure.Company | None = None  # when that call began
    death: Died | None = None
    tasks: set[int] = field(default_factory=set)  # begun, and not known to have ended


_Arrival = tuple[_Worker, Any, Callable[[Any], None]]  # a finished future, and what to do with it


class _CallsLost(Exception):
    """Some calls of a `map` went with their workers."""


class _Preparing:
    """The work of a run that has no tasks yet."""

    def could_use(self, pool: Pool) -> int:
        return 1

    def can_be_shared(self) -> bool:
        return False

    def is_backed_up(self, edge: int) -> bool:
        return False

    def dismiss(self, worker: int) -> bool:
        return True


class RayExecutor:
    in_process = False

    def __init__(
        self,
        run: str,
        pools: list[Pool],
        most: int | None,
        log: Callable[..., None],
        may_go_back: bool,
    ) -> None:
        """A run that `may_go_back` to the driver's process must hear of a bad block at once."""
        self._may_go_back = may_go_back
        self._run, self._pools, self._log = run, pools, log
        self._code = shipping.current_code()
        self._capacity = Capacity(pools, most, log)
        self._memory = self._capacity.memory
        self.workers = self._capacity.expected()
        self._workers: dict[int, _Worker] = {}
        self._ids = itertools.count(1)  # a run that moves here has had a worker 0
        self._arrivals: deque[_Arrival] = deque()
        self._has_arrivals = threading.Event()
        self._connection = connection.identity()
        self._events: list[WorkerEvent] = []
        self._awaiting_turn: dict[_Worker, Callable[[], None]] = {}
        self._problems: list[str] = []
        self._failed_starts, self._has_classes = 0, False
        self._resized_at = monotonic()

    @property
    def needs_caller(self) -> bool:
        """If the program has shut this Ray down, a call in the background would start another."""
        return connection.identity() != self._connection

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        self._job, self._paths = ray.put(pickled(job, self._code)), paths
        self._has_classes = any(step.op.has_classes for step in job.plan.steps)
        shared_paths.check(paths, self._capacity.nodes)
        self._resize(_Preparing())
        while {w.pool for w in self._workers.values() if w.is_ready} != set(self._pools):
            self._wait_and_pump()

    def _served(self) -> set[Pool]:
        return {worker.pool for worker in self._workers.values() if worker.node}

    def _resize(self, work: Work) -> None:
        self._resized_at = monotonic()
        for pool, size in self._capacity.sizes(self._served(), work.could_use).items():
            staying = [w for w in self._workers.values() if w.pool == pool and not w.is_leaving]
            size += self._review_stand_in(pool, staying, size)
            self._mark_surplus(staying, size)
            self._resize_pool(pool, [worker for worker in staying if not worker.is_leaving], size)
        for worker in [worker for worker in self._workers.values() if worker.is_leaving]:
            if work.dismiss(worker.id) and not worker.busy:
                self._let_go(worker)
        actor_cache.end_idle()

    def _review_stand_in(self, pool: Pool, staying: list[_Worker], size: int) -> bool:
        """Whether the pool has one. It leaves once an actor that it stood in for is ready."""
        stand_ins = self._capacity.placement.stand_ins
        place = stand_ins.get(pool)
        if place and (not size or any(w.is_ready and w.place != place for w in staying)):
            del stand_ins[pool]
            for worker in staying:
                worker.is_leaving = bool(worker.node) and worker.place == place
        return pool in stand_ins

    def _mark_surplus(self, staying: list[_Worker], size: int) -> None:
        """Idle workers go first, and then whole nodes, so that the autoscaler can remove them."""
        placed = [worker for worker in staying if worker.node and not worker.is_leaving]
        placed.sort(key=lambda w: (w.node not in self._capacity.nodes, not w.busy, w.node))
        kept: Counter[str] = Counter()
        for worker in placed:
            most = self._memory.most.get((worker.node, worker.pool), size)
            worker.is_leaving = kept[worker.node] >= most or kept.total() >= size
            kept[worker.node] += not worker.is_leaving

    def _resize_pool(self, pool: Pool, staying: list[_Worker], size: int) -> None:
        vacant = self._capacity.placement.vacancies(
            pool, size, (w.place for w in staying if w.node)
        )
        for worker in [worker for worker in staying if not worker.node]:
            if worker.place in vacant:
                vacant.remove(worker.place)
            else:
                self._release(worker)
        held, avoided = {w.actor for w in self._workers.values()}, self._memory.full_nodes(pool)
        for place in vacant:
            actor = actor_cache.acquire(self._code, pool, place, held, avoided)
            held.add(actor)
            worker = _Worker(next(self._ids), pool, place, actor)
            self._workers[worker.id] = worker
            self._expect(worker, actor.greeting, functools.partial(self._greeted, worker))

    def _greeted(self, worker: _Worker, answer: tuple[str, str, bytes]) -> None:
        if self._memory.room(answer[0], worker.pool) < 1:
            self._release(worker)
            return
        worker.node, worker.marker_path, counts = answer
        worker.kernel_kills = memory_pressure.kernel_kills(counts)
        self._memory.workers[worker.node][worker.pool] += 1
        arguments = self._run, self._job, worker.pool, list(self._paths)
        self._send(worker, functools.partial(self._opened, worker), "set up", "open", *arguments)

    def _opened(self, worker: _Worker, problem: RaypipeError | str | None) -> None:
        if isinstance(problem, str):
            raise shared_paths.unseen(worker.node, self._paths[problem])
        if problem is not None:
            raise problem
        worker.is_ready, self._failed_starts = True, 0
        self._events.append(Ready(worker.id, worker.pool, worker.node))
        placed = sum(counts[worker.pool] for counts in self._memory.workers.values())
        self.workers[worker.pool] = max(self.workers[worker.pool], placed)

    def _remove(self, worker: _Worker) -> None:
        del self._workers[worker.id]
        self._awaiting_turn.pop(worker, None)
        if worker.node:
            self._memory.workers[worker.node] -= Counter([worker.pool])

    def _release(self, worker: _Worker) -> None:
        self._remove(worker)
        actor_cache.release(worker.actor, keep_warm=False)

    def _let_go(self, worker: _Worker) -> None:
        def closed(problems: list[str]) -> None:
            self._problems += problems
            self._release(worker)

        worker.is_ready = False
        self._events = [event for event in self._events if event.worker != worker.id]
        self._send(worker, closed, "close", "close", self._run)

    def _expect(self, worker: _Worker, answer: Any, then: Callable[[Any], None]) -> None:
        def arrived(done: Any) -> None:
            self._arrivals.append((worker, done, then))
            self._has_arrivals.set()

        worker.busy, worker.answer = True, answer
        answer.add_done_callback(arrived)

    def _send(
        self,
        worker: _Worker,
        then: Callable[[Any], None],
        name: str,
        *arguments: Any,
        extra: int = 0,
    ) -> list[Any]:
        worker.company = self._memory.company(worker.node)
        method = worker.actor.handle.call.options(name=name, num_returns=1 + extra)
        try:
            refs = method.remote(*arguments)
        except TypeError as error:  # a row in memory, or a file system, that cannot be pickled
            reason = error.__cause__ or error
            raise GraphError(f"The input of {name} cannot be sent to a worker: {reason}") from None
        first, *others = refs if extra else [refs]
        self._expect(worker, first.future(), then)
        return others

    def submit(self, worker: int, request: AdvanceRequest, slots: Sequence[int], name: str) -> None:
        def send() -> None:
            def replied(result: Any) -> None:
                if isinstance(result, RaypipeError):
                    raise result
                if result.done:
                    target.tasks.discard(request.task)
                self._events.append(Replied(worker, result, dict(zip(slots, refs))))

            arguments = "advance", self._run, request, slots, self._may_go_back
            refs = self._send(target, replied, name, *arguments, extra=len(slots))

        if worker in self._workers:  # else its death is about to be announced
            target = self._workers[worker]
            target.tasks.add(request.task)
            self._awaiting_turn[target] = send
            self._take_turns()

    def _take_turns(self) -> None:
        for worker in list(self._awaiting_turn):
            neighbours = (other for other in self._workers.values() if other.node == worker.node)
            if worker.node not in self._memory.taking_turns or not any(w.busy for w in neighbours):
                self._awaiting_turn.pop(worker)()

    def wait(self) -> None:
        if not self._events:
            self._has_arrivals.wait(0.1)

    def _wait_and_pump(self) -> None:
        self._has_arrivals.wait(0.1)
        self._pump(_Preparing())

    def _pump(self, work: Work) -> None:
        if monotonic() - self._resized_at > _RESIZE_SECONDS:
            self._capacity.refresh(is_waiting=len(self._served()) < len(self._pools))
            self._resize(work)
        self._has_arrivals.clear()
        while self._arrivals:
            self._arrive(*self._arrivals.popleft())
        self._take_turns()

    def _arrive(self, worker: _Worker, done: Any, then: Callable[[Any], None]) -> None:
        worker.busy = False
        if worker.id not in self._workers:
            return
        error = done.exception()
        if error is None:
            then(done.result())
        elif isinstance(error, _LOST) and not isinstance(error, ray.exceptions.RayTaskError):
            self._lose(worker, error)
        elif isinstance(cause := getattr(error, "cause", None), ImportError) and not worker.node:
            raise InitError(f"A worker cannot start: {cause}") from None
        else:
            raise error

    def _lose(self, worker: _Worker, error: BaseException) -> None:
        marked = self._read_file(worker, worker.marker_path)
        reading = crash_marker.parse(marked)
        for_memory = isinstance(error, ray.exceptions.OutOfMemoryError)
        if marked and not (for_memory or (reading and (reading.signal or reading.timed_out))):
            counts = self._read_file(worker, memory_pressure.KERNEL_COUNTS)
            for_memory = memory_pressure.kernel_kills(counts) > worker.kernel_kills
        reason = "its process ended, or its node was lost"
        was_crowded = False
        if for_memory:
            reason = "its node ran out of memory"
            was_crowded = bool(worker.company and self._memory.relieve(worker.node, worker.company))
        if was_crowded:
            reason += ", and will run fewer workers"
        self._remove(worker)
        actor_cache.end(worker.actor)
        self._resized_at = 0.0
        if worker.is_ready:
            worker.death = Died(worker.id, reason, reading, was_crowded)
            self._events.append(worker.death)
            return
        self._failed_starts += not (was_crowded or worker.is_leaving)
        if self._failed_starts > _MOST_FAILED_STARTS + sum(self.workers.values()):
            raise InitError(
                f"Workers of the pool {worker.pool.name} died {self._failed_starts} times in a row "
                f"while setting up their functions: {reason}."
            )

    def forget_memory_limits(self) -> None:
        self._memory.forget()

    def events(self, work: Work) -> list[WorkerEvent]:
        self._pump(work)
        events, self._events = self._events, []
        return events

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        size = max(1, len(arguments) // (4 * len(self._workers) or 1))
        left = {start: arguments[start : start + size] for start in range(0, len(arguments), size)}
        results: list[Any] = [None] * len(arguments)
        deaths: list[Died] = []
        setbacks = Setbacks()

        def attempt(failed_before: int) -> None:
            for start, answer in self._apply(fn, left, deaths).items():
                results[start : start + size] = answer
                del left[start]
            if left:
                raise _CallsLost

        def pause(failed_before: int, error: BaseException) -> float | None:
            may_retry = isinstance(error, _CallsLost) and setbacks.may_retry_after(deaths[-1])
            return 0.0 if may_retry else None

        try:
            retrying.last_result(attempt, pause)
        except _CallsLost:
            raise ResourceError(f"{len(deaths)} workers were lost while preparing files.") from None
        return results

    def _apply(
        self, fn: Callable[..., Any], calls: Mapping[int, Any], deaths: list[Died]
    ) -> dict[int, list[Any]]:
        """Send each run of calls once. Gives the answers of those whose worker lived."""
        waiting, name = deque(calls), getattr(fn, "__name__", "plan")
        answers: dict[int, list[Any]] = {}
        running: dict[_Worker, int] = {}

        def store(worker: _Worker, answer: Any) -> None:
            if isinstance(answer, RaypipeError):
                raise answer
            answers[running.pop(worker)] = answer

        while waiting or running:
            for worker in self._workers.values():
                if waiting and worker.is_ready and not (worker.busy or worker.is_leaving):
                    running[worker] = waiting.popleft()
                    then = functools.partial(store, worker)
                    self._send(worker, then, name, "apply", fn, calls[running[worker]])
            self._wait_and_pump()
            for worker in list(running):
                if worker.death:
                    deaths.append(worker.death)
                    del running[worker]
        return answers

    def is_busy(self, worker: int) -> bool:
        found = self._workers.get(worker)
        return bool(found and not found.answer.done())

    def current_call(self, worker: int) -> crash_marker.MarkedCall | None:
        found = self._workers.get(worker)
        return crash_marker.parse(self._read_file(found, found.marker_path)) if found else None

    def _read_file(self, worker: _Worker, path: str) -> bytes | None:
        if not worker.node:
            return None
        if worker.node == ray.get_runtime_context().get_node_id():
            return bootstrap.read_file(path)
        return shipping.read_on_node(worker.node, path)

    def restart(self) -> None:
        self._awaiting_turn.clear()
        while any(worker.busy and worker.is_ready for worker in self._workers.values()):
            self._wait_and_pump()
        self._events = [Ready(w.id, w.pool, w.node) for w in self._workers.values() if w.is_ready]

    def close(self, at_once: bool) -> list[str]:
        problems = self._problems
        closed: set[_Worker] = set()
        try:
            if not at_once and ray.is_initialized():
                # Else short runs would each start a process, and end it before it was of any use.
                if not self._capacity.may_grow:
                    closed.update(w for w in self._workers.values() if not w.actor.greeting.done())
                self._close_workers(problems, closed)
        finally:
            for worker in self._workers.values():
                actor_cache.release(worker.actor, keep_warm=worker in closed)
            self._workers = {}
        return problems

    def _close_workers(self, problems: list[str], closed: set[_Worker]) -> None:
        """A call that is still running gets a moment. Only killing its actor would stop it."""
        began = monotonic()
        asked = {
            w: w.actor.handle.call.options(name="close").remote("close", self._run)
            for w in self._workers.values()
            if w.actor.greeting.done()
        }
        for worker, answer in asked.items():
            is_slow = worker.busy or not worker.is_ready
            if not (is_slow or worker.tasks or self._has_classes):
                closed.add(worker)  # it has no file to let go of, and no error to tell
                continue
            seconds = began + (_GRACE_SECONDS if is_slow else _CLOSE_SECONDS) - monotonic()
            with contextlib.suppress(ray.exceptions.RayError):
                problems += ray.get(answer, timeout=max(0.001, seconds))
                closed.add(worker)
        worker_output.flush()
