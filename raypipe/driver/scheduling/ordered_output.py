"""An edge whose outputs pass in source order: to the caller, or into a limit."""

import heapq
import math
from collections.abc import Iterator

from raypipe.driver.scheduling.tasks import BlockRef, Key


class OrderedOutput:
    def __init__(self, limit: int | None) -> None:
        self.room = math.inf if limit is None else limit
        self._waiting: list[tuple[Key, BlockRef]] = []
        self._passed: Key = ()  # all before this key has passed
        # The key and rank of the last row that the limit took, once it is full.
        self.last: tuple[Key, int] | None = ((), -1) if limit == 0 else None

    def add(self, held: BlockRef) -> None:
        if self.last is None:
            heapq.heappush(self._waiting, (held.key, held))

    def release(self, frontier: Key) -> Iterator[tuple[BlockRef, int]]:
        """The outputs before the first key that is still to come, each with its rows to use."""
        while self._waiting and self._waiting[0][0] < frontier:
            _, held = heapq.heappop(self._waiting)
            rows = int(min(held.output.rows, self.room))
            self.room -= rows
            if not self.room:
                assert held.output.ranks is not None
                self.last, self._waiting = (held.key, int(held.output.ranks[rows - 1])), []
            yield held, rows
        if self.last is None:
            self._passed = frontier

    def needed_up_to(self, committed_range: Key) -> float | None:
        """The last rank of a range that the limit needed, or None while that is not known."""
        if (*committed_range, math.inf) < self._passed:
            return math.inf
        if self.last is None:
            return None
        key, rank = self.last
        if committed_range > key:
            return -1
        return rank if key[: len(committed_range)] == committed_range else math.inf
