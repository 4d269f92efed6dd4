"""A run's splits of input, numbered, so that an origin can be turned into a path and a line."""

import hashlib
import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from raypipe.data import origins as orig
from raypipe.data.known import KnownColumns
from raypipe.data.origins import Ints, Origins
from raypipe.driver.scheduling.tasks import FIXED_WORKERS, TaskInput
from raypipe.errors import SourceError
from raypipe.io.source import InputSplit, Planner, Read, Source
from raypipe.plan.stages import Plan, Pool, Stage

MOST_TASK_BYTES = 128 << 20
_AWAITED_TASK_BYTES = 8 << 20
_WORTH_A_WORKER_BYTES = 1 << 20
_MOST_TASK_SPLITS = 2000


def count_records(source: Source, split: InputSplit) -> int:
    no_context: Any = SimpleNamespace(compiles=lambda _: False)  # nothing is loaded, or can fail
    try:
        return sum(chunk.count for chunk in source.chunks(split, no_context))
    except (OSError, ValueError):  # it is a bad file, and is reported when it is read
        return 0


class SplitIndex:
    def __init__(self) -> None:
        self.splits: list[InputSplit] = []
        self.by_step: dict[int, list[InputSplit]] = {}
        self.lines: dict[int, int] = {}  # by split, as they are counted
        self.first_splits: list[int] = []
        self.salts: dict[int, int] = {}  # of each split's first record
        self.delivered: KnownColumns = {}  # what is known of the columns that go to the caller
        self._sources: list[Read] = []
        self._planned: dict[int, tuple[Read, Sequence[InputSplit]]] = {}  # before any replay
        self._first_lines: dict[int, int] = {}

    def add(self, step: int, source: Read, splits: Sequence[InputSplit]) -> None:
        first = len(self.splits)
        self.first_splits.append(first)
        for number, split in enumerate(splits, first):
            split.number = number
        self.by_step[step] = list(splits)
        self._planned[step] = source, splits
        self.splits += splits
        self._sources += [source] * len(splits)
        if len(self.splits) >= orig.split_of(orig.NOWHERE):
            raise SourceError("A run can read at most 33 million files or pieces of files.")

    def count_lines(self, splits: Sequence[InputSplit], planner: Planner) -> None:
        """Have the workers count the lines that stand before these splits in their files."""
        uncounted: dict[int, None] = {}
        for number in (split.number for split in splits):
            while self.splits[number].first_line is None and number - 1 not in uncounted:
                uncounted[number := number - 1] = None
        numbers = [number for number in uncounted if number not in self.lines]
        calls = [(self._sources[n].for_workers(), self.splits[n]) for n in numbers]
        self.lines |= zip(numbers, planner.map(count_records, calls))

    def identify(self, step: int, counter: Planner | None) -> None:
        """Give a source's splits their salts. Draws need them by line, which takes a `counter`."""
        if counter:
            self.count_lines(self.by_step[step], counter)
        splits = self.by_step[step]
        source, all_splits = self._planned[step]
        names = dict(zip((split.number for split in all_splits), source.draw_names(all_splits)))
        for split in splits:
            name = names[split.number]
            line = self.first_line(split.number) if counter else split.first_line
            data = (name if line else f"{name} {split.start}").encode(errors="surrogatepass")
            name_hash = int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
            self.salts[split.number] = orig.first_salt(name_hash, line or 0)

    def first_line(self, number: int) -> int:
        """The line of a split's first record. Splits before it are counted now if no task has."""
        known = number
        while known not in self._first_lines and self.splits[known].first_line is None:
            known -= 1
        line = self._first_lines.get(known) or self.splits[known].first_line or 1
        for before in range(known, number):
            if before not in self.lines:
                self.lines[before] = count_records(self._sources[before], self.splits[before])
            line = self._first_lines[before + 1] = line + self.lines[before]
        return line

    def path(self, number: int) -> str | None:
        return self.splits[number].label if number < len(self.splits) else None

    def lines_of(self, origins: Origins) -> Ints:
        """Each row's line, or 0 where it has none."""
        places = origins[:, orig.PLACE]
        lasts = np.where(
            orig.is_last_line(origins[:, orig.FURTHER :]), origins[:, orig.FURTHER :], 0
        )
        is_one_record = orig.record_of(lasts).max(1, initial=0) == orig.record_of(places)
        return self._lines(places, (places & orig.NO_LINE == 0) | (is_one_record & lasts.any(1)))

    def ranges_of(self, origins: Origins) -> tuple[Ints, Ints]:
        """For rows made from a batch, its first and last line in their first file. Else 0."""
        places, further = origins[:, orig.PLACE], origins[:, orig.FURTHER :]
        is_last = orig.is_last_line(further)
        firsts, lasts = self._lines(places, is_last.any(1)), np.zeros(len(origins), np.int64)
        for column, mask in zip(further.T, is_last.T):
            pairs = zip(orig.split_of(places[mask]).tolist(), orig.split_of(column[mask]).tolist())
            mask[mask] = [
                self._sources[a] is self._sources[b] and self.path(a) == self.path(b)
                for a, b in pairs
            ]
            lasts = np.maximum(lasts, self._lines(column, mask))
        return firsts, np.maximum(firsts, lasts)

    def _lines(self, places: Ints, has_line: Any) -> Ints:
        numbers, which = np.unique(orig.split_of(places[has_line]), return_inverse=True)
        firsts = np.array([self.first_line(number) for number in numbers.tolist()], np.int64)
        lines = np.zeros(len(places), np.int64)
        lines[has_line] = firsts[which] + (places[has_line] & orig.INDEX_MASK)
        return lines

    def paths_of(self, origins: Origins) -> tuple[list[list[str]], Ints]:
        """The different lists of paths among these rows, and which one each row has."""
        numbers = orig.split_of(origins[:, orig.place_columns(origins)])
        if numbers.shape[1] == 1:  # `unique` is far slower on rows
            kinds, which = np.unique(numbers[:, 0], return_inverse=True)
            kinds = kinds[:, None]
        else:
            kinds, which = np.unique(numbers, axis=0, return_inverse=True)
        paths = [list(dict.fromkeys(filter(None, map(self.path, row)))) for row in kinds.tolist()]
        return paths, which

    def where(self, origin: Origins) -> str:
        (paths,), _ = self.paths_of(origin[None])
        first, last = (int(lines[0]) for lines in self.ranges_of(origin[None]))
        line = f"{first}-{last}" if first < last else int(self.lines_of(origin[None])[0])
        if not paths:
            return f"row {line}" if line else "a group or batch"
        return f"{paths[0]}:{line}" if line else paths[0]

    def lasting_splits(self) -> list[InputSplit]:
        """The splits as a later run needs them, to locate rows that were read in this one."""
        return [replace(p, first_line=self._known_line(p), detail=None) for p in self.splits]

    def _known_line(self, split: InputSplit) -> int:
        was_read = split.first_line is None and split.number - 1 in self.lines
        return self.first_line(split.number) if was_read else split.first_line or 1

    def task_inputs(self, plan: Plan, workers: Mapping[Pool, int]) -> list[TaskInput]:
        return [
            task_input
            for step, splits in self.by_step.items()
            for stage in [plan.stages[plan.steps[step].stage]]
            for task_input in _pack(
                plan, stage, [p for p in splits if p.records != 0], workers[stage.pool]
            )
        ]


