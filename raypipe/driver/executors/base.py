"""What the driver needs of an executor."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from raypipe.actors import crash_marker
from raypipe.actors.protocol import AdvanceRequest, Job, TaskResult
from raypipe.plan.stages import Pool


class Ready(NamedTuple):
    worker: int
    pool: Pool
    node: str


class Replied(NamedTuple):
    worker: int
    result: TaskResult
    handles: Mapping[int, Any]


class Died(NamedTuple):
    worker: int
    reason: str
    last_call: crash_marker.MarkedCall | None
    is_blameless: bool = False  # as when killed for the memory of a node that it shared


WorkerEvent = Ready | Replied | Died


class Work(Protocol):
    """What an executor may ask of the scheduler, to size its pools and to place blocks."""

    def could_use(self, pool: Pool) -> int:
        """How many workers the pool could keep busy, or 0 if its work is over."""

    def can_be_shared(self) -> bool:
        """Whether a second worker could take over some of what is under way or waiting."""

    def is_backed_up(self, edge: int) -> bool:
        """Whether a queue is full, so that it grows only because other work cannot wait for it."""

    def dismiss(self, worker: int) -> bool:
        """Have a worker commit what it has done, and take no more. True once it is free to go."""


class Executor(Protocol):
    workers: dict[Pool, int]  # to plan for, which may grow during the run

    @property
    def in_process(self) -> bool: ...

    @property
    def needs_caller(self) -> bool:
        """Whether only a thread that is waiting for the run may ask for `events` now."""

    def open(self, job: Job, paths: Mapping[str, str]) -> None:
        """Return when every pool has a worker with its functions built.

        Every worker must see `paths`, which maps each to how it is shown.
        """

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]: ...

    def submit(
        self, worker: int, request: AdvanceRequest, slots: Sequence[int], name: str
    ) -> None: ...

    def wait(self) -> None:
        """Return once `events` may have news, or after a moment. It may overlap any other call."""

    def events(self, work: Work) -> list[WorkerEvent]:
        """What has happened. In-process, this is where submitted work is done."""

    def is_busy(self, worker: int) -> bool:
        """Whether its call is still running. An answer may be waiting for a slow caller."""

    def current_call(self, worker: int) -> crash_marker.MarkedCall | None: ...

    def restart(self) -> None:
        """Forget the calls under way, and announce every worker again."""

    def forget_memory_limits(self) -> None:
        """A row turned out to be at fault, so pools that were shrunk for memory may grow again."""

    def close(self, at_once: bool) -> list[str]:
        """End the run on the workers. Gives the errors of users' `close` methods."""
