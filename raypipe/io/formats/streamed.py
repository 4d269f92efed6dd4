"""Sources that go through a file from start to end, a record at a time."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import pyarrow as pa

from raypipe.data.block import Block, Chunk
from raypipe.io.records import Record, chunks_of, record_size
from raypipe.io.source import InputSplit
from raypipe.io.storage.file_source import FileSource, file_of
from raypipe.io.storage.files import REMOTE_READ_BYTES
from raypipe.operator.context import OperatorContext

BUFFER_BYTES = 256 << 10


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedSource(FileSource):
    def records(self, stream: IO[bytes], path: str) -> Iterable[Record]:
        """A file's records, given its content. Raising makes it a bad file."""
        raise NotImplementedError

    def size_of(self, record: Record) -> int:
        """Roughly how many bytes a record holds. A source that knows its rows can tell faster."""
        return record_size(record)

    def gunzip(self) -> Any:
        """A faster `gzip.open`, for a source whose extra has one."""

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        file = file_of(split)
        with file.open(self.gunzip()) as (stream, raw):
            if isinstance(stream, pa.NativeFile):  # which has no `readline`
                size = BUFFER_BYTES if file.location.is_local else REMOTE_READ_BYTES
                stream = io.BufferedReader(stream, size)

            def share() -> float:
                return 1.0 if raw.closed else raw.tell() / max(file.size, 1)

            def load(chunk: Chunk, start: int, stop: int) -> Block:
                return self.with_file_columns(chunk.load(start, stop), file)

            records = self.records(stream, file.location.shown)
            for chunk in chunks_of(records, split.number, context, share, size_of=self.size_of):
                yield Chunk(chunk.count, partial(load, chunk), chunk.share)
