"""What the steps that bring equal keys together have in common."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.data import keys as keying
from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk, concat
from raypipe.data.columns import Column, take
from raypipe.data.keys import Groups
from raypipe.data.origins import Ints, Origins
from raypipe.data.shuffle_block import ShuffleBlock
from raypipe.errors import shortlist
from raypipe.operator.context import OperatorContext
from raypipe.operator.exchange import CombinedBlock, Exchange, buckets_of
from raypipe.operator.rows import with_python_values
from raypipe.transforms.keyed import oversize
from raypipe.transforms.keyed.oversize import Rows

_PROBE_ROWS = 16384
_FEW_KEYS = 256


def with_usable_keys(block: Block, names: Sequence[str], context: OperatorContext) -> Block:
    """Fail the rows whose key cannot be compared with others."""
    block = with_python_values(block, names, context)
    for name in names:
        if keying.may_be_unusable(column := block.column(name)):
            _, block = context.check(keying.canonical, block, column)
    return block


@dataclass(frozen=True, eq=False, kw_only=True)
class Keyed(Exchange):
    keys: tuple[str, ...]

    def label(self) -> str:
        return super().label() or shortlist(self.keys, 3)

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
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

    def prepare(self, block: Block, context: OperatorContext, input_index: int) -> Iterable[Block]:
        yield with_usable_keys(block.compact(), self.keys, context)

    def shuffle_block(self, block: Block) -> ShuffleBlock:
        return ShuffleBlock(
            block, buckets_of(keying.stable_hashes(self.key_columns(block), len(block)))
        )

    def send(
        self, block: Block, context: OperatorContext, input_index: int
    ) -> Iterable[ShuffleBlock]:
        yield self.shuffle_block(block)

    def read(
        self, sides: Sequence[Rows], context: OperatorContext, detail: Any, most_rows: float
    ) -> Iterator[Chunk]:
        if (held := oversize.fitting(sides, most_rows if self.streams else math.inf)) is not None:
            whole = self.receive(held, context, detail)
            del held  # which it has most likely copied
            yield whole
            return
        cutter = functools.partial(self.cutter, detail=detail)
        for part, share in oversize.parts(sides, most_rows, self.keys, cutter):
            if part.rows <= most_rows:
                chunks: Iterable[Chunk] = [
                    self.receive(list(map(list, part.sides)), context, detail)
                ]
            else:
                chunks = self.read_one_key(part.sides, context, detail, most_rows)
            yield from (oversize.with_share(chunk, share) for chunk in chunks)

    @property
    def streams(self) -> bool:
        """Whether it has `read_one_key`, and so needs no key's rows to fit in memory."""
        return False

    def read_one_key(
        self, sides: Sequence[Rows], context: OperatorContext, detail: Any, most_rows: float
    ) -> Iterable[Chunk]:
        raise NotImplementedError

    def cutter(self, sample: Block, detail: Any) -> Callable[[Block], NDArray[Any]]:
        """What places rows before, with or after the middle one of these keys."""
        hashes = keying.stable_hashes(self.key_columns(sample), len(sample))
        middle = np.argsort(hashes, kind="stable")[len(sample) // 2]

        def cut(block: Block) -> NDArray[Any]:
            is_before = keying.stable_hashes(self.key_columns(block), len(block)) < hashes[middle]
            return self.placed(block, sample.slice(middle, middle + 1), is_before)

        return cut

    def placed(self, block: Block, key: Block, is_before: NDArray[np.bool_]) -> NDArray[Any]:
        is_same = self.group(concat([key, block.select(self.keys)])).codes[1:] == 0
        return np.select([is_same, is_before], [oversize.SAME, oversize.BEFORE], oversize.AFTER)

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

    def combined(self, block: Block, merged: Origins, entries: Ints) -> CombinedBlock:
        """A block to send, of which the row at `entries[i]` stands for the row `merged[i]`."""
        buckets = self.shuffle_block(block).buckets
        return CombinedBlock(block, buckets, merged=merged, entries=entries)
