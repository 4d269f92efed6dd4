"""Whole files as rows: images, audio, documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.io.source import InputSplit, Planner
from raypipe.io.storage.file_source import FileSource
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext


@dataclass(frozen=True, eq=False, kw_only=True)
class FilesSource(FileSource):
    kind: ClassVar[str] = "read_files"

    def plan(self, files: list[File], planner: Planner) -> list[InputSplit]:
        return [InputSplit(file, file.size, 0, file.size, records=1) for file in files]

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        own = {"path": KnownColumn(pa.string()), "bytes": KnownColumn(pa.binary())}
        return own | self.added_columns(splits)

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        assert split.file is not None
        with split.file.open() as (stream, _):
            row = {"path": split.file.location.shown, "bytes": stream.read()}
        block = self.with_file_columns(Block([row], orig.span(split.number, 0, 1)), split.file)
        yield Chunk(1, block.slice)
