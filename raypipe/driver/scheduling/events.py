"""All that the scheduler can be told, and all that it can ask for in return."""

from collections.abc import Collection
from typing import NamedTuple

from raypipe.actors.protocol import AdvanceRequest
from raypipe.driver.executors.base import WorkerEvent
from raypipe.driver.scheduling.tasks import BlockRef, CommittedRange, Key, TaskState


class WorkerDismissed(NamedTuple):
    """Its tasks are to end where they are, and it is to take no more."""

    worker: int


class BlockWanted(NamedTuple):
    """A consumer, which is known by its edge, waits for the first block in its queue."""

    consumer: int


class BlockUsed(NamedTuple):
    consumer: int


class BlockUnreadable(NamedTuple):
    consumer: int


class CommitsCounted(NamedTuple):
    """Every `Commit` has been carried out, so stages may finish and limits may cancel work."""

    awaiting_columns: Collection[int] = ()  # stages that must go on, to see if a column exists


class BudgetExceeded(NamedTuple):
    """From now on only the work before this first failure is run."""

    stage: int
    key: Key


class AssignWork(NamedTuple):
    """The run is to go on: idle workers get tasks, and waiting consumers get blocks."""


Event = (
    WorkerEvent
    | WorkerDismissed
    | BlockWanted
    | BlockUsed
    | BlockUnreadable
    | CommitsCounted
    | BudgetExceeded
    | AssignWork
)


class Submit(NamedTuple):
    worker: int
    task: TaskState
    request: AdvanceRequest


class Commit(NamedTuple):
    range: CommittedRange
    should_save: bool  # in the checkpoint, if there is one


class Deliver(NamedTuple):
    consumer: int
    block: BlockRef  # a copy, which the scheduler will not change


class ForgetMemoryLimits(NamedTuple):
    """A row turned out to be what killed workers, so pools that were shrunk may grow again."""


Instruction = Submit | Commit | Deliver | ForgetMemoryLimits
