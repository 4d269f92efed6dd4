"""The executor on Ray: pools of actors that are replaced when lost and grow with the cluster."""

import contextlib
import functools
import itertools
import os
import queue
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import ray

from raypipe.actors import note
from raypipe.actors.protocol import Call, Job
from raypipe.core.errors import GraphError, InitError, RaypipeError, ResourceError
from raypipe.driver import actor_cache, connection, shipping, sizing
from raypipe.driver.crashes import MOST_SETBACKS
from raypipe.driver.executor import Died, Event, Ready, Replied
from raypipe.driver.job_pickle import pickled
from raypipe.plan.stages import Pool

_RESIZE_SECONDS = 1.0
_STARVED_SECONDS = 10.0
_NO_NODE_SECONDS = 300.0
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
    actor: actor_cache.CachedActor
    node: str | None = None  # set when it is ready
    note_path: str | None = None
    busy: bool = True  # until its answer has been dealt with
    answer: Any = None  # the future of its last call


_Arrival = tuple[_Worker, Any, Callable[[Any], None]]  # a finished future, and what to do with it


def _live_nodes() -> dict[str, Any]:
    return {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}


def _obtainable() -> list[Mapping[str, float]]:
    """The resources of each kind of node that the autoscaler may add. Ray has no public call."""
    config = ray._private.state.state.get_cluster_config()
    groups = config.node_group_configs if config else ()
    return [dict(group.resources) for group in groups if group.max_count]


def _reason(error: BaseException) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "it ran out of memory"
    return "its process ended, or its node was lost"


