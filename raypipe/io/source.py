"""What a source is: splits, planned on the driver, and read as chunks in a worker."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, ClassVar, Protocol

import pyarrow as pa

from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns, united
from raypipe.errors import GraphError, SourceError, shortlist
from raypipe.failures.records import redact
from raypipe.io import hive, manifest, partitions
from raypipe.io.files import File, Location
from raypipe.io.found_outputs import FoundOutputs
from raypipe.io.listing import Listing
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Operation

_FILE_OVERHEAD_BYTES = 16 << 10  # opening a file costs about as much as reading this
# What a data file may be called. In a folder, a reader passes over those that are not its own.
_KNOWN = (
    "jsonl ndjson json csv tsv psv tab parquet parq pq txt text log tar md rst html xml yaml yml "
    "toml ini py sh crc md5 sha256 idx avro orc arrow feather xls xlsx pdf zip png jpg jpeg npy "
    "pkl db bak tmp lock"
)
KNOWN_EXTENSIONS = frozenset(f".{extension}" for extension in _KNOWN.split())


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


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(Source):
    extensions: ClassVar[frozenset[str] | None] = None  # None takes any file
    reads_partitions: ClassVar[bool] = False  # unless it is told

    locations: Sequence[Location] = field(default=())
    path_column: str | None = None
    # Whether `key=value` folders give columns. True also counts those in the given paths.
    partitions: bool | None = None
    allow_missing: bool = False

    def __post_init__(self) -> None:
        for option in ("partitions", "allow_missing"):
            if getattr(self, option) not in (None, True, False):
                raise GraphError(f"{option}= is True or False, not {getattr(self, option)!r:.80}.")

    def label(self) -> str:
        return shortlist(
            (location.shown.rstrip("/").rpartition("/")[2] for location in self.locations), 2
        )

    def takes(self, file: File) -> bool:
        """Whether a file that was found in a folder is of this source's format."""
        extension = file.extension
        return (
            not self.extensions or extension in self.extensions or extension not in KNOWN_EXTENSIONS
        )

    def check_listing(self, listing: Listing, files: list[File]) -> None:
        """Raise if these files must not be read as they are."""

    def declared_types(self) -> Mapping[str, pa.DataType]:
        return {}

    def list_files(self, log: Callable[..., None]) -> list[File]:
        outputs = FoundOutputs()
        listings = self.locations[0].each(self._listed, self.locations) if self.locations else []
        found: dict[str, File] = {}
        for listing in listings:
            with _listing(listing.location):
                files = self._files_in(listing, outputs, log)
            found.update((file.location.path, file) for file in files)
        files = sorted(found.values(), key=lambda file: manifest.sort_key(file.location.path))
        if self.partitions or (self.partitions is None and self.reads_partitions):
            start = partitions.common_start(listings) if self.partitions else None
            partitions.give_keys(files, outputs, start, self.declared_types())
        return files

    def _listed(self, location: Location) -> Listing:
        with _listing(location):
            return Listing(location)

    def _files_in(
        self, listing: Listing, outputs: FoundOutputs, log: Callable[..., None]
    ) -> list[File]:
        choose = functools.cache(lambda one: [*one.named, *filter(self.takes, one.inside)])

        if listing.is_one_file:
            files = choose(listing)
            outputs.look_above(listing)
        else:
            self.check_listing(listing, choose(listing))
            files = outputs.committed(listing, choose, self.allow_missing, log)
            taken = set(map(id, choose(listing)))
            others = [file.location.shown for file in listing.inside if id(file) not in taken]
            passed_over = sorted(others + listing.hidden)
            if not files and (others or not outputs.is_one(listing.location)):
                holds = f" It holds {shortlist(passed_over, 3)}." if passed_over else ""
                raise SourceError(f"{self.kind} found no files at {listing.location.shown}.{holds}")
            if passed_over:
                log("files passed over", count=len(passed_over), paths=passed_over[:5])
        if not listing.base.is_local:
            listing.base.each(File.pin, files)
        return files

    def plan(self, files: list[File], planner: Planner) -> list[InputSplit]:
        return [InputSplit(file, file.size, 0, file.size) for file in files]

    def file_columns(self, file: File) -> KnownColumns:
        """What `with_file_columns` adds."""
        columns = {key: KnownColumn(kind, text is None) for key, text, kind in file.keys}
        return columns | ({self.path_column: KnownColumn(pa.string())} if self.path_column else {})

    def added_columns(self, splits: Sequence[InputSplit]) -> KnownColumns:
        files = {split.file.keys: split.file for split in splits if split.file}
        return united(map(self.file_columns, files.values()))

    def with_file_columns(self, block: Block, file: File) -> Block:
        """Add the file's path, and its folders' keys to the rows that have no such column."""
        for key, text, kind in file.keys:
            if self.wanted is not None and key not in self.wanted:
                continue
            value = hive.value(text, kind)
            if isinstance(block.data, list):
                plain = {key: value.as_py()}
                rows = [row if key in row else row | plain for row in block.data]
                block = Block(rows, block.origins)
            elif not block.has(key):
                block = block.with_columns({key: pa.repeat(value, len(block))})
        if self.path_column is None:
            return block
        return block.with_columns({self.path_column: [file.location.shown] * len(block)})

    def for_workers(self) -> "Source":
        return replace(self, locations=())


@contextlib.contextmanager
def _listing(location: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"{location.shown} cannot be listed: {redact(str(error))}") from None


def byte_ranges(file: File, planner: Planner) -> list[tuple[int, int]]:
    """Even cuts of a file that depend only on its size. A compressed file is not cut."""
    target = planner.split_bytes or (8 << 20 if file.size < 1 << 29 else 64 << 20)
    if file.size <= target or file.compression or not file.can_seek():
        return [(0, file.size)]
    count = -(-file.size // target)
    return [(file.size * i // count, file.size * (i + 1) // count) for i in range(count)]
