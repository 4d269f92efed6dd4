"""This process's actors. Runs share them, and they stay warm for a few seconds after the last."""

import contextlib
import re
import threading
from dataclasses import dataclass
from typing import Any

import ray

from raypipe.driver import shipping
from raypipe.plan.stages import Pool

WARM_SECONDS = 5.0


@dataclass(eq=False)
class CachedActor:
    handle: Any
    kind: tuple[Any, ...]
    greeting: Any  # answered once Ray has found it a place
    users: int = 1
    expiry: threading.Timer | None = None

    @property
    def is_placed(self) -> bool:
        return bool(ray.wait([self.greeting], timeout=0)[0])


_lock = threading.RLock()
_actors: list[CachedActor] = []


def _connection() -> tuple[str, str] | None:
    if not ray.is_initialized():
        return None
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def acquire(code: shipping.Code, pool: Pool, cpus: float, held: list[CachedActor]) -> CachedActor:
    """An actor for this pool, other than those `held`: a warm or shared one, or else a new one."""
    kind = _connection(), code.digest, pool.name, cpus, pool.gpus, pool.memory
    with _lock:
        for actor in _actors:
            if actor.kind == kind and actor not in held:
                actor.users += 1
                if actor.expiry:
                    actor.expiry.cancel()
                return actor
        name = "raypipe_" + re.sub(r"\W+", "_", pool.name).strip("_")
        memory = {"memory": pool.memory} if pool.memory else {}
        handle = shipping.start_actor(code, name, num_cpus=cpus, num_gpus=pool.gpus, **memory)
        _actors.append(CachedActor(handle, kind, handle.call.options(name="start").remote("greet")))
        return _actors[-1]


def release(actor: CachedActor, keep_warm: bool) -> None:
    with _lock:
        actor.users -= 1
        if not actor.users and keep_warm:
            actor.expiry = threading.Timer(WARM_SECONDS, _end_if_idle, [actor])
            actor.expiry.daemon = True
            actor.expiry.start()
        else:
            _end_if_idle(actor)


def end_idle() -> None:
    """Give back what warm actors of other shapes hold."""
    with _lock:
        for actor in list(_actors):
            _end_if_idle(actor)


def _end_if_idle(actor: CachedActor) -> None:
    with _lock:
        if not actor.users:
            end(actor)


def end(actor: CachedActor) -> None:
    with _lock:
        if actor in _actors:
            _actors.remove(actor)
            if actor.kind[0] == _connection():
                with contextlib.suppress(ray.exceptions.RayError):
                    ray.kill(actor.handle)


def count() -> int:
    return len(_actors)
