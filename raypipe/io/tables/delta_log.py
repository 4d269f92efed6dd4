"""A Delta table's log, through deltalake, and the source that reads the table."""

import contextlib
import datetime
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import fs as pafs

from raypipe.data.bounds import Bounds
from raypipe.data.origins import Ints
from raypipe.errors import SourceError
from raypipe.io.formats import footer_bounds
from raypipe.io.storage.files import Location, locate
from raypipe.io.tables import projection
from raypipe.io.tables.hidden import Hidden
from raypipe.io.tables.table_log import DataFile, Layout, Snapshot, TableLog, short_digest
from raypipe.io.tables.table_source import TableSource
from raypipe.support.extras import require

_KNOWN_READER_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
}
# Arrow's options for S3, by deltalake's names for them.
_S3_OPTIONS = {
    "access_key_id": "access_key",
    "secret_access_key": "secret_key",
    "session_token": "session_token",
    "region": "region",
    "endpoint_url": "endpoint_override",
    "endpoint": "endpoint_override",
}
_UNCUT_CHARACTERS = 31  # Spark cuts the texts in its statistics at 32

Options = Hidden[Mapping[str, str]] | None


def library(what: str = "A Delta table") -> Any:
    return require("deltalake", "delta", what)


def locate_table(
    what: str, path: Any, filesystem: Any, options: Mapping[str, str] | None
) -> tuple[Location, Options]:
    """Arrow reads and writes the data files, so on S3 it is given the same options."""
    library(what)
    if not options:
        return locate(path, filesystem), None
    if filesystem is None and str(path).startswith(("s3://", "s3a://")):
        given = {key.lower().removeprefix("aws_"): value for key, value in options.items()}
        own = {name: given[key] for key, name in _S3_OPTIONS.items() if key in given}
        filesystem = pafs.S3FileSystem(**own)
    return locate(path, filesystem), Hidden(dict(options))


def address(folder: Location, given: Options) -> tuple[str, dict[str, str]]:
    """The URI and the storage options by which deltalake reaches the same folder."""
    uri, options = folder.path if folder.is_local else folder.shown, {}
    if isinstance(folder.filesystem, pafs.S3FileSystem):
        uri, own = f"s3://{folder.path}", dict(folder.filesystem.__reduce__()[1][0])
        if endpoint := own["endpoint_override"]:
            own["endpoint_override"] = f"{own['scheme']}://" * ("://" not in endpoint) + endpoint
            options["aws_allow_http"] = "true"
        options |= {f"aws_{key}": own[name] for key, name in _S3_OPTIONS.items() if own.get(name)}
    elif not folder.is_local and "://" not in uri:
        raise SourceError(f"A Delta table on this file system is named by a URI, not {uri!r}.")
    return uri, dict(given.value) if given else options


def _stored_name(field: pa.Field) -> str:
    name: bytes = (field.metadata or {}).get(b"delta.columnMapping.physicalName", b"")
    return name.decode() or str(field.name)


def _find(by_id: bool, field: pa.Field, stored: Sequence[pa.Field]) -> int | None:
    if by_id:
        return projection.with_id(field.metadata[b"delta.columnMapping.id"], stored)
    name = _stored_name(field).lower()  # Delta's names ignore case
    return projection.with_name([one.name for one in stored if one.name.lower() == name], stored)


def _positions(deleted: bytes) -> Ints:
    return np.flatnonzero(np.unpackbits(np.frombuffer(deleted, np.uint8)))


