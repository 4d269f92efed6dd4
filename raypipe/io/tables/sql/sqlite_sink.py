"""Staging for SQLite, which takes one writer at a time: each has a database of its own."""

import datetime
import decimal
import itertools
import math
import os
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import declared
from raypipe.data.block import Block
from raypipe.io.sink import SinkWriter, Staged, WriteJob
from raypipe.io.storage.parts import Message, Part
from raypipe.io.tables import fitting
from raypipe.io.tables.sql import sink as sql
from raypipe.io.tables.sql import sqlite
from raypipe.io.tables.sql.adbc import AdbcSession
from raypipe.io.tables.sql.database import SQLITE, Column, Table, listed, quoted
from raypipe.io.tables.table_log import short_digest
from raypipe.operator.context import OperatorContext


def _stored(value: Any) -> Any:
    """A value as one of SQLite's four classes."""
    if isinstance(value, int):
        return declared.fit(int(value), pa.int64())
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("SQLite would store NaN as null")
    if isinstance(value, float | str | bytes):
        return value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat(" ") if isinstance(value, datetime.datetime) else value.isoformat()
    if isinstance(value, decimal.Decimal | uuid.UUID):
        return format(value, "f") if isinstance(value, decimal.Decimal) else str(value)
    return sql.to_json(value)


def _number(value: Any) -> Any:
    if isinstance(value, decimal.Decimal) and decimal.Decimal(repr(float(value))) == value:
        return float(value)
    if not isinstance(value, int | float):
        raise TypeError("it is no number that SQLite holds exactly")
    return _stored(value)


def _as_stored(block: Block, name: str, kind: pa.DataType, context: OperatorContext) -> Block:
    column = block.column(name)
    if pa.types.is_floating(kind):
        why = f"{name!r} is NaN, which SQLite would store as null"
        block = fitting.failing(block, column.is_nan().fill_null(False), why, context)
    elif pa.types.is_boolean(kind) or pa.types.is_integer(kind):
        block = block.with_columns({name: column.cast(pa.int64())})
    elif column.type not in (pa.string(), pa.binary(), pa.null()):
        block = sql.encoded(block, name, _stored, context)
    return block


class _Writer(sql.SqlWriter):
    _session: AdbcSession | None = None

    def __init__(self, sink: sql.SqlSink, table: Table, folder: str) -> None:
        super().__init__(sink, table)
        self._folder = folder
        self._part, self._names = Part("", ""), dict[str, str]()

    def encode(self, block: Block, column: Column, context: OperatorContext) -> Block:
        is_number = column.declared.startswith(("NUM", "DEC"))
        is_json = column.declared == sqlite.JSON
        encode = sql.to_json if is_json else _number if is_number else _stored
        return sql.encoded(block, column.name, encode, context)

    def write_block(self, block: Block, context: OperatorContext) -> int:
        """SQLite has no other types for truth values, dates and the like, so they fit these."""
        block = Block(block.columns(), block.origins)
        for name in block.names():
            kind = self._columns[name].kind if name in self._columns else None
            if kind in (pa.int64(), pa.string()) and _needs_storing(block.column(name), kind):
                block = sql.encoded(block, name, _stored, context)
        return super().write_block(block, context)

    def stage(self, block: Block, kinds: pa.Schema, context: OperatorContext) -> int:
        for field in kinds:
            if not isinstance(block.column(field.name), list):
                block = _as_stored(block, field.name, field.type, context)
        if not len(block):
            return 0
        session = self._opened()
        for name in kinds.names:
            if name not in self._names:
                self._names[name] = f"c{len(self._names)}"
                session.run(f"ALTER TABLE rows ADD {self._names[name]}")
        for run in _runs(block):
            session.append(pa.table({self._names[n]: c for n, c in run.columns().items()}), "rows")
        self._part.rows += len(block)
        return len(block)

    def _opened(self) -> AdbcSession:
        if self._session is None:
            self._part, self._names = Part(uuid.uuid4().hex, ""), {}
            path = os.path.join(self._folder, self._part.name)
            self._session = sqlite.PrivateFile(path, "mode=rwc&nolock=1")
            for setting in sqlite.FOR_SCRATCH:
                self._session.run(f"PRAGMA {setting}")
            self._session.run("CREATE TABLE rows (place INTEGER PRIMARY KEY)")
        return self._session

    def finish(self) -> Message:
        if self._session is None:
            return [], self._types
        self.abandon()
        self._part.size = os.path.getsize(os.path.join(self._folder, self._part.name))
        self._part.schema = pa.schema(dict.fromkeys(self._names, pa.null()))
        return [self._part], self._types

    def abandon(self) -> None:
        session, self._session = self._session, None
        if session:
            session.close()


