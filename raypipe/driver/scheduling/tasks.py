"""The scheduler's records: inputs, the tasks that read them, and the blocks that tasks made."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raypipe.actors.protocol import END, BlockMetadata, TaskMetrics
from raypipe.driver.executors.setbacks import Setbacks
from raypipe.io.source import InputSplit

# Keys sort in source order. An input made from a block has its edge's input index, then its key.
Key = tuple[float, ...]
BEFORE_ALL: Key = ()
AFTER_ALL: Key = (float("inf"),)
# The workers that a stage's input is cut for, where that must not depend on how many there are.
FIXED_WORKERS = 32


class TaskStatus(enum.Enum):
    READY = "waiting for a worker"
    BLOCKED = "waiting for a block that it reads to be recomputed"
    RUNNING = "a request to its worker is unanswered"
    PAUSED = "kept by its worker, between two requests"
    DONE = "all of its range is committed"
    CANCELLED = "a limit has no use for it"


TRANSITIONS = {
    TaskStatus.READY: (TaskStatus.RUNNING, TaskStatus.BLOCKED, TaskStatus.CANCELLED),
    TaskStatus.BLOCKED: (TaskStatus.READY, TaskStatus.CANCELLED),
    TaskStatus.RUNNING: (
        TaskStatus.PAUSED,
        TaskStatus.DONE,
        TaskStatus.READY,
        TaskStatus.CANCELLED,
    ),
    TaskStatus.PAUSED: (TaskStatus.RUNNING, TaskStatus.READY, TaskStatus.CANCELLED),
    TaskStatus.DONE: (),
    TaskStatus.CANCELLED: (),
}


class BlockStatus(enum.Enum):
    AVAILABLE = "its handle can be read"
    FREED = "nothing was left to read it"
    LOST = "it went with its node"
    RECOMPUTING = "a task is making it again"


@dataclass(eq=False, slots=True)
class BlockRef:
    """A task's output, and the range of input that it can be recomputed from."""

    handle: Any  # a list of blocks, a file or a Ray object, kept only while it is available
    output: BlockMetadata
    node: str
    key: Key
    input: "TaskInput"
    start: int
    stop: int
    reaches_stop: bool  # else it was sent in the middle of a batch
    status: BlockStatus = BlockStatus.AVAILABLE
    readers: int = 0
    waiters: list["TaskState"] = field(default_factory=list)

    def drop(self, status: BlockStatus) -> None:
        """Let go of the data. What a checkpoint stores stays available."""
        if self.status is BlockStatus.AVAILABLE and not self.output.stored:
            self.status, self.handle = status, None


@dataclass(eq=False, slots=True)
class TaskInput:
    """An input that can be read from any position: splits of a source, or other tasks' blocks."""

    stage: int
    key: Key
    weight: float  # its part of the stage's input, for progress
    splits: Sequence[InputSplit] = ()
    inputs: Sequence[Sequence[BlockRef]] = ()  # for each input of the stage's first step
    bounds: Sequence[Any] = (None, None)
    detail: Any = None
    start: int = 0
    stop: int = END
    splittable: bool = True
    regrouping: Any = None  # the `shuffle.Regrouping` that its outputs go to
    queued_on: int | None = None  # the stream edge whose bytes it counts in
    open_tasks: int = 0
    uncommitted: int = 0  # how many of its positions are still to be committed

    @property
    def node(self) -> str | None:
        """Where most of its blocks are likely to be."""
        firsts = [blocks[0] for blocks in self.inputs if blocks]
        return max(firsts, key=lambda block: block.output.size).node if firsts else None

    def blocks(self) -> list[BlockRef]:
        return [block for blocks in self.inputs for block in blocks]


class Attempt(NamedTuple):
    id: int
    worker: int


@dataclass(eq=False, slots=True)
class TaskState:
    """A range of positions in an input. Only `StageState.move` changes its status."""

    input: TaskInput
    start: int  # all before this is committed
    stop: int
    recomputes: BlockRef | None = None  # if so it commits nothing
    track_each_row: bool = False
    status: TaskStatus = TaskStatus.READY
    attempt: Attempt | None = None  # from when a worker is given it, until it is ready again
    emitted: int = 0  # blocks since `start`
    sent: dict[int, int] = field(default_factory=dict)  # their rows, by edge
    setbacks: Setbacks = field(default_factory=Setbacks)
    # As it last reported:
    position: int = 0
    has_unflushed_work: bool = False
    seconds_left: float = 0.0
    parts: int = 1  # the most that the rest could be cut into

    @property
    def stage(self) -> int:
        return self.input.stage

    @property
    def key(self) -> Key:
        return (*self.input.key, self.start, self.emitted)

    @property
    def length(self) -> int:
        """The positions left. A task passes its stop if that lay beyond the end of a split."""
        return max(0, self.stop - self.start)

    @property
    def worker(self) -> int:
        assert self.attempt is not None
        return self.attempt.worker

    def __lt__(self, other: "TaskState") -> bool:
        return self.key < other.key


class CommittedRange(NamedTuple):
    """What a task did between two flushes. It is what a checkpoint stores."""

    stage: int
    input_key: Key
    start: int
    stop: int
    metrics: TaskMetrics
    outputs: list[BlockMetadata]
    weight: float
    cut_short: bool

    @property
    def key(self) -> Key:
        return (*self.input_key, self.start)
