"""Writing rows as the parts of an output, in its staging folder."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raypipe.data import buffers
from raypipe.data import columns as cols
from raypipe.data import keys as keying
from raypipe.data.block import Block
from raypipe.data.origins import Ints
from raypipe.io.column_types import ColumnTypes
from raypipe.io.sink import SinkWriter
from raypipe.io.storage import hive
from raypipe.io.storage.file_format import Encoder
from raypipe.io.storage.files import File, Location, writing
from raypipe.io.storage.parts import NO_COLUMNS, Message, Part
from raypipe.io.storage.remote import Upload
from raypipe.operator.context import Errors, OperatorContext
from raypipe.operator.rows import with_declared_types, with_python_values

if TYPE_CHECKING:
    from raypipe.io.storage.file_sink import FileSink

ROW_GROUP_BYTES = 16 << 20
MOST_FILE_BYTES = 512 << 20  # before compression
_MOST_HELD_BYTES = 64 << 20
_MOST_MIXED_BYTES = 32 << 20
_MOST_OPEN_FILES = 64


class _StagedFile:
    """A part on its way into the staging folder."""

    def __init__(self, write: "FileSink", staging: Location, part: Part, first: Any) -> None:
        self._location, self._part = staging / part.name, part
        self._stream = self._location.create()
        self.content = write.format.open(self._stream, first)

    def close(self) -> Part:
        self.content.close()
        stream = self._stream
        self._part.size = stream.size if isinstance(stream, Upload) else self._location.info().size
        return self._part

    def abandon(self) -> None:
        if isinstance(self._stream, Upload):
            self._stream.discard()
        with contextlib.suppress(Exception):  # such as the full disk that ended the task
            self.content.close()


@dataclass
class _Open:
    """What one partition has waiting, and its open file."""

    part: Part
    held: list[Any] = field(default_factory=list)
    held_bytes: int = 0
    written_bytes: int = 0


def _size_of(table: pa.Table) -> int:
    """`nbytes` is slow, and is needed only where the table may be a slice of large buffers."""
    size: int = table.get_total_buffer_size()
    return size if size < 256 * len(table) < 1 << 20 else table.nbytes


class PartWriter(SinkWriter):
    """Writes one task's rows for one sink. Nothing is visible until the driver commits."""

    is_reusable = True
    _context: OperatorContext

    def __init__(self, write: "FileSink", staging: Location) -> None:
        self._write, self._format, self._staging = write, write.format, staging
        self._open: dict[str, _Open] = {}
        self._files: dict[str, _StagedFile] = {}  # by partition, the longest unused first
        self._encoders: dict[str, Encoder] = defaultdict(self._format.encoder)
        self._parts: list[Part] = []
        self._held_bytes = 0
        # Tables wait to be cut by partition, since each cut of each has a fixed cost.
        self._mixed: list[tuple[pa.Table, Ints]] = []
        self._mixed_bytes = 0
        self._numbers: dict[str, int] = {}  # of the partitions in `_mixed`
        self._last_schema: pa.Schema | None = None
        self._schema = NO_COLUMNS  # of the next part
        self.types = ColumnTypes()

    def write_block(self, block: Block, context: OperatorContext) -> int:
        self._context = context
        with writing(self._write.folder):
            block, folders, which = self._partitioned(
                with_declared_types(block, self._write.types, self._context, self._format.tabular)
            )
            if not len(block):
                return 0
            if self._format.tabular:
                return self._add_table(block, folders, which)
            if which is None:
                return self._add_encoded("", block)
            return sum(self._add_encoded(folders[n], block.take(at)) for n, at in _grouped(which))

    def finish(self) -> Message:
        """Close every file, and give the parts made since the last call."""
        with writing(self._write.folder):
            self._deal()
            for partition in [*self._files, *(p for p in self._open if p not in self._files)]:
                self._close(self._open[partition])
        parts, self._parts = self._parts, []
        return sorted(parts, key=lambda part: part.partition), self.types

    def abandon(self) -> None:
        """Let go of open files, so that removing them frees their space."""
        for file in self._files.values():
            file.abandon()
        self._open, self._files, self._mixed = {}, {}, []

    def _partitioned(self, block: Block) -> tuple[Block, list[str], Ints | None]:
        """The rows that can name a folder, the folders, and which one each row has."""
        names = self._write.partition_by
        if not names:
            return block, [], None

        def folder(*values: Any) -> str:
            return "".join(f"{hive.folder_name(n, value)}/" for n, value in zip(names, values))

        if any(keying.may_be_unusable(block.column(name)) for name in names):
            values, block = self._context.values(block, names)
            _, block = self._context.check(folder, block, *values)
        block = with_python_values(block, names, self._context)
        groups = keying.group(list(map(block.column, names)), len(block))
        order, counts = groups.order(), groups.counts()
        which = np.empty(len(block), np.int64)
        which[order] = np.repeat(np.arange(len(counts)), counts)
        firsts = order[np.cumsum(counts) - counts]
        folders, errors = [], {}
        for key in zip(*(cols.to_list(cols.take(block.column(name), firsts)) for name in names)):
            try:
                folders.append(folder(*key))
            except (TypeError, ValueError) as error:
                errors[len(folders)] = error
                folders.append("")
        if errors:
            is_bad = np.isin(which, list(errors))
            bad: Errors = {row: errors[which[row]] for row in np.flatnonzero(is_bad).tolist()}
            block, which = self._context.reject(block, bad), which[~is_bad]
        return block, folders, which

    def _add_encoded(self, partition: str, block: Block) -> int:
        written = start = 0
        most = self._format.rows_at_once(block, self._context)
        while start < len(block):
            stop = start + min(self._room(partition), most)
            data, kept = self._encoders[partition](block.slice(start, stop), self._context)
            if len(kept):
                self._hold(partition, data, len(kept), len(data))
            written, start = written + len(kept), stop
        return written

    def _add_table(self, block: Block, folders: list[str], which: Ints | None) -> int:
        # A part's rows are typed together, so that fewer parts have to be widened later.
        if which is None and len(block) > (room := self._room("")):
            return sum(self._add_table(rows, [], None) for rows in _cut(block, room, self._most))
        table, kept = self._format.encode(block, self._context)
        if not len(kept):
            return 0
        if table.schema != self._last_schema:
            shown = kept if self._format.typed else Block.from_arrow(table, kept.origins)
            self.types.observe(table.schema, shown)
            self._last_schema = table.schema
            self._schema = self._write.stored_schema(self.types.types)
        if which is None:
            self._hold_table("", table, _size_of(table))
            return len(kept)
        if len(kept) < len(block):
            _, folders, which = self._partitioned(kept)
            assert which is not None
        numbers = [self._numbers.setdefault(folder, len(self._numbers)) for folder in folders]
        self._mixed.append((table, np.array(numbers).take(which)))
        self._mixed_bytes += _size_of(table)
        if self._mixed_bytes >= _MOST_MIXED_BYTES:
            self._deal()
        return len(kept)

    def _deal(self) -> None:
        """Give each partition its rows of the tables that are waiting."""
        if not self._mixed:
            return
        tables, numbers = zip(*self._mixed)
        folders = list(self._numbers)
        self._mixed, self._mixed_bytes, self._numbers = [], 0, {}
        whole = pa.concat_tables(self.types.conform(table, self._schema) for table in tables)
        whole = whole.combine_chunks()
        for number, at in _grouped(np.concatenate(numbers)):
            rows = whole.take(buffers.from_indexes(at))
            self._hold_table(folders[number], rows, rows.get_total_buffer_size())

    @property
    def _most(self) -> int:
        return self._write.rows_per_file or 2**62

    def _room(self, partition: str) -> int:
        state = self._open.get(partition)
        return self._most - (state.part.rows if state else 0)

    def _hold_table(self, partition: str, table: pa.Table, size: int) -> None:
        # A file has one schema, so wider rows start another.
        if partition in self._files and self._open[partition].part.schema != self._schema:
            self._close(self._open[partition])
        start = 0
        while start < len(table):
            rows = min(self._room(partition), len(table) - start)
            self._hold(partition, table.slice(start, rows), rows, size * rows // len(table))
            start += rows

    def _hold(self, partition: str, data: Any, rows: int, size: int) -> None:
        if partition not in self._open:
            self._open[partition] = _Open(Part(self._write.staged_name(), partition))
        state = self._open[partition]
        state.held.append(data)
        state.held_bytes += size
        state.part.rows += rows
        self._held_bytes += size
        if state.part.rows == self._most or state.written_bytes >= MOST_FILE_BYTES:
            self._close(state)
        elif state.held_bytes >= ROW_GROUP_BYTES:
            self._flush(state)
        elif self._held_bytes >= _MOST_HELD_BYTES:
            # Many at once, so that the search for the largest is rare.
            for other in sorted(self._open.values(), key=lambda other: -other.held_bytes):
                if self._held_bytes > _MOST_HELD_BYTES // 2:
                    self._flush(other)

    def _flush(self, state: _Open) -> None:
        if not state.held:
            return
        contents, partition = state.held, state.part.partition
        if self._format.tabular:
            state.part.schema = state.part.schema or self._schema
            contents = [
                pa.concat_tables(self.types.conform(t, state.part.schema) for t in contents)
            ]
        file = self._files.pop(partition, None)
        if file is None:
            if len(self._files) >= _MOST_OPEN_FILES:
                self._close(self._open[next(iter(self._files))])
            file = _StagedFile(self._write, self._staging, state.part, contents[0])
        self._files[partition] = file
        for data in contents:
            self._format.write(file.content, data, self._context)
        self._held_bytes -= state.held_bytes
        state.written_bytes += state.held_bytes
        state.held, state.held_bytes = [], 0

    def _close(self, state: _Open) -> None:
        self._flush(state)
        partition = state.part.partition
        self._parts.append(self._files[partition].close())
        del self._open[partition], self._files[partition]


def _cut(block: Block, first: int, others: int) -> Iterator[Block]:
    yield block.slice(0, first)
    yield from block.slice(first, len(block)).batches(others)


def _grouped(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each number, with the rows that have it."""
    order = np.argsort(numbers, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(numbers.take(order))) + 1):
        yield int(numbers[rows[0]]), rows


def _written(write: "FileSink", staging: Location, part: Part, contents: Iterable[Any]) -> Part:
    file = None
    for data in contents:
        file = file or _StagedFile(write, staging, part, data)
        file.content.write(data)
    assert file is not None
    return file.close()


def empty_part(write: "FileSink", staging: Location, schema: pa.Schema) -> Part:
    """A part with no rows, which tells other tools the columns."""
    schema = schema or NO_COLUMNS
    nothing = pa.Table.from_batches([], schema) if write.format.tabular else b""
    return _written(write, staging, Part(write.staged_name(), "", schema=schema), [nothing])


def widen_part(write: "FileSink", staging: Location, part: Part, types: ColumnTypes) -> Part:
    """Write a part again with the output's final schema."""
    assert part.schema is not None
    target = write.stored_schema(types.types)
    wide = Part(write.staged_name(), part.partition, part.rows, 0, target)
    with writing(write.folder):
        info = (staging / part.name).info()
        narrow = File(staging / part.name, info.size, info.modified, "", info.version)
        tables = write.format.read_back(narrow, {c.name: c.type for c in part.schema})
        return _written(write, staging, wide, (types.conform(table, target) for table in tables))
