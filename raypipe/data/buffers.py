"""Arrow arrays built straight from buffers.

For plain values this is up to three times as fast as `pa.array`, which also imports pandas, and
that takes longer than the whole of a small job.
"""

import struct
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# By type id, as a type is slow to hash.
_STRUCT_CODES = {pa.int64().id: "q", pa.int32().id: "i", pa.float64().id: "d", pa.bool_().id: "?"}
_INTEGERS = list[int]
_TEXT = pa.string().id
_MOST_JOINED_CHARS = 1 << 22


def bits(mask: Any) -> pa.Buffer:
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
        validity, fill = bits(bytes([value is not None for value in values])), "" if is_text else 0
        values = [fill if value is None else value for value in values]
    if is_text:
        buffers = _text_buffers(values)
    else:
        try:
            data = struct.Struct(f"{len(values)}{code}").pack(*values)
        except struct.error as error:
            raise OverflowError(error) from None
        buffers = [bits(data) if code == "?" else pa.py_buffer(data)]
    return buffers and pa.Array.from_buffers(kind, len(values), [validity, *buffers])


def from_indexes(indexes: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(indexes, np.int64))
    validity = None if valid is None else bits(valid)
    return pa.Array.from_buffers(pa.int64(), len(indexes), [validity, data])


def _floats(values: list[Any]) -> pa.Array | None:
    """MessagePack writes a float as the byte CB and its eight bytes, and nothing else that way."""
    data = msgspec.msgpack.encode(values)
    first = 1 if len(values) < 16 else 3 if len(values) < 1 << 16 else 5  # after the length
    if len(data) != first + 9 * len(values) or data[first::9] != b"\xcb" * len(values):
        return None
    floats = np.ndarray(len(values), ">f8", data, first + 1, (9,)).astype(np.float64)
    return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(floats)])


def from_uniform(values: list[Any]) -> pa.Array | None:
    """All text, integers or floats, as an array for writing, or None. Subclasses lose their class.

    Each way refuses other types itself, which is faster than a pass over the values' types.
    """
    first = type(values[0]) if values else None
    try:
        if first is str:
            return from_plain(values, pa.string(), False)
        if first is int:
            return from_plain(msgspec.convert(values, _INTEGERS), pa.int64(), False)
        return _floats(values) if first is float else None
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError):
        return None


def content(texts: pa.Array) -> pa.Buffer:
    """The bytes of an array of text or bytes, end to end."""
    _, offsets, data = texts.buffers()
    is_large = texts.type in (pa.large_binary(), pa.large_string())
    bounds = np.frombuffer(offsets, np.int64 if is_large else np.int32)
    first, last = int(bounds[texts.offset]), int(bounds[texts.offset + len(texts)])
    return data[first:last] if data else pa.py_buffer(b"")
