"""A block is some rows with their origins, held as a list of dicts or as columns.

Columns may be Arrow arrays or lists, so a function's results sit beside untouched Arrow data
without being converted. Nothing changes a block or its values once it is made.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.data import categories, pandas_types, snapshots
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.columns import Column
from raypipe.data.origins import Origins

Row = dict[str, Any]

# Python objects are made about this many rows at a time, so that they stay in the CPU's cache.
CACHE_ROWS = 1024
VALUE_ROWS = 4 * CACHE_ROWS  # the same, where a row is a few values and no dict
_MOST_DISPLAY_KEYS = 16  # a wider display is built in several steps, and is slower


@functools.cache
def _row_builder(width: int, brackets: str) -> Any:
    """A dict display is twice as fast as `dict(zip(...))`. Only numbers go into this source."""
    keys = "".join(f"k{i}, " for i in range(width))
    values = "".join(f"v{i}, " for i in range(width))
    display = ", ".join(f"k{i}: v{i}" for i in range(width))
    rows = brackets.format(f"{{{display}}} for {values} in zip(*lists)")
    if width > _MOST_DISPLAY_KEYS:
        rows = brackets.format(f"dict(zip(k, v)) for k in [({keys})] for v in zip(*lists)")
    return eval(compile(f"lambda {keys}lists: {rows}", __file__, "eval"))


def rows_of(columns: Mapping[str, Column], length: int, brackets: str = "[{}]") -> Any:
    if not columns:
        return [{} for _ in range(length)]
    return _row_builder(len(columns), brackets)(*columns, map(cols.to_list, columns.values()))


def even_columns(rows: list[Row]) -> dict[str, Column] | None:
    """The columns of a list of dicts, if every one has the first one's keys."""
    if not rows or sum(map(len, rows)) != len(rows[0]) * len(rows):
        return None
    try:
        return {name: [row[name] for row in rows] for name in rows[0]}
    except KeyError:
        return None


class Block:
    __slots__ = ("data", "origins")

    def __init__(self, data: list[Row] | dict[str, Column], origins: Origins) -> None:
        self.data = data
        self.origins = origins

    @classmethod
    def from_arrow(cls, table: pa.Table | pa.RecordBatch, origins: Origins) -> "Block":
        table = pandas_types.recognised(table)
        return cls(dict(zip(table.schema.names, map(cols.adopt, table.columns))), origins)

    @classmethod
    def empty(cls) -> "Block":
        return cls({}, orig.span(0, 0, 0))

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def is_columnar(self) -> bool:
        return isinstance(self.data, dict)

    def form(self) -> object:
        """Equal for blocks that can be put together with no column changing its type."""
        data = self.data
        return isinstance(data, dict) and [(n, getattr(c, "type", None)) for n, c in data.items()]

    def names(self) -> list[str]:
        """Every column that some row has, in order of appearance."""
        if isinstance(self.data, dict):
            return list(self.data)
        return list(dict.fromkeys(chain.from_iterable(self.data)))

    def has(self, name: str) -> bool:
        if isinstance(self.data, dict):
            return name in self.data
        return any(name in row for row in self.data)

    def column(self, name: str) -> Column:
        """One column, with null where a row lacks it."""
        if isinstance(self.data, dict):
            return self.data[name] if name in self.data else pa.nulls(len(self))
        try:
            return [row[name] for row in self.data]
        except KeyError:
            return [row.get(name) for row in self.data]

    def columns(self) -> dict[str, Column]:
        """Every column, with null where a row lacks it."""
        if isinstance(self.data, dict):
            return self.data
        return even_columns(self.data) or {name: self.column(name) for name in self.names()}

    def columns_to_store(self) -> dict[str, Column]:
        """Like `columns`, but values may have changed as a typed file would change them."""
        return self.columns()

    def rows(self) -> list[Row]:
        return self.data if isinstance(self.data, list) else rows_of(self.data, len(self))

    def own_rows(self, is_json: bool = False) -> list[Row]:
        """Rows that share nothing with the block or each other, for a function or the caller."""
        if isinstance(self.data, list):
            return snapshots.own_rows(self.data, is_json)
        return self._per_column(lambda c: snapshots.own_values(c, is_json), self.origins).rows()

    def iter_rows(self) -> Iterable[Row]:
        """Rows made one at a time, which is faster when each is dropped before the next."""
        return self.data if isinstance(self.data, list) else rows_of(self.data, len(self), "({})")

    def _per_column(self, change: Callable[[Column], Column], origins: Origins) -> "Block":
        if isinstance(self.data, list):
            return Block(change(self.data), origins)
        return Block({name: change(column) for name, column in self.data.items()}, origins)

    def take(self, indexes: NDArray[Any]) -> "Block":
        return self._per_column(cols.Taker(indexes), self.origins.take(indexes, 0))

    def keep(self, mask: NDArray[np.bool_]) -> "Block":
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, stop: int) -> "Block":
        if start == 0 and stop >= len(self):
            return self
        return self._per_column(lambda column: column[start:stop], self.origins[start:stop])

    def batches(self, rows: int = CACHE_ROWS) -> Iterator["Block"]:
        return (self.slice(start, start + rows) for start in range(0, len(self), rows))

    def select(self, names: Iterable[str]) -> "Block":
        return Block({name: self.column(name) for name in names}, self.origins)

    def only(self, keep: Callable[[str], bool]) -> "Block":
        """The columns whose names pass a test. Unlike `select`, it adds none."""
        if isinstance(self.data, dict):
            return Block({n: c for n, c in self.data.items() if keep(n)}, self.origins)
        kept = set(filter(keep, self.names()))
        return Block([{n: v for n, v in r.items() if n in kept} for r in self.data], self.origins)

    def with_columns(self, added: Mapping[str, Column]) -> "Block":
        """Add or replace columns."""
        if isinstance(self.data, dict):
            return Block({**self.data, **added}, self.origins)
        rows = list(map(dict.copy, self.data))
        for name, column in added.items():
            for row, value in zip(rows, cols.to_list(column)):
                row[name] = value
        return Block(rows, self.origins)

    def with_origins(self, origins: Origins) -> "Block":
        return Block(self.data, origins)

    def copy(self) -> "Block":
        """A block that shares nothing changeable with this one, objects of any class included."""
        if isinstance(self.data, list) and snapshots.are_flat(self.data):
            return Block(list(map(dict.copy, self.data)), self.origins)
        return self._per_column(cols.copy_values, self.origins)

    def plain(self) -> "Block":
        """The same rows in the form from which Python functions take them soonest."""
        return self

    def compact(self) -> "Block":
        """The same rows in as much Arrow as gives them back identical, for holding or sending."""
        columns = self.data if isinstance(self.data, dict) else even_columns(self.data)
        if columns is None:
            return self
        return Block({name: cols.exact(column) for name, column in columns.items()}, self.origins)

    def size(self) -> int:
        """Roughly how many bytes the block holds."""
        parts = self.data.values() if isinstance(self.data, dict) else [self.data]
        return sum(map(cols.size, parts)) + self.origins.nbytes

    @classmethod
    def joined(cls, blocks: Sequence["Block"], origins: Origins) -> "Block":
        first = blocks[0].data
        if all(isinstance(one.data, dict) and one.data.keys() == set(first) for one in blocks):
            names = blocks[0].names()
            return Block(
                {n: cols.concat([one.column(n) for one in blocks]) for n in names}, origins
            )
        return Block(list(chain.from_iterable(block.rows() for block in blocks)), origins)


