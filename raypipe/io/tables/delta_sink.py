"""The sink for Delta tables. Its records are the log's application transactions."""

import contextlib
import datetime
import itertools
import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data import columns as cols
from raypipe.data import schema
from raypipe.data.block import Block
from raypipe.data.bounds import Bounds
from raypipe.data.known import KnownColumns
from raypipe.errors import OutputError, SchemaError, shortlist
from raypipe.io.column_types import ColumnTypes
from raypipe.io.formats import footer_bounds
from raypipe.io.sink import WriteJob
from raypipe.io.storage import hive
from raypipe.io.storage.files import Location
from raypipe.io.tables import fitting
from raypipe.io.tables.delta_log import DeltaLog, Options, address, library
from raypipe.io.tables.log_sink import (
    FOLDER_PREFIX,
    Conflict,
    DataFiles,
    DataFormat,
    LogSink,
    Target,
    Written,
)
from raypipe.operator.context import OperatorContext

# The transaction whose version names the file in `_RECORDS` that has the inputs taken, or is 0.
_TAKEN = "raypipe-taken"
_RECORDS = "_raypipe"  # a vacuum leaves names with an underscore alone
_LONGEST_STATISTIC = 64
# What a writer would have to work out or enforce, by the start of its key in a table's metadata.
_DUTIES = {
    "delta.constraints.": "a check constraint",
    "delta.invariants": "an invariant",
    "delta.generationExpression": "a generated column",
    "delta.identity.": "an identity column",
    "delta.columnMapping.physicalName": "column mapping",
    "CURRENT_DEFAULT": "a column's default",
}


def _fields_in(fields: Sequence[pa.Field]) -> Iterator[pa.Field]:
    for field in fields:
        yield field
        yield from _fields_in(fitting.children(field.type))


def _with_keys(
    names: Sequence[str], is_typed: bool, block: Block, context: OperatorContext
) -> Block:
    for name in names:
        if cols.is_text_type((column := block.column(name)).type):
            why = f"{name!r} is empty text, which Delta would read back from a partition as null"
            block = fitting.failing(block, pc.equal(column, "").fill_null(False), why, context)
        elif is_typed and pa.types.is_decimal(column.type):  # the table knows the type
            block = block.with_columns({name: column.cast(pa.string())})
    return block


def _key_text(value: pa.Scalar) -> str | None:
    plain = value.as_py()
    if isinstance(plain, datetime.datetime):
        return plain.replace(tzinfo=None).isoformat(" ", "microseconds")
    return None if plain is None else str(value.cast(pa.string()))


def _statistic(value: Any, is_highest: bool) -> Any:
    if isinstance(value, datetime.datetime):
        value += datetime.timedelta(microseconds=999 * is_highest)
        return value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value.isoformat() if isinstance(value, datetime.date) else value


def _statistics(footer: Any, types: pa.Schema) -> str:
    """What lets readers skip the file. A column whose values are not plainly bounded has none."""
    found: dict[str, dict[str, Any]] = {"minValues": {}, "maxValues": {}, "nullCount": {}}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    for leaf in range(footer.num_columns):
        name = footer.schema.column(leaf).name
        if footer.schema.column(leaf).path != name or types.field(name).type.num_fields:
            continue
        chunks, kind = [group.column(leaf) for group in groups], types.field(name).type
        if all(chunk.statistics and chunk.statistics.has_null_count for chunk in chunks):
            found["nullCount"][name] = sum(chunk.statistics.null_count for chunk in chunks)
        each = [footer_bounds.bounds_of(c, kind, c.num_values) or Bounds(None) for c in chunks]
        ends = [end for one in each if one.has_values for end in (one.low, one.high)]
        # Spark takes NaN for the highest float, and the footer does not tell whether there is one.
        if not ends or None in ends or pa.types.is_floating(kind):
            continue
        low, high = min(ends), max(ends)
        if max(len(str(low)), len(str(high))) <= _LONGEST_STATISTIC:
            found["minValues"][name] = _statistic(low, False)
            found["maxValues"][name] = _statistic(high, True)
    return json.dumps({"numRecords": footer.num_rows, **found})


