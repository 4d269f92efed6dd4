"""The end of a graph: rows written as staged parts, or handed to the caller."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.errors import OutputError
from raypipe.failures.records import redact
from raypipe.io.files import Location
from raypipe.io.format import Format
from raypipe.operator.operation import Operation

# Holds empty rows until some other row shows what the columns are.
NO_COLUMNS = pa.schema({cols.EMPTY_STRUCT_FIELD: pa.string()})


@dataclass(frozen=True, eq=False, kw_only=True)
class Collect(Operation):
    """Rows go to the caller, in order."""

    kind = "result"

    streams: bool = False  # whether the caller takes them at its own pace
    as_python: bool = True  # whether the caller will turn the values into Python's


@dataclass(frozen=True, eq=False, kw_only=True)
class CountRows(Operation):
    kind = "count"

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str]:
        return frozenset()


@dataclass(frozen=True, eq=False, kw_only=True)
class Write(Operation):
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


@dataclass
class Part:
    """A finished file in the staging folder."""

    name: str
    partition: str  # the folders that it belongs in, each followed by /
    rows: int = 0
    size: int = 0
    schema: pa.Schema | None = None


@contextlib.contextmanager
def writing(folder: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{folder.shown} cannot be written: {redact(str(error))}") from None
