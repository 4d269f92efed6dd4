"""Reading one version of a Delta or Iceberg table. Only the driver reads its log."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.bounds import Bounds
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.data.origins import Ints
from raypipe.errors import SourceError
from raypipe.io.formats import footer_bounds
from raypipe.io.formats.parquet import opened, row_groups_of, skipper
from raypipe.io.formats.row_groups import Reader, RowGroup
from raypipe.io.source import InputSplit, Planner, Scan
from raypipe.io.storage.file_source import FileSource, byte_ranges, file_of, file_split
from raypipe.io.storage.files import File
from raypipe.io.tables.fitting import rebuilt
from raypipe.io.tables.projection import projected
from raypipe.io.tables.table_log import DataFile, Layout, Snapshot, TableLog, explained
from raypipe.operator.context import OperatorContext


class _Detail(NamedTuple):
    layout: Layout
    constants: Mapping[str, pa.Scalar] = {}
    deleted: Callable[[], Ints] | None = None
    ruled_out: int | None = None  # its rows, if the log shows that the filter drops them all


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSource(FileSource):
    """A row's line is its position in its data file, where deleted rows keep their places."""

    projects = True
    prunes = True

    def open_log(self) -> TableLog:
        raise NotImplementedError

    def _explained(self) -> Any:
        return explained(f"{self.kind} cannot read {self.label()}", SourceError)

    def snapshot(self, log: Callable[..., None]) -> Snapshot:  # type: ignore[override]
        with self._explained():
            table = self.open_log()
            log("table opened", table=table.shown, version=table.version)
            return table.snapshot()

    def versions(self, snapshot: Any) -> dict[str, Any]:
        columns = str(rebuilt(pa.struct(snapshot.layout.schema)))
        return super().versions(snapshot) | {
            f"the columns of {snapshot.log.folder.identity}": columns
        }

    def narrowed(self, snapshot: Any, inputs: Collection[str]) -> Any:
        return snapshot.of(super().narrowed(snapshot, inputs))

    def since(self, snapshot: Any, taken: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """A table's entry has its version and its latest files, each of which has an entry too.

        One of those files that lacks its own entry was a bad file, and is read again.
        """
        table: TableLog = snapshot.log
        name, new = f"table {table.folder.identity}", list(snapshot)
        if name in taken:
            table_id, version, latest = taken[name]
            unread = {one for one in latest if one not in taken}
            if (table_id, version) == (table.id, table.version) and not unread:
                return snapshot.of([]), {}
            with self._explained():
                found = table.appended(version) if table_id == table.id else "it was made anew"
            again = self.narrowed(snapshot, unread) if unread else []
            if len(again) < len(unread):
                found = f"{min(unread)} could not be read, and is no longer one of its files"
            if isinstance(found, str):
                raise SourceError(
                    f"{table.shown} cannot be followed, as {found} since this output last took "
                    "from it.\n  Write to a new output, or without incremental=True."
                )
            new = [*again, *found]
        names = [file.location.identity for file in new]
        return snapshot.of(new), dict.fromkeys(names, 0) | {name: [table.id, table.version, names]}

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        snapshot: Snapshot = scan.snapshot
        if not snapshot:  # which still has columns
            nothing = File(snapshot.log.folder, 0, None)
            return [file_split(nothing, records=0, detail=_Detail(snapshot.layout))]
        splits = []
        for file in snapshot:
            skips = file.rows is not None and self._rules_out(snapshot, file)
            for a, b in byte_ranges(file, scan.planner):
                ruled_out = (0 if a else file.rows) if skips else None
                detail = _Detail(snapshot.layout, file.constants, file.deleted, ruled_out)
                # With a version, a checkpoint also compares their order, which is the log's.
                splits.append(file_split(file, b - a, a, b, detail=detail, version=0))
        return splits

    def _rules_out(self, snapshot: Snapshot, file: DataFile) -> bool:
        def bounds(name: str) -> Bounds | None:
            if name in file.constants:
                return footer_bounds.folder_bounds(file.constants).get(name)
            is_stored = name in snapshot.layout.schema.names
            return (
                snapshot.log.bounds(file, snapshot.layout.schema.field(name)) if is_stored else None
            )

        return bool(self.filters and self.condition._rules_out(bounds))

    def _fields(self, layout: Layout) -> list[pa.Field]:
        return [one for one in layout.schema if self.wanted is None or one.name in self.wanted]

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        if not splits:
            return {}
        layout = splits[0].detail.layout
        return {
            field.name: KnownColumn(rebuilt(field.type), field.name in layout.with_nulls)
            for field in self._fields(layout)
        }

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        detail: _Detail = split.detail
        file, fields = file_of(split), self._fields(detail.layout)
        skip = skipper([field.name for field in fields], context)
        if detail.ruled_out is not None:
            yield Chunk(detail.ruled_out, skip)
            return
        if not file.location.is_local:  # where reads are checked against the store's own time
            file = replace(file, modified=file.location.info().modified)
        with opened(file) as (source, parquet):
            reading = _Reading(split, fields, source, parquet)
            groups = row_groups_of(split, parquet.metadata)
            left = total = sum(rows for _, _, rows in groups)
            for index, first, rows in groups:
                if self.filters and self.condition._rules_out(reading.bounds(index)):
                    left -= rows
                    load = functools.partial(reading.skip, skip, first)
                    yield Chunk(rows, load, 1 - left / max(total, 1))
                    continue
                group = RowGroup(reading.reader, index)
                for offset in range(0, rows, group.batch_rows):
                    count = min(group.batch_rows, rows - offset)
                    left -= count
                    load = functools.partial(reading.load, group, first, offset)
                    yield Chunk(count, load, 1 - left / total)


class _Reading:
    """An open data file."""

    def __init__(self, split: InputSplit, fields: list[pa.Field], source: Any, file: Any) -> None:
        self._number, self._fields = split.number, fields
        self._detail: _Detail = split.detail
        stored = list(file.schema_arrow)
        found = ((field.name, self._detail.layout.find(field, stored)) for field in fields)
        self._stored = {name: stored[at] for name, at in found if at is not None}
        self.reader = Reader(source, file, [field.name for field in self._stored.values()])
        self._deleted = self._detail.deleted() if self._detail.deleted else np.zeros(0, np.int64)

    def _deleted_among(self, first: int, count: int) -> Ints:
        start, stop = self._deleted.searchsorted([first, first + count])
        return self._deleted[start:stop] - first

    def skip(self, skip: Callable[[int, int], Block], first: int, start: int, stop: int) -> Block:
        return skip(start, stop - len(self._deleted_among(first + start, stop - start)))

    def bounds(self, index: int) -> Callable[[str], Bounds | None]:
        group = self.reader.file.metadata.row_group(index)
        leaves = {name: leaf for leaf, name in self.reader.leaves.items()}

        def of(name: str) -> Bounds | None:
            stored = self._stored.get(name)
            if stored is None or name in self._detail.constants:
                return footer_bounds.folder_bounds(self._detail.constants).get(name)
            chunk = group.column(leaves[stored.name])
            is_same = rebuilt(stored.type) == rebuilt(self._detail.layout.schema.field(name).type)
            if is_same and chunk.physical_type != "INT96":
                return footer_bounds.bounds_of(chunk, stored.type, group.num_rows)
            return None

        return of

    def load(self, group: RowGroup, first: int, offset: int, start: int, stop: int) -> Block:
        offset, count = offset + start, stop - start
        read = group.read(offset, orig.span(self._number, first + offset, count))
        columns = {}
        for field in self._fields:
            if field.name in self._detail.constants:
                columns[field.name] = pa.repeat(self._detail.constants[field.name], count)
            elif stored := self._stored.get(field.name):
                array, find = read.column(stored.name), self._detail.layout.find
                columns[field.name] = projected(array, stored.type, field.type, find)
            else:
                columns[field.name] = pa.nulls(count, rebuilt(field.type))
        is_live = np.ones(count, bool)
        is_live[self._deleted_among(first + offset, count)] = False
        return Block(columns, read.origins).keep(is_live)
