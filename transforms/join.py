"""`join`: match rows of two datasets by key. Null keys match nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raypipe.core import block as blocks
from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.block import Block, Chunk
from raypipe.core.columns import Column
from raypipe.core.keys import Groups
from raypipe.core.origins import Ints
from raypipe.core.step import Loop, Survey
from raypipe.transforms.keyed import Keyed

HOWS = ("inner", "left", "outer", "semi", "anti")
SUFFIX = "_right"


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Keyed):
    kind = "join"

    how: str

    def label(self) -> str:
        return f"{self.how} on {super().label()}"

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        if side == 1 and self.how in ("semi", "anti"):
            return frozenset(self.keys)
        # Which columns get the suffix depends on what both sides have.
        if wanted is None or any(name.endswith(SUFFIX) for name in wanted):
            return None
        return wanted.union(self.keys)

    def may_broadcast(self, side: int) -> bool:
        return self.how == "inner" or (side == 1 and self.how != "outer")

    def sample(self, block: Block) -> list[str]:
        return block.names()

    def survey(self, sides: list[list[tuple[Any, int]]]) -> Survey:
        """Name the output's columns from all rows, so that every range gives the same ones."""
        left, right = (dict.fromkeys(n for names, _ in side for n in names) for side in sides)
        left |= dict.fromkeys(self.keys)
        renamed: dict[str, str] = {}
        for name in right:
            new = name
            while new in left or (new != name and (new in right or new in renamed.values())):
                new += SUFFIX
            if name not in self.keys:
                renamed[name] = new
        return Survey(detail=(list(left), renamed))

    def receive(self, sides: Sequence[Sequence[Block]], loop: Loop, detail: Any) -> Chunk:
        left, right = map(blocks.concat, sides)
        keys = blocks.concat([left.select(self.keys), right.select(self.keys)])
        codes, total = self.group(keys)
        codes = np.where(
            np.any([cols.null_mask(c) for c in self.key_columns(keys)], 0), total, codes
        )
        left_codes, on_right = codes[: len(left)], Groups(codes[len(left) :], total + 1)
        sizes = on_right.counts()
        starts = np.cumsum(sizes) - sizes
        sizes[total] = 0
        matches = sizes[left_codes]
        if self.how in ("semi", "anti"):
            kept = np.flatnonzero((matches > 0) == (self.how == "semi"))
            return Chunk(len(kept), lambda start, stop: left.take(kept[start:stop]))

        order = np.append(on_right.order(), -1)
        counts = matches if self.how == "inner" else np.maximum(matches, 1)
        ends = np.append(0, np.cumsum(counts))
        alone = np.zeros(0, np.int64)
        if self.how == "outer":
            matched = np.zeros(total + 1, bool)
            matched[left_codes[matches > 0]] = True
            alone = np.flatnonzero(~matched[on_right.codes])
        paired = int(ends[-1])
        is_lookup = bool((counts == 1).all())  # each left row gives one row, so it can be sliced
        left_columns = {name: left.column(name) for name in detail[0]}
        right_columns = {new: right.column(name) for name, new in detail[1].items()}

        def load(start: int, stop: int) -> Block:
            # Pairs are worked out a range at a time, since a skewed key can make very many.
            positions = np.arange(min(start, paired), min(stop, paired))
            lefts = positions if is_lookup else np.searchsorted(ends, positions, "right") - 1
            offsets = starts[left_codes[lefts]] + positions - ends[lefts]
            rights = order[np.where(matches[lefts] > 0, offsets, -1)]
            extra = alone[max(start - paired, 0) : max(stop - paired, 0)]
            key_rows = np.append(lefts, extra + len(left))
            lefts, rights = np.append(lefts, np.full(len(extra), -1)), np.append(rights, extra)
            if is_lookup and not len(extra):
                data = {name: cols.copy_values(c[start:stop]) for name, c in left_columns.items()}
            else:
                data = _pick(left_columns, lefts)
            data |= _pick(right_columns, rights)
            if len(extra):
                data |= _pick(keys.columns(), key_rows)
            origins = _pick_origins(right.origins, rights)
            marks = loop.identities(origins)
            return Block(data, orig.joined(_pick_origins(left.origins, lefts), origins, marks))

        return Chunk(paired + len(alone), load)


def _pick(columns: dict[str, Column], indexes: Ints) -> dict[str, Column]:
    take = cols.take_or_null if indexes.min() < 0 else cols.take
    return {name: cols.copy_values(take(column, indexes)) for name, column in columns.items()}


def _pick_origins(origins: orig.Origins, indexes: Ints) -> orig.Origins:
    if not len(origins):
        return np.full((len(indexes), origins.shape[1]), orig.NOWHERE)
    picked = origins.take(indexes, 0)
    picked[indexes < 0] = orig.NOWHERE
    return picked
