"""An edge whose blocks pass in source order: to a consumer, or into a limit."""

import heapq
import math
from collections.abc import Iterator
from typing import NamedTuple

from raypipe.driver.scheduling.tasks import BEFORE_ALL, BlockRef, Key

BEFORE_EVERY_RANK = -1


class LastRow(NamedTuple):
    block: Key
    rank: int


class OrderedOutput:
    def __init__(self, limit: int | None) -> None:
        self.room = math.inf if limit is None else limit
        self.waiting: list[tuple[Key, BlockRef]] = []  # a heap
        self._passed = BEFORE_ALL  # all before this key has passed
        self._last = LastRow(BEFORE_ALL, BEFORE_EVERY_RANK)  # that a full limit took

    @property
    def is_full(self) -> bool:
        return not self.room

    def add(self, block: BlockRef) -> None:
        heapq.heappush(self.waiting, (block.key, block))

    def release(self, frontier: Key) -> Iterator[tuple[BlockRef, int]]:
        """The blocks before the first key that is still to come, each with its rows to use."""
        while self.waiting and self.waiting[0][0] < frontier:
            _, block = heapq.heappop(self.waiting)
            rows = int(min(block.output.rows, self.room))
            self.room -= rows
            if self.is_full:
                assert block.output.ranks is not None
                self._last, self.waiting = LastRow(block.key, int(block.output.ranks[rows - 1])), []
            yield block, rows
        if not self.is_full:
            self._passed = frontier

    def may_need(self, start: Key) -> bool:
        return not self.is_full or start < self._last.block

    def needed_up_to(self, start: Key) -> float | None:
        """The last rank of a range that the limit needed, or None while that is not known."""
        if (*start, math.inf) < self._passed:
            return math.inf
        if not self.is_full:
            return None
        if start > self._last.block:
            return BEFORE_EVERY_RANK
        return self._last.rank if self._last.block[: len(start)] == start else math.inf
