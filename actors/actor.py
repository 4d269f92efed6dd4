"""The Ray actor. It maps, reduces and writes, for every run that its driver has under way."""

import ctypes
import gc
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ray

from raypipe.actors import heap
from raypipe.actors.crash_marker import CrashMarker
from raypipe.actors.protocol import AdvanceRequest
from raypipe.actors.session import Session
from raypipe.errors import GraphError, InitError, RaypipeError
from raypipe.failures.records import describe
from raypipe.functions.variables import Shipment
from raypipe.plan.stages import Pool
from raypipe.support import pickling, ray_private

# Rows are freed by reference counting, so the collector's frequent passes over them find nothing.
_GC_THRESHOLDS = (200_000, 10, 10)


# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. By default it hands each batch's arrays back to the
# kernel, and a quarter of a group-by's time goes on having the next batch's pages mapped.
_MALLOC_OPTIONS = {-1: 128 << 20, -3: 32 << 20}


class Actor:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        # In Ray's session folder, so that it is cleared away with the logs.
        self._marker = CrashMarker(ray_private.session_folder())
        self._node = ray.get_runtime_context().get_node_id()
        gc.freeze()
        gc.set_threshold(*_GC_THRESHOLDS)
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            for option, value in _MALLOC_OPTIONS.items():
                mallopt(option, value)

    def greet(self, file: str, lent_gpus: str | None) -> tuple[str, str | None, bytes]:
        """Gives the node, the crash marker's path, and what a small file there holds now."""
        if lent_gpus is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = lent_gpus
        return (
            self._node,
            self._marker.path,
            Path(file).read_bytes() if os.path.exists(file) else b"",
        )

    def open(
        self, run: str, job: Shipment, pool: Pool, paths: Sequence[str]
    ) -> RaypipeError | str | None:
        """Build the run's functions. Gives any error or missing path."""
        try:
            if missing := [path for path in paths if not os.path.exists(path)]:
                return missing[0]
            if not self._sessions:
                heap.freeze_imports()
            node = f"{ray.util.get_node_ip_address()} ({self._node[:8]})"
            self._sessions[run] = Session(job, [pool], self._marker, node)
        except RaypipeError as error:
            return error
        except Exception as error:
            advice = "\n  Install it on every node." * isinstance(error, ImportError)
            message = f"A worker could not load the job's functions\n{describe(error)}{advice}"
            return InitError(message)
        return None

    def advance(self, run: str, request: AdvanceRequest, slots: Sequence[int], checks: bool) -> Any:
        """The result, then the shuffle blocks for each slot as an object of its own."""
        result, shuffle_blocks = self._sessions[run].advance(request)
        if (
            checks and slots
        ):  # else only a shuffle block's reader would learn that it cannot be pickled
            try:
                pickling.dumps(shuffle_blocks)
            except Exception as error:
                return (GraphError(f"a row cannot be pickled: {error}"), *(None for _ in slots))
        return (result, *map(shuffle_blocks.get, slots)) if slots else result

    def apply(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> Any:
        try:
            return [fn(*values) for values in arguments]
        except RaypipeError as error:
            return error

    def close(self, run: str) -> list[str]:
        session = self._sessions.pop(run, None)
        problems = session.close() if session else []
        del session
        heap.collect_garbage()
        return problems
