"""Decoding Parquet's row groups, in batches that fit in memory and with every time as it was."""

import functools
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.data.buffers import to_numpy
from raypipe.data.origins import Origins

_BATCH_ROWS = 1 << 16
_BATCH_BYTES = 16 << 20
_WORST_BATCH_BYTES = 128 << 20  # if every row had a dictionary's longest value
_UNCUT_STATISTIC_BYTES = 60  # some writers cut longer values short
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4}
_BY_SPARK = b"org.apache.spark.sql.parquet.row.metadata"

_Sizes = tuple[float, float]  # the mean and the largest, in bytes


def open_parquet(source: Any, **options: Any) -> Any:
    import pyarrow.parquet as pq

    # In nanoseconds, Arrow's default, an INT96 time outside 1677 to 2262 silently wraps around.
    options.setdefault("coerce_int96_timestamp_unit", "us")
    return pq.ParquetFile(
        source,
        pre_buffer=False,  # whose threads would still be calling into Python as it exits
        buffer_size=1 << 20,
        page_checksum_verification=True,
        **options,
    )


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    """The flat arrays inside a nested one."""
    if isinstance(array, pa.ExtensionArray):
        yield from _leaves(array.storage)
    elif pa.types.is_struct(array.type):
        for child in array.flatten():
            yield from _leaves(child)
    elif array.type.num_fields:
        yield from _leaves(array.values)
    else:
        yield array


def _start(chunk: Any) -> int:
    return int(chunk.dictionary_page_offset or chunk.data_page_offset)


def _usual_length(chunk: Any) -> int | None:
    """The footer's two values are a free sample, where they are short or like the stored ones."""
    statistics = chunk.statistics
    if statistics is None or not statistics.has_min_max:
        return None
    length = max(len(statistics.min_raw), len(statistics.max_raw), 1)
    is_as_stored = 2 * chunk.total_uncompressed_size >= length * chunk.num_values
    return length if length < _UNCUT_STATISTIC_BYTES or is_as_stored else None


def _sizes_of(values: pa.Array) -> _Sizes:
    import pyarrow.compute as pc

    if pa.types.is_decimal(values.type):
        return 0, 0
    lengths = to_numpy(pc.binary_length(values.drop_null() if values.null_count else values))
    return lengths.sum() / len(lengths), lengths.max()


def _counts(times: pa.Array) -> Any:
    return times.view(pa.int64()).fill_null(0).to_numpy()


