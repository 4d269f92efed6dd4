"""Staging in PostgreSQL: unlogged tables beside the target, in which each row names its writer."""

import contextlib
import decimal
import functools
import ipaddress
import secrets
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.io.sink import SinkWriter, Staged, WriteJob
from raypipe.io.storage.parts import Message, Part
from raypipe.io.tables import fitting
from raypipe.io.tables.sql import sink as sql
from raypipe.io.tables.sql.database import Column, Table, listed, quoted
from raypipe.io.tables.sql.postgres import IN_ARRAYS, PLAIN, Postgres, check_name
from raypipe.io.tables.table_log import short_digest
from raypipe.operator.context import OperatorContext

_BATCH = "_raypipe_batch"  # the column that tells a lost task's rows from those that count
_TEMPORARY, _CHECKPOINTED = "_raypipe_tmp_", "_raypipe_job_"
_NAMES = {kind: name for name, kind in reversed(PLAIN.items())} | {pa.int8(): "int2"}
_WITH_TEXT = (str, uuid.UUID, ipaddress.IPv4Address, ipaddress.IPv6Address)
_ROW_ERRORS = ("22", "23")  # the classes of SQLSTATE for bad data and broken constraints


def _declaration(kind: pa.DataType) -> str | None:
    if kind in (sql.JSON, pa.list_(sql.JSON)) or sql.json_kind(pa.nulls(0, kind)):
        return "jsonb"
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision}, {kind.scale})"
    if pa.types.is_list(kind):
        return (item := _declaration(kind.value_type)) and f"{item}[]"
    return "text" if pa.types.is_null(kind) else _NAMES.get(kind)


def _is_sent_as_it_is(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind):
        return kind.value_type in IN_ARRAYS.values()
    return kind in PLAIN.values() or bool(pa.types.is_decimal(kind))


def _text(value: Any) -> str:
    """For a type that only the server can read, such as `uuid` or an enum."""
    if not isinstance(value, _WITH_TEXT):
        raise TypeError("the column's type is written as text")
    return str(value)


def _number(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, int | float | decimal.Decimal):
        raise TypeError("it is no number")
    return str(value)


def _array(value: Any) -> str:
    def item(one: Any) -> str:
        if isinstance(one, list | tuple):
            return _array(one)
        text = rf"\x{one.hex()}" if isinstance(one, bytes) else str(one)
        text = sql.to_json(one) if isinstance(one, dict) else text
        return "NULL" if one is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    if not isinstance(value, list | tuple):
        raise TypeError("it is no list")
    return "{" + ",".join(map(item, value)) + "}"


def _as_text(block: Block, name: str, declared: str, context: OperatorContext) -> Block:
    known = {"json": sql.to_json, "jsonb": sql.to_json, "numeric": _number, "money": _number}
    encode = _array if declared.endswith("[]") else known.get(declared, _text)
    block = sql.encoded(block, name, encode, context)
    return block.with_columns({name: cols.from_values(block.column(name), pa.string())})


