"""An Iceberg table's snapshots, through pyiceberg, and the source that reads the table."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import fs as pafs

from raypipe.data.bounds import Bounds
from raypipe.data.origins import Ints
from raypipe.errors import GraphError, SourceError
from raypipe.failures.records import redact
from raypipe.io.formats import footer_bounds
from raypipe.io.storage.files import Location
from raypipe.io.tables import projection
from raypipe.io.tables.fitting import rebuilt
from raypipe.io.tables.projection import FIELD_ID
from raypipe.io.tables.table_log import DataFile, Layout, Snapshot, TableLog, short_digest
from raypipe.io.tables.table_source import TableSource
from raypipe.support.extras import require


@dataclass(init=False, eq=False)
class Handle:
    """A pyiceberg table. A copy in another process finds it again through its catalog's settings.

    Those hold secrets, so they are no fields, which a checkpoint would compare.
    """

    name: str
    uuid: str

    def __init__(self, table: Any, what: str) -> None:
        library = require("pyiceberg.table", "iceberg", what)
        if not isinstance(table, library.Table):
            raise GraphError(
                f"{what} takes a pyiceberg Table, as from catalog.load_table(), not {table!r:.80}."
            )
        self.given, self._identifier, catalog = table, table.name(), table.catalog
        self.name, self.uuid = ".".join(self._identifier), str(table.metadata.table_uuid)
        self._static = isinstance(table, library.StaticTable) and table.metadata_location
        self._settings = dict(table.io.properties if self._static else catalog.properties)
        self._catalog = f"{type(catalog).__module__}:{type(catalog).__name__}", catalog.name

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"given": None}

    def latest(self) -> Any:
        """A new copy of the table, as its catalog has it now."""
        from pyiceberg.table import StaticTable

        if self._static:
            return StaticTable.from_metadata(self._static, self._settings)
        kind, name = self._catalog
        catalog = self.given.catalog if self.given else resolve_name(kind)(name, **self._settings)
        fresh = catalog.load_table(self._identifier)
        if str(fresh.metadata.table_uuid) != self.uuid:
            raise ValueError("it was dropped, and another table now has its name")
        return fresh


def _find(
    names: Mapping[bytes, Sequence[str]], field: pa.Field, stored: Sequence[pa.Field]
) -> int | None:
    """Files that were added to the table as they were have no ids, and are mapped by name."""
    if any(FIELD_ID in (one.metadata or ()) for one in stored):
        return projection.with_id(field.metadata[FIELD_ID], stored)
    if not names:
        raise ValueError("its columns have no ids, and its table has no mapping of their names")
    return projection.with_name(names.get(field.metadata[FIELD_ID], ()), stored)


def _mapped_names(fields: Any) -> Iterator[tuple[bytes, list[str]]]:
    for field in fields or ():
        yield str(field.field_id).encode(), field.names
        yield from _mapped_names(field.fields)


def _positions(delete_files: Sequence[Location], path: str) -> Ints:
    import pyarrow.parquet as pq

    found = []
    for location in delete_files:
        with location.ask(location.store.open) as stream:
            rows = pq.read_table(stream, columns=["pos"], filters=[("file_path", "=", path)])
        found.append(rows["pos"].to_numpy())
    return np.unique(np.concatenate(found))


def _scalar(value: Any, kind: pa.DataType) -> pa.Scalar:
    """From Iceberg's own form, in which dates and times are numbers."""
    return pa.array([value], rebuilt(kind))[0]


