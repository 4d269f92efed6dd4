"""A source that gives only some lines of another's inputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from raypipe.data.block import Chunk
from raypipe.data.known import KnownColumns
from raypipe.data.origins import Ints
from raypipe.driver.scheduling.split_index import count_records
from raypipe.errors import SourceError
from raypipe.io.source import InputSplit, Planner, Read, Scan
from raypipe.operator.context import OperatorContext


class Lines(NamedTuple):
    """Some lines of an input, and its stamp from when they were numbered."""

    shown: str
    size: int
    modified: int | None
    numbers: Ints  # rising


def key_of(split: InputSplit) -> str:
    return split.id or ""


@dataclass(frozen=True, eq=False, kw_only=True)
class ChosenRows(Read):
    kind = "failed_rows"

    source: Read
    lines: Mapping[str, Lines] = field(default_factory=dict)  # by `key_of`

    def label(self) -> str:
        return self.source.label()

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        return self.source.known_columns(splits, planner)

    def for_workers(self) -> Read:
        return replace(self, source=self.source.for_workers(), lines={})

    def snapshot(self, log: Callable[..., None]) -> Any:
        return self.source.snapshot(log)

    def _chosen(self, snapshot: Any) -> Any:
        return self.source.narrowed(snapshot, self.lines)

    def versions(self, snapshot: Any) -> dict[str, Any]:
        return self.source.versions(self._chosen(snapshot))

    def sizes(self, snapshot: Any) -> list[int]:
        return self.source.sizes(self._chosen(snapshot))

    def local_paths(self, snapshot: Any) -> dict[str, str]:
        return self.source.local_paths(self._chosen(snapshot))

    def draw_names(self, splits: Sequence[InputSplit]) -> list[str]:
        return self.source.draw_names(splits)

    def _refuse_changes(self, splits: Sequence[InputSplit]) -> None:
        stamps = {key_of(split): split.stamp for split in splits}
        for key, then in self.lines.items():
            if key and (now := stamps.get(key)) != (then.size, then.modified):
                raise SourceError(
                    f"{then.shown} has {'changed' if now else 'gone'} since its rows failed, so "
                    "they cannot be read again. rp.read_failures has them as they were then."
                )

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        # All the inputs are planned, since any may decide a column's type.
        planner = scan.planner
        planned = self.source.splits(self.source.scan(scan.snapshot, planner))
        splits = [split for split in planned if key_of(split) in self.lines]
        self._refuse_changes(splits)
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
