"""What the steps that bring equal keys together have in common."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from raypipe.core import keys as keying
from raypipe.core import origins as orig
from raypipe.core.block import Block
from raypipe.core.columns import Column, take
from raypipe.core.errors import shortlist
from raypipe.core.keys import Groups
from raypipe.core.parcel import Parcel
from raypipe.core.step import Exchange, Loop, buckets_of, with_python_values

_PROBE_ROWS = 16384
_FEW_KEYS = 256


def with_usable_keys(block: Block, names: Sequence[str], loop: Loop) -> Block:
    """Fail the rows whose key cannot be compared with others."""
    block = with_python_values(block, names, loop)
    for name in names:
        if keying.may_be_unusable(column := block.column(name)):
            _, block = loop.check(keying.canonical, block, column)
    return block


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed(Exchange):
    keys: tuple[str, ...]

    def label(self) -> str:
        return super().label() or shortlist(self.keys, 3)

    def named_columns(self, side: int = 0) -> Sequence[str]:
        return self.keys

    def key_columns(self, block: Block) -> list[Column]:
        return [block.column(name) for name in self.keys]

    def group(self, block: Block) -> Groups:
        return keying.group(self.key_columns(block), len(block))

    def group_if_repeated(self, block: Block) -> Groups | None:
        """The groups, unless a probe shows nearly as many keys as rows."""
        if len(block) > 2 * _PROBE_ROWS:
            probe = block.take(np.arange(0, len(block), len(block) // _PROBE_ROWS))
            if self.group(probe).total > 0.9 * len(probe):
                return None
        groups = self.group(block)
        return None if groups.total > max(0.75 * len(block), _FEW_KEYS) else groups

    def prepare(self, block: Block, loop: Loop, side: int) -> Iterable[Block]:
        yield with_usable_keys(block.compact(), self.keys, loop)

    def parcel(self, block: Block) -> Parcel:
        return Parcel(block, buckets_of(keying.stable_hashes(self.key_columns(block), len(block))))

    def send(self, block: Block, loop: Loop, side: int) -> Iterable[Parcel]:
        yield self.parcel(block)

    def heads(self, firsts: Block) -> Block:
        """Groups, as their keys, given their first rows.

        Which row came first can depend on the workers, so a group's random draws go by its key.
        """
        columns = self.key_columns(firsts)
        salts = keying.stable_hashes(columns, len(firsts))
        blank = np.flatnonzero(salts == keying.stable_hashes([[None]] * len(columns), 1))
        if any(keying.may_be_unusable(take(column, blank)) for column in columns):
            salts[blank] = orig.marks(firsts.origins[blank])  # objects that have no stable hash
        origins = orig.without_line(firsts.origins, salts)
        return Block(dict(zip(self.keys, columns)), origins)

    def first_rows(self, block: Block, groups: Groups) -> Block:
        """The first row of each group, standing for all of them in what is sent."""
        firsts = block.take(groups.firsts())
        weights = np.zeros(groups.total, np.int64)
        np.add.at(weights, groups.codes, block.origins[:, orig.RANK])
        firsts.origins[:, orig.RANK] = weights
        return firsts
