"""`distinct`: keep the first row of each key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.data import block as blocks
from raypipe.data import keys as keying
from raypipe.data.block import Block, Chunk
from raypipe.data.keys import Groups
from raypipe.data.shuffle_block import ShuffleBlock
from raypipe.operator.context import OperatorContext
from raypipe.operator.exchange import buckets_of
from raypipe.transforms.keyed.base import Keyed, with_usable_keys


@dataclass(frozen=True, eq=False, kw_only=True)
class Distinct(Keyed):
    """With no keys, the whole row is the key, and a missing column counts as null."""

    kind = "distinct"

    @property
    def combines(self) -> bool:
        return True

    @property
    def only_drops_rows(self) -> bool:
        return True

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return wanted.union(self.keys) if self.keys and wanted is not None else None

    def prepare(self, block: Block, context: OperatorContext, input_index: int) -> Iterable[Block]:
        yield with_usable_keys(block.compact(), self.keys or block.names(), context)

    def group(self, block: Block) -> Groups:
        return keying.group([block.column(n) for n in self.keys or block.names()], len(block))

    def shuffle_block(self, block: Block) -> ShuffleBlock:
        if self.keys:
            return super().shuffle_block(block)
        hashes = keying.content_hashes(block.columns().values(), len(block))
        return ShuffleBlock(block, buckets_of(hashes))

    def send(
        self, block: Block, context: OperatorContext, input_index: int
    ) -> Iterable[ShuffleBlock]:
        groups = self.group_if_repeated(block)
        if groups is None:
            yield self.shuffle_block(block)
        else:
            yield self.combined(block.take(groups.firsts()), block.origins, groups.codes)

    def receive(
        self, sides: Sequence[Sequence[Block]], context: OperatorContext, detail: Any
    ) -> Chunk:
        whole = blocks.concat(sides[0])
        firsts = self.group(whole).firsts()
        return Chunk(len(firsts), lambda start, stop: whole.take(firsts[start:stop]))
