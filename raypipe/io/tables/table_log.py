"""What Delta and Iceberg have in common: a log that says which Parquet files each version has."""

import contextlib
import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from raypipe.data.bounds import Bounds
from raypipe.data.origins import Ints
from raypipe.errors import RaypipeError
from raypipe.failures.records import message_of, redact
from raypipe.io.storage.files import File, Location
from raypipe.io.tables.projection import Finder


@dataclass(slots=True)
class DataFile(File):
    """It never changes, so `modified` is a number that stands for which of its rows are deleted."""

    rows: int | None = None  # that are not deleted
    # Gives the positions of the deleted rows. Workers call it.
    deleted: Callable[[], Ints] | None = None
    # The values of the columns that it is partitioned by, which it need not hold itself.
    constants: Mapping[str, pa.Scalar] = field(default_factory=dict)
    entry: Any = None  # what its log has on it


class Layout(NamedTuple):
    """What a worker needs to know of a table."""

    schema: pa.Schema
    find: Finder
    with_nulls: frozenset[str] = frozenset()  # the columns that are known to have some


class Snapshot(list[DataFile]):
    """A table's files at one version, in order."""

    def __init__(self, files: Iterable[DataFile], layout: Layout, log: "TableLog") -> None:
        super().__init__(files)
        self.layout, self.log = layout, log

    def of(self, files: Iterable[DataFile]) -> "Snapshot":
        return Snapshot(files, self.layout, self.log)


class TableLog:
    """A table as it was at one version."""

    folder: Location
    shown: str
    id: str
    schema: pa.Schema
    version: int | None  # None for a table that nothing was ever written to
    is_latest: bool  # False where a version was asked for

    def snapshot(self) -> Snapshot:
        raise NotImplementedError

    def at(self, version: int | None) -> "TableLog | None":
        """The table at an earlier version, or None if its history no longer has that."""
        raise NotImplementedError

    def compactions(self, since: int | None) -> Sequence[tuple[int | None, int]]:
        """The versions before and after each commit that only moved rows between files."""
        raise NotImplementedError

    def bounds(self, file: DataFile, column: pa.Field) -> Bounds | None:
        """What the log says of a column's values in a file."""
        raise NotImplementedError

    def appended(self, since: int | None) -> list[DataFile] | str:
        """The files that brought the rows added since a version, or else why those are not all."""
        if not (first := self.at(since)):
            return f"its history no longer goes back to version {since}"
        logs = [first, *(self.at(v) for two in self.compactions(since) for v in two), self]
        added: list[DataFile] = []
        for before, after in zip(logs[::2], logs[1::2]):
            assert before and after
            now = {file.location.path: file for file in after.snapshot()}
            for file in before.snapshot():
                same = now.pop(file.location.path, None)
                if not same or same.modified != file.modified:
                    return f"rows of {file.location.shown} were deleted or changed"
            added += now.values()
        if {name for file in added for name in file.constants} - {*self.schema.names}:
            return "a column that it is partitioned by was renamed"
        return added


def short_digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())


@contextlib.contextmanager
def explained(what: str, kind: type[RaypipeError]) -> Iterator[None]:
    """Libraries raise errors of many kinds, which do not say which table they are about."""
    try:
        yield
    except RaypipeError:
        raise
    except Exception as error:
        raise kind(f"{what}: {redact(message_of(error)).strip()}") from None