class Reader:
    """Some of the columns of an open file."""

    def __init__(self, source: Any, file: Any, columns: list[str] | None) -> None:
        self.source, self.file, self.columns = source, file, columns
        names = [path[0] for path in file.reader.column_paths]
        wanted = set(names if columns is None else columns)
        self.leaves = {index: name for index, name in enumerate(names) if name in wanted}
        self._fetched: int | None = None

    def fetch(self, index: int) -> None:
        """Have a remote file get what is wanted of a row group in few requests."""
        if hasattr(self.source, "hold") and self._fetched != index:
            chunks = map(self.file.metadata.row_group(index).column, self.leaves)
            self.source.hold((_start(c), _start(c) + c.total_compressed_size) for c in chunks)
            self._fetched = index

    def reopened(self, **options: Any) -> Any:
        return open_parquet(self.source, metadata=self.file.metadata, **options)

    @functools.cached_property
    def may_have_nanoseconds(self) -> list[str]:
        """The columns with INT96 times, unless they are Spark's, which end at microseconds."""
        if _BY_SPARK in (self.file.metadata.metadata or ()):
            return []
        column = self.file.schema.column
        found = (name for i, name in self.leaves.items() if column(i).physical_type == "INT96")
        return list(dict.fromkeys(found))

    def batch_rows(self, index: int) -> int:
        """The footer tells sizes as encoded, and repeats may take a thousand times as much."""
        group = self.file.metadata.row_group(index)
        rows = max(group.num_rows, 1)
        usual, worst, repeating = 0.0, 0.0, {}
        for leaf in self.leaves:
            chunk = group.column(leaf)
            kind, encoded = chunk.physical_type, chunk.total_uncompressed_size
            is_fixed = kind == "FIXED_LEN_BYTE_ARRAY"
            width = self.file.schema.column(leaf).length if is_fixed else _WIDTHS.get(kind, 8)
            usual += max(encoded, width * chunk.num_values) / rows
            if kind == "BYTE_ARRAY":
                repeating[leaf] = chunk
                worst += encoded * chunk.num_values / rows  # no value is larger than its chunk
        most = min(rows, _BATCH_ROWS, _BATCH_BYTES / max(usual, 1))
        if most * worst > _WORST_BATCH_BYTES:
            sizes = self._value_sizes(index, repeating)
            per_row = np.array([repeating[leaf].num_values / rows for leaf in sizes])
            mean, longest = per_row @ np.reshape(list(sizes.values()), (-1, 2)) + 1
            most = min(most, _BATCH_BYTES / mean, _WORST_BATCH_BYTES / longest)
        return max(1, int(most))

    def _value_sizes(self, index: int, chunks: dict[int, Any]) -> dict[int, _Sizes]:
        """For each column that may repeat values at no cost, their mean and longest size."""
        sizes: dict[int, _Sizes] = {}
        whole, sampled = [], []
        for leaf, chunk in chunks.items():
            encodings = " ".join(chunk.encodings)
            is_delta, has_dictionary = "DELTA_BYTE_ARRAY" in encodings, "DICTIONARY" in encodings
            # The first value comes with the whole dictionary. That is slow for one of many entries,
            # which shows in the size of its indexes, and there the first rows serve as a sample.
            dictionary_bytes = chunk.data_page_offset - _start(chunk)
            has_many = chunk.total_compressed_size - dictionary_bytes > 1.5 * chunk.num_values
            if has_dictionary and not has_many:
                whole.append(leaf)
            elif has_dictionary and not is_delta and (length := _usual_length(chunk)):
                sizes[leaf] = length, length
            elif has_dictionary or is_delta:
                sampled.append(leaf)
        sizes |= self._first_sizes(index, whole, 1024, read_dictionary=whole)
        return sizes | self._first_sizes(index, sampled, 64)

    def _first_sizes(
        self, index: int, leaves: list[int], rows: int, **options: Any
    ) -> dict[int, _Sizes]:
        """The sizes in each column's first batch that has a value."""
        sizes: dict[int, _Sizes] = {}
        if not leaves:
            return sizes
        self.fetch(index)
        reader = self.reopened(**options).reader
        for batch in reader.iter_batches(rows, [index], leaves, False):
            for leaf, values in zip(leaves, chain.from_iterable(map(_leaves, batch.columns))):
                values = values.dictionary if pa.types.is_dictionary(values.type) else values
                if leaf not in sizes and values.null_count < len(values):
                    sizes[leaf] = _sizes_of(cols.adopt(values))
            if len(sizes) == len(leaves):
                break
        return sizes

    def exact_times(self, index: int) -> dict[str, cols.Column]:
        """The INT96 columns of a row group that microseconds would cut short."""
        names = self.may_have_nanoseconds
        if not names:
            return {}
        coarse, fine = (
            self.reopened(coerce_int96_timestamp_unit=unit).read_row_group(index, names, False)
            for unit in ("us", "ns")
        )
        found = {n: _exact(n, coarse[n].combine_chunks(), fine[n].combine_chunks()) for n in names}
        return {name: column for name, column in found.items() if column is not None}


def _exact(name: str, coarse: pa.Array, fine: pa.Array) -> cols.Column | None:
    has_nanoseconds = has_far = False
    for micro, nano in zip(_leaves(coarse), _leaves(fine)):
        if micro.type != nano.type:
            counts = _counts(nano)
            is_near = counts // 1000 == _counts(micro)
            has_nanoseconds |= (counts % 1000)[is_near].any()
            has_far |= not is_near.all()
    if not (has_nanoseconds and has_far):
        return fine if has_nanoseconds else None
    if coarse.type.num_fields:
        raise ValueError(f"{name!r} has both nanoseconds and times outside the years 1677 to 2262")
    return [a if near else b for near, a, b in zip(is_near, fine.to_pylist(), coarse.to_pylist())]


class RowGroup:
    """Decodes a row group batch by batch, as rising ranges of it are asked for."""

    def __init__(self, reader: Reader, index: int) -> None:
        self._reader, self._index = reader, index
        self.batch_rows = reader.batch_rows(index)
        self._batches: Iterator[pa.RecordBatch] | None = None
        self._times: dict[str, cols.Column] = {}
        self._batch: Any = ()
        self._passed = 0

    def read(self, start: int, origins: Origins) -> Block:
        if self._batches is None:
            reader, index = self._reader, self._index
            reader.fetch(index)
            self._times = reader.exact_times(index)
            self._batches = reader.file.iter_batches(
                self.batch_rows, [index], reader.columns, False
            )
        stop = start + len(origins)
        times = {name: column[start:stop] for name, column in self._times.items()}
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
        rows = parts[0] if len(parts) == 1 else pa.Table.from_batches(parts)
        return Block.from_arrow(rows, origins).with_columns(times)
