"""The sink for Iceberg tables. Its records are in snapshots' summaries and in properties."""

import base64
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from raypipe.data.block import Block
from raypipe.errors import OutputError
from raypipe.io.sink import WriteJob
from raypipe.io.storage import hive
from raypipe.io.storage.files import Location
from raypipe.io.tables.fitting import rebuilt
from raypipe.io.tables.iceberg_log import Handle, IcebergLog
from raypipe.io.tables.log_sink import Conflict, DataFiles, DataFormat, LogSink, Target, Written
from raypipe.operator.context import OperatorContext

_JOB = "raypipe.job"  # in a summary
_TAKEN = "raypipe.taken"  # the snapshot that stored the record, a colon, and the record
# Snapshots expire, and a checkpoint must still know that its job was committed.
_CHECKPOINTED, _MOST_CHECKPOINTED = "raypipe.checkpointed-jobs", 1000


def _key_name(position: int) -> str:
    return f"\0{position}"  # which no column has


def _key_type(kind: pa.DataType) -> pa.DataType:
    """The type of a partition's value that can name a folder, and is nearest to Iceberg's own."""
    if pa.types.is_temporal(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    return pa.string() if pa.types.is_decimal(kind) else kind


def _key_value(kind: Any, text: str | None) -> Any:
    from pyiceberg.conversions import partition_to_py

    return text if text is None or str(kind) == "string" else partition_to_py(kind, text)


def _with_keys(keys: Sequence[tuple[list[str], Any]], block: Block, _: OperatorContext) -> Block:
    added = {}
    for position, ((name, *inner), transform) in enumerate(keys):
        values = block.column(name)
        for field in inner:
            values = values.flatten()[values.type.get_field_index(field)]
        if transform:  # the only use of pyiceberg in a worker
            values = transform[0].pyarrow_transform(transform[1])(values)
        added[_key_name(position)] = values.cast(_key_type(rebuilt(values.type)))
    return block.with_columns(added)


@dataclass(frozen=True, eq=False, kw_only=True)
class IcebergSink(LogSink):
    kind = "write_iceberg"

    table: Handle

    def destination(self) -> str:
        return self.table.name

    @property
    def identity(self) -> str:
        return f"{self.table.name} {self.table.uuid}"

    def open_log(self) -> Any:
        return IcebergLog.current(self.table)

    def _data_uri(self, table: IcebergLog) -> str:
        return str(table.table.location_provider().data_path).rstrip("/")

    def data_folder(self, table: IcebergLog) -> Location:
        return table.locate(self._data_uri(table))

    def target(self, table: IcebergLog, folder: Location) -> Target:
        from pyiceberg.transforms import IdentityTransform

        columns, keys = table.table.schema(), []
        if table.table.format_version > 2:
            raise OutputError(
                f"{self.table.name} is in Iceberg's format 3, which pyiceberg cannot write."
            )
        for key in table.table.spec().fields:
            source, name = (
                columns.find_field(key.source_id),
                columns.find_column_name(key.source_id),
            )
            path = [name] if name in table.schema.names else name.split(".")
            is_plain = isinstance(key.transform, IdentityTransform)
            keys.append((path, None if is_plain else (key.transform, source.field_type)))
        if self.mode == "overwrite_partitions":
            self._replaced(table, [])
        codec = table.table.properties.get("write.parquet.compression-codec", "zstd")
        codec = "none" if codec == "uncompressed" else codec
        exact = pa.schema(rebuilt(pa.struct(table.schema), keeps_fields=True))
        format = DataFormat(compression=codec, exact=exact)
        names = tuple(map(_key_name, range(len(keys))))
        files = DataFiles(format=format, folder=folder, partition_by=names)
        layout = columns.schema_id, table.table.spec().spec_id
        return Target(files, table.schema, partial(_with_keys, keys), layout)

    def version_of(self, table: IcebergLog, job: str) -> int | None:
        for one in table.table.snapshots():
            if one.summary and one.summary.get(_JOB) == job:
                return int(one.snapshot_id)
        return 0 if job in table.table.properties.get(_CHECKPOINTED, "").split() else None

    def stored_record(self, table: IcebergLog) -> bytes | None:
        if _TAKEN not in table.table.properties:
            return None
        version, _, record = table.table.properties[_TAKEN].partition(":")
        if table.table.snapshot_by_id(int(version)) and not table.at(int(version)):
            return None  # the table was rolled back
        return base64.b64decode(record)

    def publish(self, table: IcebergLog, job: WriteJob, record: bytes | None) -> None:
        from pyiceberg.exceptions import CommitFailedException

        own = table.table
        if (own.schema().schema_id, own.spec().spec_id) != job.state.layout:
            raise OutputError(
                f"The columns of {self.table.name} changed during the run. Run it again."
            )
        # pyiceberg would try again on top of a later snapshot, which nothing here has checked.
        once = own.properties | {"commit.retry.num-retries": "0"}
        own.metadata = own.metadata.model_copy(update={"properties": once})
        transaction = own.transaction()
        version = self._add_snapshot(transaction, table, job)
        if record:
            transaction.set_properties({_TAKEN: f"{version}:{base64.b64encode(record).decode()}"})
        elif self.mode == "overwrite" and _TAKEN in own.properties:
            transaction.remove_properties(_TAKEN)
        if job.has_checkpoint:
            jobs = [*own.properties.get(_CHECKPOINTED, "").split(), job.id]
            transaction.set_properties({_CHECKPOINTED: " ".join(jobs[-_MOST_CHECKPOINTED:])})
        job.driver_state.may_be_committed = True
        try:
            transaction.commit_transaction()
        except CommitFailedException:
            raise Conflict from None
        with contextlib.suppress(Exception):  # the rows are written, whatever the catalog says now
            self.table.given.refresh()

    def _add_snapshot(self, transaction: Any, table: IcebergLog, job: WriteJob) -> int:
        from pyiceberg.expressions import AlwaysTrue

        added = [self._data_file(table, written) for written in job.driver_state.written]
        removed = self._replaced(table, added) if self.replaces_rows else []
        update = transaction.update_snapshot({_JOB: job.id})
        with update.overwrite() if removed else update.fast_append() as snapshot:
            if removed:  # or it looks for them only where partitions are named as columns
                snapshot.delete_by_predicate(AlwaysTrue())
            for entry in removed:
                snapshot.delete_data_file(entry)
            for entry in added:
                snapshot.append_data_file(entry)
        return int(snapshot.snapshot_id)

    def _replaced(self, table: IcebergLog, added: Sequence[Any]) -> list[Any]:
        entries, spec = [file.entry for file in table.snapshot()], table.table.spec()
        if self.mode == "overwrite":
            return entries
        if spec.is_unpartitioned():
            raise OutputError(
                f'mode="overwrite_partitions" needs partitions: {self.table.name} has none.'
            )
        if any(entry.spec_id != spec.spec_id for entry in entries):
            raise OutputError(
                f"{self.table.name} has files from before its partitioning changed, which may "
                "hold rows of any partition. Rewrite them first."
            )
        partitions = {entry.partition for entry in added}
        return [entry for entry in entries if entry.partition in partitions]

    def _data_file(self, table: IcebergLog, written: Written) -> Any:
        from pyiceberg.io import pyarrow as arrow
        from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
        from pyiceberg.typedef import Record

        columns, spec = table.table.schema(), table.table.spec()
        kinds = (key.field_type for key in spec.partition_type(columns).fields)
        values = map(_key_value, kinds, hive.parse(written.part.partition).values())
        statistics = arrow.data_file_statistics_from_parquet_metadata(
            written.footer,
            arrow.compute_statistics_plan(columns, table.table.properties),
            arrow.parquet_path_to_id_mapping(columns),
        )
        below = self.data_folder(table).relative(written.location.path)
        entry = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=f"{self._data_uri(table)}/{below}",
            file_format=FileFormat.PARQUET,
            partition=Record(*values),
            file_size_in_bytes=written.part.size,
            **statistics.to_serialized_dict(),
        )
        entry.spec_id = spec.spec_id
        return entry
