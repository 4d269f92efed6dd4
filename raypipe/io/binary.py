"""Whole files as rows: images, audio, documents."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar

import pyarrow as pa

from raypipe.core import origins as orig
from raypipe.core.block import Block, Chunk
from raypipe.core.known import KnownColumn, KnownColumns
from raypipe.core.step import Loop
from raypipe.io.files import File
from raypipe.io.source import FileSource, Piece, Planner


@dataclass(frozen=True, eq=False, kw_only=True)
class FilesSource(FileSource):
    kind: ClassVar[str] = "read_files"

    def plan(self, files: list[File], planner: Planner) -> list[Piece]:
        return [Piece(file, file.size, 0, file.size, records=1) for file in files]

    def known_columns(self, pieces: Sequence[Piece], planner: Planner) -> KnownColumns:
        own = {"path": KnownColumn(pa.string()), "bytes": KnownColumn(pa.binary())}
        return own | self.added_columns(pieces)

    def chunks(self, piece: Piece, loop: Loop) -> Iterator[Chunk]:
        assert piece.file is not None
        with piece.file.open() as (stream, _):
            row = {"path": piece.file.location.shown, "bytes": stream.read()}
        block = self.with_file_columns(Block([row], orig.span(piece.number, 0, 1)), piece.file)
        yield Chunk(1, block.slice)