def _needs_storing(values: cols.Column, kind: pa.DataType) -> bool:
    if isinstance(values, list):
        found = cols.types_in(values)
        return bool in found if kind == pa.int64() else not found <= {str, type(None)}
    given = values.type
    return bool(given == pa.bool_()) if kind == pa.int64() else not cols.is_text_type(given)


def _runs(block: Block) -> Sequence[Block]:
    """The block in parts whose columns each have one class, as a column with no type may not."""
    block = block.compact()
    mixed = [column for column in block.columns().values() if isinstance(column, list)]
    if not mixed:
        return [block]
    classes = zip(*(map(type, column) for column in mixed))
    ends = itertools.accumulate(len(list(run)) for _, run in itertools.groupby(classes))
    return [block.slice(*two).compact() for two in itertools.pairwise([0, *ends])]


@dataclass(frozen=True, eq=False, kw_only=True)
class SqliteSink(sql.SqlSink):
    @property
    def _path(self) -> str:
        return self.uri.removeprefix(SQLITE)

    @property
    def identity(self) -> str:
        return f"{self.table.lower()} in {os.path.realpath(self._path)}"

    @property
    def groups_rows(self) -> bool:
        return True  # each block is a transaction

    def connect(self) -> Any:
        """A database that does not exist yet is like an empty one, and is made by the commit."""
        return sqlite.Sqlite(self._path, "mode=rw" if os.path.exists(self._path) else "mode=memory")

    def declaration(self, name: str, kind: pa.DataType) -> str | None:
        if kind == sql.JSON or kind.num_fields:
            return sqlite.JSON
        if pa.types.is_decimal(kind):
            return f"{sqlite.DECIMAL}({kind.precision}, {kind.scale})"
        if cols.is_number_type(kind):
            return "INTEGER" if pa.types.is_integer(kind) else "REAL"
        return sqlite.DECLARED.get(kind)

    def _kept_folder(self, job: WriteJob) -> str:
        parent, name = os.path.split(self._path)
        return f"{parent}/.{name}-raypipe-job-{job.id}-{short_digest(self.table.encode()):x}"

    def start_staging(self, job: WriteJob, table: Table) -> str:
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        folder = self._kept_folder(job) if job.has_checkpoint else sqlite.scratch_folder(self._path)
        os.makedirs(folder, 0o700, exist_ok=True)
        return folder

    def local_paths(self, job: WriteJob) -> dict[str, str]:
        return {job.state[1]: self.uri}

    def writer(self, job: WriteJob) -> SinkWriter:
        return _Writer(self, *job.state)

    def commit(self, job: WriteJob, messages: Sequence[Message]) -> None:
        with self._explained():
            sqlite.Sqlite(self._path, "mode=rwc").close()
        super().commit(job, messages)

    def lock(self, session: sqlite.Sqlite, job: WriteJob, staged: Sequence[Part]) -> None:
        """A transaction can have only ten files attached, so their rows are first put together."""
        if names := list(job.driver_state.final):
            session.run(f"CREATE TEMP TABLE raypipe_staged ({listed(names)})")
            for part in staged:
                has = [field.name for field in part.schema or ()]
                own = ", ".join(f"c{index}" for index in range(len(has)))
                session.attach(os.path.join(job.state[1], part.name), "part")
                into = f"temp.raypipe_staged ({listed(has)})"
                self.check_count(
                    session.run(f"INSERT INTO {into} SELECT {own} FROM part.rows"), [part]
                )
                session.run("DETACH part")
        session.run("BEGIN IMMEDIATE")

    def insert(self, session: Any, job: WriteJob, table: Table, staged: Sequence[Part]) -> None:
        progress = job.driver_state
        for name, kind in progress.final.items():
            shown = (witness.kind for witness in progress.types.witnesses.get(name, ()))
            if pa.types.is_floating(kind) and any(map(pa.types.is_integer, shown)):
                rows = f"temp.raypipe_staged WHERE typeof({quoted(name)}) = 'integer'"
                self.refuse_rounding(session, name, rows)
        if staged:
            values = {name: quoted(name) for name in progress.final}
            session.run(f"{self.insertion(table, values)} FROM temp.raypipe_staged")

    def abort(self, job: WriteJob) -> None:
        shutil.rmtree(job.state[1], ignore_errors=True)

    def staged(self, job: WriteJob) -> Staged:
        def is_whole(part: Part) -> bool:
            path = os.path.join(self._kept_folder(job), part.name)
            return os.path.exists(path) and os.path.getsize(path) == part.size

        return Staged(holds=lambda message: all(map(is_whole, message[0])))
