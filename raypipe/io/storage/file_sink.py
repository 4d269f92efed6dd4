"""The sink that writes a folder of files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from raypipe.io.storage import parts
from raypipe.io.storage.file_format import Format
from raypipe.io.storage.files import Location
from raypipe.io.storage.parts import NO_COLUMNS, Message
from raypipe.operator.operation import Operation


class Write(Operation):  # until format 1's table has the new name
    pass


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSink(Write):
    format: Format
    folder: Location
    mode: str = "error"
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    partition_by: tuple[str, ...] = ()
    rows_per_file: int | None = None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"write_{self.format.name}"

    def label(self) -> str:
        return self.folder.shown.rstrip("/").rpartition("/")[2]

    def named_columns(self, side: int = 0) -> Sequence[str]:
        return self.partition_by

    def stored_schema(self, types: Mapping[str, pa.DataType]) -> pa.Schema:
        """The schema of a part: a typed format keeps partition columns in folder names alone."""
        in_folders = self.partition_by if self.format.typed else ()
        stored = {name: kind for name, kind in types.items() if name not in in_folders}
        return pa.schema(stored) if stored else NO_COLUMNS

    def encode_message(self, message: Message) -> bytes:
        return parts.encode(message)

    def decode_message(self, data: bytes) -> Message:
        return parts.decode(data)
