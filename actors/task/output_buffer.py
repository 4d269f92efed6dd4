"""Where a task's rows wait to go to another task, or to the caller."""

import uuid
from itertools import groupby

import numpy as np

from raypipe.actors.protocol import BlockMetadata, Job
from raypipe.data import block as blocks
from raypipe.data import origins as orig
from raypipe.data.shuffle_block import ShuffleBlock, encode
from raypipe.io.storage.files import writing
from raypipe.operator.exchange import CombinedBlock, Exchange
from raypipe.support import pickling

LARGE_ROWS = 1 << 14


class OutputBuffer:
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
        self._shuffle_blocks: list[ShuffleBlock] = []
        self.skip, self.most = 0, 1 << 62
        self.passed = self.total = self.size = self._checksum = 0

    @property
    def may_send_early(self) -> bool:
        """Whether a retry would give the same rows in the same order, so that it can skip some."""
        return not (self._exchange and self._exchange.combines)

    @property
    def is_satisfied(self) -> bool:
        return self.passed >= self.skip + self.most

    def add(self, shuffle_block: ShuffleBlock) -> None:
        first, count = self.passed, len(shuffle_block.block)
        self.passed += count
        self.total += count
        if first < self.skip or self.passed > self.skip + self.most:
            positions = np.arange(first, self.passed) - self.skip
            shuffle_block = shuffle_block.keep((positions >= 0) & (positions < self.most))
        if len(shuffle_block.block):
            self._checksum += _checksum(shuffle_block) if self._job.remote else 0
            self._shuffle_blocks.append(ShuffleBlock(shuffle_block.block, shuffle_block.buckets))
            self.size += shuffle_block.block.size()

    def take(self) -> tuple[BlockMetadata, list[ShuffleBlock] | None] | None:
        """What is waiting. With a checkpoint it is written there, and not returned."""
        if not self._shuffle_blocks:
            return None
        shuffle_blocks = [_merged(list(run)) for _, run in groupby(self._shuffle_blocks, _shape)]
        shuffle_blocks = (
            list(map(self._exchange.arranged, shuffle_blocks)) if self._exchange else shuffle_blocks
        )
        rows = sum(len(shuffle_block.block) for shuffle_block in shuffle_blocks)
        samples = self._exchange and [
            (self._exchange.sample(p.block), len(p.block)) for p in shuffle_blocks
        ]
        output = BlockMetadata(
            self.slot,
            min(self.passed, self.skip + self.most) - rows,
            rows,
            self.size,
            self._checksum % 2**64,
            pickling.dumps(samples) if samples and samples[0][0] is not None else b"",
            np.concatenate([p.block.origins[:, orig.RANK] for p in shuffle_blocks])
            if self._ranked
            else None,
        )
        self._shuffle_blocks, self.size, self._checksum = [], 0, 0
        if self._job.store is None:
            return output, shuffle_blocks
        stored = self._job.store / uuid.uuid4().hex
        with writing(self._job.store):
            stored.write(encode(shuffle_blocks))
        return output._replace(stored=stored), None

    def restart_count(self) -> None:
        self.skip = self.passed = 0


def _shape(shuffle_block: ShuffleBlock) -> object:
    """Equal for blocks that are worth merging. Large ones are not: it would only copy them."""
    if len(shuffle_block.block) >= LARGE_ROWS:
        return id(shuffle_block)
    return shuffle_block.block.form()


def _merged(shuffle_blocks: list[ShuffleBlock]) -> ShuffleBlock:
    if len(shuffle_blocks) == 1:
        return shuffle_blocks[0]
    buckets = [
        shuffle_block.buckets
        for shuffle_block in shuffle_blocks
        if shuffle_block.buckets is not None
    ]
    block = blocks.concat([shuffle_block.block for shuffle_block in shuffle_blocks])
    return ShuffleBlock(block, np.concatenate(buckets) if buckets else None)


def _checksum(sent: ShuffleBlock) -> int:
    """A sum over rows, so it does not depend on how they were batched or combined."""
    if sent.buckets is None:
        return int(orig.marks(sent.block.origins).sum())
    origins, factors = sent.block.origins, sent.buckets.astype(np.uint64) * 2 + 1
    if isinstance(sent, CombinedBlock):
        origins, factors = sent.merged, factors.take(sent.entries)
    return int(np.dot(orig.marks(origins), factors))
