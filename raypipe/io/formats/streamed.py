"""Sources that go through a file from start to end, a record at a time."""

import io
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import CACHE_ROWS, Block, Chunk
from raypipe.io.source import InputSplit
from raypipe.io.storage.file_source import FileSource
from raypipe.io.storage.files import REMOTE_READ_BYTES
from raypipe.operator.context import Errors, OperatorContext
from raypipe.operator.rows import not_a_row

CHUNK_BYTES = 4 << 20
BUFFER_BYTES = 256 << 10

# A row; an error, which fails that one record; or None, for a record that is not a row.
Record = Mapping[str, Any] | Exception | None


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedSource(FileSource):
    def records(self, stream: IO[bytes], path: str) -> Iterable[Record]:
        """A file's records, given its content. Raising makes it a bad file."""
        raise NotImplementedError

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        file = split.file
        assert file is not None
        with file.open() as (stream, raw):
            if isinstance(stream, pa.NativeFile):  # which has no `readline`
                size = BUFFER_BYTES if file.location.is_local else REMOTE_READ_BYTES
                stream = io.BufferedReader(stream, size)
            held: list[Record] = []
            first = held_bytes = 0
            for record in self.records(stream, file.location.shown):
                # A copy, since a reader may fill one dict again and again.
                held.append(dict(record) if isinstance(record, Mapping) else record)
                held_bytes += cols.value_size(record, 2)
                if len(held) >= CACHE_ROWS or held_bytes >= CHUNK_BYTES:
                    share = 1.0 if raw.closed else raw.tell() / max(file.size, 1)
                    yield self._chunk(split, held, first, share, context)
                    first, held, held_bytes = first + len(held), [], 0
        if held:
            yield self._chunk(split, held, first, 1.0, context)

    def _chunk(
        self,
        split: InputSplit,
        records: list[Record],
        first: int,
        share: float,
        context: OperatorContext,
    ) -> Chunk:
        def load(start: int, stop: int) -> Block:
            assert split.file is not None
            indexes = [i for i in range(start, stop) if records[i] is not None]
            present = [records[i] for i in indexes]
            errors: Errors = {
                row: record if isinstance(record, Exception) else not_a_row(record)
                for row, record in enumerate(present)
                if not isinstance(record, dict)
            }
            rows = [record if isinstance(record, dict) else {} for record in present]
            block = Block(rows, orig.at(split.number, np.array(indexes, np.int64) + first))
            return self.with_file_columns(
                context.reject(block, errors) if errors else block, split.file
            )

        return Chunk(len(records), load, share)