def _pack(plan: Plan, stage: Stage, splits: list[InputSplit], workers: int) -> list[TaskInput]:
    """Runs of splits of about equal weight, as many as keeps every worker equally busy."""
    if not splits:
        return []
    workers = FIXED_WORKERS if stage.fixed_rows else workers
    ends = list(accumulate(split.weight for split in splits))
    total = ends[-1]
    is_awaited = plan.root(stage.id).limits or any(plan.edges[e].awaited for e in stage.outputs)
    count = math.ceil(total / (_AWAITED_TASK_BYTES if is_awaited else MOST_TASK_BYTES))
    count = max(count, math.ceil(len(splits) / _MOST_TASK_SPLITS))
    # A user's function can be slow on any amount of data.
    if total > _WORTH_A_WORKER_BYTES or any(plan.steps[step].op.functions for step in stage.steps):
        count = math.ceil(count / workers) * workers
    middles = [end - split.weight / 2 for end, split in zip(ends, splits)]
    cuts = sorted({bisect_left(middles, total * index / count) for index in range(count + 1)})
    return [
        TaskInput(
            stage.id, (index,), (ends[b - 1] - (ends[a - 1] if a else 0)) / total, splits[a:b]
        )
        for index, (a, b) in enumerate(pairwise(cuts))
    ]
