"""What the driver needs of an executor, and the one that runs in this process."""

import pickle
import tempfile
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from raypipe.actors import note
from raypipe.actors.protocol import Call, Job, Result
from raypipe.actors.session import Session
from raypipe.io.files import locate
from raypipe.io.sink import writing
from raypipe.plan.stages import Kind, Pool

_MOST_SHUFFLE_BYTES_IN_MEMORY = 512 << 20


class Ready(NamedTuple):
    worker: int
    pool: Pool
    node: str


class Replied(NamedTuple):
    worker: int
    result: Result
    handles: Mapping[int, Any]


class Died(NamedTuple):
    worker: int
    reason: str
    note: note.Reading | None
    is_blameless: bool = False  # as when killed for the memory of a node that it shared


Event = Ready | Replied | Died


class Work(Protocol):
    """What an executor may ask of the scheduler, to size its pools."""

    def could_use(self, pool: Pool) -> int:
        """How many workers the pool could keep busy, or 0 if its work is over."""

    def can_be_shared(self) -> bool:
        """Whether a second worker could take over some of what is under way or waiting."""

    def dismiss(self, worker: int) -> bool:
        """Have a worker settle what it has done, and take no more. True once it is free to go."""


class Executor(Protocol):
    workers: dict[Pool, int]  # to plan for, which may grow during the run

    @property
    def in_process(self) -> bool: ...

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        """Return when every pool has a worker with its functions built.

        Every worker must see `paths`, which maps each to how it is shown.
        """

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]: ...

    def submit(self, worker: int, call: Call, slots: Sequence[int], name: str) -> None: ...

    def events(self, work: Work) -> list[Event]:
        """What has happened, after waiting a moment if nothing has."""

    def is_busy(self, worker: int) -> bool:
        """Whether its call is still running. An answer may be waiting for a slow caller."""

    def read_note(self, worker: int) -> note.Reading | None: ...

    def restart(self) -> None:
        """Forget the calls under way, and announce every worker again."""

    def forget_memory_limits(self) -> None:
        """A row turned out to be at fault, so pools that were shrunk for memory may grow again."""

    def close(self, at_once: bool) -> list[str]:
        """End the run on the workers. Gives the errors of users' `close` methods."""


class LocalExecutor:
    """One worker for each pool, all in the caller's thread, where `breakpoint()` works."""

    in_process = True

    def __init__(self, pools: list[Pool]) -> None:
        self.workers = dict.fromkeys(pools, 1)
        self._note = note.Note()
        self._session: Session | None = None
        self._events: list[Event] = []
        self._calls: list[tuple[int, Call]] = []
        self._shuffled_bytes = 0
        self._busy: int | None = None
        self._spill: tempfile.TemporaryDirectory[str] | None = None

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        self._session = Session(job, list(self.workers), self._note)
        self._shuffles = {edge.id for edge in job.plan.edges if edge.kind is Kind.SHUFFLE}
        self.restart()

    def instances(self) -> list[Any]:
        """Those of users' classes that have been built."""
        return self._session.instances() if self._session else []

    def restart(self) -> None:
        self._calls.clear()
        self._events = [Ready(worker, pool, "") for worker, pool in enumerate(self.workers)]

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        return [fn(*values) for values in arguments]

    def submit(self, worker: int, call: Call, slots: Sequence[int], name: str) -> None:
        self._calls.append((worker, call))

    def events(self, work: Work) -> list[Event]:
        assert self._session is not None
        if self._events or not self._calls:
            events, self._events = self._events, []
            return events
        worker, call = self._calls.pop(0)
        self._busy = worker
        result, handles = self._session.advance(call)
        self._busy = None
        regroups = call.order is not None and len(call.order.bounds) > 2
        for output in result.outputs:
            if (regroups or output.slot in self._shuffles) and not output.stored:
                self._shuffled_bytes += output.size
                if self._shuffled_bytes > _MOST_SHUFFLE_BYTES_IN_MEMORY:
                    handles[output.slot] = self._spilled(handles[output.slot])
        return [Replied(worker, result, handles)]

    def _spilled(self, parcels: Any) -> Any:
        self._spill = self._spill or tempfile.TemporaryDirectory(prefix="raypipe-spill-")
        file = locate(self._spill.name) / uuid.uuid4().hex
        with writing(file):
            file.write(pickle.dumps(parcels, 5))
        return file

    def is_busy(self, worker: int) -> bool:
        return worker == self._busy

    def read_note(self, worker: int) -> note.Reading | None:
        return note.parse(self._note.read())

    def forget_memory_limits(self) -> None:
        pass

    def close(self, at_once: bool) -> list[str]:
        if self._spill:
            self._spill.cleanup()
        return self._session.close() if self._session else []
