"""A source that gives only some lines of another's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from raypipe.data.block import Chunk
from raypipe.data.known import KnownColumns
from raypipe.data.origins import Ints
from raypipe.driver.scheduling.split_index import count_records
from raypipe.errors import SourceError
from raypipe.io.source import InputSplit, Planner, Source
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext


class Lines(NamedTuple):
    """Some lines of a file, and the file as it was when they were numbered."""

    shown: str
    size: int
    modified: int | None
    numbers: Ints  # rising


def key_of(split: InputSplit) -> str:
    return split.file.location.path if split.file else ""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChosenRows(Source):
    kind = "failed_rows"

    source: Source
    lines: Mapping[str, Lines] = field(default_factory=dict)  # by `key_of`

    def label(self) -> str:
        return self.source.label()

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        return self.source.known_columns(splits, planner)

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

    def plan(self, files: list[File], planner: Planner) -> list[InputSplit]:
        # All the files are planned, since any may decide a column's type.
        planned = self.source.plan(self.source.list_files(lambda *_, **__: None), planner)
        splits = [split for split in planned if key_of(split) in self.lines]
        followed = [i for i, split in enumerate(splits[1:]) if split.first_line is None]
        calls = [(self.source.for_workers(), splits[index]) for index in followed]
        for index, count in zip(followed, planner.map(count_records, calls)):
            splits[index + 1].first_line = (splits[index].first_line or 1) + count
        chosen = []
        for key, of_file in groupby(splits, key_of):
            numbers = self.lines[key].numbers
            # Splits that start on the same line, as Parquet's do, tell their rows apart themselves.
            runs = [(n, list(run)) for n, run in groupby(of_file, lambda p: p.first_line or 1)]
            cuts = np.searchsorted(numbers, [first for first, _ in runs[1:]])
            for (first, run), some in zip(runs, np.split(numbers, cuts)):
                chosen += [replace(p, only=some - first, records=None) for p in run if len(some)]
        return chosen

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        return self.source.chunks(split, context)  # of which the task keeps `split.only`
