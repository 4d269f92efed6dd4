"""The commit message of a task that wrote files, and the form in which checkpoints store it."""

from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.io.column_types import ColumnTypes, Witness

# Holds empty rows until some other row shows what the columns are.
NO_COLUMNS = pa.schema({cols.EMPTY_STRUCT_FIELD: pa.string()})


@dataclass
class Part:
    """A finished file in the staging folder."""

    name: str
    partition: str  # the folders that it belongs in, each followed by /
    rows: int = 0
    size: int = 0
    schema: pa.Schema | None = None


Message = tuple[list[Part], ColumnTypes]


class _StoredPart(msgspec.Struct):
    name: str
    partition: str
    rows: int
    size: int
    schema: int | None  # an index into the message's schemas


class _StoredWitness(msgspec.Struct):
    column: int
    origin: list[int] | None
    value: str


class _StoredMessage(msgspec.Struct):
    """Schemas are in Arrow's IPC form."""

    parts: list[_StoredPart]
    schemas: list[bytes]
    types: bytes
    witnesses: list[_StoredWitness]
    witness_types: bytes  # a field for each witness


def _serialized(schema: pa.Schema) -> bytes:
    return bytes(schema.serialize())


def _schema(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))


def encode(message: Message) -> bytes:
    parts, types = message
    schemas: dict[bytes, int] = {}

    def number(schema: pa.Schema | None) -> int | None:
        return None if schema is None else schemas.setdefault(_serialized(schema), len(schemas))

    stored = [_StoredPart(p.name, p.partition, p.rows, p.size, number(p.schema)) for p in parts]
    seen = [(i, w) for i, name in enumerate(types.types) for w in types.witnesses.get(name, ())]
    witnesses = [
        _StoredWitness(column, None if w.origin is None else w.origin.tolist(), w.value)
        for column, w in seen
    ]
    kinds = _serialized(pa.schema([("", witness.kind) for _, witness in seen]))
    columns = _serialized(pa.schema(types.types))
    return msgspec.msgpack.encode(_StoredMessage(stored, [*schemas], columns, witnesses, kinds))


def decode(data: bytes) -> Message:
    stored = msgspec.msgpack.decode(data, type=_StoredMessage)
    schemas = list(map(_schema, stored.schemas))
    parts = [
        Part(p.name, p.partition, p.rows, p.size, None if p.schema is None else schemas[p.schema])
        for p in stored.parts
    ]
    columns = _schema(stored.types)
    names = columns.names
    types = ColumnTypes(dict(zip(names, columns.types)), {name: [] for name in names})
    for witness, kind in zip(stored.witnesses, _schema(stored.witness_types).types):
        origin = None if witness.origin is None else np.array(witness.origin, np.int64)
        types.witnesses[names[witness.column]].append(Witness(kind, origin, witness.value))
    return parts, types