class _Writer(sql.SqlWriter):
    _sink: "PostgresSink"

    def __init__(self, sink: "PostgresSink", table: Table, staging: str) -> None:
        super().__init__(sink, table)
        self._staging = staging
        self._parts: dict[str, Part] = {}
        self._batch = secrets.randbits(62)

    @functools.cached_property
    def _session(self) -> Postgres:
        return self._sink.connect()

    def encode(self, block: Block, column: Column, context: OperatorContext) -> Block:
        return _as_text(block, column.name, column.declared, context)

    def stage(self, block: Block, kinds: pa.Schema, context: OperatorContext) -> int:
        if self._table.columns is None:
            block, name, casts = self._own_staging(block, kinds, context)
        else:
            own = (self._columns[name] for name in kinds.names)
            name, casts = self._staging, {c.name: c.declared for c in own if c.kind is None}
        wire = {n: cols.as_type(c, fitting.storable(c.type)) for n, c in block.columns().items()}
        rows = pa.table(wire | {_BATCH: pa.repeat(self._batch, len(block))})
        errors = dict(self._send(rows, name, casts, 0))
        if count := len(context.reject(block, errors) if errors else block):
            part = self._parts.setdefault(name, Part(name, str(self._batch), schema=kinds))
            part.rows, part.size = part.rows + count, part.size + rows.nbytes
        return count

    def _own_staging(
        self, block: Block, kinds: pa.Schema, context: OperatorContext
    ) -> tuple[Block, str, dict[str, str]]:
        """Until a table exists its types may widen, so each set of them is staged apart."""
        types, casts = {f.name: self._sink.declared(f.name, f.type) for f in kinds}, {}
        for name, kind in zip(kinds.names, kinds.types):
            if kind in (pa.int8(), pa.null()):
                wide = PLAIN[types[name]]
                block = block.with_columns({name: cols.as_type(block.column(name), wide)})
            elif not _is_sent_as_it_is(kind):
                casts[name] = types[name]
                block = (
                    block if types[name] == "jsonb" else _as_text(block, name, casts[name], context)
                )
        definition = "".join(f"{quoted(name)} {types[name]}, " for name in types)
        name = f"{self._staging}_{short_digest(definition.encode()):x}"
        if name not in self._parts:
            self._session.run("BEGIN")
            self._session.lock(name)  # IF NOT EXISTS alone fails when two run at once
            self._session.run(
                f"CREATE UNLOGGED TABLE IF NOT EXISTS {self._table.beside(name)} "
                f"({definition}{_BATCH} int8) WITH (autovacuum_enabled = false)"
            )
            self._session.run("COMMIT")
        return block, name, casts

    def _send(
        self, rows: pa.Table, name: str, casts: dict[str, str], first: int
    ) -> Iterator[tuple[int, BaseException]]:
        """Gives the rows that the server refuses, which it finds by halving."""
        try:
            self._copy(rows, name, casts)
            return
        except Exception as error:
            if not (getattr(error, "sqlstate", None) or "").startswith(_ROW_ERRORS):
                raise
            why = str(error).partition("ERROR:")[2].partition("\n")[0].strip()
        if len(rows) == 1:
            yield first, ValueError(why.replace(name, self._table.name))
            return
        half = len(rows) // 2
        yield from self._send(rows[:half], name, casts, first)
        yield from self._send(rows[half:], name, casts, first + half)

    def _copy(self, rows: pa.Table, name: str, casts: dict[str, str]) -> None:
        session, names = self._session, rows.schema.names
        if not casts:
            session.append(rows, name, self._table.schema)
            return
        # COPY takes only a type's own binary form, so texts go by way of a table of this session's.
        staging = self._table.beside(name)
        own = (f"NULL::text AS {quoted(n)}" if n in casts else quoted(n) for n in names)
        values = (f"{quoted(n)}::{casts[n]}" if n in casts else quoted(n) for n in names)
        session.run("DROP TABLE IF EXISTS pg_temp.texts")
        session.run(f"CREATE TEMP TABLE texts AS SELECT {', '.join(own)} FROM {staging} LIMIT 0")
        session.append(rows, "texts", "pg_temp")
        session.run(
            f"INSERT INTO {staging} ({listed(names)}) SELECT {', '.join(values)} FROM pg_temp.texts"
        )

    def finish(self) -> Message:
        parts, self._parts, self._batch = list(self._parts.values()), {}, secrets.randbits(62)
        self.abandon()
        return parts, self._types

    def abandon(self) -> None:
        if session := vars(self).pop("_session", None):
            session.close()


