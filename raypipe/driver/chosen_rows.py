"""A source that gives only some lines of another's files."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from raypipe.core import block as blocks
from raypipe.core.block import Block, Chunk
from raypipe.core.errors import SourceError
from raypipe.core.origins import Ints
from raypipe.core.step import Loop
from raypipe.driver.catalog import count_records
from raypipe.io.files import File
from raypipe.io.source import Piece, Planner, Source


class Lines(NamedTuple):
    """Some lines of a file, and the file as it was when they were numbered."""

    shown: str
    size: int
    modified: int | None
    numbers: Ints  # rising


def key_of(piece: Piece) -> str:
    return piece.file.location.path if piece.file else ""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChosenRows(Source):
    kind = "failed_rows"

    source: Source
    lines: Mapping[str, Lines] = field(default_factory=dict)  # by `key_of`

    def label(self) -> str:
        return self.source.label()

    def for_workers(self) -> Source:
        return replace(self, source=self.source.for_workers(), lines={})

    def list_files(self, log: Callable[..., None]) -> list[File]:
        """Just those with chosen lines, which must be as they were."""
        files = {file.location.path: file for file in self.source.list_files(log)}
        for path, then in self.lines.items():
            now = files.get(path)
            if path and (now is None or (now.size, now.modified) != (then.size, then.modified)):
                raise SourceError(
                    f"{then.shown} has {'changed' if now else 'gone'} since its rows failed, so "
                    "they cannot be read again. rp.read_failures has them as they were then."
                )
        return [file for path, file in files.items() if path in self.lines]

    def plan(self, files: list[File], planner: Planner) -> list[Piece]:
        # All the files are planned, since any may decide a column's type.
        planned = self.source.plan(self.source.list_files(lambda *_, **__: None), planner)
        pieces = [piece for piece in planned if key_of(piece) in self.lines]
        followed = [i for i, piece in enumerate(pieces[1:]) if piece.first_line is None]
        calls = [(self.source.for_workers(), pieces[index]) for index in followed]
        for index, count in zip(followed, planner.map(count_records, calls)):
            pieces[index + 1].first_line = (pieces[index].first_line or 1) + count
        chosen = []
        for key, of_file in groupby(pieces, key_of):
            own, numbers = list(of_file), self.lines[key].numbers
            cuts = np.searchsorted(numbers, [piece.first_line or 1 for piece in own[1:]])
            for piece, some in zip(own, np.split(numbers, cuts)):
                if len(some):
                    chosen.append(replace(piece, only=some - (piece.first_line or 1), records=None))
        return chosen

    def chunks(self, piece: Piece, loop: Loop) -> Iterator[Chunk]:
        """No other record is loaded, so none that is bad fails again."""
        passed, wanted = 0, np.sort(piece.only)
        for chunk in self.source.chunks(piece, loop):
            low, high = np.searchsorted(wanted, [passed, passed + chunk.count])
            if low < high:
                yield Chunk(int(high - low), _loader(chunk, wanted[low:high] - passed), chunk.share)
            passed += chunk.count


def _loader(chunk: Chunk, indexes: Ints) -> Callable[[int, int], Block]:
    def load(start: int, stop: int) -> Block:
        some = indexes[start:stop]
        runs = np.split(some, np.flatnonzero(np.diff(some) > 1) + 1)
        return blocks.concat([chunk.load(int(run[0]), int(run[-1]) + 1) for run in runs])

    return load
