"""Failures on the driver: held on disk, given out as they arrive, and in order at the end."""

import math
import pickle
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from raypipe.data import buffers
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.driver.accounting.failure_groups import FailureGroups, Kind, places_of
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.driver.scheduling.tasks import Key
from raypipe.failures.records import FailureBatch, FailureGroup, Raised, earliest
from raypipe.plan.stages import Plan

# A line's number takes reading all of its file before it, which must not hold a run or Ctrl-C up.
_LIVE_COUNTING_BYTES = 32 << 20
_HURRIED_COUNTING_BYTES = 1 << 30


class FailureFile:
    def __init__(self, plan: Plan, split_index: SplitIndex) -> None:
        self._plan, self._split_index = plan, split_index
        self._spool: IO[bytes] | None = None
        self._committed: list[tuple[int, Key, int]] = []  # a stage, a committed range and an offset
        self._raised: dict[Kind, Raised | None] = {}
        self._unshown: list[tuple[int, bool]] = []  # an offset, and whether it is committed
        self._shown_early: dict[int, set[int]] = defaultdict(set)  # rows' marks, by step
        self.groups = FailureGroups(
            plan, split_index, _LIVE_COUNTING_BYTES
        )  # of what was given out

    def add(self, stage: int, key: Key, batches: list[FailureBatch]) -> None:
        """Failures that count."""
        self._committed.append((stage, key, self._store(batches, True)))

    def hold(self, batches: list[FailureBatch]) -> int:
        """Failures of a task that has yet to flush, and will then send them again. See `load`."""
        return self._store(batches, False)

    def _store(self, batches: list[FailureBatch], is_committed: bool) -> int:
        for batch in batches:
            kind = self._plan.steps[batch.cause.step].name, *batch.cause[1:]
            self._raised[kind] = earliest([self._raised.get(kind), batch.raised])
        self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115 - see `close`
        offset = self._spool.seek(0, 2)
        pickle.dump(batches, self._spool, 5)
        self._unshown.append((offset, is_committed))
        return offset

    def load(self, offset: int) -> list[FailureBatch]:
        assert self._spool is not None
        self._spool.seek(offset)
        batches: list[FailureBatch] = pickle.load(self._spool)
        return batches

    def news(self) -> Iterator[Any]:
        """The JSON of failures that were not given out before, not even by an earlier attempt."""
        unshown, self._unshown = self._unshown, []
        for offset, is_committed in unshown:
            for batch in self.load(offset):
                shown, marks = self._shown_early[batch.cause.step], orig.marks(batch.origins)
                new = batch.keep([mark not in shown for mark in marks.tolist()]) if shown else batch
                (shown.difference_update if is_committed else shown.update)(marks.tolist())
                if len(new.details):
                    yield buffers.content(self.groups.add(new))

    def in_order(self, in_a_hurry: bool) -> Iterator[Any]:
        """The JSON of all that count, in source order within each stage. `groups` starts anew."""
        counting_bytes = _HURRIED_COUNTING_BYTES if in_a_hurry else math.inf
        self.groups = FailureGroups(self._plan, self._split_index, counting_bytes)
        self.groups.located = []
        for *_, offset in sorted(self._committed):
            batches = self.load(offset)
            lines = cols.concat(list(map(self.groups.add, batches)))
            places = np.concatenate(list(map(places_of, batches)))
            if (np.diff(places) < 0).any():
                lines = cols.take(lines, np.argsort(places, kind="stable"))
            yield buffers.content(lines)

    def first_of(self, steps: set[str]) -> tuple[FailureGroup, int, Raised | None]:
        """These steps' earliest failure: its group, its place, and its error if raised here."""
        kind, place, group = self.groups.first_of(steps)
        raised = self._raised.get(kind)
        return group, place, raised if raised and raised.place == place else None

    def close(self) -> None:
        self._raised = {}
        if self._spool:
            self._spool.close()
