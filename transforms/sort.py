"""`sort`: a stable sort, cut into ranges by a sample of the keys. Nulls come last."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.core import block as blocks
from raypipe.core import columns as cols
from raypipe.core.block import Block, Chunk
from raypipe.core.columns import Column
from raypipe.core.parcel import Parcel
from raypipe.core.step import Errors, Loop, Survey
from raypipe.transforms import ordering
from raypipe.transforms.keyed import Keyed

_SAMPLE_ROWS = 64
_MOST_SAMPLES = 4096  # blocks whose samples are used


def _tiers(array: pa.Array) -> NDArray[Any]:
    """0 for a value, 1 for NaN, 2 for null."""
    tiers = cols.null_mask(array).astype(np.int8) * 2
    if pa.types.is_floating(array.type):
        tiers += np.asarray(array.is_nan().fill_null(False))
    return tiers


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Keyed):
    """A key of another kind than most (text among numbers) fails its row."""

    kind = "sort"

    descending: tuple[bool, ...]
    first: int | None = None  # set when no more than this many rows will be used

    @property
    def combines(self) -> bool:
        return self.first is not None

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        return None if wanted is None else wanted.union(self.keys)

    def prepare(self, block: Block, loop: Loop, side: int) -> Iterable[Block]:
        block = block.compact()
        for name in self.keys:
            if values := ordering.doubtful_values(block.column(name)):
                _, block = loop.check(ordering.order_key, block, values)
        yield block

    def _order(self, columns: list[Column]) -> NDArray[Any]:
        import pyarrow.compute as pc

        table = pa.table({str(i): ordering.sortable(column) for i, column in enumerate(columns)})
        ways = [(str(i), "descending" if d else "ascending") for i, d in enumerate(self.descending)]
        return np.asarray(pc.sort_indices(table, ways)).astype(np.int64)

    def send(self, block: Block, loop: Loop, side: int) -> Iterable[Parcel]:
        sample = self.sample(block)
        if self.first is not None and all(len(kinds) <= 1 for kinds in sample[1]):
            block = block.take(np.sort(self._order(self.key_columns(block))[: self.first]))
        yield self.parcel(block)

    def sample(self, block: Block) -> tuple[list[Any], list[Counter[str]]]:
        columns = self.key_columns(block)
        picked = np.random.default_rng(0).integers(len(block), size=_SAMPLE_ROWS)
        keys = list(zip(*(cols.to_list(cols.take(column, picked)) for column in columns)))
        return keys, list(map(ordering.count_kinds, columns))

    def survey(self, sides: list[list[tuple[Any, int]]]) -> Survey:
        if not sides[0]:
            return Survey()
        kinds = [sum(counts, Counter()) for counts in zip(*(s[1] for s, _ in sides[0]))]
        usual = [min(k, key=lambda name: (-k[name], name)) if len(k) > 1 else None for k in kinds]
        used = sides[0][:: len(sides[0]) // _MOST_SAMPLES + 1]
        keys = [key for (sample, _), _ in used for key in sample]
        order = self._order([list(column) for column in zip(*keys)])
        passed = np.cumsum(np.repeat([rows for _, rows in used], _SAMPLE_ROWS)[order])
        return Survey(lambda share: keys[order[np.searchsorted(passed, share * passed[-1])]], usual)

    def below(self, parcel: Parcel, bound: Any) -> NDArray[np.bool_]:
        import pyarrow.compute as pc

        before = np.zeros(len(parcel.block), bool)
        tied = ~before
        for column, value, down in zip(self.key_columns(parcel.block), bound, self.descending):
            array = ordering.sortable(cols.concat([column, _like(column, value)]))
            tiers, edge = _tiers(array), array[-1]
            ahead = np.asarray((pc.greater if down else pc.less)(array, edge).fill_null(False))
            level = np.asarray(pc.equal(array, edge).fill_null(False)) | (tiers[-1] > 0)
            before |= tied & (ahead | (tiers < tiers[-1]))[:-1]
            tied &= (level & (tiers == tiers[-1]))[:-1]
        return before

    def receive(self, sides: Sequence[Sequence[Block]], loop: Loop, detail: Any) -> Chunk:
        whole = blocks.concat(sides[0])
        order = self._order(self.key_columns(whole))

        def load(start: int, stop: int) -> Block:
            block = whole.take(order[start:stop])
            for name, usual in zip(self.keys, detail):
                if usual is not None:
                    block = loop.reject(block, _of_other_kinds(block.column(name), name, usual))
            return block

        return Chunk(len(whole), load)


def _like(column: Column, value: Any) -> Column:
    """One value as a column of the same type, where that keeps it whole."""
    if isinstance(column, list) or not len(present := column.drop_null()):
        return [value]
    same = ordering.kind_of(present[0].as_py()) == ordering.kind_of(value)
    is_time = pa.types.is_timestamp(column.type) and column.type.unit in ("us", "ns")
    if same and is_time and not getattr(value, "nanosecond", 0):
        return pa.array([value], column.type)
    return cols.exact([value])


def _of_other_kinds(column: Column, name: str, usual: str) -> Errors:
    return {
        index: TypeError(
            f"{name!r} is a {ordering.kind_of(value)} here, and a {usual} in most rows"
        )
        for index, value in enumerate(cols.to_list(column))
        if value is not None and ordering.kind_of(value) != usual
    }
