"""`join`: match rows of two datasets by key. Null keys match nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import block as blocks
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.columns import Column
from raypipe.data.keys import Groups
from raypipe.data.known import OTHERS, UNTYPED, KnownColumns, maybe_without_nulls, untyped
from raypipe.data.origins import Ints
from raypipe.errors import SchemaError
from raypipe.operator.context import OperatorContext
from raypipe.operator.exchange import SentSide, ShuffleStats
from raypipe.transforms.keyed import ordering
from raypipe.transforms.keyed.base import Keyed
from raypipe.transforms.keyed.oversize import Rows, in_runs

HOWS = ("inner", "left", "outer", "semi", "anti")
SUFFIX = "_right"


class _Left:
    """The left side's blocks, kept apart: putting them together would copy every column."""

    def __init__(self, parts: Sequence[Block]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rising: Ints) -> Block:
        cuts = np.searchsorted(rising, self._starts)
        taken = []
        for index in np.flatnonzero(np.diff(cuts)).tolist():
            part = self._parts[index]
            own = rising[cuts[index] : cuts[index + 1]] - self._starts[index]
            is_run = (np.diff(own) == 1).all()
            taken.append(part.slice(int(own[0]), int(own[-1]) + 1) if is_run else part.take(own))
        return blocks.concat(taken)


