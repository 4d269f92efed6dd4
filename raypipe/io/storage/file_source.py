"""What the sources that read files share: listing, partition columns and byte ranges."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any, ClassVar

import pyarrow as pa

from raypipe.data.block import Block
from raypipe.data.known import KnownColumn, KnownColumns, united
from raypipe.errors import GraphError, SourceError, shortlist
from raypipe.failures.records import redact
from raypipe.io.source import InputSplit, Planner, Read, Scan, Source
from raypipe.io.storage import hive, manifest, new_files, partitions, wrong_format
from raypipe.io.storage.files import File, Location
from raypipe.io.storage.found_outputs import FoundOutputs
from raypipe.io.storage.listing import Listing, split_glob

# What a data file may be called. In a folder, a reader passes over those that are not its own.
_KNOWN = (
    "jsonl ndjson json csv tsv psv tab parquet parq pq txt text log tar md rst html xml yaml yml "
    "toml ini py sh crc md5 sha256 idx avro orc arrow feather xls xlsx pdf zip png jpg jpeg npy "
    "pkl db bak tmp lock xlsm xlsb ods warc wet cdx cdxj tfrecord tfrecords tfindex"
)
KNOWN_EXTENSIONS = frozenset(f".{extension}" for extension in _KNOWN.split())
_FILE_OVERHEAD_BYTES = 16 << 10  # opening a file costs about as much as reading this


@dataclass
class FileSplit(InputSplit):
    """A range of a file's bytes. Its id is the file's path."""

    file: File = field(kw_only=True)

    @property
    def label(self) -> str:
        return self.file.location.shown

    @property
    def identity(self) -> str:
        return self.file.location.identity

    @property
    def stamp(self) -> tuple[int, int | None]:
        return self.file.size, self.file.modified

    @property
    def weight(self) -> int:
        return self.size + _FILE_OVERHEAD_BYTES

    def diagnose(self, reader: str) -> str | None:
        return wrong_format.diagnose(reader, self.file)

    @classmethod
    def reduce_many(cls, splits: Sequence[Any]) -> tuple[Any, ...]:
        return _unpickle_splits, ([(_FILE_FIELDS(s.file), _SPLIT_FIELDS(s)) for s in splits],)


_FILE_FIELDS = attrgetter(
    *(f"location.{one.name}" for one in fields(Location)), *(one.name for one in fields(File)[1:])
)
_SPLIT_FIELDS = attrgetter(
    "size", "start", "stop", "first_line", "records", "detail", "only", "number"
)


def _unpickle_splits(rows: list[tuple[Any, Any]]) -> list[InputSplit]:
    return [file_split(File(Location(*f[:3]), *f[3:]), *rest) for f, rest in rows]


def file_split(file: File, *where: Any, **more: Any) -> FileSplit:
    """The other arguments are those of `InputSplit`, from its size on."""
    return FileSplit(file.location.path, *where, **more, file=file)


def file_of(split: InputSplit) -> File:
    assert isinstance(split, FileSplit)
    return split.file


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(Read):
    """Its snapshot is a list of files."""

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

    def snapshot(self, log: Callable[..., None]) -> list[File]:
        return self.list_files(log)

    def versions(self, snapshot: list[File]) -> dict[str, Any]:
        return {file.location.identity: [file.size, file.modified] for file in snapshot}

    def narrowed(self, snapshot: list[File], inputs: Collection[str]) -> list[File]:
        return [f for f in snapshot if f.location.path in inputs or f.location.identity in inputs]

    def since(
        self, snapshot: list[File], taken: Mapping[str, Any]
    ) -> tuple[list[File], dict[str, Any]]:
        return new_files.since(snapshot, taken)

    def sizes(self, snapshot: list[File]) -> list[int]:
        return [file.size for file in snapshot]

    def local_paths(self, snapshot: list[File]) -> dict[str, str]:
        ends = (file.location for file in snapshot[:1] + snapshot[-1:])
        return {place.path: place.shown for place in ends if place.is_local}

    def draw_names(self, splits: Sequence[InputSplit]) -> list[str]:
        """Each file's path below the one given. Namesakes get their folders' names too."""
        files = {file.location.path: file for file in map(file_of, splits)}
        names = {path: file.below or path.rpartition("/")[2] for path, file in files.items()}
        while len(set(names.values())) < len(names):
            counts = Counter(names.values())
            for path, name in names.items():
                if counts[name] > 1:
                    names[path] = "/".join(path.split("/")[-2 - name.count("/") :])
        return [names[split.id or ""] for split in splits]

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

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        return [file_split(file, file.size, 0, file.size) for file in scan.snapshot]

    def file_columns(self, file: File) -> KnownColumns:
        """What `with_file_columns` adds."""
        columns = {key: KnownColumn(kind, text is None) for key, text, kind in file.keys}
        return columns | ({self.path_column: KnownColumn(pa.string())} if self.path_column else {})

    def added_columns(self, splits: Sequence[InputSplit]) -> KnownColumns:
        files = {file.keys: file for file in map(file_of, splits)}
        return united(map(self.file_columns, files.values()))

    def with_added_columns(self, own: KnownColumns, splits: Sequence[InputSplit]) -> KnownColumns:
        """A file's own column counts before a folder's key, but not before the path."""
        added = self.added_columns(splits)
        return own | {n: c for n, c in added.items() if n not in own or n == self.path_column}

    def with_file_columns(self, block: Block, file: File) -> Block:
        """Add the file's path, and its folders' keys to the rows that have no such column."""
        for key, text, kind in file.keys:
            if self.wanted is not None and key not in self.wanted:
                continue
            value = hive.value(text, kind)
            if not block.has(key):
                block = block.with_columns({key: pa.repeat(value, len(block))})
            elif not block.is_columnar:
                plain = {key: value.as_py()}
                rows = [row if key in row else row | plain for row in block.rows()]
                block = Block(rows, block.origins)
        if self.path_column is None:
            return block
        return block.with_columns({self.path_column: [file.location.shown] * len(block)})

    def for_workers(self) -> Read:
        return replace(self, locations=())


def is_inside_input(folder: Location, sources: Iterable[Source]) -> bool:
    places = (place for one in sources if isinstance(one, FileSource) for place in one.locations)
    bases = (split_glob(place)[0] for place in places)
    return any(folder.is_within(base) and not base.is_within(folder) for base in bases)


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
