"""What a source is: splits, planned on the driver, and read as chunks in a worker."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, ClassVar, Protocol

from raypipe.data.block import Chunk
from raypipe.data.known import KnownColumns
from raypipe.io.storage.files import File, Location
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Operation

_FILE_OVERHEAD_BYTES = 16 << 10  # opening a file costs about as much as reading this


@dataclass
class InputSplit:
    """A part of a source that can be read alone. Its record i is on line `first_line + i`."""

    file: File | None
    size: int
    start: int = 0
    stop: int = 0
    # None when it follows the split before it, whose lines are counted as they are read.
    first_line: int | None = 1
    records: int | None = None  # when known without reading
    detail: Any = None  # whatever else its source needs to read it
    only: Any = None  # in a replay, the indexes of the records to keep
    number: int = 0  # set by the driver, for origins

    @property
    def weight(self) -> int:
        """Roughly how much work it is, in bytes."""
        return self.size + (_FILE_OVERHEAD_BYTES if self.file else 1)


class InputSplits(list[InputSplit]):
    """Pickled as plain tuples, since thousands of small objects would hold the driver up."""

    def __reduce__(self) -> tuple[Any, ...]:
        rows = [(p.file and _FILE_FIELDS(p.file), _SPLIT_FIELDS(p)) for p in self]
        return _unpickle_splits, (rows,)


_FILE_FIELDS = attrgetter(
    *(f"location.{one.name}" for one in fields(Location)), *(one.name for one in fields(File)[1:])
)
_SPLIT_FIELDS = attrgetter(*(one.name for one in fields(InputSplit)[1:]))


def _unpickle_splits(rows: list[tuple[Any, Any]]) -> list[InputSplit]:
    return [InputSplit(f and File(Location(*f[:3]), *f[3:]), *rest) for f, rest in rows]


class Planner(Protocol):
    """What a source may use while it plans its splits."""

    @property
    def split_bytes(self) -> int | None:
        """The size to cut files to, when the user has set one."""

    def map(self, fn: Callable[..., Any], arguments: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Call a module-level function on the workers, once per tuple of arguments."""

    def log(self, event: str, level: str = "info", **fields: Any) -> None: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(Operation):
    """The start of a graph."""

    # The columns to keep, when a rewrite found that no others are used. Others may be given too.
    wanted: frozenset[str] | None = None
    projects: ClassVar[bool] = False
    # Whether its splits can give only the `wanted` columns, even to show a failed row.
    types_only_wanted: ClassVar[bool] = False

    def list_files(self, log: Callable[..., None]) -> list[File]:
        return []

    def rows_in_memory(self) -> int:
        return 0

    def plan(self, files: list[File], planner: Planner) -> list[InputSplit]:
        """Cut the source into splits, in a way that does not depend on the number of workers."""
        raise NotImplementedError

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        """Read a split. A bad record goes to `context.reject`; raising makes it a bad file."""
        raise NotImplementedError

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        """The columns that its rows will have, as far as that is known without reading them."""
        return {}

    def for_workers(self) -> "Source":
        """The source without data that its splits carry."""
        return self


def __getattr__(name: str) -> Any:  # until every import has moved
    if name != "FileSource":
        raise AttributeError(name)
    return __import__("raypipe.io.storage.file_source", fromlist=[name]).FileSource