class DeltaLog(TableLog):
    def __init__(self, folder: Location, options: Options, version: int | None = None) -> None:
        self.folder, self.shown, self._options = folder, folder.shown, options
        uri, storage = address(folder, options)
        self.table = library().DeltaTable(uri, version, storage)
        metadata = self.table.metadata()
        self.id, self.version, self.is_latest = metadata.id, self.table.version(), version is None
        self.partition_by = tuple(metadata.partition_columns)
        self.settings: dict[str, str] = metadata.configuration
        self.schema = pa.schema(self.table.schema().to_arrow())

    @classmethod
    def open(cls, folder: Location, options: Options, version: int | None = None) -> Any:
        """None where there is no table."""
        if not (folder / "_delta_log").names():
            return None
        with contextlib.suppress(library().exceptions.TableNotFoundError):
            return cls(folder, options, version)

    def at(self, version: int | None) -> TableLog | None:
        has_expired = not (self.folder / "_delta_log" / f"{version:020}.json").exists()
        try:
            return DeltaLog(self.folder, self._options, version)
        except library().exceptions.DeltaError:
            if has_expired:
                return None
            raise

    def compactions(self, since: int | None) -> Sequence[tuple[int | None, int]]:
        assert since is not None and self.version is not None
        commits = self.table.history(self.version - since) if self.version > since else ()
        versions = sorted(c["version"] for c in commits if c.get("operation") == "OPTIMIZE")
        return [(version - 1, version) for version in versions if since < version <= self.version]

    @functools.cached_property
    def _actions(self) -> pa.Table:
        """A row for each file, the oldest first."""
        actions = pa.table(self.table.get_add_actions())
        return actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])

    def _by_column(self, facts: str) -> dict[str, pa.ChunkedArray]:
        if facts not in self._actions.schema.names:
            return {}
        column = self._actions[facts]
        return dict(zip((field.name for field in column.type), column.flatten()))

    def _deleted(self) -> dict[str, Any]:
        """For each file with a deletion vector, by name, which of its rows are deleted."""
        if not any(c.null_count < len(c) for c in self._by_column("deletion_vector").values()):
            return {}
        root = unquote(self.table.table_uri).rstrip("/") + "/"
        return {
            unquote(path.as_py()).removeprefix(root): ~kept.values.to_numpy(False)
            for batch in pa.RecordBatchReader.from_stream(self.table.deletion_vectors())
            for path, kept in zip(batch["filepath"], batch["selection_vector"])
        }

    def snapshot(self) -> Snapshot:
        features = set(self.table.protocol().reader_features or ()) - _KNOWN_READER_FEATURES
        if '"type":"variant"' not in self.table.schema().to_json():
            features -= {"variantType", "variantType-preview"}  # which only allow such columns
        if features:
            raise SourceError(f"{self.shown} uses {min(features)}, which raypipe cannot read.")
        deleted, stored = self._deleted(), self._by_column("partition")
        keys = {
            name: stored[name if name in stored else _stored_name(self.schema.field(name))]
            for name in self.partition_by
        }
        files = []
        facts = (self._actions[name].to_pylist() for name in ("path", "size_bytes", "num_records"))
        for index, (path, size, rows) in enumerate(zip(*facts)):
            if "://" in path or path.startswith(("/", "file:")):
                raise SourceError(f"{self.shown} has files outside its folder, as a clone does.")
            name = unquote(path)
            file = DataFile(self.folder / name, size, 0, name, rows=rows, entry=(self, index))
            file.constants = {key: values[index] for key, values in keys.items()}
            if (mask := deleted.pop(name, None)) is not None:
                packed = np.packbits(mask).tobytes()
                file.deleted = functools.partial(_positions, packed)
                file.modified = short_digest(packed)
                file.rows = rows and rows - int(mask.sum())
            files.append(file)
        if deleted:
            raise SourceError(f"{self.shown} has deleted rows in an unknown file, {min(deleted)}.")
        find = functools.partial(_find, self.settings.get("delta.columnMapping.mode") == "id")
        return Snapshot(files, Layout(self.schema, find, self._with_nulls(keys)), self)

    def _with_nulls(self, keys: Mapping[str, pa.ChunkedArray]) -> frozenset[str]:
        counts = self._by_column("null_count")
        found = {name for name, values in keys.items() if values.null_count}
        for field in self.schema:
            column = counts.get(_stored_name(field))
            if column is not None and not column.type.num_fields and any(column.to_pylist()):
                found.add(field.name)
        return frozenset(found)

    @functools.cached_property
    def _statistics(self) -> list[dict[str, pa.ChunkedArray]]:
        return [self._by_column(facts) for facts in ("min", "max")]

    def bounds(self, file: DataFile, column: pa.Field) -> Bounds | None:
        name, (own, index) = _stored_name(column), file.entry  # which may be an earlier version
        if any(name not in ends for ends in own._statistics):
            return None

        def ends() -> tuple[Any, Any] | None:
            low, high = (found[name][index].as_py() for found in own._statistics)
            if isinstance(high, datetime.datetime):  # which the log cuts at milliseconds
                high += datetime.timedelta(milliseconds=1)
            elif isinstance(high, str) and len(high) > _UNCUT_CHARACTERS:
                high = high[:_UNCUT_CHARACTERS] + "\U0010ffff"
            return None if low is None or high is None else (low, high)

        return footer_bounds.bounds_from(column.type, ends)


@dataclass(frozen=True, eq=False, kw_only=True)
class DeltaSource(TableSource):
    kind = "read_delta"

    version: int | None = None
    storage_options: Options = None

    def open_log(self) -> TableLog:
        table: DeltaLog | None = DeltaLog.open(
            self.locations[0], self.storage_options, self.version
        )
        if table is None:
            raise SourceError(f"There is no Delta table at {self.locations[0].shown}.")
        return table
