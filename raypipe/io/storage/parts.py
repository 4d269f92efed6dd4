"""The commit message of a task that wrote files, and the form in which checkpoints store it."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import encoding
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


def encode(message: Message) -> bytes:
    """Checkpoints hold this, so its shape must stay."""
    parts, types = message
    files = [[part.name, part.partition, part.rows, part.size, part.schema] for part in parts]
    witnesses = {name: list(map(list, shown)) for name, shown in types.witnesses.items()}
    return encoding.encode(encoding.pack([files, types.types, witnesses]))


def decode(data: bytes) -> Message:
    files, types, witnesses = encoding.decode(data, list[Any])
    shown = {name: [Witness(*one) for one in some] for name, some in witnesses.items()}
    return [Part(*file) for file in files], ColumnTypes(types, shown)
