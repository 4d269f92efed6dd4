"""Writing rows as the parts of an output, in its staging folder."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.core import columns as cols
from raypipe.core import declared
from raypipe.core import keys as keying
from raypipe.core.block import Block
from raypipe.core.step import Loop
from raypipe.io import hive
from raypipe.io.column_types import ColumnTypes
from raypipe.io.files import Location
from raypipe.io.sink import NO_COLUMNS, Part, Write, writing

ROW_GROUP_BYTES = 16 << 20
MOST_FILE_BYTES = 512 << 20  # before compression
_MOST_HELD_BYTES = 64 << 20
_MOST_OPEN_FILES = 64


@dataclass
class _Open:
    """What one partition has waiting, and its open file."""

    part: Part
    held: list[Any] = field(default_factory=list)
    held_bytes: int = 0
    rows: int = 0
    written_bytes: int = 0
    file: Any = None


def _size_of(table: pa.Table) -> int:
    """`nbytes` is slow, and is needed only where the table may be a slice of large buffers."""
    size: int = table.get_total_buffer_size()
    return size if size < 256 * len(table) < 1 << 20 else table.nbytes


class PartWriter:
    """Writes one task's rows for one sink. Nothing is visible until the driver commits."""

    def __init__(self, write: Write, staging: Location, loop: Loop) -> None:
        self._write, self._format, self._staging, self._loop = write, write.format, staging, loop
        self._open: dict[str, _Open] = {}
        self._parts: list[Part] = []
        self._held_bytes = 0
        self._last_schema: pa.Schema | None = None
        self._schema = NO_COLUMNS  # of the next part
        self.types = ColumnTypes()

    def add(self, block: Block) -> int:
        """Take some rows, and say how many of them could be written."""
        written = 0
        with writing(self._write.folder):
            for partition, rows in self._partitions(self._fitted(block)):
                while len(rows):
                    state = self._open.get(partition) or self._start(partition)
                    room = (self._write.rows_per_file or 2**62) - state.rows
                    room = room if self._format.tabular else min(room, 1024)
                    written += self._hold(state, rows.slice(0, room))
                    rows = rows.slice(min(room, len(rows)), len(rows))
        return written

    def finish(self) -> list[Part]:
        """Close every file, and give the parts made since the last call."""
        with writing(self._write.folder):
            for state in list(self._open.values()):
                self._close(state)
        parts, self._parts = self._parts, []
        return parts

    def abandon(self) -> None:
        """Let go of open files, so that removing them frees their space."""
        for state in self._open.values():
            with contextlib.suppress(Exception):  # such as the full disk that ended the task
                state.file.close()
        self._open = {}

    def _fitted(self, block: Block) -> Block:
        for name, kind in self._write.types.items():
            column = cols.exact(block.column(name))
            if isinstance(column, list) or column.type != kind:
                (values,), block = self._loop.values(block, [name])
                values, block = self._loop.check(declared.fitter(name, kind), block, values)
                column = declared.fitted_array(values, kind)
            if self._format.tabular:
                block = Block(block.columns(), block.origins)
            block = block.with_columns({name: column})
        return block

    def _partitions(self, block: Block) -> Iterator[tuple[str, Block]]:
        names = self._write.partition_by
        if not names:
            yield "", block
            return

        def folder(*values: Any) -> str:
            return "".join(f"{hive.folder_name(n, value)}/" for n, value in zip(names, values))

        if any(keying.may_be_unusable(block.column(name)) for name in names):
            values, block = self._loop.values(block, names)
            _, block = self._loop.check(folder, block, *values)
        groups = keying.group(list(map(block.column, names)), len(block))
        block, ends = block.take(groups.order()), np.cumsum(groups.counts()).tolist()
        for start, stop in zip([0, *ends], ends):
            rows = block.slice(start, stop)
            try:
                yield folder(*rows.select(names).slice(0, 1).rows()[0].values()), rows
            except (TypeError, ValueError) as error:
                self._loop.reject(rows, dict.fromkeys(range(len(rows)), error))

    def _start(self, partition: str) -> _Open:
        state = self._open[partition] = _Open(Part(uuid.uuid4().hex, partition))
        return state

    def _hold(self, state: _Open, block: Block) -> int:
        data, block = self._format.encode(block, self._loop)
        if not len(block):
            return 0
        size = len(data) if isinstance(data, bytes) else _size_of(data)
        if self._format.tabular:
            if data.schema != self._last_schema:
                self.types.observe(data.schema, block)
                self._last_schema = data.schema
                self._schema = self._write.stored_schema(self.types.types)
            # A file has one schema, so wider rows start another.
            if state.file is not None and state.part.schema != self._schema:
                self._close(state)
                state = self._start(state.part.partition)
        state.held.append(data)
        state.held_bytes += size
        state.rows += len(block)
        self._held_bytes += size
        if state.rows == self._write.rows_per_file or state.written_bytes >= MOST_FILE_BYTES:
            self._close(state)
        elif state.held_bytes >= ROW_GROUP_BYTES:
            self._flush(state)
        elif self._held_bytes >= _MOST_HELD_BYTES:
            self._flush(max(self._open.values(), key=lambda other: other.held_bytes))
        return len(block)

    def _flush(self, state: _Open) -> None:
        if not state.held:
            return
        contents = state.held
        if self._format.tabular:
            state.part.schema = state.part.schema or self._schema
            contents = [
                pa.concat_tables(self.types.conform(t, state.part.schema) for t in contents)
            ]
        if state.file is None:
            opened = [other for other in self._open.values() if other.file is not None]
            if len(opened) >= _MOST_OPEN_FILES:
                self._close(opened[0])
            state.file = self._format.open(self._staging / state.part.name, contents[0])
        for data in contents:
            state.file.write(data)
        self._held_bytes -= state.held_bytes
        state.written_bytes += state.held_bytes
        state.held, state.held_bytes = [], 0

    def _close(self, state: _Open) -> None:
        self._flush(state)
        del self._open[state.part.partition]
        if state.file is not None:
            state.file.close()
            state.part.rows = state.rows
            state.part.size = (self._staging / state.part.name).info().size
            self._parts.append(state.part)


def widen_part(write: Write, staging: Location, part: Part, types: ColumnTypes) -> Part:
    """Write a part again with the output's final schema."""
    assert part.schema is not None
    target = write.stored_schema(types.types)
    wide = Part(uuid.uuid4().hex, part.partition, part.rows, 0, target)
    file = None
    with writing(write.folder):
        written = {column.name: column.type for column in part.schema}
        for table in write.format.read_back(staging / part.name, written):
            table = types.conform(table, target)
            file = file or write.format.open(staging / wide.name, table)
            file.write(table)
        assert file is not None
        file.close()
        wide.size = (staging / wide.name).info().size
    return wide
