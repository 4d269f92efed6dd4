"""Arrow arrays built straight from buffers.

For plain values this is up to three times as fast as `pa.array`, which also imports pandas, and
that takes longer than the whole of a small job.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# By type id, as a type is slow to hash.
_STRUCT_CODES = {pa.int64().id: "q", pa.int32().id: "i", pa.float64().id: "d", pa.bool_().id: "?"}
_TEXT = pa.string().id
_MOST_JOINED_CHARS = 1 << 22


def _bits(mask: Any) -> pa.Buffer:
    return pa.py_buffer(np.packbits(np.frombuffer(mask, bool), bitorder="little"))


def _text_buffers(texts: Sequence[str]) -> list[pa.Buffer] | None:
    if len(texts[0]) * len(texts) > _MOST_JOINED_CHARS:  # joining long texts copies too much
        return None
    data = "".join(texts).encode()
    ends = np.flatnonzero(np.frombuffer("\0".join(texts).encode(), np.uint8) == 0)
    if len(ends) >= len(texts) or len(data) >= 2**31:  # some text holds a NUL of its own
        return None
    offsets = np.empty(len(texts) + 1, np.int32)
    offsets[0], offsets[1:-1], offsets[-1] = 0, ends - np.arange(len(ends)), len(data)
    return [pa.py_buffer(offsets), pa.py_buffer(data)]


def from_plain(values: Sequence[Any], kind: pa.DataType, has_nulls: bool) -> pa.Array | None:
    """Values of the Python type of `kind` as an array, or None if `pa.array` has to do it."""
    is_text, code = kind.id == _TEXT, _STRUCT_CODES.get(kind.id)
    if not values or not (is_text or code):
        return None
    validity = None
    if has_nulls:
        validity, fill = _bits(bytes([value is not None for value in values])), "" if is_text else 0
        values = [fill if value is None else value for value in values]
    if is_text:
        buffers = _text_buffers(values)
    else:
        try:
            data = struct.pack(f"{len(values)}{code}", *values)
        except struct.error as error:
            raise OverflowError(error) from None
        buffers = [_bits(data) if code == "?" else pa.py_buffer(data)]
    return buffers and pa.Array.from_buffers(kind, len(values), [validity, *buffers])


def from_indexes(indexes: NDArray[Any]) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(indexes, np.int64))
    return pa.Array.from_buffers(pa.int64(), len(indexes), [None, data])


def from_uniform(values: list[Any]) -> pa.Array | None:
    """All text or all integers, as an array for writing, or None. Subclasses lose their class.

    Joining and packing refuse other types themselves, which saves a pass over the values.
    """
    first = type(values[0]) if values else None
    try:
        if first is str:
            return from_plain(values, pa.string(), False)
        array = from_plain(values, pa.int64(), False) if first is int else None
    except (TypeError, OverflowError, UnicodeError):
        return None
    # Packing takes a bool for 0 or 1.
    is_sure = array and np.frombuffer(array.buffers()[1], np.uint64).min() > 1
    return array if is_sure or (array and bool not in map(type, values)) else None