def concat(blocks: Sequence[Block]) -> Block:
    blocks = [block for block in blocks if len(block)] or blocks[:1]
    if len(blocks) <= 1:
        return blocks[0] if blocks else Block.empty()
    kind = next((type(block) for block in blocks if type(block) is not Block), Block)
    return kind.joined(blocks, orig.concat([block.origins for block in blocks]))


def with_categories(made: Block, given: Block) -> Block:
    """What a function made, with the categoricals that it was given as plain values put back."""
    ordered = given.is_columnar and {
        n: c for n, c in given.columns().items() if categories.is_ordered(c)
    }
    columns = ordered and (made.data if isinstance(made.data, dict) else even_columns(made.data))
    if not (ordered and columns):
        return made
    encoded = {n: categories.encoded(columns[n], c) for n, c in ordered.items() if n in columns}
    return Block(columns | encoded, made.origins)


class Gatherer:
    """Regroups a stream of blocks into blocks of `rows` rows, or fewer when they are large."""

    def __init__(self, rows: int, most_bytes: float = float("inf")) -> None:
        self._rows = rows
        self._most_bytes = most_bytes
        self._blocks: list[Block] = []
        self._count = self._bytes = 0

    def add(self, block: Block) -> Iterator[Block]:
        self._blocks.append(block)
        self._count += len(block)
        self._bytes += block.size()
        if self._count >= self._rows:
            whole = self._empty_out()
            cut = len(whole) - len(whole) % self._rows
            yield from whole.slice(0, cut).batches(self._rows)
            if cut < len(whole):
                yield from self.add(whole.slice(cut, len(whole)))
        elif self._bytes >= self._most_bytes:
            yield self._empty_out()

    def drain(self) -> Iterator[Block]:
        if self._count:
            yield self._empty_out()

    def _empty_out(self) -> Block:
        whole = concat(self._blocks)
        self._blocks, self._count, self._bytes = [], 0, 0
        return whole


@dataclass(slots=True)
class Chunk:
    """A run of input records that are turned into rows only when asked for.

    Skipping is cheap, which lets a task resume, or hand the rest of its input to another worker.
    `load(start, stop)` is called with rising, disjoint ranges, and may return fewer rows than
    records. `share` is how much of the split has been passed after this chunk, from 0 to 1.
    """

    count: int
    load: Callable[[int, int], Block]
    share: float = 1.0
