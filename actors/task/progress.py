"""How far a task has come through its input, and where another worker could take over."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from raypipe.data.origins import INDEX_BITS, INDEX_MASK, place

WORTH_SPLITTING_SECONDS = 0.04


class Progress:
    """A share is a part of the task's whole input, by the weights of its splits."""

    def __init__(self, start: int, weights: Sequence[float], fixed_rows: int | None) -> None:
        self._start, self._weights, self._fixed_rows = start, weights, fixed_rows
        self._weight_before = [0, *accumulate(weights)]
        self.position = start
        self.share = 0.0
        self._first_share: float | None = None  # known once the first split's size is
        self._records = 1.0  # how many the current split is thought to have
        self._scanned_records = 0
        self._scan_seconds = 0.0  # per record, to pass over it without loading it

    @property
    def covered(self) -> float:
        """The share that this task has passed."""
        return 0.0 if self._first_share is None else self.share - self._first_share

    @property
    def expected_records(self) -> float:
        """In the whole input, if the other splits are like this one."""
        weight = self._weights[min(self.position >> INDEX_BITS, len(self._weights) - 1)]
        return self._records * self._weight_before[-1] / max(weight, 1e-9)

    def scanned(self, records: int, share_of_split: float, seconds: float) -> None:
        """Record how much of the current split has been found, and how long that took."""
        self._scanned_records = max(records, 1)
        self._records = self._scanned_records / max(share_of_split, 1e-9)
        self._scan_seconds = seconds / self._scanned_records

    def move_to(self, position: int) -> None:
        self.position, self.share = position, self._share_at(position)
        if self._first_share is None:
            self._first_share = self.share

    def _share_at(self, position: int) -> float:
        index, record = position >> INDEX_BITS, position & INDEX_MASK
        if index >= len(self._weights):
            return 1.0
        within = min(1.0, record / self._records) * self._weights[index]
        return (self._weight_before[index] + within) / self._weight_before[-1]

    def next_cut(self, position: int) -> int:
        """The next position at which a stage with fixed batches may be cut."""
        rows = self._fixed_rows or 1 << INDEX_BITS
        return position + rows - (position & INDEX_MASK) % rows

    @property
    def is_at_fixed_cut(self) -> bool:
        return self.next_cut(self.position - 1) == self.position

    def seconds_left(self, stop: int, busy_seconds: float) -> float:
        """How long the rest would take at the pace so far, or 0 if that is not known yet."""
        left = self._share_at(stop) - self.share
        # Passing over records that this task has not worked on says nothing of its pace.
        worked = self.position - max(self._start, self.position & ~INDEX_MASK)
        busy = busy_seconds - self._scan_seconds * max(0, self._scanned_records - worked)
        is_known = busy >= WORTH_SPLITTING_SECONDS and self.covered > 0
        return busy * left / self.covered if is_known else 0.0

    def split_point(self, stop: int, seconds_left: float) -> int | None:
        """Where to hand over so that both workers end together, if that would save time."""
        if seconds_left < 2 * WORTH_SPLITTING_SECONDS:
            return None
        stop = min(stop, place(len(self._weights), 0))
        index, last = self.position >> INDEX_BITS, (stop - 1) >> INDEX_BITS
        if index < last and not self._fixed_rows:
            middle = (self.share + self._share_at(stop)) / 2 * self._weight_before[-1]
            return place(min(max(bisect_left(self._weight_before, middle), index + 1), last), 0)
        record = self.position & INDEX_MASK
        end = min(self._records, stop - place(index, 0))
        if end - record < 2:
            return None
        # The other worker first has to pass over all the records before its own.
        work = seconds_left / (end - record)
        cut = int((end + record) * work / (2 * work - min(self._scan_seconds, work)))
        if self._fixed_rows:
            cut = self.next_cut(max(record, cut - self._fixed_rows // 2))
        worth_it = cut > record and (end - cut) * work > WORTH_SPLITTING_SECONDS
        return place(index, cut) if worth_it else None
