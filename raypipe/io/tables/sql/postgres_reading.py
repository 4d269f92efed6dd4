"""Reading PostgreSQL so that a task which is run again gets the same rows in the same order.

The driver holds a transaction open, and workers join its snapshot. They read a table by ranges of
its pages, and a query with `partition_by` by ranges of that column, each fully sorted. Any other
query may give other rows each time, so the driver runs it once and hands its rows out.
"""

import contextlib
import decimal
import functools
import hashlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.errors import SourceError
from raypipe.io.source import Planner
from raypipe.io.tables.sql import source as sql
from raypipe.io.tables.sql.database import quoted
from raypipe.io.tables.sql.postgres import PLAIN, Postgres, decimal_type
from raypipe.io.tables.sql.source import SPLIT_BYTES, SqlSource, SqlSplit
from raypipe.io.tables.table_log import short_digest
from raypipe.operator.context import OperatorContext

# Else the server may scan a table from the middle, or in several processes.
_IN_PAGE_ORDER = (
    "synchronize_seqscans = off",
    "max_parallel_workers_per_gather = 0",
    "enable_indexscan = off",
)
_VOLATILE = re.compile(
    r"\b(now|random|\w*uuid\w*|\w+_timestamp|age)\s*\(|'(now|today|yesterday)'"
    r"|\b(current_date|current_time\w*|localtime\w*|limit|offset|fetch|tablesample|over)\b",
    re.IGNORECASE,
)
_BATCHES = {"adbc.postgresql.batch_size_hint_bytes": str(SPLIT_BYTES // 2)}
_PAGES = 1024  # in a split. Rows are numbered within those, so no option may change it.
_USUAL_ROW_BYTES = 64
_PROBLEM = "raypipe problem"


def _decimals(value: Any) -> Any:
    if isinstance(value, list):
        return [None if item is None else decimal.Decimal(item) for item in value]
    return decimal.Decimal(value)


class _Column(NamedTuple):
    name: str
    select: str
    kind: pa.DataType | None  # None where `decode` gives the values
    decode: Any = None
    problem: tuple[str, str] | None = None  # a test for a value that Arrow would garble, and why


def _column(field: pa.Field) -> _Column:
    name, own, kind = field.name, quoted(field.name), field.metadata[b"POSTGRESQL:type"].decode()
    if kind in ("numeric", "money"):
        exact = decimal_type(int(field.metadata.get(b"POSTGRESQL:typmod", -1)))
        return _Column(name, f"{own}::numeric::text", exact, _decimals)
    if kind in ("json", "jsonb"):
        return _Column(name, f"{own}::text", None, msgspec.json.decode)
    if kind == "interval":
        months = f"date_trunc('month', {own}) <> '0'", "has months, whose length is not fixed"
        microseconds = f"(extract(epoch FROM {own}) * 1000000)::int8"
        return _Column(name, microseconds, PLAIN[kind], None, months)
    if kind.startswith("_"):
        nested = f"array_ndims({own}) > 1", "has several dimensions. Select to_jsonb() of it"
        if kind[1:] in PLAIN and kind != "_interval":
            return _Column(name, own, field.type, None, nested)
        if kind == "_numeric":
            return _Column(name, f"{own}::text[]", None, _decimals, nested)
        return _Column(name, f"{own}::text[]", pa.list_(pa.string()), None, nested)
    if kind in ("date", "timestamp", "timestamptz"):
        return _Column(name, own, field.type, None, (f"NOT isfinite({own})", "is infinite"))
    return (
        _Column(name, own, field.type)
        if kind in PLAIN
        else _Column(name, f"{own}::text", pa.string())
    )


@dataclass
class _Reader(sql.SplitReader):
    columns: Sequence[_Column]

    def known_columns(self) -> KnownColumns:
        return {column.name: KnownColumn(column.kind) for column in self.columns}

    def _chunk(self, rows: Any, number: int, first: int, context: OperatorContext) -> Chunk:
        block = Block.from_arrow(rows, orig.span(number, first, len(rows)))
        return sql.chunk_of(block, functools.partial(self._finished, context))

    def _finished(self, context: OperatorContext, block: Block) -> Block:
        problems = block.column(_PROBLEM)
        block = block.select(column.name for column in self.columns)
        if problems.null_count < len(problems):
            why = enumerate(problems.to_pylist())
            block = context.reject(block, {row: ValueError(text) for row, text in why if text})
        for name, _, kind, decode, _ in self.columns:
            with contextlib.suppress(*[pa.ArrowInvalid] if decode else ()):  # a numeric may be NaN
                if kind is not None:
                    block = block.with_columns({name: cols.as_type(block.column(name), kind)})
                    continue
            block = sql.decoded(block, {name: decode}, context)
        return block


@dataclass
class _Statement(_Reader):
    snapshot: str
    query: str
    settings: Sequence[str] = ()
    rows: int | None = None  # that the driver counted

    def chunks(self, source: SqlSource, number: int, context: OperatorContext) -> Iterator[Chunk]:
        with Postgres(source.uri, source.whole_uri) as session:
            session.begin_reading()
            session.run(f"SET TRANSACTION SNAPSHOT {session.literal(self.snapshot)}")
            # An ALTER TABLE would wait for the driver, which waits for this, which waits for it.
            for setting in ("lock_timeout = '60s'", "statement_timeout = 0", *self.settings):
                session.run(f"SET LOCAL {setting}")
            first = 0
            with session.reading(self.query, _BATCHES) as batches:
                for batch in batches:
                    yield self._chunk(batch, number, first, context)
                    first += len(batch)
        if self.rows not in (None, first):
            raise SourceError(
                f"{source.label()} gives other rows each time that it runs, so it cannot be read "
                "in partitions. Read it without partition_by=."
            )


class _Spooled(NamedTuple):
    """Some bytes of the driver's temporary file, which are read only as they are sent."""

    descriptor: int
    size: int
    offset: int

    def __bytes__(self) -> bytes:
        return os.pread(*self)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return bytes, (bytes(self),)


@dataclass
class _Batch(_Reader):
    schema: pa.Schema
    data: _Spooled | bytes

    def chunks(self, source: SqlSource, number: int, context: OperatorContext) -> Iterator[Chunk]:
        batch = pa.ipc.read_record_batch(pa.py_buffer(bytes(self.data)), self.schema)
        yield self._chunk(batch, number, 0, context)


class Transaction(sql.Snapshot):
    _pages: str | None = None  # the table, if it is read by them
    _spooled: list[SqlSplit] | None = None

    def open(self, source: SqlSource) -> None:
        session = self._session = self.enter_context(Postgres(source.uri, source.whole_uri))
        session.begin_reading()
        session.run("SET LOCAL idle_in_transaction_session_timeout = 0")
        query, table = self.resolve(session, source)
        self._rows = f"({query}) AS raypipe_rows"
        fields = session.fetch(f"SELECT * FROM {self._rows} LIMIT 0").schema
        self.name_columns(fields.names, source)
        self._columns = list(map(_column, fields))
        [(self._id,)] = session.rows("SELECT pg_export_snapshot()")
        is_plain = False
        if table:
            [(self.size, self._page_bytes, is_plain)] = session.rows(
                "SELECT pg_relation_size(oid), current_setting('block_size')::int, relkind IN "
                "('r', 'm') AND NOT relhassubclass AND current_setting('server_version_num')::int "
                f">= 140000 FROM pg_class WHERE oid = {session.literal(table.sql)}::regclass"
            )
        if table and is_plain and source.partition_by is None:
            self._pages = self._rows = table.sql
        elif source.partition_by is None or (not table and _VOLATILE.search(query)):
            self._spool()

    def _select(self, rest: str = "") -> str:
        literal = self._session.literal
        problems = [
            (c.problem[0], f"{c.name!r} {c.problem[1]}") for c in self._columns if c.problem
        ]
        cases = " ".join(f"WHEN {test} THEN {literal(why)}" for test, why in problems)
        selected = [f"{column.select} AS {quoted(column.name)}" for column in self._columns]
        selected += [f"CASE {cases} END AS {quoted(_PROBLEM)}"] if cases else []
        return f"SELECT {', '.join(selected)} FROM {self._rows} {rest}"

    def _spool(self) -> None:
        file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._spooled, digest, line = [], hashlib.sha256(repr(self.names).encode()), 1
        with self._session.reading(self._select(), _BATCHES) as batches:
            for batch in batches:
                data = batch.serialize()
                held = _Spooled(file.fileno(), len(data), file.tell())
                file.write(data)
                digest.update(data)
                reader = _Batch(self._columns, batch.schema, held)
                self._spooled += [
                    self.split(reader, len(data), first_line=line, records=len(batch))
                ]
                line += len(batch)
        self._spooled = self._spooled or [self.split(_Reader(self._columns), 0, records=0)]
        file.flush()
        self.size, self.__dict__["version"] = file.tell(), short_digest(digest.digest())
        self._session.run("COMMIT")

    @functools.cached_property
    def version(self) -> int:
        row = "ctid::text || xmin::text" if self._pages else "raypipe_rows::text"
        total = f"sum(hashtextextended({row}, 0))::text"
        found = self._session.rows(f"SELECT count(*), {total} FROM {self._rows}")
        return short_digest(repr((found, [column[:3] for column in self._columns])).encode())

    def splits(self, source: SqlSource, planner: Planner) -> Iterator[SqlSplit]:
        if self._spooled is not None:
            return iter(self._spooled)
        if source.partition_by is None:
            return self._by_pages(_PAGES)
        size = planner.split_bytes or SPLIT_BYTES
        return self._by_column(source.partition_by, max(1, size // _USUAL_ROW_BYTES))

    def _by_pages(self, step: int) -> Iterator[SqlSplit]:
        for start in range(0, max(1, self.size // self._page_bytes), step):
            where = f"WHERE ctid >= '({start},0)' AND ctid < '({start + step},0)'"
            reader = _Statement(self._columns, self._id, self._select(where), _IN_PAGE_ORDER)
            size = min(step * self._page_bytes, self.size - start * self._page_bytes)
            yield self.split(reader, size, f"pages {start} to {start + step - 1}")

    def _by_column(self, name: str, step: int) -> Iterator[SqlSplit]:
        key = f"raypipe_rows.{quoted(name)}"
        for setting in ("datestyle = ISO", "extra_float_digits = 3"):  # so that bounds read back
            self._session.run(f"SET LOCAL {setting}")
        found = self._session.rows(
            f"SELECT min(key::text) FILTER (WHERE place % {step} = 0), min(rank), count(*), "
            "count(key), bool_or(rank <> place) FROM (SELECT key, rank() OVER sorted - 1 AS rank, "
            f"row_number() OVER sorted - 1 AS place FROM (SELECT {key} AS key FROM {self._rows}) "
            f"keys WINDOW sorted AS (ORDER BY key)) places GROUP BY place / {step} ORDER BY 2"
        )
        total, with_keys = (sum(row[at] for row in found) for at in (2, 3))
        order = f"ORDER BY {key}" + ', raypipe_rows::text COLLATE "C"' * any(r[4] for r in found)
        starts = {rank: text for text, rank, *_ in found if text is not None} | {with_keys: ""}
        parts = []
        for (start, low), (stop, high) in pairwise(starts.items()):
            tests = [f"{key} >= {self._session.literal(low)}"]
            tests += [] if stop == with_keys else [f"{key} < {self._session.literal(high)}"]
            parts.append((f"{name} from {low}", " AND ".join(tests), start, stop - start))
        parts.append((f"{name} is null", f"{key} IS NULL", with_keys, total - with_keys))
        for part, test, start, rows in parts:
            query = self._select(f"WHERE {test} {order}")
            reader = _Statement(self._columns, self._id, query, rows=rows)
            yield self.split(
                reader, rows * _USUAL_ROW_BYTES, part, first_line=start + 1, records=rows
            )
