"""Writing to a Delta or Iceberg table.

Workers write Parquet files straight into a folder that the job has to itself inside the table.
Readers know only the files that the log names, so the driver's one commit publishes them all.
"""

import contextlib
import random
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from raypipe.data import schema
from raypipe.data.block import Block
from raypipe.data.known import KnownColumns
from raypipe.errors import CheckpointError, OutputError
from raypipe.io.column_types import ColumnTypes
from raypipe.io.formats.parquet import ParquetFormat
from raypipe.io.formats.row_groups import open_parquet
from raypipe.io.sink import SinkWriter, Staged, WriteJob
from raypipe.io.source import Planner
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.files import Location, writing
from raypipe.io.storage.part_writer import PartWriter
from raypipe.io.storage.parts import Message, Part
from raypipe.io.tables import fitting
from raypipe.io.tables.sink import TableSink
from raypipe.io.tables.table_log import DataFile, Snapshot, TableLog
from raypipe.operator.context import OperatorContext

FOLDER_PREFIX = "raypipe-"
_MOST_ATTEMPTS = 30
_ROW_GROUP_ROWS = 1 << 16  # the least that a filter can skip


class Conflict(Exception):
    """Another commit came first, and this one certainly did not happen."""


@dataclass(frozen=True, kw_only=True)
class DataFormat(ParquetFormat):
    # The table's own, with the ids that it knows its fields by, and which of them are required.
    exact: pa.Schema | None = None

    def open(self, stream: Any, first: Any) -> Any:
        file = super().open(stream, _exactly(first, self.exact))
        write = file.write
        file.write = lambda rows: write(_exactly(rows, self.exact), _ROW_GROUP_ROWS)
        return file


def _exactly(rows: pa.Table, exact: pa.Schema | None) -> pa.Table:
    def cast(column: pa.ChunkedArray, kind: pa.DataType) -> Any:
        try:
            return column.cast(kind)
        except pa.ArrowInvalid:  # a required field is null inside a struct that is itself null
            return pa.array(column.to_pylist(), kind)

    if exact is None:
        return rows
    return pa.Table.from_arrays(list(map(cast, rows.columns, exact.types)), schema=exact)


class DataFiles(FileSink):
    """Only says how a `PartWriter` is to write."""

    def staged_name(self) -> str:
        return f"{super().staged_name()}.parquet"


class Target(NamedTuple):
    """All that a worker needs."""

    files: DataFiles
    schema: pa.Schema | None  # None where the rows decide it
    # Makes a block of the table's types ready to be cut by `files.partition_by`.
    with_keys: Callable[[Block, OperatorContext], Block]
    layout: Any = None  # what else of the table must be the same at the commit


class Written(NamedTuple):
    part: Part
    location: Location
    footer: Any


@dataclass
class _Progress:
    types: ColumnTypes = field(default_factory=ColumnTypes)
    schema: pa.Schema | None = None
    written: list[Written] = field(default_factory=list)
    may_be_committed: bool = False


class _Writer(PartWriter):
    def __init__(self, sink: "LogSink", target: Target) -> None:
        super().__init__(target.files, target.files.folder)
        self._sink, self._target = sink, target
        self._names = dict.fromkeys(target.schema.names) if target.schema else {}

    def write_block(self, block: Block, context: OperatorContext) -> int:
        if self._target.schema is None:
            block = fitting.inferred(block, self._sink.types, context)
        else:
            fitting.refuse_other_columns(block.names(), self._names, self._sink.destination())
            block = fitting.fitted(block, self._target.schema, context).select(self._names)
        return super().write_block(self._target.with_keys(block, context), context)


