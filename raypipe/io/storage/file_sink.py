"""The sink that writes a folder of files."""

import copy
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from raypipe.data.known import OTHERS, KnownColumns
from raypipe.errors import CheckpointError, SchemaError, shortlist
from raypipe.io.column_types import ColumnTypes
from raypipe.io.sink import Sink, SinkWriter, Staged, WriteJob
from raypipe.io.source import Planner
from raypipe.io.storage import manifest, part_writer, parts
from raypipe.io.storage.commit import FileCommitter
from raypipe.io.storage.file_format import Format
from raypipe.io.storage.file_source import is_inside_input
from raypipe.io.storage.files import Location, writing
from raypipe.io.storage.parts import NO_COLUMNS, Message
from raypipe.operator.operation import Operation


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSink(Operation, Sink):
    """A job's `state` is its staging folder, and its `driver_state` a `FileCommitter`."""

    format: Format
    folder: Location
    mode: str = "error"
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    partition_by: tuple[str, ...] = ()
    rows_per_file: int | None = None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"write_{self.format.name}"

    def label(self) -> str:
        return self.folder.shown.rstrip("/").rpartition("/")[2]

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        return self.partition_by

    def staged_name(self) -> str:
        return uuid.uuid4().hex

    def widened(
        self, written: list[parts.Part], staging: Location, types: ColumnTypes, planner: Planner
    ) -> list[parts.Part]:
        """The parts, with those written again whose schema is not the final one."""
        schema = self.stored_schema(types.types)
        calls = [(self, staging, part, types) for part in written if part.schema != schema]
        wide = iter(planner.map(part_writer.widen_part, calls))
        return [part if part.schema == schema else next(wide) for part in written]

    def stored_schema(self, types: Mapping[str, pa.DataType]) -> pa.Schema:
        """The schema of a part: a typed format keeps partition columns in folder names alone."""
        in_folders = self.partition_by if self.format.typed else ()
        stored = {name: kind for name, kind in types.items() if name not in in_folders}
        return pa.schema(stored) if stored else NO_COLUMNS

    @property
    def keeps_output(self) -> bool:
        """Whether it adds to the output that is there, whose layout and types then hold."""
        return self.mode in ("append", "overwrite_partitions")

    @property
    def replaces_rows(self) -> bool:
        return self.mode in ("overwrite", "overwrite_partitions")

    @property
    def takes_columns(self) -> bool:
        return self.format.tabular

    @property
    def groups_rows(self) -> bool:
        return bool(self.partition_by)

    @property
    def only_reads_rows(self) -> bool:
        return not self.types and self.format.name != "with"

    def destination(self) -> str:
        return self.folder.shown

    @property
    def identity(self) -> str:
        return self.folder.identity

    def local_paths(self, job: WriteJob) -> dict[str, str]:
        return {job.state.path: job.state.shown} if self.folder.is_local else {}

    def appending(self) -> Sink:
        return replace(self, mode="append")

    def taken(self) -> bytes | None:
        return FileCommitter(self, "").taken()

    def begin(self, job: WriteJob) -> Location:
        committer = job.driver_state = FileCommitter(self, job.id)
        committer.is_inside_input = is_inside_input(self.folder, job.sources)
        is_committed = job.has_checkpoint and committer.is_committed()
        committer.begin(keep=job.has_checkpoint, check=not is_committed)
        return committer.staging

    def writer(self, job: WriteJob) -> SinkWriter:
        return part_writer.PartWriter(self, job.state)

    def reset(self, job: WriteJob) -> None:
        job.driver_state.types = copy.deepcopy(job.driver_state.first_types)

    def receive(self, job: WriteJob, message: Message) -> int:
        written, types = message
        job.driver_state.types.merge(types)
        return sum(part.size for part in written)

    def prepare(
        self,
        job: WriteJob,
        messages: Sequence[Message],
        planner: Planner,
        columns: Callable[[], KnownColumns],
    ) -> Sequence[Message]:
        """Rewrite the parts whose schema is not the final one, or find an empty output's."""
        types: ColumnTypes = job.driver_state.types
        written = [part for some, _ in messages for part in some]
        if self.format.tabular and written:
            schema = self.stored_schema(types.types)
            job.driver_state.refuse_new_columns()
            if schema == NO_COLUMNS:
                raise SchemaError(f"{job.step} has no column to write, apart from partition_by.")
            written = self.widened(written, job.state, types, planner)
        elif self.format.tabular and not types.types:
            known = {n: c.type or pa.null() for n, c in columns().items() if n != OTHERS}
            keys = {name: pa.null() for name in self.partition_by if name not in known}
            types.types = known | keys | dict(self.types)
        return [(written, types)]

    def commit(self, job: WriteJob, messages: Sequence[Message]) -> None:
        job.driver_state.commit([part for some, _ in messages for part in some], job)
        job.driver_state.remove_staging()

    def abort(self, job: WriteJob) -> None:
        job.driver_state.remove_staging()

    def is_committed(self, job: WriteJob) -> bool:
        return self.committed_by(job) is not None

    def committed_by(self, job: WriteJob) -> str | None:
        return FileCommitter(self, job.id).committed_by()

    def staged(self, job: WriteJob) -> Staged:
        def is_ours(name: str) -> bool:
            return manifest.job_of(name) == job.id

        committer = FileCommitter(self, job.id)
        with writing(self.folder):
            is_committed, is_kept = committer.is_committed(), committer.was_staged()
            waiting = committer.staging.files()
            present = committer.folder.files() if waiting or is_committed else {}
            listed = manifest.read(committer.folder) if is_committed else None
        own = filter(is_ours, listed.files if listed else ())
        if missing := [name for name in own if name not in present]:
            raise CheckpointError(
                f"This job has finished, but parts that it wrote to {self.folder.shown} are "
                f"gone: {shortlist(missing, 3)}.\n  Remove that folder to write it again."
            )
        # A commit that was cut off has moved some parts, and checks the rest itself.
        if is_committed or any(map(is_ours, [*waiting, *present])):
            return Staged(is_kept, has_begun_commit=True)
        sizes = {name: entry.size for name, entry in waiting.items()}
        return Staged(is_kept, holds=lambda m: all(sizes.get(p.name) == p.size for p in m[0]))

    def encode_message(self, message: Message) -> bytes:
        return parts.encode(message)

    def decode_message(self, data: bytes) -> Message:
        return parts.decode(data)
