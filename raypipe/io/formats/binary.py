"""Whole files as rows: images, audio, documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.io.source import InputSplit, Planner, Scan
from raypipe.io.storage.file_source import FileSource, file_of, file_split
from raypipe.operator.context import OperatorContext


@dataclass(frozen=True, eq=False, kw_only=True)
class FilesSource(FileSource):
    kind: ClassVar[str] = "read_files"

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        return [file_split(file, file.size, 0, file.size, records=1) for file in scan.snapshot]

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        own = {"path": KnownColumn(pa.string()), "bytes": KnownColumn(pa.binary())}
        return own | self.added_columns(splits)

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        with file_of(split).open() as (stream, _):
            row = {"path": file_of(split).location.shown, "bytes": stream.read()}
        block = self.with_file_columns(Block([row], orig.span(split.number, 0, 1)), file_of(split))
        yield Chunk(1, block.slice)
