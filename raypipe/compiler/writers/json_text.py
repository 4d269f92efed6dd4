"""Columns, which may be loose, as the JSON text of their values."""

from collections.abc import Callable, Mapping
from itertools import chain, pairwise
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.compiler.buffers import allocate, guarded
from raypipe.compiler.native import native
from raypipe.compiler.readers import spans
from raypipe.compiler.readers.spans import LINE_FEED, PADDING, array_of, copy_span
from raypipe.compiler.runtime import json_scanning as scan
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.number_text import BEYOND_QUICK
from raypipe.compiler.runtime.primitives import Bytes, Int32s, Ints
from raypipe.compiler.writers import numbers
from raypipe.compiler.writers.cells import MOST_BYTES, end_to_end
from raypipe.data import columns as cols
from raypipe.data import loose_arrays as loose
from raypipe.data.block import Block
from raypipe.data.buffers import content
from raypipe.data.columns import Column
from raypipe.data.loose import LooseBlock

# For each byte up to the backslash: its escape, with the escape's length in the last byte.
_ESCAPES = np.array(
    [
        int.from_bytes(text := msgspec.json.encode(chr(code))[1:-1], "little") | len(text) << 56
        for code in range(scan.BACKSLASH + 1)
    ]
)
Encode = Callable[[list[Any]], bytes | None]


class _Unwritable(Exception):
    """Some value has to be written with its whole row."""


@separate
def _quote(data: Bytes, offsets: Int32s, ends: Int32s, text: Bytes) -> int:
    size = ends[0] = 0
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        text[size] = scan.QUOTE
        size += 1
        while at < stop:
            most = min(stop - at, p.MASK_BYTES)
            plain = p.trailing_zeros(scan.special_bytes(data, at) | 1 << most)
            p.copy(text, size, p.part(data, at, at + p.MASK_BYTES))
            size += plain
            at += plain
            if plain < most:
                p.store_word(text, size, _ESCAPES[data[at]])
                size += _ESCAPES[data[at]] >> 56
                at += 1
        text[size] = scan.QUOTE
        size += 1
        ends[row + 1] = size
    return size


@separate
def _join(
    data: Bytes,
    offsets: Int32s,
    keys: Bytes,
    key_ends: Ints,
    ends: Int32s,
    text: Bytes,
    is_line: bool,
) -> int:
    """Each key starts with a comma. A member with no text is left out."""
    size = ends[0] = 0
    rows = len(ends) - 1
    for row in range(rows):
        first, key = size, 0
        for column in range(len(key_ends)):
            start, stop = offsets[column * rows + row], offsets[column * rows + row + 1]
            if start < stop:
                copy_span(text, size, keys, key, key_ends[column] - key)
                size += key_ends[column] - key
                copy_span(text, size, data, start, stop - start)
                size += stop - start
            key = key_ends[column]
        size = max(size, first + 1)
        text[first], text[size], text[size + 1] = scan.OPEN_OBJECT, scan.CLOSE_OBJECT, LINE_FEED
        size += 2 if is_line else 1
        ends[row + 1] = size
    return size


def _text_array(*texts: str) -> pa.Array:
    return cols.from_values(texts, pa.string(), False)


class _JsonText:
    def __init__(self, encode: Encode) -> None:
        self._encode = encode

    def encoded(self, values: list[Any]) -> bytes:
        data = self._encode(values)
        if data is None or len(data) > MOST_BYTES:
            raise _Unwritable
        return data

    def objects(self, columns: Mapping[str, Column], length: int, as_lines: bool) -> pa.Array:
        keys = [b"," + self.encoded([name])[:-1] + b":" for name in columns]
        if not keys:
            return cols.take(_text_array("{}\n" if as_lines else "{}"), np.zeros(length, np.int64))
        texts = list(map(self._values, columns.values()))
        key_ends = np.cumsum(list(map(len, keys)))
        size = sum(text.nbytes for text in texts) + length * (int(key_ends[-1]) + 3) + PADDING
        if size > 8 * MOST_BYTES:
            raise _Unwritable
        ends, text = allocate(length + 1, np.int32), allocate(size)
        given = *end_to_end(texts), spans.padded(*keys), guarded(key_ends)
        native(_join)(*given, ends, text, as_lines)
        return array_of(pa.string(), length, None, ends, text)

    def _by_python(self, column: Column) -> pa.Array:
        data = self.encoded(loose.to_python(column))
        ends = spans.line_ends(data)
        starts = np.append(0, ends[:-1])
        return spans.texts(spans.padded(data), guarded(starts << 32 | ends - starts - 1), None)

    def _values(self, column: Column) -> pa.Array:
        """No text is null, and that of a key that is lacking is empty."""
        if not len(column):
            return pa.nulls(0, pa.string())
        if isinstance(column, list):
            return self._by_python(column)
        if not (column.null_count or isinstance(column, pa.UnionArray)):
            return self._of_one_type(column)
        parts, indexes, count = [], np.empty(len(column), np.int64), 0
        for choice in loose.choices(column):
            if pa.types.is_null(choice.values.type):
                parts.append(_text_array("" if choice.is_absent else "null"))
            else:
                parts.append(self._of_one_type(choice.taken()))
            indexes[choice.rows] = count + np.arange(len(parts[-1]))
            count += len(parts[-1])
        return cols.take(pa.concat_arrays(parts), indexes)

    def _of_one_type(self, array: pa.Array) -> pa.Array:
        kind = array.type
        if numbers.can_spell(kind):
            return numbers.spelled(array, BEYOND_QUICK, self._by_python)
        if pa.types.is_boolean(kind):
            return array.cast(pa.string())
        if cols.is_text_type(kind):
            data, offsets = end_to_end([cols.as_type(array, pa.string())])
            ends = allocate(len(offsets), np.int32)
            text = allocate(6 * len(data) + 2 * len(offsets))
            size = native(_quote)(data, offsets, ends, text)
            return array_of(pa.string(), len(array), None, ends, text[:size])
        if loose.is_record(kind):
            fields = loose.fields_of(array)
            fields.pop(cols.EMPTY_STRUCT_FIELD, None)
            return self.objects(fields, len(array), False)
        if not cols.is_list_type(kind):
            return self._by_python(array)
        items, ends = self._values(array.flatten()), loose.list_ends(array).astype(np.int32)
        lists = array_of(pa.list_(pa.string()), len(array), None, ends, children=[items])
        opening, comma, closing, nothing = _text_array("[", ",", "]", "")
        return pc.binary_join_element_wise(opening, pc.binary_join(lists, comma), closing, nothing)


def lines_of(block: Block, encode: Encode) -> bytes | None:
    """A loose or columnar block as JSON lines.

    `encode` makes lines of the values that no loop here takes. If it gives None, so does this.
    """
    writer = _JsonText(encode)
    columns, odd = (
        (block.usual, block.odd) if isinstance(block, LooseBlock) else (block.columns(), {})
    )
    if not all(type(name) is str for name in columns):
        return None
    try:
        lines = writer.objects(columns, len(block) - len(odd), True)
        odd_lines = writer.encoded(list(odd.values())).splitlines(keepends=True)
    except (_Unwritable, ValueError, OverflowError):  # as for a date that Python cannot hold
        return None
    text, ends = memoryview(content(lines)), np.frombuffer(lines.buffers()[1], np.int32)
    cuts = [0, *ends[np.fromiter(odd, np.int64) - np.arange(len(odd))].tolist(), len(text)]
    runs = (text[start:stop] for start, stop in pairwise(cuts))
    return b"".join(chain.from_iterable(zip(runs, [*odd_lines, b""])))