@dataclass(frozen=True, eq=False, kw_only=True)
class Join(Keyed):
    kind = "join"

    needs_known_columns = True
    names_columns_at_run_time = True

    how: str

    def label(self) -> str:
        return f"{self.how} on {super().label()}"

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        if input_index == 1 and self.how in ("semi", "anti"):
            return frozenset(self.keys)
        # Which columns get the suffix depends on what both sides have.
        if wanted is None or not all(map(self.may_be_input_column, wanted)):
            return None
        return wanted.union(self.keys)

    def may_broadcast(self, input_index: int) -> bool:
        return self.how == "inner" or (input_index == 1 and self.how != "outer")

    def may_be_input_column(self, name: str) -> bool:
        return not name.endswith(SUFFIX)

    def can_replay(self, input_index: int) -> bool:
        return input_index == 0 and self.how != "outer"

    @property
    def only_drops_rows(self) -> bool:
        return self.how in ("semi", "anti")

    def guards(self, input_index: int) -> bool:
        return self.how == "outer" or (input_index == 1 and self.how in ("left", "anti"))

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        left, right = inputs
        columns = left | {name: left.get(name, UNTYPED) for name in self.keys}
        if self.how == "outer":
            columns |= untyped(self.keys)
        elif self.how in ("inner", "semi"):
            columns = maybe_without_nulls(columns, self.keys)
        if self.how in ("semi", "anti"):
            return columns
        if OTHERS in left:  # so any of the right side's names may be taken
            return columns
        return columns | {new: right[name] for name, new in self._renamed(left, right).items()}

    def _renamed(self, left: Iterable[str], right: Iterable[str]) -> dict[str, str]:
        """The name that each of the right side's columns is given."""
        taken, others = {*left, *self.keys}, dict.fromkeys(right)
        renamed: dict[str, str] = {}
        for name in (name for name in others if name not in self.keys):
            new = name
            while new in taken or (new != name and new in others):
                new += SUFFIX
            renamed[name] = new
            taken.add(new)
        return renamed

    def sample(self, block: Block) -> tuple[list[str], list[set[str]]]:
        return block.names(), [set(ordering.count_kinds(c)) for c in self.key_columns(block)]

    def stats(self, sides: Sequence[SentSide]) -> ShuffleStats:
        """Name the output's columns once, so that every range gives the same ones."""
        samples = [[sample for sample, _ in side.samples] for side in sides]
        kinds = [[set().union(*some) for some in zip(*(k for _, k in s if k))] for s in samples]
        for name, on_left, on_right in zip(self.keys, *kinds):
            self._check_comparable(name, on_left, on_right)
        left, right = (
            dict.fromkeys([*side.names, *(name for names, _ in own for name in names)])
            for side, own in zip(sides, samples)
        )
        return ShuffleStats(
            detail=(list(left | dict.fromkeys(self.keys)), self._renamed(left, right))
        )

    def _check_comparable(self, name: str, left: set[str], right: set[str]) -> None:
        if left and right and left.isdisjoint(right) and left | right <= ordering.PLAIN_KINDS:
            shown = [" and ".join(sorted(kinds)) for kinds in (left, right)]
            raise SchemaError(
                f"join cannot match on {name!r}: its keys are of type {shown[0]} on the left and "
                f"{shown[1]} on the right, and those are never equal.\n  Convert one side first, "
                "with map or with read_csv's schema=."
            )

    @property
    def streams(self) -> bool:
        return True

    def read_one_key(
        self, sides: Sequence[Rows], context: OperatorContext, detail: Any, most_rows: float
    ) -> Iterator[Chunk]:
        left, right = (next(iter(side), None) for side in sides)
        first = (left or right or Block.empty()).slice(0, 1)
        has_null = any(cols.null_mask(column).any() for column in self.key_columns(first))
        if has_null or not (left and right):
            for block in in_runs(sides[0], most_rows / 2):
                yield self.receive([[block], []], context, detail)
            for block in in_runs(sides[1], most_rows / 2) if self.how == "outer" else ():
                yield self.receive([[], [block]], context, detail)
            return
        rights = [right.slice(0, 1)] if self.how in ("semi", "anti") else sides[1]
        for block in in_runs(sides[0], most_rows / 2):
            for others in in_runs(rights, most_rows / 2):
                yield self.receive([[block], [others]], context, detail)

    def receive(
        self, sides: Sequence[Sequence[Block]], context: OperatorContext, detail: Any
    ) -> Chunk:
        right = blocks.concat(sides[1])
        keys = blocks.concat([block.select(self.keys) for block in (*sides[0], right)])
        left = _Left(sides[0])
        codes, total, _ = self.group(keys)
        for column in self.key_columns(keys):
            codes[cols.null_mask(column)] = total
        left_codes, on_right = codes[: len(left)], Groups(codes[len(left) :], total + 1)
        sizes = on_right.counts()
        starts = np.cumsum(sizes) - sizes
        sizes[total] = 0
        matches = sizes[left_codes]
        if self.how in ("semi", "anti"):
            kept = np.flatnonzero((matches > 0) == (self.how == "semi"))
            return Chunk(len(kept), lambda start, stop: left.take(kept[start:stop]))

        if self.how == "inner" and len(left):
            context.leave_unmatched(left.take(np.zeros(1, np.int64)).origins, matches == 0)
        order = np.append(on_right.order(), -1)
        counts = matches if self.how == "inner" else np.maximum(matches, 1)
        ends = np.append(0, np.cumsum(counts))
        alone = np.zeros(0, np.int64)
        if self.how == "outer":
            matched = np.zeros(total + 1, bool)
            matched[left_codes[matches > 0]] = True
            alone = np.flatnonzero(~matched[on_right.codes])
        paired = int(ends[-1])
        is_lookup = bool((counts == 1).all())
        first_matches = order[np.where(sizes > 0, starts, -1)]
        # One row more, which the index -1 picks where nothing matched.
        right_origins = orig.concat([right.origins, np.full((1, orig.FURTHER), orig.NOWHERE)])
        right_marks = orig.identities(right_origins)
        right_places = right_origins[:, orig.place_columns(right_origins)].copy()
        right_columns = {new: right.column(name) for name, new in detail[1].items()}

        def with_right(rows: Block, rights: Ints) -> Block:
            places, marks = right_places.take(rights, 0), right_marks.take(rights)
            joined = orig.joined(rows.origins, places, marks)
            return rows.with_columns(_pick(right_columns, rights)).with_origins(joined)

        def load(start: int, stop: int) -> Block:
            # Pairs are worked out a range at a time, since a skewed key can make very many.
            positions = np.arange(min(start, paired), min(stop, paired))
            if is_lookup:
                lefts, rights = positions, first_matches.take(left_codes[start:stop])
            else:
                lefts = np.searchsorted(ends, positions, "right") - 1
                offsets = starts[left_codes[lefts]] + positions - ends[lefts]
                rights = order[np.where(matches[lefts] > 0, offsets, -1)]
            extra = alone[max(start - paired, 0) : max(stop - paired, 0)]
            parts = []
            if len(lefts):
                rows = left.take(lefts).select(detail[0])
                parts.append(with_right(rows.copy(), rights))
            if len(extra):
                nulls = {name: pa.nulls(len(extra)) for name in detail[0]}
                nowhere = np.full((len(extra), orig.FURTHER), orig.NOWHERE)
                own_keys = right.select(self.keys).take(extra).columns()
                parts.append(with_right(Block(nulls | own_keys, nowhere), extra))
            return blocks.concat(parts)

        return Chunk(paired + len(alone), load)


def _pick(columns: dict[str, Column], indexes: Ints) -> dict[str, Column]:
    take = cols.take_or_null if indexes.min() < 0 else cols.take
    return {name: cols.copy_values(take(column, indexes)) for name, column in columns.items()}
