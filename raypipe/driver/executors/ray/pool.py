"""This process's actors. Runs share them, and they stay warm for a few seconds after the last."""

import contextlib
import re
import threading
from collections.abc import Collection
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import ray

from raypipe.driver.executors.ray import connection, memory_pressure, shipping
from raypipe.driver.executors.ray.placement import Place
from raypipe.plan.stages import Pool

WARM_SECONDS = 5.0


@dataclass(eq=False)
class CachedActor:
    handle: Any
    kind: tuple[Any, ...]
    greeting: Future[Any]  # answered once Ray has found it a place
    users: int = 1
    expiry: threading.Timer | None = None


_lock = threading.RLock()
_actors: list[CachedActor] = []


def acquire(
    code: shipping.Code,
    pool: Pool,
    place: Place,
    held: Collection[CachedActor],
    avoided_nodes: Collection[str],
) -> CachedActor:
    """An actor for this pool, other than those `held`: a warm or shared one, or else a new one."""
    kind = connection.identity(), code.digest, pool.name, place
    with _lock:
        for actor in _actors:
            if actor.kind == kind and actor not in held:
                actor.users += 1
                if actor.expiry:
                    actor.expiry.cancel()
                return actor
        name = "raypipe_" + re.sub(r"\W+", "_", pool.name).strip("_")
        handle = shipping.start_actor(code, name, **place.options(avoided_nodes))
        greet = handle.call.options(name="start").remote
        greeting = greet("greet", memory_pressure.KERNEL_COUNTS, place.devices)
        _actors.append(CachedActor(handle, kind, greeting.future()))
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
            if actor.kind[0] == connection.identity():
                with contextlib.suppress(ray.exceptions.RayError):
                    ray.kill(actor.handle)
