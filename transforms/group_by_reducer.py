"""`group_by_reducer`: fold each key's rows with the user's functions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress, groupby
from typing import Any, NamedTuple

import numpy as np

from raypipe.core import block as blocks
from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.block import Block, Chunk
from raypipe.core.functions import check_call
from raypipe.core.keys import Groups
from raypipe.core.origins import Ints
from raypipe.core.parcel import Parcel
from raypipe.core.step import Errors, Loop, survivors
from raypipe.transforms.keyed import Keyed, with_python_values, with_usable_keys

# Columns of ours, with names that no user's column has.
KEY, STATE, ROWS = "\0key", "\0state", "\0rows"
ARGUMENTS = {"init": 1, "reduce": 2, "merge": 2, "finalize": 1}


@dataclass(frozen=True)
class Reducer:
    """`init(key)`, `reduce(state, row)`, and optionally `finalize(state)` and `merge(a, b)`."""

    init: Callable[..., Any]
    reduce: Callable[..., Any]
    finalize: Callable[..., Any] | None = None
    merge: Callable[..., Any] | None = None


class _Sorted(NamedTuple):
    """A block, and where each group's rows are in it."""

    block: Block
    order: Ints
    starts: Ints

    @classmethod
    def of(cls, block: Block, groups: Groups) -> "_Sorted":
        return cls(block, groups.order(), np.append(0, np.cumsum(groups.counts())))

    def between(self, start: int, stop: int) -> tuple[Block, Ints]:
        """The rows of these groups, group by group, and how many each has."""
        rows = self.block.take(self.order[self.starts[start] : self.starts[stop]])
        return rows, np.diff(self.starts[start : stop + 1])


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupByReducer(Keyed):
    """Functions are `key`, if any, and either `reducer` (an object) or its methods one by one.

    A block of partial results has the key columns, STATE, and the ROWS that went into it.
    """

    kind = "group_by_reducer"

    merges: bool
    tuple_key: bool  # whether `init` is given a tuple, as it is for a list of columns

    @property
    def combines(self) -> bool:
        return self.merges

    def label(self) -> str:
        named = self.functions.get("reducer") or self.functions["reduce"]
        if named.name == "<lambda>" and "key" not in self.functions:
            return ", ".join(self.keys)
        return named.name

    def arguments(self, role: str) -> int | None:
        return {**ARGUMENTS, "key": 1}.get(role)

    def methods(self, role: str, built: Any) -> dict[str, Any]:
        if role != "reducer":
            return {role: built}
        methods = {name: getattr(built, name) for name in ARGUMENTS if getattr(built, name, None)}
        for name, method in methods.items():
            check_call(method, ARGUMENTS[name], [])
        return methods

    def named_columns(self, side: int = 0) -> Sequence[str]:
        return () if "key" in self.functions else self.keys

    def prepare(self, block: Block, loop: Loop, side: int) -> Iterable[Block]:
        key_function = loop.function("key")
        if block.is_columnar:
            block = with_python_values(block, block.names(), loop)
        for batch in block.batches() if key_function else [block]:
            if key_function:
                (rows,), batch = loop.values(batch, None)
                keys, batch = loop.call(key_function, batch, rows)
                batch = batch.with_columns({KEY: keys})
            yield with_usable_keys(batch if self.merges else batch.compact(), self.keys, loop)

    def send(self, block: Block, loop: Loop, side: int) -> Iterable[Parcel]:
        groups = self.group_if_repeated(block) if self.merges else None
        if groups is not None:
            rows, counts = _Sorted.of(block, groups).between(0, groups.total)
            partials, errors = self._fold(rows, counts, loop)
            started = survivors(len(partials), errors)
            yield self.parcel(partials.keep(started & (np.array(partials.column(ROWS)) > 0)))
            # Where `init` raised, the rows go on as they are, to fail as one group later.
            block = rows.keep(np.repeat(~started, counts))
        if len(block):
            yield self.parcel(block.compact())

    def _fold(self, rows: Block, counts: Ints, loop: Loop) -> tuple[Block, Errors]:
        """A partial result for each group, and the errors of `init`."""
        starts = np.cumsum(counts) - counts
        firsts = rows.select(self.keys).take(starts)
        columns = [cols.to_list(column) for column in self.key_columns(firsts)]
        keys = list(zip(*columns)) if self.tuple_key else columns[0]
        plain = rows.only(lambda name: name != KEY) if KEY in self.keys else rows
        init, reduce = loop.function("init"), loop.function("reduce")
        states, group_errors, row_errors = loop.fold(init, reduce, keys, plain, counts)
        weights = np.add.reduceat(rows.origins[:, orig.RANK], starts)
        if row_errors:
            loop.reject(plain, row_errors)
            kept = survivors(len(rows), row_errors)
            counts = np.add.reduceat(kept.astype(np.int64), starts)
            positions = np.where(kept, np.arange(len(rows)), len(rows) - 1)
            firsts = rows.select(self.keys).take(np.minimum.reduceat(positions, starts))
            weights = np.add.reduceat(rows.origins[:, orig.RANK] * kept, starts)
        firsts.origins[:, orig.RANK] = weights
        return firsts.with_columns({STATE: states, ROWS: counts.tolist()}), group_errors

    def receive(self, sides: Sequence[Sequence[Block]], loop: Loop, detail: Any) -> Chunk:
        by_kind = groupby(sides[0], lambda block: block.is_columnar and block.has(STATE))
        runs = [(partial, blocks.concat(list(run))) for partial, run in by_kind]
        groups = self.group(blocks.concat([run.select(self.keys) for _, run in runs]))
        codes = np.split(groups.codes, np.cumsum([len(run) for _, run in runs])[:-1])
        arranged = [_Sorted.of(run, Groups(c, groups.total)) for (_, run), c in zip(runs, codes)]

        def load(start: int, stop: int) -> Block:
            partials: list[Block] = []
            owners: list[Ints] = []
            errors: Errors = {}
            for (is_partial, _), run in zip(runs, arranged):
                rows, counts = run.between(start, stop)
                present = np.flatnonzero(counts)
                if len(rows) and not is_partial:
                    rows, failed = self._fold(rows, counts[present], loop)
                    errors |= {int(present[index]): error for index, error in failed.items()}
                    counts = np.minimum(counts, 1)
                if len(rows):
                    partials.append(rows)
                    owners.append(np.repeat(np.arange(stop - start), counts))
            return self._finish(blocks.concat(partials), np.concatenate(owners), errors, loop)

        return Chunk(groups.total, load)

    def _finish(self, partials: Block, owners: Ints, errors: Errors, loop: Loop) -> Block:
        """Merge and finalize. `owners` has each partial's group, and `errors` is by group."""
        sizes = np.array(partials.column(ROWS), np.int64)
        order = np.argsort(owners, kind="stable")
        order = order[sizes[order] > 0]  # a group whose rows all failed leaves no trace
        partials, owners = partials.take(order), owners[order]
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        if not len(starts):
            return Block.empty()
        weights = np.add.reduceat(sizes[order], starts)
        heads = self.heads(partials.select(self.keys).take(starts))
        if KEY in self.keys:
            heads = Block({"key": heads.column(KEY)}, heads.origins)
        states = cols.to_list(partials.column(STATE))
        errors = {int(np.searchsorted(owners[starts], g)): error for g, error in errors.items()}
        if errors or len(starts) < len(states):
            cuts = [*starts.tolist(), len(states)]
            lists = [
                [None] if i in errors else states[cuts[i] : cuts[i + 1]] for i in range(len(starts))
            ]
            states, failed = loop.attempt(_merger(loop.function("merge")), heads.origins, lists)
            errors |= failed
            kept = survivors(len(heads), errors)
            states = list(compress(states, kept[survivors(len(heads), failed)].tolist()))
            heads, weights = loop.reject(heads, errors, weights), weights[kept]
        if loop.function("finalize"):
            states, errors = loop.attempt(loop.function("finalize"), heads.origins, states)
            heads = loop.reject(heads, errors, weights)
        return _with_results(heads, states)


def _merger(merge: Callable[[Any, Any], Any]) -> Callable[[list[Any]], Any]:
    def merge_all(states: list[Any]) -> Any:
        merged = states[0]
        for state in states[1:]:
            merged = merge(merged, state)
        return merged

    return merge_all


def _with_results(heads: Block, results: list[Any]) -> Block:
    kinds = cols.types_in(results)
    if not any(issubclass(kind, dict) for kind in kinds):
        return heads.with_columns({"value": results})
    if kinds == {dict} and (columns := blocks.even_columns(results)):
        return heads.with_columns(columns)
    rows = heads.rows()
    for row, result in zip(rows, results):
        row.update(result if isinstance(result, dict) else {"value": result})
    return Block(rows, heads.origins)
