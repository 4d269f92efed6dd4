"""Where a task's rows wait to go to another task, or to the caller."""

import pickle
import uuid
from itertools import groupby

import numpy as np

from raypipe.actors.protocol import Job, Output
from raypipe.core import block as blocks
from raypipe.core import origins as orig
from raypipe.core import pickling
from raypipe.core.parcel import Parcel
from raypipe.core.step import Exchange
from raypipe.io.sink import writing

LARGE_ROWS = 1 << 14


class Outlet:
    """Rows are counted from the last flush. `skip` and `most` pick some of them, for a retry."""

    def __init__(
        self,
        job: Job,
        slot: int,
        full_bytes: int,
        exchange: Exchange | None = None,
        ranked: bool = False,
    ) -> None:
        self.slot, self.full_bytes = slot, full_bytes
        self._job, self._exchange, self._ranked = job, exchange, ranked
        self._parcels: list[Parcel] = []
        self.skip, self.most = 0, 1 << 62
        self.passed = self.total = self.size = 0

    @property
    def may_send_early(self) -> bool:
        """Whether a retry would give the same rows in the same order, so that it can skip some."""
        return not (self._exchange and self._exchange.combines)

    @property
    def is_satisfied(self) -> bool:
        return self.passed >= self.skip + self.most

    def add(self, parcel: Parcel) -> None:
        first, count = self.passed, len(parcel.block)
        self.passed += count
        self.total += count
        if first < self.skip or self.passed > self.skip + self.most:
            positions = np.arange(first, self.passed) - self.skip
            parcel = parcel.keep((positions >= 0) & (positions < self.most))
        if len(parcel.block):
            self._parcels.append(parcel)
            self.size += parcel.block.size()

    def take(self) -> tuple[Output, list[Parcel] | None] | None:
        """What is waiting. With a checkpoint it is written there, and not returned."""
        if not self._parcels:
            return None
        parcels = [_merged(list(run)) for _, run in groupby(self._parcels, _shape)]
        parcels = list(map(self._exchange.arranged, parcels)) if self._exchange else parcels
        rows = sum(len(parcel.block) for parcel in parcels)
        samples = self._exchange and [
            (self._exchange.sample(p.block), len(p.block)) for p in parcels
        ]
        output = Output(
            self.slot,
            min(self.passed, self.skip + self.most) - rows,
            rows,
            self.size,
            sum(map(_fingerprint, parcels)) % 2**64 if self._job.remote else 0,
            pickling.dumps(samples) if samples and samples[0][0] is not None else b"",
            np.concatenate([p.block.origins[:, orig.RANK] for p in parcels])
            if self._ranked
            else None,
        )
        self._parcels, self.size = [], 0
        if self._job.store is None:
            return output, parcels
        stored = self._job.store / uuid.uuid4().hex
        with writing(self._job.store):
            stored.write(pickle.dumps(parcels, 5))
        return output._replace(stored=stored), None

    def restart_count(self) -> None:
        self.skip = self.passed = 0


def _shape(parcel: Parcel) -> object:
    """Equal for parcels that are worth merging. Large ones are not: it would only copy them."""
    if len(parcel.block) >= LARGE_ROWS:
        return id(parcel)
    return parcel.block.form()


def _merged(parcels: list[Parcel]) -> Parcel:
    if len(parcels) == 1:
        return parcels[0]
    buckets = [parcel.buckets for parcel in parcels if parcel.buckets is not None]
    block = blocks.concat([parcel.block for parcel in parcels])
    return Parcel(block, np.concatenate(buckets) if buckets else None)


def _fingerprint(parcel: Parcel) -> int:
    if parcel.buckets is None:
        return int(orig.marks(parcel.block.origins).sum())
    # In a shuffle RANK holds the sum of the marks of the rows that an entry stands for.
    weights = parcel.block.origins[:, orig.RANK].view(np.uint64)
    return int((weights * (parcel.buckets.astype(np.uint64) * np.uint64(2) + np.uint64(1))).sum())
