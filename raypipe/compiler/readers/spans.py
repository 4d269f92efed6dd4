"""What the readers share: lines, their UTF-8, and text columns made from spans of them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.compiler.buffers import allocate, guarded, zeros
from raypipe.compiler.native import native
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import Bytes, Int32s, Ints
from raypipe.compiler.runtime.text.validity import surely_utf8_until
from raypipe.data.buffers import bits

# Zeros after the text, so that no loop needs another way to take its last few bytes.
PADDING = 64
LINE_FEED, RETURN = b"\n\r"


def padded(*parts: Any) -> Bytes:
    """A copy of these buffers, end to end, which a reader may change."""
    sources = [np.frombuffer(part, np.uint8) for part in parts]
    copy = allocate(sum(map(len, sources)) + PADDING)
    np.concatenate(sources, out=copy[:-PADDING])
    copy[-PADDING:] = 0
    return copy


def equal_to(data: Bytes, at: int, byte: int) -> int:
    return p.matching(data, at, byte, byte)


def span(start: int, stop: int) -> int:
    return start << 32 | stop - start


def collected(fill: Callable[[Ints], int], expected: int) -> Ints:
    """What a loop finds, which gives its count and stores only as many as it has room for."""
    found = allocate(expected + 1, np.int64)
    count = fill(found)
    return found[:count] if count <= expected else collected(fill, count)


@separate
def _find_line_ends(data: Bytes, ends: Ints) -> int:
    count, last = 0, len(ends) - 1
    for at in range(0, len(data), p.MASK_BYTES):
        found = p.matching_before_end(data, at, LINE_FEED, LINE_FEED)
        while True:  # with no branch on whether there is one line end or none
            ends[min(count, last)] = at + p.trailing_zeros(found) + 1
            count += 1 if found else 0
            found &= found - 1
            if not found:
                break
    return count


def line_ends(data: bytes) -> Ints:
    """The offset just past each line feed."""
    codes = guarded(np.frombuffer(data, np.uint8))
    return collected(lambda ends: native(_find_line_ends)(codes, ends), len(data) // 16)


@separate
def _mark_undecodable(data: Bytes, ends: Ints, marks: Bytes) -> int:
    start = line = 0
    while line < len(ends):
        doubt = surely_utf8_until(data, start)
        # The fault is in the chunk after the character that starts there.
        while line < len(ends) and start <= doubt + 4 + p.MASK_BYTES:
            marks[line] = 1 if ends[line] > doubt else 0
            start = ends[line]
            line += 1
    return 0


def maybe_undecodable(data: Bytes, ends: Ints) -> Bytes:
    """A mark for each line of padded text. Those that are not UTF-8 are set, and few others."""
    marks = zeros(len(ends))
    if data.max() >= 0x80:
        native(_mark_undecodable)(data, guarded(ends), marks)
    return marks


def copy_span(target: Bytes, at: int, data: Bytes, start: int, size: int) -> None:
    """Between padded buffers. One size of copy is far quicker than many."""
    p.copy(target, at, p.part(data, start, start + PADDING))
    if size > PADDING:
        p.copy(target, at, p.part(data, start, start + size))


@separate
def _gather(data: Bytes, spans: Ints, offsets: Int32s, text: Bytes) -> int:
    size = offsets[0] = 0
    for row in range(len(spans)):
        length = spans[row] & 0xFFFF_FFFF
        copy_span(text, size, data, spans[row] >> 32, length)
        size += length
        offsets[row + 1] = size
    return size


def array_of(
    kind: pa.DataType,
    length: int,
    valid: NDArray[np.bool_] | None,
    *buffers: Any,
    children: list[pa.Array] | None = None,
) -> pa.Array:
    validity = None if valid is None or valid.all() else bits(valid)
    held = [validity, *map(pa.py_buffer, buffers)]
    return pa.Array.from_buffers(kind, length, held, children=children)


def texts(data: Bytes, spans: Ints, valid: NDArray[np.bool_] | None) -> pa.Array:
    """The spans of padded UTF-8, as an array."""
    size = int(spans.sum()) & 0xFFFF_FFFF
    offsets, text = allocate(len(spans) + 1, np.int32), allocate(size + PADDING)
    native(_gather)(data, spans, offsets, text)
    return array_of(pa.string(), len(spans), valid, offsets, text)
