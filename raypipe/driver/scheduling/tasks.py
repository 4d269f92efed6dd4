"""The scheduler's records: units of input, tasks over them, and the outputs that they hold."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from raypipe.actors.protocol import END, BlockMetadata, TaskMetrics
from raypipe.io.source import InputSplit

# Keys sort in source order. A unit made from an output has that output's key, after its side.
Key = tuple[float, ...]
AFTER_ALL = (float("inf"),)
# The workers that a stage's input is cut for, where that must not depend on how many there are.
FIXED_WORKERS = 32


@dataclass(eq=False, slots=True)
class BlockRef:
    """An output that is waiting to be read, and how to make it again."""

    handle: Any  # None when it is lost or freed
    output: BlockMetadata
    node: str
    key: Key
    unit: "TaskInput"
    start: int
    stop: int
    whole: bool  # whether it ran to the end of its range
    readers: int = 0
    waiters: list["TaskState"] = field(default_factory=list)
    remaking: bool = False


@dataclass(eq=False, slots=True)
class TaskInput:
    """An input that can be read from any position: splits of a source, or others' outputs."""

    stage: int
    key: Key
    weight: float  # its part of the stage's input, for progress
    splits: Sequence[InputSplit] = ()
    inputs: Sequence[Sequence[BlockRef]] = ()
    bounds: Sequence[Any] = (None, None)
    detail: Any = None
    start: int = 0
    stop: int = END
    splittable: bool = True
    regrouping: Any = None  # the `shuffle.Regrouping` that its outputs go to
    open_tasks: int = 0
    queued_on: int | None = None  # the stream edge whose bytes it counts in

    @property
    def node(self) -> str | None:
        """Where most of its input is likely to be."""
        firsts = [side[0] for side in self.inputs if side]
        return max(firsts, key=lambda held: held.output.size).node if firsts else None

    def held(self) -> list[BlockRef]:
        return [held for side in self.inputs for held in side]


@dataclass(eq=False, slots=True)
class TaskState:
    unit: TaskInput
    start: int  # all before this is settled
    stop: int
    id: int = -1  # of the current attempt
    worker: int | None = None
    emitted: int = 0  # outputs since `start`
    sent: dict[int, int] = field(default_factory=dict)  # their rows, by edge
    remakes: BlockRef | None = None
    track_each_row: bool = False
    setbacks: int = 0  # deaths and losses since it last got anywhere
    live: TaskMetrics | None = None
    seconds_left: float = 0.0  # as it last reported, as are the next two
    position: int = 0
    parts: int = 1  # the most that the rest could be cut into

    @property
    def key(self) -> Key:
        return (*self.unit.key, self.start, self.emitted)

    def __lt__(self, other: "TaskState") -> bool:
        return self.key < other.key


class CommittedRange(NamedTuple):
    """A settled range of a unit. It is what a checkpoint stores."""

    stage: int
    unit: Key
    start: int
    stop: int
    metrics: TaskMetrics
    outputs: list[BlockMetadata]
    weight: float
    cut_short: bool

    @property
    def key(self) -> Key:
        return (*self.unit, self.start)
