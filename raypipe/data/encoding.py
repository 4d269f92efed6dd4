"""Values as MessagePack, each of which comes back with exactly the type that it had.

Arrow arrays and types are held in Arrow's IPC format. Only what has no other form, such as an
object of a user's class, is pickled. Checkpoints hold all this, so a code never changes meaning.
"""

import enum
import pickle
from collections import Counter
from itertools import chain
from types import NoneType
from typing import Any, TypeVar

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.data import pandas_types
from raypipe.support import pickling

T = TypeVar("T")


class Code(enum.IntEnum):
    """Of MessagePack's extension types."""

    PICKLE = 0
    TEXT = 1  # with a lone surrogate
    INTEGER = 2  # of more than 64 bits
    TUPLE = 3
    SET = 4
    FROZENSET = 5
    DICT = 6
    COUNTER = 7
    NUMPY_ARRAY = 8
    ARROW_ARRAY = 9
    ARROW_TYPE = 10
    ARROW_SCHEMA = 11


_COLLECTIONS: dict[Any, Code] = {tuple: Code.TUPLE, set: Code.SET, frozenset: Code.FROZENSET}
_MAPPINGS: dict[Any, Code] = {dict: Code.DICT, Counter: Code.COUNTER}
_CONTAINERS: dict[int, Any] = {code: kind for kind, code in (_COLLECTIONS | _MAPPINGS).items()}
_SCALARS = frozenset([NoneType, bool, int, float, str, bytes])
_MOST_LEVELS = 64


def encode(record: Any) -> bytes:
    """A record, whose fields of type `Any` hold the results of `pack` or `pack_rows`."""
    return msgspec.msgpack.encode(record, enc_hook=_python_scalar)


def decode(data: Any, kind: type[T]) -> T:
    """The record, with the values that were packed in it. Raises `ValueError` if it is damaged."""
    return msgspec.msgpack.decode(data, type=kind, ext_hook=_unpack)


def _python_scalar(value: Any) -> Any:
    return value.item()  # NumPy's, in a field that is declared as a number


def pack(value: Any) -> Any:
    """The value in a form that `encode` keeps whole."""
    kind = type(value)
    if kind is str and not value.isascii():
        return _ext(Code.TEXT, value.encode(errors="surrogatepass"))
    if kind is int and not -(2**63) <= value < 2**63:
        return _ext(Code.INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))
    if kind in _SCALARS:
        return value
    if kind is list:
        return list(map(pack, value))
    if kind in _COLLECTIONS:
        return _ext(_COLLECTIONS[kind], encode(list(map(pack, value))))
    if kind in _MAPPINGS:
        return _ext(_MAPPINGS[kind], encode([[pack(k), pack(v)] for k, v in value.items()]))
    if kind is np.ndarray and value.dtype.kind in "biuf":
        return _ext(Code.NUMPY_ARRAY, encode([value.dtype.str, value.shape, value.tobytes()]))
    if isinstance(value, pa.Array):
        batch, stream = pa.record_batch([value], names=[""]), pa.BufferOutputStream()
        write_stream(batch, stream)
        return _ext(Code.ARROW_ARRAY, stream.getvalue())
    if isinstance(value, pa.DataType):
        return _ext(Code.ARROW_TYPE, pa.schema([("", value)]).serialize())
    if isinstance(value, pa.Schema):
        return _ext(Code.ARROW_SCHEMA, value.serialize())
    return _ext(Code.PICKLE, pickling.dumps(value))


def pack_rows(values: list[Any]) -> Any:
    """Many rows, or a column's values, which are too many to `pack` one by one."""
    if set(map(type, values)) - {NoneType} == {np.ndarray}:
        return pack(values)
    if _is_plain_tree(values):
        try:
            return msgspec.Raw(encode(values))
        except (OverflowError, UnicodeEncodeError):
            pass
    return _ext(Code.PICKLE, pickling.dumps(values))


def _is_plain_tree(values: list[Any]) -> bool:
    """Whether it holds only scalars, lists and dicts, and no list or dict twice."""
    seen: set[int] = set()
    for _ in range(_MOST_LEVELS):
        others = set(map(type, values)) - _SCALARS
        if not others or not others <= {list, dict}:
            return not others
        containers = [value for value in values if type(value) in others]
        expected = len(seen) + len(containers)
        seen.update(map(id, containers))
        if len(seen) < expected:
            return False
        dicts = (value.values() for value in containers if type(value) is dict)
        values = list(chain.from_iterable(chain(containers, dicts)))
    return False


def write_stream(batch: pa.RecordBatch, stream: Any) -> int:
    """Write a batch in Arrow's stream format, which trims slices. Gives the size."""
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return int(stream.tell())


def _ext(code: Code, data: Any) -> msgspec.msgpack.Ext:
    return msgspec.msgpack.Ext(int(code), memoryview(data))


def _unpack(code: int, view: memoryview) -> Any:
    data = bytes(view)  # a copy is aligned, as Arrow needs
    match Code(code):
        case Code.PICKLE:
            return pickle.loads(data)
        case Code.TEXT:
            return data.decode(errors="surrogatepass")
        case Code.INTEGER:
            return int.from_bytes(data, signed=True)
        case Code.TUPLE | Code.SET | Code.FROZENSET:
            return _CONTAINERS[code](decode(data, list))
        case Code.DICT | Code.COUNTER:
            return _CONTAINERS[code](dict(decode(data, list)))
        case Code.NUMPY_ARRAY:
            dtype, shape, content = decode(data, tuple[str, list[int], bytearray])
            return np.frombuffer(content, dtype).reshape(shape)
        case Code.ARROW_ARRAY:
            batch = pa.ipc.open_stream(data).read_next_batch()
            column = pandas_types.recognised(batch).column(0)
            return column if isinstance(column, pa.Array) else column.combine_chunks()
        case Code.ARROW_TYPE:
            return _schema(data).field(0).type
        case Code.ARROW_SCHEMA:
            return _schema(data)


def _schema(data: bytes) -> pa.Schema:
    schema = pa.ipc.read_schema(pa.py_buffer(data))
    return pandas_types.recognised(schema.empty_table()).schema if b"pandas." in data else schema
