"""Writing to a database: workers stage rows, and one transaction moves them and records the job."""

import base64
import contextlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import schema
from raypipe.data.block import Block
from raypipe.data.known import KnownColumns
from raypipe.errors import OutputError, SchemaError
from raypipe.io.column_types import ColumnTypes
from raypipe.io.sink import SinkWriter, WriteJob
from raypipe.io.source import Planner
from raypipe.io.storage.parts import Message, Part
from raypipe.io.tables import fitting
from raypipe.io.tables.hidden import Hidden
from raypipe.io.tables.sink import TableSink
from raypipe.io.tables.sql.database import Column, Session, Table, listed, quoted
from raypipe.io.tables.sql.source import SqlSource
from raypipe.operator.context import OperatorContext

COMMITS = "_raypipe_commits"
VERSION = 1
JSON = pa.json_()


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return dict(value) if isinstance(value, Mapping) else msgspec.to_builtins(value)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def encoded(
    block: Block, name: str, encode: Callable[[Any], Any], context: OperatorContext
) -> Block:
    """The block with what `encode` makes of a column's values. If it raises, that row fails."""

    def call(value: Any) -> Any:
        try:
            made = None if cols.is_null(value) else encode(cols.plain_scalar(value))
            if isinstance(made, str):
                made.encode()
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise TypeError(f"{name!r} is {value!r:.80}, which does not fit: {error}") from None
        return made

    column = block.column(name)
    (values,), block = context.values(block, [name])
    if not isinstance(column, list) and pa.types.is_map(column.type):
        values = [None if pairs is None else dict(pairs) for pairs in values]
    values, block = context.check(call, block, values)
    return block.with_columns({name: values})


def json_kind(column: cols.Column) -> pa.DataType | None:
    """For a column of dicts, or of lists that are more than an array, its type as JSON."""
    if not isinstance(column, list):
        if cols.is_list_type(column.type):
            return pa.list_(JSON) if column.type.value_type.num_fields else None
        return JSON if column.type.num_fields else None
    kinds = cols.types_in(column)
    if any(issubclass(kind, Mapping) for kind in kinds):
        return JSON
    items = cols.chained(value for value in column if type(value) is list) if list in kinds else ()
    return pa.list_(JSON) if {dict, list, tuple} & cols.types_in(items) else None


class SqlWriter(SinkWriter):
    """Its message has a `Part` for each table that it staged rows in."""

    is_reusable = True

    def __init__(self, sink: "SqlSink", table: Table) -> None:
        self._sink, self._table, self._types = sink, table, ColumnTypes()
        self._columns = {column.name: column for column in table.columns or ()}

    def encode(self, block: Block, column: Column, context: OperatorContext) -> Block:
        """Make the values of a column with no `kind` ready to be staged."""
        raise NotImplementedError

    def stage(self, block: Block, kinds: pa.Schema, context: OperatorContext) -> int:
        raise NotImplementedError

    def write_block(self, block: Block, context: OperatorContext) -> int:
        block = Block(block.columns(), block.origins)
        if not len(block):
            return 0
        if self._table.columns is None:
            block, kinds = self._inferred(block, context)
        else:
            block, kinds = self._fitted(block, context)
        with self._sink._explained():
            return self.stage(block, kinds, context) if len(block) else 0

    def _fitted(self, block: Block, context: OperatorContext) -> tuple[Block, pa.Schema]:
        names = block.names()
        fitting.refuse_other_columns(names, self._columns, self._sink.destination())
        for column in self._columns.values():
            if column.is_required:
                why = f"{column.name!r} is null, which the table does not allow"
                block = fitting.failing(
                    block, cols.null_mask(block.column(column.name)), why, context
                )
            if column.name in names and column.kind is None:
                block = self.encode(block, column, context)
            elif column.name in names:
                block = fitting.fitted(block, [pa.field(column.name, column.kind)], context)
        self._types.merge(ColumnTypes(dict.fromkeys(names, pa.null()), {n: [] for n in names}))
        return block, pa.schema({name: self._columns[name].kind or pa.null() for name in names})

    def _inferred(self, block: Block, context: OperatorContext) -> tuple[Block, pa.Schema]:
        declared = (pa.field(n, fitting.storable(kind)) for n, kind in self._sink.types.items())
        block = fitting.fitted(block, declared, context)
        as_json = {n: kind for n, c in block.columns().items() if (kind := json_kind(c))}
        for name in as_json:
            block = encoded(block, name, to_json, context)
        block = fitting.inferred(block, {}, context)
        kinds = pa.schema({n: as_json.get(n, c.type) for n, c in block.columns().items()})
        if len(block):
            self._types.observe(kinds, block)
        return block, kinds


