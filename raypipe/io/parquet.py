"""Parquet. The driver opens no file: each worker reads the footers of its own."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.block import Block, Chunk
from raypipe.core.step import Loop
from raypipe.io import hive, manifest
from raypipe.io.column_types import typed_table
from raypipe.io.files import File, Location
from raypipe.io.format import Format
from raypipe.io.source import FileSource, Piece, Planner, byte_ranges

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 16 << 20
_WHOLE_FILE_BYTES = 1 << 20  # smaller files are fetched in one request


def _open(source: Any, prefetch: bool = False) -> Any:
    import pyarrow.parquet as pq

    return pq.ParquetFile(
        source,
        pre_buffer=prefetch,
        buffer_size=0 if prefetch else 1 << 20,
        page_checksum_verification=True,
    )


class _RowGroup:
    """Decodes a row group batch by batch, as rising ranges of it are asked for."""

    def __init__(self, file: Any, index: int, columns: list[str] | None) -> None:
        group = file.metadata.row_group(index)
        rows = _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1)
        self.batch_rows = max(1, min(rows, _BATCH_ROWS))
        self._open = functools.partial(
            file.iter_batches, self.batch_rows, [index], columns, use_threads=False
        )
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._batch: Any = ()
        self._passed = 0

    def read(self, start: int, stop: int) -> pa.Table | pa.RecordBatch:
        self._batches = self._batches or iter(self._open())
        parts = []
        while start < stop:
            if start >= self._passed + len(self._batch):
                self._passed += len(self._batch)
                self._batch = next(self._batches, None)
                if self._batch is None:
                    raise ValueError("a row group holds fewer rows than the footer says")
                continue
            parts.append(self._batch.slice(start - self._passed, stop - start))
            start += len(parts[-1])
        return parts[0] if len(parts) == 1 else pa.Table.from_batches(parts)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetSource(FileSource):
    """A piece takes the row groups whose middle, by stored size, is in its byte range."""

    kind = "read_parquet"
    extensions = frozenset({".parquet", ".parq", ".pq"})
    projects = True

    columns: tuple[str, ...] | None = None

    def named_columns(self, side: int = 0) -> Sequence[str]:
        return self.columns or ()

    def plan(self, files: list[File], planner: Planner) -> list[Piece]:
        outputs = manifest.Outputs()
        found = [outputs.of(file) for file in files]
        folders = [
            hive.parse(output[0].relative(file.location.path) if output else file.below)
            for file, output in zip(files, found)
        ]
        guessed = hive.guess_types(folders)
        pieces = []
        for file, output, texts in zip(files, found, folders):
            types = guessed
            if texts and output and output[1]:
                types = guessed | output[1].types()
            values = {key: hive.value(text, types[key]) for key, text in texts.items()}
            pieces += [
                Piece(file, b - a, a, b, detail=values) for a, b in byte_ranges(file, planner)
            ]
        return pieces

    def _keeps(self, name: str) -> bool:
        return all(names is None or name in names for names in (self.columns, self.wanted))

    def chunks(self, piece: Piece, loop: Loop) -> Iterator[Chunk]:
        assert piece.file is not None
        with piece.file.open() as (stream, _):
            whole = piece.file.compression or piece.file.size <= _WHOLE_FILE_BYTES
            source = pa.BufferReader(stream.read()) if whole else stream
            file = _open(source, prefetch=not (whole or piece.file.location.is_local))
            names = file.schema_arrow.names
            columns = None if all(map(self._keeps, names)) else list(filter(self._keeps, names))
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            total = sum(group.total_byte_size + 1 for group in groups)
            mine, passed, first = [], 0, 0
            for index, group in enumerate(groups):
                middle = (2 * passed + group.total_byte_size) * piece.file.size // (2 * total)
                if piece.start <= middle < piece.stop:
                    mine.append((index, first, group.num_rows))
                passed += group.total_byte_size + 1
                first += group.num_rows
            left = total = sum(rows for _, _, rows in mine)
            for index, first, rows in mine:
                group = _RowGroup(file, index, columns)
                for offset in range(0, rows, group.batch_rows):
                    count = min(group.batch_rows, rows - offset)
                    left -= count
                    yield Chunk(count, self._loader(piece, group, first, offset), 1 - left / total)

    def _loader(
        self, piece: Piece, group: _RowGroup, first: int, offset: int
    ) -> Callable[[int, int], Block]:
        def load(start: int, stop: int) -> Block:
            start, stop = start + offset, stop + offset
            assert piece.file is not None
            origins = orig.span(piece.number, first + start, stop - start)
            block = Block.from_arrow(group.read(start, stop), origins)
            added = {key: value for key, value in piece.detail.items() if not block.has(key)}
            block = block.with_columns({k: pa.repeat(v, len(block)) for k, v in added.items()})
            names = self.columns or block.names()
            block = block.select(name for name in names if block.has(name) and self._keeps(name))
            return self.with_path(block, piece.file)

        return load


def _repeating_columns(table: pa.Table) -> list[str]:
    """The columns for which a dictionary pays, judged from the first rows."""
    names = []
    for name, column in zip(table.schema.names, table.slice(0, 2048).columns):
        is_plain = cols.is_text_type(column.type) or pa.types.is_primitive(column.type)
        if is_plain and len(column.unique()) * 2 < len(column):
            names.append(name)
    return names


class _PartFile:
    def __init__(self, location: Location, first: pa.Table, compression: str | None) -> None:
        import pyarrow.parquet as pq

        self._stream = location.create()
        self._writer = pq.ParquetWriter(
            self._stream,
            first.schema,
            compression=compression or "snappy",
            use_dictionary=len(first) > 2048 and _repeating_columns(first),
        )
        self.write = self._writer.write_table

    def close(self) -> None:
        with self._stream:
            self._writer.close()


@dataclass(frozen=True, kw_only=True)
class ParquetFormat(Format):
    name = "parquet"
    tabular = True
    typed = True
    compressions = ("snappy", "zstd", "gzip", "lz4", "brotli", "none")

    @property
    def extension(self) -> str:
        return ".parquet"

    def encode(self, block: Block, loop: Loop) -> tuple[pa.Table, Block]:
        return typed_table(block, loop.check)

    def open(self, location: Location, first: Any) -> Any:
        return _PartFile(location, first, self.compression)

    def read_back(self, location: Location, types: Mapping[str, pa.DataType]) -> Any:
        with location.filesystem.open_input_file(location.path) as stream:
            file = _open(stream)
            for index in range(file.num_row_groups):
                yield _as_written(file.read_row_group(index), types)


def _as_written(table: pa.Table, types: Mapping[str, pa.DataType]) -> pa.Table:
    names: Sequence[str] = table.schema.names
    return table.cast(pa.schema({name: types[name] for name in names}))
