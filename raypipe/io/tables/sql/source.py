"""The source that reads a table or a query. Each database has its own kind of snapshot."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumns
from raypipe.errors import SchemaError, SourceError, suggest
from raypipe.io.source import WHOLE_SNAPSHOT, InputSplit, Planner, Read, Scan
from raypipe.io.tables.hidden import DriverOnly, Hidden
from raypipe.io.tables.sql.database import SQLITE, Session, Table, as_query
from raypipe.io.tables.table_log import explained, short_digest
from raypipe.operator.context import OperatorContext

SPLIT_BYTES = 8 << 20

# For a name, a function that gives the value that each stored one stands for.
Decoders = dict[str, Callable[[Any], Any]]


class Snapshot(contextlib.ExitStack):
    """One consistent result, which stays readable until the run ends."""

    name: str  # of the table, or else made up for the query
    names: Sequence[str]  # of its columns
    size = 0
    is_open = True
    local_paths: dict[str, str] = {}  # noqa: RUF012

    @property
    def version(self) -> int:
        """A digest of every row and its place. It may take a pass over them."""
        raise NotImplementedError

    def splits(self, source: "SqlSource", planner: Planner) -> Iterator["SqlSplit"]:
        raise NotImplementedError

    def resolve(self, session: Session, source: "SqlSource") -> tuple[str, Table | None]:
        """The query to run, and the table if one was named."""
        query = as_query(source.query)
        table = None if query and len(query) > 64 else session.table(source.query)
        if table and table.columns is not None:
            self.name = source.query
            return f"SELECT * FROM {table.sql}", table
        if query is None:
            raise SourceError(
                f"{source.uri} has no table {source.query!r:.200}, and that is no SELECT either."
            )
        self.name = source.label()
        return query, None

    def name_columns(self, names: Sequence[str], source: "SqlSource") -> None:
        self.names = names
        if twice := [name for name in names if names.count(name) > 1]:
            raise SchemaError(f"{self.name} has two columns {twice[0]!r}. Rename one with AS.")
        if (key := source.partition_by) is not None and key not in names:
            raise SchemaError(
                f"partition_by={key!r} is no column of {self.name}. {suggest(key, names)}"
            )

    def split(self, reader: "SplitReader", size: int, part: str = "", **more: Any) -> "SqlSplit":
        """Without a `first_line` among all the rows, its `part` is what tells it from others."""
        shown = f"{self.name} [{part}]" if part else self.name
        name = self.name if "first_line" in more else shown
        own = DriverOnly(self)
        return SqlSplit(name, size, detail=reader, version=0, shown=shown, of=own, **more)


class SplitReader:
    """What a worker is sent."""

    def known_columns(self) -> KnownColumns:
        raise NotImplementedError

    def chunks(self, source: "SqlSource", number: int, context: OperatorContext) -> Iterator[Chunk]:
        raise NotImplementedError


@dataclass
class SqlSplit(InputSplit):
    shown: str = field(kw_only=True)
    of: DriverOnly[Snapshot] = field(kw_only=True)

    @property
    def label(self) -> str:
        return self.shown

    @property
    def stamp(self) -> tuple[int, int | None]:
        return 0, self.of.value.version if self.of.value and self.of.value.is_open else None


def decoded(block: Block, decoders: Decoders, context: OperatorContext) -> Block:
    """A value that cannot be decoded fails its row."""
    for name, decode in decoders.items():
        if block.has(name):
            (values,), block = context.values(block, [name])
            values, block = context.check(_unless_null(name, decode), block, values)
            block = block.with_columns({name: values})
    return block


def _unless_null(name: str, decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def call(value: Any) -> Any:
        try:
            return None if value is None else decode(value)
        except (ValueError, TypeError, ArithmeticError) as error:
            raise ValueError(f"{name!r} is {value!r:.80}, which cannot be read: {error}") from None

    return call


def chunk_of(rows: Block, finish: Callable[[Block], Block], share: float = 1.0) -> Chunk:
    return Chunk(len(rows), lambda start, stop: finish(rows.slice(start, stop)), share)


@dataclass(frozen=True, eq=False, kw_only=True)
class SqlSource(Read):
    kind = "read_sql"

    uri: str
    whole_uri: Hidden[str] | None = None
    query: str
    partition_by: str | None = None

    def label(self) -> str:
        """A query's text may hold anything, and is left out."""
        is_query = as_query(self.query)
        return f"query {short_digest(self.query.encode()):012x}"[:12] if is_query else self.query

    def explained(self) -> Any:
        return explained(f"{self.label()} cannot be read from {self.uri}", SourceError)

    def snapshot(self, log: Callable[..., None]) -> Snapshot:
        from raypipe.io.tables.sql import postgres_reading, sqlite_reading

        is_sqlite = self.uri.startswith(SQLITE)
        taken = sqlite_reading.Copy() if is_sqlite else postgres_reading.Transaction()
        try:
            with self.explained():
                taken.callback(setattr, taken, "is_open", False)
                taken.open(self)
        except BaseException:
            taken.close()
            raise
        return taken

    def versions(self, snapshot: Snapshot) -> dict[str, Any]:
        with self.explained():
            return {WHOLE_SNAPSHOT: snapshot.version}

    def sizes(self, snapshot: Snapshot) -> list[int]:
        return [snapshot.size]

    def local_paths(self, snapshot: Snapshot) -> dict[str, str]:
        return snapshot.local_paths

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        with self.explained():
            return list(scan.snapshot.splits(self, scan.planner))

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        return splits[0].detail.known_columns() if splits else {}

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        with self.explained():
            yield from split.detail.chunks(self, split.number, context)