class IcebergLog(TableLog):
    def __init__(self, table: Any, version: int | None, is_latest: bool = False) -> None:
        from pyiceberg.io.pyarrow import PyArrowFileIO, schema_to_pyarrow

        self.table, self.version, self.is_latest = table, version, is_latest
        self.shown, self.id = ".".join(table.name()), str(table.metadata.table_uuid)
        self._io = PyArrowFileIO(table.io.properties)
        self.folder = self.locate(table.location())
        self._columns = table.scan(snapshot_id=None if is_latest else version).projection()
        self.schema = schema_to_pyarrow(self._columns)

    @classmethod
    def current(cls, table: Handle) -> "IcebergLog":
        fresh = table.latest()
        return cls(fresh, fresh.metadata.current_snapshot_id, is_latest=True)

    def locate(self, uri: str) -> Location:
        scheme, host, path = self._io.parse_location(uri, self._io.properties)
        filesystem = pafs.LocalFileSystem() if scheme == "file" else None
        return Location(filesystem or self._io.fs_by_scheme(scheme, host), path, redact(uri))

    def history(self) -> list[Any]:
        """This snapshot and those that led to it, as far back as they are kept."""
        from pyiceberg.table.snapshots import ancestors_of

        return list(ancestors_of(self.table.snapshot_by_id(self.version), self.table.metadata))

    def at(self, version: int | None) -> TableLog | None:
        is_kept = version is None or any(one.snapshot_id == version for one in self.history())
        return IcebergLog(self.table, version, self.is_latest) if is_kept else None

    def compactions(self, since: int | None) -> Sequence[tuple[int | None, int]]:
        found = []
        for one in self.history() if since is not None else ():
            if one.snapshot_id == since:
                break
            if one.summary and one.summary.operation.value == "replace":
                found.append((one.parent_snapshot_id, one.snapshot_id))
        return [two for two in reversed(found) if self.at(two[0])]

    @functools.cached_property
    def _files(self) -> list[DataFile]:
        from pyiceberg.table import ManifestGroupPlanner

        if self.version is None:
            return []
        manifests = self.table.snapshot_by_id(self.version).manifests(self.table.io)
        planner = ManifestGroupPlanner(self.table.metadata, self.table.io)
        return list(map(self._file, planner.plan_files(manifests[::-1])))  # the oldest first

    def snapshot(self) -> Snapshot:
        for field_id in self._columns.field_ids:
            if (field := self._columns.find_field(field_id)).initial_default is not None:
                raise SourceError(f"{self.shown} has a default for {field.name!r} in older files.")
        with_nulls = {
            name for f in self._files for name, v in f.constants.items() if not v.is_valid
        }
        for field in self._columns.fields:
            counts = (file.entry.null_value_counts or {} for file in self._files)
            if field.field_type.is_primitive and any(one.get(field.field_id) for one in counts):
                with_nulls.add(field.name)
        find = functools.partial(_find, dict(_mapped_names(self.table.name_mapping())))
        return Snapshot(self._files, Layout(self.schema, find, frozenset(with_nulls)), self)

    def _file(self, task: Any) -> DataFile:
        from pyiceberg.transforms import IdentityTransform

        entry, deletes = task.file, sorted(one.file_path for one in task.delete_files)
        for one in (entry, *task.delete_files):
            if one.file_format.name != "PARQUET":
                raise SourceError(
                    f"{self.shown} has {one.file_format.name} files, and only Parquet can be read."
                )
        location = self.locate(entry.file_path)
        file = DataFile(location, entry.file_size_in_bytes, 0, location.name, entry=entry)
        own = {field.field_id: field.name for field in self._columns.fields}
        file.constants = {
            name: _scalar(entry.partition[at], self.schema.field(name).type)
            for at, key in enumerate(self.table.specs()[entry.spec_id].fields)
            if isinstance(key.transform, IdentityTransform) and (name := own.get(key.source_id))
        }
        if deletes:
            locations = list(map(self.locate, deletes))
            file.deleted = functools.partial(_positions, locations, entry.file_path)
            file.modified = short_digest(" ".join(deletes).encode())
        else:
            file.rows = entry.record_count
        return file

    def bounds(self, file: DataFile, column: pa.Field) -> Bounds | None:
        from pyiceberg.conversions import from_bytes

        field = self._columns.find_field(int(column.metadata[FIELD_ID]))

        def ends() -> tuple[Any, Any] | None:
            sides = file.entry.lower_bounds or {}, file.entry.upper_bounds or {}
            if any(field.field_id not in side for side in sides):
                return None
            low, high = (from_bytes(field.field_type, side[field.field_id]) for side in sides)
            return _scalar(low, column.type).as_py(), _scalar(high, column.type).as_py()

        return footer_bounds.bounds_from(column.type, ends)


@dataclass(frozen=True, eq=False, kw_only=True)
class IcebergSource(TableSource):
    kind = "read_iceberg"

    table: Handle
    snapshot_id: int | None = None

    def label(self) -> str:
        return self.table.name

    def open_log(self) -> TableLog:
        if self.snapshot_id is None:
            return IcebergLog.current(self.table)
        return IcebergLog(self.table.latest(), self.snapshot_id)