@dataclass
class Progress:
    types: ColumnTypes = field(default_factory=ColumnTypes)
    final: dict[str, pa.DataType] = field(default_factory=dict)  # the columns that get values
    # What keeps others from taking its staging for abandoned.
    held: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


@dataclass(frozen=True, eq=False, kw_only=True)
class SqlSink(TableSink):
    """A job's `state` is the `Table` as it was, and the name of its staging."""

    kind = "write_sql"

    uri: str
    whole_uri: Hidden[str] | None = None
    table: str

    def label(self) -> str:
        return self.table

    def destination(self) -> str:
        return f"{self.table} in {self.uri}"

    def connect(self) -> Any:
        raise NotImplementedError

    def start_staging(self, job: WriteJob, table: Table) -> str:
        raise NotImplementedError

    def declaration(self, name: str, kind: pa.DataType) -> str | None:
        """The type of a new column in SQL, if there is one."""
        raise NotImplementedError

    def lock(self, session: Any, job: WriteJob, staged: Sequence[Part]) -> None:
        """Begin the transaction, once no other job commits to this table."""
        raise NotImplementedError

    def insert(self, session: Any, job: WriteJob, table: Table, staged: Sequence[Part]) -> None:
        """Move the staged rows."""
        raise NotImplementedError

    def _has_rows(self, session: Session, table: Table) -> bool:
        return table.columns is not None and bool(
            session.rows(f"SELECT 1 FROM {table.sql} LIMIT 1")
        )

    def _own_commits(self, session: Session, table: Table) -> str:
        return f"{table.beside(COMMITS)} WHERE table_name = {session.literal(table.name)}"

    def _commits(self, session: Session, table: Table, test: str) -> list[Any]:
        """The record that each commit which passes a test stored."""
        if table.columns is None or not session.has(table.schema, COMMITS):
            return []
        found = session.rows(
            f"SELECT version, taken FROM {self._own_commits(session, table)} AND {test}"
        )
        if any(version > VERSION for version, _ in found):
            raise OutputError(f"{self.destination()} was written by a newer raypipe.")
        return [taken and base64.b64decode(taken) for _, taken in found]

    def _has_job(self, session: Session, table: Table, job: str) -> bool:
        return bool(self._commits(session, table, f"job = {session.literal(job)}"))

    def _present_record(self, session: Session, table: Table) -> bytes | None:
        stored = next(iter(self._commits(session, table, "taken IS NOT NULL")), None)
        return self._taken(stored, self._has_rows(session, table))

    def is_committed(self, job: WriteJob) -> bool:
        with self._explained(), self.connect() as session:
            return self._has_job(session, session.table(self.table), job.id)

    def taken(self) -> bytes | None:
        with self._explained(), self.connect() as session:
            session.begin_reading()
            return self._present_record(session, session.table(self.table))

    def begin(self, job: WriteJob) -> tuple[Table, str]:
        job.driver_state = Progress()
        with self._explained(), self.connect() as session:
            table = session.table(self.table)
            if not self._has_job(session, table, job.id):
                self._check_mode(lambda: self._has_rows(session, table))
            if table.columns is not None:
                self._check_declared(
                    {c.name: c.kind or self.types.get(c.name) for c in table.columns}
                )
            return table, self.start_staging(job, table)

    def prepare(
        self,
        job: WriteJob,
        messages: Sequence[Message],
        planner: Planner,
        columns: Callable[[], KnownColumns],
    ) -> Sequence[Message]:
        progress, (table, _) = job.driver_state, job.state
        named = re.compile(rf"(?<!\w){re.escape(table.name)}(?!\w)", re.IGNORECASE)
        for one in job.inputs if self.replaces_rows else ():
            read = one.source
            if isinstance(read, SqlSource) and read.uri == self.uri and named.search(read.query):
                self._refuse_loss(one)
        progress.final = progress.types.types
        if table.columns is None:
            progress.final = self._new_columns(progress.final, columns)
            self._definition(progress.final)
        return messages

    def _definition(self, types: Mapping[str, pa.DataType]) -> str:
        if not types:
            raise SchemaError(f"{self.destination()} would have no columns. Name some in schema=.")
        return ", ".join(f"{quoted(name)} {self.declared(name, types[name])}" for name in types)

    def declared(self, name: str, kind: pa.DataType) -> str:
        if found := self.declaration(name, kind):
            return found
        raise SchemaError(f"{self.uri} has no type for {name!r}: {schema.type_name(kind)}.")

    def commit(self, job: WriteJob, messages: Sequence[Message]) -> None:
        staged = [part for some, _ in messages for part in some]
        with self._explained(), self.connect() as session:
            self.lock(session, job, staged)
            table = session.table(self.table)
            if not self._has_job(session, table, job.id):
                self._publish(session, job, table, staged)
            session.run("COMMIT")
        with contextlib.suppress(OutputError):  # the rows are written, whatever is left behind
            self.abort(job)

    def _publish(self, session: Session, job: WriteJob, table: Table, staged: list[Part]) -> None:
        has_rows, final = self._has_rows(session, table), job.driver_state.final
        if job.taken:
            job.taken.check(self._present_record(session, table))
        self._check_mode(lambda: has_rows)
        if job.replays and not self._has_job(session, table, job.replays):
            raise OutputError(f"{self.destination()} was replaced during the replay.")
        session.run(
            f"CREATE TABLE IF NOT EXISTS {table.beside(COMMITS)} (table_name text, job text, "
            "version integer, taken text, PRIMARY KEY (table_name, job))"
        )
        if table.columns is None or self.replaces_rows:
            session.run(f"DELETE FROM {self._own_commits(session, table)}")
        if table.columns is None and job.state[0].columns is None:
            session.run(f"CREATE TABLE {table.sql} ({self._definition(final)})")
            table = session.table(self.table)
        else:
            self._refuse_changed(job, table)
            if (
                self.replaces_rows
            ):  # TRUNCATE would wait for readers, and hide their snapshots' rows
                session.run(f"DELETE FROM {table.sql}")
        if staged and not final:
            raise SchemaError(f"The rows for {self.destination()} have no columns.")
        self.insert(session, job, table, staged)
        self._record(session, job, table, self._to_store(job, has_rows or bool(staged)))

    def _refuse_changed(self, job: WriteJob, table: Table) -> None:
        """Rows were fitted to the table as it was. Another job may have made it since."""
        before, final = job.state[0].columns, job.driver_state.final
        is_same = before == table.columns
        if before is None:
            now = {c.name: self.declaration(c.name, c.kind or JSON) for c in table.columns or ()}
            is_same = now == {name: self.declaration(name, kind) for name, kind in final.items()}
        if not is_same:
            raise OutputError(f"{self.destination()} changed during the run. Run it again.")

    def _record(self, session: Session, job: WriteJob, table: Table, record: bytes | None) -> None:
        commits, name = table.beside(COMMITS), session.literal(table.name)
        taken = f"'{base64.b64encode(record).decode()}'" if record else "NULL"
        if record:
            session.run(
                f"UPDATE {commits} SET taken = NULL WHERE table_name = {name} AND taken IS NOT NULL"
            )
        session.run(f"INSERT INTO {commits} VALUES ({name}, '{job.id}', {VERSION}, {taken})")

    def insertion(self, table: Table, values: Mapping[str, str]) -> str:
        """The start of a statement that inserts these expressions, by column."""
        defaults = {column.name: column.default for column in table.columns or ()}
        selected = (
            f"coalesce({value}, {defaults[name]})" if defaults[name] else value
            for name, value in values.items()
        )
        return f"INSERT INTO {table.sql} ({listed(list(values))}) SELECT {', '.join(selected)}"

    def refuse_rounding(self, session: Session, name: str, rows: str) -> None:
        """For a column of floats. `rows` are the staged ones in which it is an integer."""
        if session.rows(
            f"SELECT 1 FROM {rows} AND {quoted(name)} NOT BETWEEN {-(2**53)} AND {2**53} LIMIT 1"
        ):
            raise SchemaError(f"The column {name!r} holds both floats and integers beyond 2^53.")

    def check_count(self, found: int, staged: Sequence[Part]) -> None:
        if found != (due := sum(part.rows for part in staged)):
            raise OutputError(
                f"{due:,} rows were staged for {self.destination()}, but {found:,} are there now, "
                "so nothing was written. Run the job again."
            )
