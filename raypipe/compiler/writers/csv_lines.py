"""Columns of text as CSV lines."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate
from raypipe.compiler.native import native
from raypipe.compiler.readers.spans import LINE_FEED, PADDING, RETURN, copy_span, equal_to
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import Bytes, Int32s
from raypipe.compiler.writers.cells import end_to_end
from raypipe.data import columns as cols

_QUOTE, _COMMA = b'",'


def _marks(data: Bytes, at: int, stop: int) -> int:
    """1 is set if the text has a quote, and 2 if it has another byte that needs quotes."""
    marks = 0
    while at < stop:
        own = (1 << (min(stop - at, p.MASK_BYTES) & 63)) - 1
        others = (
            equal_to(data, at, LINE_FEED) | equal_to(data, at, RETURN) | equal_to(data, at, _COMMA)
        )
        marks |= (1 if equal_to(data, at, _QUOTE) & own else 0) | (2 if others & own else 0)
        at += p.MASK_BYTES
    return marks


@separate
def _put_with_care(text: Bytes, size: int, data: Bytes, start: int, stop: int) -> int:
    marks = _marks(data, start, stop)
    quoted = 1 if marks or start == stop else 0  # quotes tell empty text from null
    text[size] = _QUOTE
    size += quoted
    if marks & 1:
        for at in range(start, stop):
            text[size] = text[size + 1] = data[at]
            size += 2 if data[at] == _QUOTE else 1
    else:
        copy_span(text, size, data, start, stop - start)
        size += stop - start
    text[size] = _QUOTE
    return size + quoted


@separate
def _join(data: Bytes, offsets: Int32s, kinds: Bytes, rows: int, text: Bytes) -> int:
    """A cell's kind is 1 if it is null. It becomes 2 for the others of a column with marks."""
    first = 0
    while first < len(kinds):
        if _marks(data, offsets[first], offsets[first + rows]):
            for cell in range(first, first + rows):
                kinds[cell] = 2 - kinds[cell]
        first += rows
    size = 0
    for row in range(rows):
        cell = row
        while cell < len(kinds):
            start, stop = offsets[cell], offsets[cell + 1]
            if not kinds[cell] and start < stop:
                copy_span(text, size, data, start, stop - start)
                size += stop - start
            elif kinds[cell] != 1:
                size = _put_with_care(text, size, data, start, stop)
            text[size] = _COMMA
            size += 1
            cell += rows
        text[size - 1] = LINE_FEED
    return size


def lines_of(columns: Sequence[pa.Array]) -> memoryview:
    """For two columns or more, as a line of one needs more care not to look blank."""
    data, offsets = end_to_end(columns)
    kinds = allocate(len(offsets) - 1)
    np.concatenate(list(map(cols.null_mask, columns)), out=kinds.view(bool))
    text = allocate(2 * len(data) + 3 * len(offsets) + PADDING)
    return text[: native(_join)(data, offsets, kinds, len(columns[0]), text)].data