class RayExecutor:
    def __init__(
        self, run: str, pools: list[Pool], most: int | None, log: Callable[..., None]
    ) -> None:
        self._run, self._pools, self._most, self._log = run, pools, most, log
        self._code = shipping.current_code()
        self._nodes = _live_nodes()
        self._obtainable = _obtainable()
        sizing.check_possible(pools, self._resources(), self._obtainable)
        self.workers: Mapping[Pool, int] = {pool: max(1, n) for pool, n in self._sizes().items()}
        self._workers: dict[int, _Worker] = {}
        self._ids = itertools.count()
        self._arrivals: queue.SimpleQueue[_Arrival] = queue.SimpleQueue()
        self._events: list[Event] = []
        self._failed_starts = 0
        self._resized_at = monotonic()
        self._served_at = dict.fromkeys(pools, monotonic())
        self._starved: set[Pool] = set()

    def _resources(self) -> list[Mapping[str, float]]:
        return [node["Resources"] for node in self._nodes.values()]

    def _sizes(self) -> dict[Pool, int]:
        return sizing.sizes(self._pools, self._resources(), self._most)

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        self._job, self._paths = ray.put(pickled(job)), paths
        self._check_paths()
        for pool, count in self.workers.items():
            if pool.workers and count < pool.workers:
                self._log(
                    "fewer workers fit", "warning", step=pool.name, asked=pool.workers, fit=count
                )
        self._resize(lambda pool: 0)
        while {w.pool for w in self._workers.values() if w.node} != set(self._pools):
            self._pump(lambda pool: 0)

    def _check_paths(self) -> None:
        here, paths = ray.get_runtime_context().get_node_id(), list(self._paths)
        others = [
            key
            for key, node in self._nodes.items()
            if key != here and {"CPU", "GPU"} & node["Resources"].keys()
        ]
        if not paths or not others:
            return
        find = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
        pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        asked = {
            key: find.options(name="check paths", scheduling_strategy=pinned(key, False)).remote()
            for key in others
        }
        for key, answer in asked.items():
            with contextlib.suppress(ray.exceptions.RayError):  # a node that has gone gets no work
                if missing := ray.get(answer, timeout=60):
                    raise self._unseen(key, missing[0])

    def _unseen(self, node: str, path: str) -> ResourceError:
        address = _live_nodes().get(node, {}).get("NodeManagerAddress", "")
        return ResourceError(
            f"The node {address} ({node[:8]}) cannot see {self._paths[path]}. Inputs, outputs "
            "and checkpoints must be on storage that all nodes share, such as NFS or S3."
        )

    def _resize(self, backlog: Callable[[Pool], int]) -> None:
        now = self._resized_at = monotonic()
        have = Counter(worker.pool for worker in self._workers.values())
        served = {w.pool for w in self._workers.values() if w.node or w.actor.is_placed}
        for pool, fit in self._sizes().items():
            # Actors that wait for room are how the autoscaler learns what the job could use.
            more = min(backlog(pool), max(fit, 1)) if self._obtainable else 0
            wanted = min(max(fit + more, 1), pool.workers or self._most or fit + more + 1)
            # Where other pools leave no CPU, one actor runs without reserving any.
            squeezed = not fit and any(node.get("CPU") for node in self._resources())
            for _ in range(wanted - have[pool]):
                self._start(pool, 0 if squeezed and not have[pool] else pool.cpus)
                have[pool] += 1
            if pool in served:
                self._served_at[pool] = now
            elif now - self._served_at[pool] > _STARVED_SECONDS:
                self._relieve(pool, now - self._served_at[pool], squeezed or bool(fit), have[pool])
        actor_cache.end_idle()

    def _relieve(self, pool: Pool, seconds: float, has_nodes: bool, waiting: int) -> None:
        if not has_nodes and not self._obtainable and seconds > _NO_NODE_SECONDS:
            raise ResourceError(f"The cluster has had no node for {pool.name} for {seconds:.0f} s.")
        if pool not in self._starved:
            self._starved.add(pool)
            self._log("waiting for a worker", "warning", pool=pool.name, needs=sizing.demand(pool))
            is_ours = actor_cache.count() > waiting  # our own actors may hold the CPUs
            if is_ours and not pool.gpus and not ray.available_resources().get("CPU"):
                self._start(pool, 0)

    def _start(self, pool: Pool, cpus: float) -> None:
        held = [worker.actor for worker in self._workers.values()]
        worker = _Worker(next(self._ids), pool, actor_cache.acquire(self._code, pool, cpus, held))
        self._workers[worker.id] = worker
        arguments = self._run, self._job, pool, list(self._paths)
        self._send(worker, functools.partial(self._opened, worker), "set up", "open", *arguments)

    def _opened(self, worker: _Worker, answer: Any) -> None:
        (node, worker.note_path), problem = answer
        if problem is not None:
            raise self._unseen(node, problem) if isinstance(problem, str) else problem
        worker.node, self._failed_starts = node, 0
        self._events.append(Ready(worker.id, worker.pool, node))

    def _send(
        self,
        worker: _Worker,
        then: Callable[[Any], None],
        name: str,
        *arguments: Any,
        extra: int = 0,
    ) -> list[Any]:
        worker.busy = True
        method = worker.actor.handle.call.options(name=name, num_returns=1 + extra)
        try:
            refs = method.remote(*arguments)
        except TypeError as error:  # a row in memory, or a file system, that cannot be pickled
            reason = error.__cause__ or error
            raise GraphError(f"The input of {name} cannot be sent to a worker: {reason}") from None
        first, *others = refs if extra else [refs]
        worker.answer = first.future()
        worker.answer.add_done_callback(lambda done: self._arrivals.put((worker, done, then)))
        return others

    def submit(self, worker: int, call: Call, slots: Sequence[int], name: str) -> None:
        def replied(result: Any) -> None:
            self._events.append(Replied(worker, result, dict(zip(slots, refs))))

        if target := self._workers.get(worker):  # else its death is about to be announced
            refs = self._send(
                target, replied, name, "advance", self._run, call, slots, extra=len(slots)
            )

    def _pump(self, backlog: Callable[[Pool], int], seconds: float = 0.1) -> None:
        if monotonic() - self._resized_at > _RESIZE_SECONDS:
            self._nodes = _live_nodes()
            self._resize(backlog)
        with contextlib.suppress(queue.Empty):
            arrival = self._arrivals.get(timeout=seconds)
            while True:
                self._arrive(*arrival)
                arrival = self._arrivals.get_nowait()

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
        reading = self.read_note(worker.id)
        del self._workers[worker.id]
        actor_cache.end(worker.actor)
        self._resized_at = 0.0
        if worker.node:
            self._events.append(Died(worker.id, _reason(error), reading))
            return
        self._failed_starts += 1
        if self._failed_starts > _MOST_FAILED_STARTS + sum(self.workers.values()):
            raise InitError(
                f"Workers of the pool {worker.pool.name} died {self._failed_starts} times in a row "
                f"while setting up their functions: {_reason(error)}."
            )

    def events(self, backlog: Callable[[Pool], int]) -> list[Event]:
        self._pump(backlog, 0 if self._events else 0.1)
        events, self._events = self._events, []
        return events

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        size = max(1, len(arguments) // (4 * len(self._workers) or 1))
        waiting = deque(range(0, len(arguments), size))
        results: list[Any] = [None] * len(arguments)
        running: dict[_Worker, int] = {}
        losses = 0

        def store(worker: _Worker, answer: Any) -> None:
            if isinstance(answer, RaypipeError):
                raise answer
            start = running.pop(worker)
            results[start : start + size] = answer

        while waiting or running:
            for worker in self._workers.values():
                if waiting and worker.node and not worker.busy:
                    start = running[worker] = waiting.popleft()
                    then, name = functools.partial(store, worker), getattr(fn, "__name__", "plan")
                    self._send(worker, then, name, "apply", fn, arguments[start : start + size])
            self._pump(lambda pool: 0)
            for worker in [worker for worker in running if worker.id not in self._workers]:
                waiting.append(running.pop(worker))
                if (losses := losses + 1) >= MOST_SETBACKS + len(self._workers):
                    raise ResourceError(f"{losses} workers were lost while preparing files.")
        return results

    def is_busy(self, worker: int) -> bool:
        found = self._workers.get(worker)
        return bool(found and not found.answer.done())

    def read_note(self, worker: int) -> note.Reading | None:
        found = self._workers.get(worker)
        if not (found and found.node and found.note_path):
            return None
        if found.node != ray.get_runtime_context().get_node_id():
            return note.parse(shipping.read_on_node(found.node, found.note_path))
        with contextlib.suppress(OSError), open(found.note_path, "rb") as file:
            return note.parse(file.read())
        return None

    def restart(self) -> None:
        while any(worker.busy and worker.node for worker in self._workers.values()):
            self._pump(lambda pool: 0)
        self._events = [Ready(w.id, w.pool, w.node) for w in self._workers.values() if w.node]

    def close(self, at_once: bool) -> list[str]:
        problems: list[str] = []
        closed: set[_Worker] = set()
        try:
            if not at_once and ray.is_initialized():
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
            if w.node or w.actor.is_placed
        }
        for worker, answer in asked.items():
            is_slow = worker.busy or not worker.node
            seconds = began + (_GRACE_SECONDS if is_slow else _CLOSE_SECONDS) - monotonic()
            with contextlib.suppress(ray.exceptions.RayError):
                problems += ray.get(answer, timeout=max(0.001, seconds))
                closed.add(worker)
        connection.flush_worker_output()
