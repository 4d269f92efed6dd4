"""`distinct`: keep the first row of each key."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.core import block as blocks
from raypipe.core import keys as keying
from raypipe.core.block import Block, Chunk
from raypipe.core.keys import Groups
from raypipe.core.parcel import Parcel
from raypipe.core.step import Loop, buckets_of
from raypipe.transforms.keyed import Keyed, with_usable_keys


@dataclass(frozen=True, eq=False, kw_only=True)
class Distinct(Keyed):
    """With no keys, the whole row is the key, and a missing column counts as null."""

    kind = "distinct"

    @property
    def combines(self) -> bool:
        return True

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        return wanted.union(self.keys) if self.keys and wanted is not None else None

    def prepare(self, block: Block, loop: Loop, side: int) -> Iterable[Block]:
        yield with_usable_keys(block.compact(), self.keys or block.names(), loop)

    def group(self, block: Block) -> Groups:
        return keying.group([block.column(n) for n in self.keys or block.names()], len(block))

    def parcel(self, block: Block) -> Parcel:
        if self.keys:
            return super().parcel(block)
        hashes = keying.content_hashes(block.columns().values(), len(block))
        return Parcel(block, buckets_of(hashes))

    def send(self, block: Block, loop: Loop, side: int) -> Iterable[Parcel]:
        groups = self.group_if_repeated(block)
        yield self.parcel(block if groups is None else self.first_rows(block, groups))

    def receive(self, sides: Sequence[Sequence[Block]], loop: Loop, detail: Any) -> Chunk:
        whole = blocks.concat(sides[0])
        firsts = self.group(whole).firsts()
        return Chunk(len(firsts), lambda start, stop: whole.take(firsts[start:stop]))
