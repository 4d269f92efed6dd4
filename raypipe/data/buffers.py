"""Arrow arrays built straight from buffers, and NumPy's views of those.

For plain values this is up to three times as fast as `pa.array`. That and `to_numpy` also import
pandas, which takes longer than the whole of a small job.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# By type id, as a type is slow to hash.
_STRUCT_CODES = {pa.int64().id: "q", pa.int32().id: "i", pa.float64().id: "d", pa.bool_().id: "?"}
_NUMBERS = map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8"])
_DTYPES = {pa.from_numpy_dtype(dtype).id: dtype for dtype in _NUMBERS}
_INTEGERS = list[int]
_EMPTY: dict[int, Any] = {pa.string().id: "", pa.binary().id: b""}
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


def _bytes_buffers(values: Sequence[bytes]) -> list[pa.Buffer] | None:
    offsets = np.fromiter(accumulate(map(len, values), initial=0), np.int64, len(values) + 1)
    if offsets[-1] >= 2**31:
        return None
    data = b"".join(values)
    if len(data) != offsets[-1]:  # a memoryview's length may count wider items
        return None
    return [pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]


def from_plain(values: Sequence[Any], kind: pa.DataType, has_nulls: bool) -> pa.Array | None:
    """Values of the Python type of `kind` as an array, or None if `pa.array` has to do it."""
    code, empty = _STRUCT_CODES.get(kind.id), _EMPTY.get(kind.id, 0)
    if not values or not (code or kind.id in _EMPTY):
        return None
    validity = None
    if has_nulls:
        validity = bits(bytes([value is not None for value in values]))
        values = [empty if value is None else value for value in values]
    if not code:
        buffers = _text_buffers(values) if type(empty) is str else _bytes_buffers(values)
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


def from_numbers(values: NDArray[Any], nulls: NDArray[np.bool_] | None = None) -> pa.Array:
    """Integers or floats, which must not be changed afterwards."""
    validity = bits(~nulls) if nulls is not None and nulls.any() else None
    data = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def to_numpy(column: Any) -> NDArray[Any]:
    """As `np.asarray` gives it: for numbers with no null, a view that cannot be written to."""
    dtype = _DTYPES.get(column.type.id) if isinstance(column, pa.Array) else None
    if dtype is None or column.null_count or not len(column):
        return np.asarray(column)
    values = np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)
    values.flags.writeable = False
    return values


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