@dataclass(frozen=True, eq=False, kw_only=True)
class DeltaSink(LogSink):
    kind = "write_delta"

    folder: Location
    partition_by: tuple[str, ...] = ()
    storage_options: Options = None

    def destination(self) -> str:
        return self.folder.shown

    @property
    def identity(self) -> str:
        return self.folder.identity

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        return self.partition_by

    @property
    def groups_rows(self) -> bool:
        return bool(self.partition_by)

    def open_log(self) -> Any:
        return DeltaLog.open(self.folder, self.storage_options)

    def data_folder(self, table: Any) -> Location:
        return self.folder

    def target(self, table: DeltaLog | None, folder: Location) -> Target:
        keys = table.partition_by if table else self.partition_by
        own = (FOLDER_PREFIX, "_", ".")
        if table:
            self._check_table(table)
        elif others := [name for name in self.folder.names() if not name.startswith(own)]:
            raise OutputError(
                f"{self.folder.shown} is no Delta table, and holds {shortlist(others)}."
            )
        if self.mode == "overwrite_partitions" and not keys:
            raise OutputError('mode="overwrite_partitions" needs a table with partition_by=.')
        files = DataFiles(format=DataFormat(), folder=folder, partition_by=keys)
        kept = table.schema if table and self.mode != "overwrite" else None
        return Target(files, kept, partial(_with_keys, keys, kept is not None))

    def _check_table(self, table: DeltaLog) -> None:
        if self.partition_by and self.partition_by != table.partition_by:
            raise OutputError(
                f"{table.shown} is partitioned by {list(table.partition_by)}, not by "
                f"{list(self.partition_by)}. To change that, write to a new table."
            )
        of_fields = (key for field in _fields_in(table.schema) for key in field.metadata or ())
        for key in [*table.settings, *map(bytes.decode, of_fields)]:
            for duty in (duty for start, duty in _DUTIES.items() if key.startswith(start)):
                raise OutputError(f"{table.shown} has {duty}, which write_delta cannot uphold.")
        if self.replaces_rows and table.settings.get("delta.appendOnly") == "true":
            raise OutputError(f"{table.shown} may only be appended to.")

    def final_schema(
        self, target: Target, types: ColumnTypes, columns: Callable[[], KnownColumns]
    ) -> pa.Schema:
        if target.schema is not None:
            return target.schema
        if not types.types and (table := self.open_log()):  # no rows are no reason to change it
            return table.schema
        found = self._new_columns(types.types, columns)
        found |= {key: pa.string() for key in target.files.partition_by if key not in found}
        if not found.keys() - target.files.partition_by:
            raise SchemaError(f"{self.folder.shown} would have no columns. Name some in schema=.")
        for name, kind in found.items():
            try:
                stored = pa.schema(library().Schema.from_arrow(pa.schema({name: kind})).to_arrow())
            except Exception:  # deltalake's are of no one class
                stored = None
            if not stored or fitting.rebuilt(stored.field(0).type) != kind:
                raise SchemaError(f"Delta has no type for {name!r}: {schema.type_name(kind)}.")
        return pa.schema(found)

    def version_of(self, table: DeltaLog, job: str) -> int | None:
        version: int | None = table.table.transaction_version(f"raypipe-{job}")
        return version

    def _record_file(self, number: int) -> Location:
        return self.folder / _RECORDS / f"taken-{number}"

    def stored_record(self, table: DeltaLog) -> bytes | None:
        number = table.table.transaction_version(_TAKEN)
        try:
            return self._record_file(number).read() if number else None
        except FileNotFoundError:
            if (latest := self.open_log()).version == table.version:
                raise
            return self.stored_record(latest)

    def publish(self, table: DeltaLog | None, job: WriteJob, record: bytes | None) -> None:
        deltalake, final = library(), job.driver_state.schema
        keys = job.state.files.partition_by
        if table:
            self._get_ready(table, final, keys)
        # A log has no order but that of these times, which thus keep the rows in theirs.
        times = itertools.count(time.time_ns() // 10**6)
        actions = [self._added(one, final, next(times)) for one in job.driver_state.written]
        if table and self.mode == "overwrite_partitions":
            actions += self._removed(table, [action.partition_values for action in actions])
        before = (table.table.transaction_version(_TAKEN) if table else None) or 0
        after = secrets.randbits(62) + 1 if record else 0 if self.mode == "overwrite" else before
        marks = {f"raypipe-{job.id}": table.table.version() + 1 if table else 0}
        marks |= {_TAKEN: after} if after != before else {}
        properties = deltalake.CommitProperties(
            max_commit_retries=0,
            app_transactions=[deltalake.Transaction(*mark) for mark in marks.items()],
        )
        if record:
            self._record_file(after).write(record)
        job.driver_state.may_be_committed = True
        try:
            self._commit(table, actions, final, list(keys), properties)
        except deltalake.exceptions.DeltaError:
            latest = self.open_log()
            if not latest or latest.version == (table and table.version):
                raise
            if self.version_of(latest, job.id) is None:
                if record:
                    self._record_file(after).remove()
                raise Conflict from None
        if before and before != after:
            with contextlib.suppress(OSError):
                self._record_file(before).remove()

    def _commit(
        self, table: DeltaLog | None, actions: list[Any], final: Any, keys: list[str], how: Any
    ) -> None:
        deltalake = library()
        if table is None:
            uri, options = address(self.folder, self.storage_options)
            deltalake.transaction.create_table_with_add_actions(
                *(uri, deltalake.Schema.from_arrow(final), actions, "error", keys),
                storage_options=options,
                commit_properties=how,
            )
            return
        mode = "overwrite" if self.mode == "overwrite" else "append"
        final = table.table.schema() if final == table.schema else final  # with its comments
        table.table.create_write_transaction(actions, mode, final, keys, commit_properties=how)

    def _get_ready(self, table: DeltaLog, final: pa.Schema, keys: Sequence[str]) -> None:
        self._check_table(table)
        if table.partition_by != keys or (self.mode != "overwrite" and table.schema != final):
            raise OutputError(f"The columns of {table.shown} changed during the run. Run it again.")
        has_local_times = any(field.type == pa.timestamp("us") for field in _fields_in(final))
        if has_local_times and "timestampNtz" not in (table.table.protocol().reader_features or ()):
            # deltalake would change the schema without this, and leave the table unreadable.
            table.table.alter.add_feature(library().TableFeatures.TimestampWithoutTimezone, True)
            raise Conflict

    def _added(self, written: Written, final: pa.Schema, now: int) -> Any:
        texts = hive.parse(written.part.partition)
        keys = {key: _key_text(hive.value(texts[key], final.field(key).type)) for key in texts}
        path = self.folder.relative(written.location.path)
        statistics = _statistics(written.footer, final)
        return library().transaction.AddAction(path, written.part.size, keys, now, True, statistics)

    def _removed(self, table: DeltaLog, partitions: list[dict[str, str | None]]) -> Iterator[Any]:
        replaced, now = {frozenset(keys.items()) for keys in partitions}, time.time_ns() // 10**6
        for file in table.snapshot():
            keys = {key: _key_text(value) for key, value in file.constants.items()}
            if frozenset(keys.items()) in replaced:
                if file.deleted:  # deltalake's way to remove a file cannot name its vector
                    raise OutputError(
                        f"{file.location.shown} has a deletion vector, so its partition cannot "
                        "be replaced. Compact the table first."
                    )
                yield library().transaction.RemoveAction(file.below, True, now, file.size, keys)