@dataclass(frozen=True, eq=False, kw_only=True)
class LogSink(TableSink):
    """A job's `state` is a `Target`. A table is None while it does not exist."""

    def open_log(self) -> Any:
        raise NotImplementedError

    def data_folder(self, table: Any) -> Location:
        raise NotImplementedError

    def target(self, table: Any, folder: Location) -> Target:
        """Raise if the job cannot write to this table."""
        raise NotImplementedError

    def final_schema(
        self, target: Target, types: ColumnTypes, columns: Callable[[], KnownColumns]
    ) -> pa.Schema:
        return target.schema

    def version_of(self, table: Any, job: str) -> int | None:
        """The version that this job committed."""
        raise NotImplementedError

    def stored_record(self, table: Any) -> bytes | None:
        raise NotImplementedError

    def publish(self, table: Any, job: WriteJob, record: bytes | None) -> None:
        """Commit as the next version after `table`'s, or else raise Conflict."""
        raise NotImplementedError

    def _folder(self, table: Any, job: WriteJob) -> Location:
        # Two replays of one run have the same id, and neither may remove the other's files.
        own = "" if job.has_checkpoint else f"-{uuid.uuid4().hex[:6]}"
        return self.data_folder(table) / f"{FOLDER_PREFIX}{job.id}{own}"

    def begin(self, job: WriteJob) -> Target:
        with self._explained():
            table = self.open_log()
            if not (job.has_checkpoint and self.is_committed(job)):
                self._check_mode(lambda: bool(table and table.snapshot()))
            elif not self._still_holds(table, job.id):
                raise CheckpointError(
                    f"This job has finished, but rows that it wrote to {self.destination()} may "
                    "since have been replaced.\n  To write them again, use another checkpoint."
                )
            self._check_replay(table, job)
            target = self.target(table, self._folder(table, job))
        if target.schema is not None:
            self._check_declared(schema.fields_of(target.schema))
        job.driver_state = _Progress()
        with writing(target.files.folder):
            target.files.folder.ask(target.files.folder.store.make_folder)
        return target

    def _still_holds(self, table: TableLog, job: str) -> bool:
        def own(files: Sequence[DataFile]) -> set[str]:
            return {f.location.path for f in files if f"/{FOLDER_PREFIX}{job}" in f.location.path}

        version = self.version_of(table, job)
        if not (version is not None and (then := table.at(version))):
            return bool(own(table.snapshot()))
        files = own(then.snapshot())
        is_whole = files and files == own(table.snapshot())
        return bool(is_whole) or not isinstance(table.appended(version), str)

    def _check_replay(self, table: TableLog, job: WriteJob) -> None:
        if job.replays and not self._still_holds(table, job.replays):
            raise CheckpointError(
                f"That run cannot be replayed exactly: {self.destination()} no longer holds what "
                "it wrote."
            )

    def local_paths(self, job: WriteJob) -> dict[str, str]:
        folder = job.state.files.folder
        return {folder.path: folder.shown} if folder.is_local else {}

    def writer(self, job: WriteJob) -> SinkWriter:
        return _Writer(self, job.state)

    def prepare(
        self,
        job: WriteJob,
        messages: Sequence[Message],
        planner: Planner,
        columns: Callable[[], KnownColumns],
    ) -> Sequence[Message]:
        progress, files = job.driver_state, job.state.files
        progress.schema = self.final_schema(job.state, progress.types, columns)
        written = [part for some, _ in messages for part in some]
        if job.state.schema is None:
            progress.types.types = schema.fields_of(progress.schema)
            written = files.widened(written, files.folder, progress.types, planner)

        def described(part: Part) -> Written:
            location = files.folder / part.name
            with location.ask(location.store.open) as stream:
                return Written(part, location, open_parquet(stream).metadata)

        with writing(files.folder):
            progress.written = files.folder.each(described, written)
        return messages

    def commit(self, job: WriteJob, messages: Sequence[Message]) -> None:
        with self._explained():
            for attempt in range(_MOST_ATTEMPTS):
                with contextlib.suppress(Conflict):
                    return self._try_commit(job)
                job.driver_state.may_be_committed = False
                time.sleep(random.SystemRandom().uniform(0, min(0.02 * 2**attempt, 2)))
        raise OutputError(f"{self.destination()} cannot be written: others keep committing first.")

    def _try_commit(self, job: WriteJob) -> None:
        table, progress, folder = self.open_log(), job.driver_state, job.state.files.folder
        if table and self.version_of(table, job.id) is not None:
            return
        has_rows = bool((job.taken or self.mode == "error") and table and table.snapshot())
        if job.taken:
            job.taken.check(self._taken(table and self.stored_record(table), has_rows))
        self._check_mode(lambda: has_rows)
        self._check_replay(table, job)
        self._refuse_lost_update(table, job)
        self.publish(table, job, self._to_store(job, has_rows or bool(progress.written)))
        # What is left is from tasks that were lost, and parts that were written again.
        with contextlib.suppress(OSError):
            for name in {*folder.names()} - {one.part.name for one in progress.written}:
                (folder / name).remove()
            if not progress.written:
                folder.remove()

    def _refuse_lost_update(self, table: TableLog | None, job: WriteJob) -> None:
        for one in job.inputs if self.replaces_rows else ():
            read = one.snapshot.log if isinstance(one.snapshot, Snapshot) else None
            if table and read and read.id == table.id:
                self._refuse_loss(one)
                if read.is_latest and read.version != table.version:
                    raise OutputError(
                        f"{self.destination()} is this job's input too, and has changed since it "
                        "was read. Overwriting it would undo that change, so nothing was written."
                    )

    def abort(self, job: WriteJob) -> None:
        if not job.driver_state.may_be_committed and not self.is_committed(job):
            with writing(job.state.files.folder):
                job.state.files.folder.remove()

    def is_committed(self, job: WriteJob) -> bool:
        with self._explained():
            table = self.open_log()
            return table is not None and self.version_of(table, job.id) is not None

    def taken(self) -> bytes | None:
        with self._explained():
            table = self.open_log()
            return table and self._taken(self.stored_record(table), bool(table.snapshot()))

    def staged(self, job: WriteJob) -> Staged:
        with self._explained():
            table = self.open_log()
            if table and self.version_of(table, job.id) is not None:
                return Staged(has_begun_commit=True)
            folder = self.data_folder(table) / f"{FOLDER_PREFIX}{job.id}"
            sizes: Mapping[str, int] = {name: one.size for name, one in folder.files().items()}
        return Staged(holds=lambda m: all(sizes.get(part.name) == part.size for part in m[0]))
