"""What the sinks for all kinds of table share: their modes, and the record of inputs taken."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from raypipe.data.known import OTHERS, KnownColumns
from raypipe.errors import OutputError, SchemaError
from raypipe.io.column_types import ColumnTypes
from raypipe.io.sink import JobInput, Sink, WriteJob, untracked
from raypipe.io.storage import parts
from raypipe.io.storage.parts import Message
from raypipe.io.tables.fitting import never_null, storable
from raypipe.io.tables.table_log import explained
from raypipe.operator.operation import Operation

_WITH_ROWS, _WITHOUT_ROWS = b"\1", b"\0"


@dataclass(frozen=True, eq=False, kw_only=True)
class TableSink(Operation, Sink):
    """Its messages are those of files. A job's `driver_state` has the `types` seen so far."""

    mode: str = "error"
    types: Mapping[str, pa.DataType] = field(default_factory=dict)

    def label(self) -> str:
        return self.destination().rstrip("/").rpartition("/")[2]

    @property
    def is_exclusive(self) -> bool:
        return True

    @property
    def takes_columns(self) -> bool:
        return True

    @property
    def replaces_rows(self) -> bool:
        return self.mode in ("overwrite", "overwrite_partitions")

    def appending(self) -> Sink:
        return replace(self, mode="append")

    def reset(self, job: WriteJob) -> None:
        job.driver_state.types = ColumnTypes()

    def receive(self, job: WriteJob, message: Message) -> int:
        job.driver_state.types.merge(message[1])
        return sum(part.size for part in message[0])

    def encode_message(self, message: Message) -> bytes:
        return parts.encode(message)

    def decode_message(self, data: bytes) -> Message:
        return parts.decode(data)

    def _explained(self) -> Any:
        return explained(f"{self.destination()} cannot be written", OutputError)

    def _check_mode(self, has_rows: Callable[[], bool]) -> None:
        if self.mode == "error" and has_rows():
            raise OutputError(
                f'{self.destination()} already has rows. Pass mode="append" or mode="overwrite".'
            )

    def _refuse_loss(self, overwritten: JobInput) -> None:
        if rows := overwritten.rows_failed:
            raise OutputError(
                f"{self.destination()} is this job's input too, and {rows:,} of its rows failed. "
                "Overwriting it would lose them, so nothing was written.\n"
                "  Write to another table, or drop such rows with a filter."
            )

    def _check_declared(self, own: Mapping[str, pa.DataType]) -> None:
        for name, kind in self.types.items():
            if name not in own or storable(kind) != storable(own[name]):
                has = f"it is {own[name]}" if name in own else "there is no such column"
                raise SchemaError(
                    f"schema= makes {name!r} {kind}, but in {self.destination()} {has}."
                )

    def _new_columns(
        self, found: Mapping[str, pa.DataType], columns: Callable[[], KnownColumns]
    ) -> dict[str, pa.DataType]:
        """Those of a new table: what the rows had, or with no rows what is known of them."""
        if not found:
            known = {n: c.type or pa.null() for n, c in columns().items() if n != OTHERS}
            found = known | dict(self.types)
        return {name: never_null(storable(kind)) for name, kind in found.items()}

    def _taken(self, stored: bytes | None, has_rows: bool) -> bytes | None:
        """A table that was emptied, or dropped and made again, has taken nothing."""
        if stored is None and has_rows:
            raise untracked(self.destination())
        return stored[1:] if stored and (has_rows or stored[:1] == _WITHOUT_ROWS) else None

    def _to_store(self, job: WriteJob, has_rows: bool) -> bytes | None:
        return (_WITH_ROWS if has_rows else _WITHOUT_ROWS) + job.taken.after if job.taken else None
