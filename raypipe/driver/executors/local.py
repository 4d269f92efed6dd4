"""The executor that runs in this process."""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from raypipe.actors import crash_marker
from raypipe.actors.protocol import AdvanceRequest, Job
from raypipe.actors.session import Session
from raypipe.driver.executors.base import Ready, Replied, Work, WorkerEvent
from raypipe.io.storage.files import locate, writing
from raypipe.plan.stages import EdgeKind, Pool

_MOST_SHUFFLE_BYTES_IN_MEMORY = 512 << 20


class LocalExecutor:
    """One worker for each pool, all in the caller's thread, where `breakpoint()` works."""

    in_process = needs_caller = True

    def __init__(self, pools: list[Pool]) -> None:
        self.workers = dict.fromkeys(pools, 1)
        self._marker = crash_marker.CrashMarker()
        self._session: Session | None = None
        self._events: list[WorkerEvent] = []
        self._requests: list[tuple[int, AdvanceRequest]] = []
        self._shuffled_bytes = 0
        self._busy: int | None = None
        self._spill: tempfile.TemporaryDirectory[str] | None = None

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        self._session = Session(job, list(self.workers), self._marker)
        self._shuffles = {edge.id for edge in job.plan.edges if edge.kind is EdgeKind.SHUFFLE}
        self.restart()

    def instances(self) -> list[Any]:
        """Those of users' classes that have been built."""
        return self._session.instances() if self._session else []

    def restart(self) -> None:
        self._requests.clear()
        self._events = [Ready(worker, pool, "") for worker, pool in enumerate(self.workers)]

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [fn(*values) for values in arguments]

    def submit(self, worker: int, request: AdvanceRequest, slots: Sequence[int], name: str) -> None:
        self._requests.append((worker, request))

    def wait(self) -> None:
        pass

    def events(self, work: Work) -> list[WorkerEvent]:
        assert self._session is not None
        if self._events or not self._requests:
            events, self._events = self._events, []
            return events
        worker, request = self._requests.pop(0)
        self._busy = worker
        result, handles = self._session.advance(request)
        self._busy = None
        regroups = request.spec is not None and request.spec.regroups
        for output in (output for output in result.outputs if not output.stored):
            if regroups or output.slot in self._shuffles:
                self._shuffled_bytes += output.size
                has_room = self._shuffled_bytes <= _MOST_SHUFFLE_BYTES_IN_MEMORY
            else:
                has_room = not work.is_backed_up(output.slot)
            if not has_room:
                handles[output.slot] = self._spilled(handles[output.slot])
        return [Replied(worker, result, handles)]

    def _spilled(self, shuffle_blocks: Any) -> Any:
        """A file in their place, as Ray's store would make, unless a value cannot be pickled."""
        try:
            content = pickle.dumps(shuffle_blocks, 5)
        except Exception:
            return shuffle_blocks
        self._spill = self._spill or tempfile.TemporaryDirectory(prefix="raypipe-spill-")
        file = locate(self._spill.name) / uuid.uuid4().hex
        with writing(file):
            file.write(content)
        return file

    def is_busy(self, worker: int) -> bool:
        return worker == self._busy

    def current_call(self, worker: int) -> crash_marker.MarkedCall | None:
        return crash_marker.parse(self._marker.read())

    def forget_memory_limits(self) -> None:
        pass

    def close(self, at_once: bool) -> list[str]:
        if self._spill:
            self._spill.cleanup()
        return self._session.close() if self._session else []
