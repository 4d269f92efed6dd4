"""CSV text cut into lines, and standard records cut into columns of text."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate, guarded
from raypipe.compiler.native import native
from raypipe.compiler.readers import spans
from raypipe.compiler.readers.spans import LINE_FEED, RETURN, equal_to, span
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.primitives import Bytes, Ints
from raypipe.data.loose_arrays import Mask

_QUOTE, _BACKSLASH = b'"\\'
_LAST_BIT, _ALL_BITS = p.MASK_BYTES - 1, (1 << p.MASK_BYTES) - 1


@separate
def _find_lines(data: Bytes, delimiter: int, backslashes: bool, found: Ints) -> int:
    """Each line is twice its end, and one more unless its quotes open and close fields by turns."""
    count = at = wrong = was_inside = has_closed = 0
    was_edge = 1
    while at < len(data):
        chunk = p.chunk_at(data, at)
        enders = p.among(chunk, LINE_FEED, LINE_FEED) | p.among(chunk, RETURN, RETURN)
        own = (enders & -enders) - 1
        quotes = p.among(chunk, _QUOTE, _QUOTE) & own
        edges = quotes | enders | p.among(chunk, delimiter, delimiter)
        inside = quotes ^ was_inside  # becomes the parity of the quotes so far
        for shift in p.unrolled((1, 2, 4, 8, 16)):
            inside ^= inside << shift
        closing = quotes & ~inside
        wrong |= quotes & inside & ~(edges << 1 | was_edge)
        wrong |= (closing << 1 | has_closed) & ~edges & _ALL_BITS
        if backslashes:
            wrong |= p.among(chunk, _BACKSLASH, _BACKSLASH) & own
        was_inside = inside >> _LAST_BIT & 1
        if not enders:
            was_edge, has_closed = edges >> _LAST_BIT, closing >> _LAST_BIT
            at += p.MASK_BYTES
            continue
        at += p.trailing_zeros(enders) + 1
        if data[at - 1] == RETURN:
            if at == len(data):  # it may be half of a CRLF
                break
            at += 1 if data[at] == LINE_FEED else 0
        found[min(count, len(found) - 1)] = 2 * at + (1 if wrong | was_inside else 0)
        count += 1
        was_edge, wrong, was_inside, has_closed = 1, 0, 0, 0
    return count


def lines_of(data: bytes, delimiter: str, backslashes: bool) -> tuple[Ints, Ints]:
    """The offset just past each line, and the lines that may not be one standard record each."""
    given = guarded(np.frombuffer(data, np.uint8)), ord(delimiter), backslashes
    found = spans.collected(lambda room: native(_find_lines)(*given, room), len(data) // 16)
    return found >> 1, np.flatnonzero((found & 1).astype(bool))


def _next(data: Bytes, byte: int, at: int, stop: int) -> int:
    """Where this byte next is, or else `stop`."""
    while True:
        found = equal_to(data, at, byte)
        if found:
            return min(at + p.trailing_zeros(found), stop)
        at += p.MASK_BYTES
        if at >= stop:
            return stop


@separate
def _cut(data: Bytes, ends: Ints, delimiter: int, firsts: Ints, cells: Ints, good: Bytes) -> int:
    """Put each field's span in the cells from its entry in `firsts`. A null is zero."""
    row = 0
    for record in range(len(ends)):
        if not good[record]:
            continue
        at, stop = ends[record - 1] if record else 0, ends[record]
        stop -= 1 if data[stop - 1] == LINE_FEED else 0
        stop -= 1 if data[stop - 1] == RETURN else 0
        field = 0
        while at <= stop and field < len(firsts):
            start = at
            if data[at] == _QUOTE:
                end = at = _next(data, _QUOTE, at + 1, stop)
                while at + 1 < stop and data[at + 1] == _QUOTE:
                    after = _next(data, _QUOTE, at + 2, stop)
                    p.copy(data, end, p.part(data, at + 1, after))
                    end, at = end + after - at - 1, after
                cell = span(start + 1, end)
                at += 1
            else:
                at = _next(data, delimiter, at, stop)
                cell = span(start, at) if at > start else 0
            cells[firsts[field] + row] = cell
            field += 1
            at += 1
        if field == len(firsts) and at == stop + 1:
            row += 1
        else:
            good[record] = 0
    return row


def cut(
    text: bytes, ends: Ints, good: Mask, delimiter: str, width: int, fields: Sequence[int]
) -> tuple[list[pa.Array], Mask]:
    """Some fields of the `good` records, which must be standard, UTF-8 and not blank.

    It also gives the records that they are from: those that have `width` fields.
    """
    data, rows, is_cut = spans.padded(text), len(ends), guarded(good.astype(np.uint8))
    firsts = np.full(width, len(fields) * rows)  # the others share some cells that are never read
    firsts[list(fields)] = np.arange(len(fields)) * rows
    cells = allocate((len(fields) + 1) * rows, np.int64)
    kept = native(_cut)(data, guarded(ends), ord(delimiter), guarded(firsts), cells, is_cut)
    columns = (cells[first : first + kept] for first in firsts[list(fields)].tolist())
    return [spans.texts(data, column, column != 0) for column in columns], is_cut.view(bool)
