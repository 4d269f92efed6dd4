"""Reading SQLite, which cannot share a snapshot: one statement copies the rows to a file."""

import contextlib
import datetime
import functools
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.io.source import Planner
from raypipe.io.tables.sql import source as sql
from raypipe.io.tables.sql import sqlite
from raypipe.io.tables.sql.database import SQLITE, Column, Table, quoted
from raypipe.io.tables.sql.source import SPLIT_BYTES, SqlSource, SqlSplit
from raypipe.io.tables.table_log import short_digest
from raypipe.operator.context import OperatorContext

# ADBC gives a column the type that holds all its values, and converts the others in silence.
_CLASSES = {pa.float64(): "real", pa.string(): "text", pa.binary(): "blob"}
_MOST_ROWS = 1 << 17


class _BadText(bytes):
    pass


def _text(data: bytes) -> str | _BadText:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return _BadText(data)


def _checked(value: Any) -> Any:
    return value.decode() if isinstance(value, _BadText) else value


def _decoder(column: Column) -> Any:
    if column.declared == sqlite.JSON:
        return msgspec.json.decode
    if column.kind is None or "_" not in column.declared:
        return None
    if pa.types.is_time(column.kind):
        return datetime.time.fromisoformat
    return lambda value: pa.scalar(value).cast(column.kind).as_py()


@dataclass
class _Range(sql.SplitReader):
    columns: Sequence[Column]
    path: str
    first: int  # rowid
    last: int
    has_affinities: bool  # by which SQLite has made every number in a TEXT column text, and so on

    def known_columns(self) -> KnownColumns:
        return {column.name: KnownColumn() for column in self.columns}

    def chunks(self, source: SqlSource, number: int, context: OperatorContext) -> Iterator[Chunk]:
        rows = f"FROM rows WHERE rowid BETWEEN {self.first} AND {self.last}"
        with sqlite.PrivateFile(self.path, "immutable=1") as session:
            at_once = {"adbc.sqlite.query.batch_rows": str(_MOST_ROWS + 1)}
            table = session.fetch(f"SELECT * {rows}", at_once)
        found: list[cols.Column] = []
        decoders: sql.Decoders = {}
        with sqlite.Sqlite(self.path, "immutable=1") as plain:
            plain.connection.text_factory = _text
            for column, own, array in zip(
                self.columns, table.schema.names, map(cols.adopt, table.columns)
            ):
                if array.null_count == len(array):
                    found.append(pa.nulls(len(array)))
                elif _is_exact(
                    array, column.kind if self.has_affinities else None, own, rows, plain
                ):
                    found.append(array)
                else:
                    found.append([value for (value,) in plain.rows(f"SELECT {own} {rows}")])
                    decoders[column.name] = _checked
        named = {column.name: values for column, values in zip(self.columns, found)}
        block = Block(named, orig.span(number, 0, len(table)))
        yield sql.chunk_of(block, functools.partial(self._finished, decoders, context))

    def _finished(self, decoders: sql.Decoders, context: OperatorContext, block: Block) -> Block:
        block = sql.decoded(block, decoders, context)
        for column in self.columns:
            if decode := _decoder(column):
                values = block.column(column.name)
                with contextlib.suppress(pa.ArrowException):
                    if column.kind is not None and not isinstance(values, list):
                        block = block.with_columns({column.name: cols.as_type(values, column.kind)})
                        continue
                block = sql.decoded(block, {column.name: decode}, context)
        return block


def _is_exact(
    array: pa.Array, affinity: pa.DataType | None, name: str, rows: str, session: sqlite.Sqlite
) -> bool:
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return False
    if array.type not in _CLASSES or (array.type == affinity and affinity != pa.binary()):
        return True
    other = f"typeof({name}) <> '{_CLASSES[array.type]}' AND {name} NOTNULL"
    return not session.rows(f"SELECT 1 {rows} AND {other} LIMIT 1")


class Copy(sql.Snapshot):
    def open(self, source: SqlSource) -> None:
        database = source.uri.removeprefix(SQLITE)
        if not os.path.isfile(database):
            raise FileNotFoundError("there is no such file")
        with sqlite.Sqlite(database, "mode=rw") as session:
            query, table = self.resolve(session, source)
            session.run(f"CREATE TEMP VIEW raypipe_rows AS {query}")
            self._columns = session.columns("temp", "raypipe_rows")
            self.name_columns([column.name for column in self._columns], source)
            folder = sqlite.scratch_folder(database)
            self.callback(shutil.rmtree, folder, ignore_errors=True)
            self._path = Path(folder, "rows")
            self._path.touch()
            session.attach(str(self._path), "raypipe")
            for setting in sqlite.FOR_SCRATCH:
                session.run(f"PRAGMA raypipe.{setting}")
            session.run(f"CREATE TABLE raypipe.rows ({self._definition(session, table)})")
            self._count = session.run(f"INSERT INTO raypipe.rows {query}")
        self.size, self.local_paths = self._path.stat().st_size, {folder: source.uri}

    def _definition(self, session: sqlite.Sqlite, table: Table | None) -> str:
        """No type changes any value. A table's own types let SQLite copy its records undecoded."""
        kinds = "SELECT type FROM sqlite_master WHERE name = "
        found = session.rows(kinds + session.literal(table.name)) if table else []
        is_table = self._has_affinities = found == [("table",)]
        row_id = session.row_id("main", table.name) if table and is_table else None

        def declared(column: Column) -> str:
            if column.name == row_id:
                return "INTEGER PRIMARY KEY"
            return (
                quoted(column.declared) if is_table and column.declared not in ("", "ANY") else ""
            )

        return ", ".join(f"c{at} {declared(column)}" for at, column in enumerate(self._columns))

    @functools.cached_property
    def version(self) -> int:
        with self._path.open("rb") as file:
            file.seek(100)  # past the header, which names the library's version
            digest = hashlib.file_digest(file, "sha256").digest()
        return short_digest(digest + repr([column[:2] for column in self._columns]).encode())

    def splits(self, source: SqlSource, planner: Planner) -> Iterator[SqlSplit]:
        step = self._count * (planner.split_bytes or SPLIT_BYTES // 2) // self.size
        step, first = min(max(1, step), _MOST_ROWS), -(2**63)
        with sqlite.Sqlite(str(self._path), "immutable=1") as session:
            for start in range(0, max(1, self._count), step):
                rows = min(step, self._count - start)
                found = f"SELECT rowid FROM rows WHERE rowid >= {first} LIMIT 1 OFFSET {rows - 1}"
                last = session.rows(found)[0][0] if rows else 0
                reader = _Range(self._columns, str(self._path), first, last, self._has_affinities)
                size, first = self.size * rows // max(1, self._count), last + 1
                yield self.split(reader, size, first_line=start + 1, records=rows)
