"""Rows that differ in their keys and types, held in Arrow all the same.

Compiled code takes and gives a `LooseBlock`'s arrays. To all else it is a list of dicts, which are
made only when something asks for them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.data import columns as cols
from raypipe.data import loose_arrays, settling, snapshots
from raypipe.data.block import Block, Row
from raypipe.data.columns import Column
from raypipe.data.loose_arrays import (
    ABSENT,
    ABSENT_FIELD,
    KEYS_FIELD,
    NONE_FIELD,
    SET_FIELD,
    TUPLE_PREFIX,
    VALUES_FIELD,
    Mask,
    is_loose,
    is_loose_column,
    lacking,
    to_python,
)
from raypipe.data.origins import Ints, Origins
from raypipe.data.settling import settled

__all__ = [
    "ABSENT",
    "ABSENT_FIELD",
    "KEYS_FIELD",
    "NONE_FIELD",
    "SET_FIELD",
    "TUPLE_PREFIX",
    "VALUES_FIELD",
    "LooseBlock",
    "block_of",
    "is_loose",
    "is_mixed",
    "settled",
    "to_python",
]


def block_of(columns: dict[str, Column], origins: Origins, odd: dict[int, Row]) -> Block:
    """The rows of columns that may be loose, plain Arrow or lists.

    The row at a position in `odd` is that dict, whatever the columns hold there.
    """
    if odd and len(odd) == len(origins):
        return Block([odd[index] for index in range(len(odd))], origins)
    if odd or any(map(is_loose_column, columns.values())):
        return LooseBlock(columns, origins, odd) if len(origins) else Block([], origins)
    return Block({name: settled(column) for name, column in columns.items()}, origins)


def is_mixed(block: Block, name: str) -> bool:
    """Whether a loose block holds a column as several types, so that only a list could show it."""
    array = block.arrays.get(name) if isinstance(block, LooseBlock) else None
    if not isinstance(array, pa.UnionArray):
        return False
    return sum(not pa.types.is_null(field.type) for field in array.type) > 1


class LooseBlock(Block):
    """Made by `block_of`, so some row is not odd."""

    def __init__(self, arrays: dict[str, Column], origins: Origins, odd: dict[int, Row]) -> None:
        self.arrays, self.origins = arrays, origins
        self.odd = dict(sorted(odd.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self.data, self.origins)

    @functools.cached_property
    def data(self) -> list[Row]:  # type: ignore[override]
        return self._rows(self.usual, list(self.odd.values()))

    @functools.cached_property
    def odd_places(self) -> Ints:
        return np.fromiter(self.odd, np.int64, len(self.odd))

    @functools.cached_property
    def _is_usual(self) -> Mask:
        mask = np.ones(len(self), bool)
        mask[self.odd_places] = False
        return mask

    @functools.cached_property
    def usual_places(self) -> Ints:
        return np.flatnonzero(self._is_usual)

    @functools.cached_property
    def _without_odd(self) -> Callable[[Column], Column]:
        return cols.Taker(self.usual_places) if self.odd else lambda column: column

    @property
    def usual(self) -> dict[str, Column]:
        """The arrays, less the places of odd rows."""
        return {name: self._without_odd(column) for name, column in self.arrays.items()}

    def _rows(self, usual: Mapping[str, Column], odd: list[Row]) -> list[Row]:
        rows = loose_arrays.to_dicts(usual, len(self) - len(odd))
        if not odd:
            return rows
        parts = [(self.usual_places, rows), (self.odd_places, odd)]
        return loose_arrays.interleaved(parts, len(self))

    def _is_lacked(self, name: str) -> bool:
        """Whether some row that is not odd lacks this array."""
        mask = lacking(self.arrays[name])
        return mask is not None and bool((mask & self._is_usual).any())

    @property
    def is_columnar(self) -> bool:
        return False

    def form(self) -> object:
        return False

    def names(self) -> list[str]:
        firsts = settling.first_rows(self.arrays, self._is_usual)
        found = [(first, [name]) for name, first in firsts.items()]
        found += [(place, list(row)) for place, row in self.odd.items()]
        found.sort(key=lambda pair: pair[0])
        return list(dict.fromkeys(name for _, names in found for name in names))

    def has(self, name: str) -> bool:
        if name in self.arrays and settling.first_rows({name: self.arrays[name]}, self._is_usual):
            return True
        return any(name in row for row in self.odd.values())

    def column(self, name: str, stores: bool = False) -> Column:
        usual = self._without_odd(self.arrays.get(name, pa.nulls(len(self))))
        if not self.odd:
            return settled(usual, stores)
        values = [row.get(name) for row in self.odd.values()]
        return settling.with_values(usual, self.usual_places, values, self.odd_places, stores)

    def columns(self) -> dict[str, Column]:
        return {name: self.column(name) for name in self.names()}

    def columns_to_store(self) -> dict[str, Column]:
        return {name: self.column(name, stores=True) for name in self.names()}

    def own_rows(self, is_json: bool = False) -> list[Row]:
        usual = {
            name: snapshots.own_values(column, is_json) if isinstance(column, list) else column
            for name, column in self.usual.items()
        }
        return self._rows(usual, snapshots.own_rows(list(self.odd.values()), is_json))

    def take(self, indexes: NDArray[Any]) -> Block:
        taker, places = cols.Taker(indexes), np.flatnonzero(~self._is_usual[indexes])
        odd = {new: self.odd[old] for new, old in zip(places.tolist(), indexes[places].tolist())}
        arrays = {name: taker(column) for name, column in self.arrays.items()}
        return block_of(arrays, self.origins.take(indexes, 0), odd)

    def slice(self, start: int, stop: int) -> Block:
        if start == 0 and stop >= len(self):
            return self
        first, last = self.odd_places.searchsorted([start, stop])
        odd = {place - start: self.odd[place] for place in self.odd_places[first:last].tolist()}
        arrays = {name: column[start:stop] for name, column in self.arrays.items()}
        return block_of(arrays, self.origins[start:stop], odd)

    def only(self, keep: Callable[[str], bool]) -> Block:
        odd = {at: {n: v for n, v in row.items() if keep(n)} for at, row in self.odd.items()}
        return block_of({n: c for n, c in self.arrays.items() if keep(n)}, self.origins, odd)

    def with_columns(self, added: Mapping[str, Column]) -> Block:
        lacked = [n for n in added if n in self.arrays and self._is_lacked(n)]
        # Where a row lacked the key, it comes last.
        if lacked and list(added) != list(self.arrays)[-1:]:
            masks: Any = [lacking(self.arrays[name]) for name in lacked]
            places = np.flatnonzero(np.any(masks, axis=0) & self._is_usual)
            odd = self.odd | dict(zip(places.tolist(), self.take(places).rows()))
            return block_of(self.arrays, self.origins, odd).with_columns(added)
        at_odd = {name: cols.take(column, self.odd_places) for name, column in added.items()}
        additions = loose_arrays.to_dicts(at_odd, len(self.odd)) if self.odd else []
        odd = {at: row | more for (at, row), more in zip(self.odd.items(), additions)}
        return block_of({**self.arrays, **added}, self.origins, odd)

    def with_origins(self, origins: Origins) -> Block:
        return LooseBlock(self.arrays, origins, self.odd)

    def copy(self) -> Block:
        arrays = {name: cols.copy_values(column) for name, column in self.arrays.items()}
        return LooseBlock(arrays, self.origins, cols.copy_value(self.odd))

    def _even_names(self) -> list[str] | None:
        """The keys of the rows that are not odd, if they all have the same."""
        names = list(settling.first_rows(self.arrays, self._is_usual))
        return None if any(map(self._is_lacked, names)) else names

    def plain(self) -> Block:
        names = self._even_names()
        is_even = names is not None and all(list(row) == names for row in self.odd.values())
        return Block(self.columns() if is_even else self.data, self.origins)

    def compact(self) -> Block:
        names = self._even_names()
        if names is None or any(row.keys() != set(names) for row in self.odd.values()):
            return self
        return Block(self.columns(), self.origins).compact()

    def size(self) -> int:
        parts = [*self.arrays.values(), list(self.odd.values())]
        return sum(map(cols.size, parts)) + self.origins.nbytes

    @classmethod
    def joined(cls, blocks: Sequence[Block], origins: Origins) -> Block:
        model = max((block for block in blocks if isinstance(block, LooseBlock)), key=len)
        parts: list[dict[str, Column]] = []
        odd: dict[int, Row] = {}
        start = 0
        for block in blocks:
            arrays, own_odd = _like(model, block)
            parts.append(arrays)
            odd |= {start + place: row for place, row in own_odd.items()}
            start += len(block)
        whole = {name: _concat([part[name] for part in parts]) for name in model.arrays}
        if any(column is None for column in whole.values()):
            return super().joined(blocks, origins)
        return block_of(whole, origins, odd)


def _like(model: LooseBlock, block: Block) -> tuple[dict[str, Column], dict[int, Row]]:
    """A block as arrays with the model's names, and odd rows."""
    if isinstance(block, LooseBlock) and list(block.arrays) == list(model.arrays):
        return block.arrays, block.odd
    if block.is_columnar and block.names() == list(model.arrays):
        return block.columns(), {}
    taker = cols.Taker(np.full(len(block), model.usual_places[0]))
    return {n: taker(column) for n, column in model.arrays.items()}, dict(enumerate(block.rows()))


def _concat(columns: list[Column]) -> Column | None:
    if not any(isinstance(column, list) for column in columns):
        return loose_arrays.concat(columns)
    return None if any(map(is_loose_column, columns)) else cols.concat(columns)