@dataclass(frozen=True, eq=False, kw_only=True)
class PostgresSink(sql.SqlSink):
    @property
    def groups_rows(self) -> bool:
        return True  # each block is a request

    def connect(self) -> Postgres:
        return Postgres(self.uri, self.whole_uri)

    def declaration(self, name: str, kind: pa.DataType) -> str | None:
        check_name(name)
        return _declaration(kind)

    def _staging_tables(self, session: Postgres, table: Table, prefix: str) -> list[str]:
        found = session.rows(
            "SELECT tablename::text FROM pg_tables WHERE tableowner = current_user AND "
            f"schemaname = {session.literal(table.schema)} AND starts_with(tablename, '{prefix}')"
        )
        return [name for (name,) in found]

    def start_staging(self, job: WriteJob, table: Table) -> str:
        check_name(table.name)
        staging = (
            self._staging(job, table) if job.has_checkpoint else _TEMPORARY + secrets.token_hex(8)
        )
        with contextlib.ExitStack() as closing:
            session = closing.enter_context(self.connect())
            session.rows(f"SELECT pg_advisory_lock_shared(hashtextextended('{staging}', 1))::text")
            self._drop_abandoned(session, table)
            if table.columns is not None:
                self._copy_definition(session, table, table.beside(staging))
            if not job.has_checkpoint:
                job.driver_state.held.push(closing.pop_all())
        return staging

    def _staging(self, job: WriteJob, table: Table) -> str:
        return f"{_CHECKPOINTED}{job.id}_{short_digest(table.name.encode()):012x}"

    def _drop_abandoned(self, session: Postgres, table: Table) -> None:
        """Those of drivers that were killed, whose locks ended with their connections."""
        for name in self._staging_tables(session, table, _TEMPORARY):
            key = session.literal(name[: len(_TEMPORARY) + 16])
            session.run("BEGIN")
            if session.rows(f"SELECT pg_try_advisory_xact_lock(hashtextextended({key}, 1))")[0][0]:
                session.run(f"DROP TABLE IF EXISTS {table.beside(name)}")
            session.run("COMMIT")

    def _copy_definition(self, session: Postgres, table: Table, staging: str) -> None:
        """With its checks, which then fail single rows. Nulls wait for the commit's defaults."""
        session.run(
            f"CREATE UNLOGGED TABLE IF NOT EXISTS {staging} (LIKE {table.sql} "
            f"INCLUDING CONSTRAINTS, {_BATCH} int8) WITH (autovacuum_enabled = false)"
        )
        for (name,) in session.rows(
            "SELECT attname::text FROM pg_attribute WHERE attnum > 0 AND attnotnull AND attrelid = "
            f"{session.literal(staging)}::regclass"
        ):
            session.run(f"ALTER TABLE {staging} ALTER {quoted(name)} DROP NOT NULL")

    def writer(self, job: WriteJob) -> SinkWriter:
        return _Writer(self, *job.state)

    def lock(self, session: Postgres, job: WriteJob, staged: Sequence[Part]) -> None:
        table = job.state[0]
        session.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        if not session.has(table.schema, sql.COMMITS):
            session.lock(table.beside(sql.COMMITS))
        session.lock(table.sql)

    def insert(
        self, session: Postgres, job: WriteJob, table: Table, staged: Sequence[Part]
    ) -> None:
        final, is_new = job.driver_state.final, job.state[0].columns is None
        for name in dict.fromkeys(part.name for part in staged):
            own = [part for part in staged if part.name == name]
            batches = ",".join(part.partition for part in own)
            rows = f"{table.beside(name)} WHERE {_BATCH} IN ({batches})"
            self.check_count(session.rows(f"SELECT count(*) FROM {rows}")[0][0], own)
            values = {column: quoted(column) for column in final}
            if is_new:
                values = {
                    f.name: self._widened(session, f, final[f.name], rows)
                    for f in own[0].schema or ()
                }
            session.run(f"{self.insertion(table, values)} FROM {rows}")

    def _widened(self, session: Postgres, staged: pa.Field, kind: pa.DataType, rows: str) -> str:
        if pa.types.is_integer(staged.type) and pa.types.is_floating(kind):
            self.refuse_rounding(session, staged.name, rows)
        name, declared = quoted(staged.name), _declaration(kind)
        is_json = declared == "jsonb" and staged.type == pa.list_(pa.null())
        return f"to_jsonb({name})" if is_json else f"{name}::{declared}"

    def abort(self, job: WriteJob) -> None:
        table, staging = job.state
        with job.driver_state.held, self._explained(), self.connect() as session:
            for name in self._staging_tables(session, table, staging):
                session.run(f"DROP TABLE IF EXISTS {table.beside(name)}")

    def staged(self, job: WriteJob) -> Staged:
        """A server that crashed has emptied its unlogged tables."""
        with self._explained(), self.connect() as session:
            table = session.table(self.table)
            counts = {
                (name, str(batch)): rows
                for name in self._staging_tables(session, table, self._staging(job, table))
                for batch, rows in session.rows(
                    f"SELECT {_BATCH}, count(*) FROM {table.beside(name)} GROUP BY 1"
                )
            }
        return Staged(
            holds=lambda m: all(counts.get((p.name, p.partition)) == p.rows for p in m[0])
        )
