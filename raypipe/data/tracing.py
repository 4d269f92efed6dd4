"""Finding which row of a batch each row that a function gave came from, where that can be shown."""

import functools
import operator
import pickle
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import keys as keying
from raypipe.data.columns import Column
from raypipe.data.keys import Groups
from raypipe.data.origins import Ints

UNKNOWN = -1
Columns = Mapping[str, Column]

# The methods by which pandas picks an index's labels, as opposed to making new ones.
_PICKING = ("take", "view", "copy", "repeat", "delete", "drop", "_getitem_slice")


class IndexTrace:
    """Follows a DataFrame's index into those that are picked from it.

    Labels alone show nothing, since `reset_index` and `merge` make the same ones afresh. A way of
    picking that is not followed only loses the trace.
    """

    def __init__(self, index: Any) -> None:
        self._indexes: dict[int, Any] = {}
        self._follow(index)

    def _follow(self, index: Any) -> None:
        self._indexes[id(index)] = index
        for name in _PICKING:
            if method := getattr(index, name, None):
                vars(index)[name] = functools.partial(self._pick, method)

    def _pick(self, method: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        picked = method(*arguments, **keywords)
        if self._indexes and hasattr(picked, "is_") and id(picked) not in self._indexes:
            self._follow(picked)
        return picked

    def positions(self, index: Any) -> Ints | None:
        is_followed = id(index) in self._indexes and index.dtype == np.int64
        return np.array(index) if is_followed else None

    def end(self) -> None:
        while self._indexes:
            attributes = vars(self._indexes.popitem()[1])
            for name in _PICKING:
                attributes.pop(name, None)


def is_same(a: Column, b: Column) -> bool:
    """Whether two columns have the same values, of the same types."""
    if len(a) != len(b) or isinstance(a, list) != isinstance(b, list):
        return False
    if isinstance(a, list):
        if all(map(operator.is_, a, b)):
            return True
        try:
            return is_same(*map(_comparable, (a, b)))
        except (pickle.PicklingError, TypeError, AttributeError):
            return False
    if a.type == b.type and pa.types.is_floating(a.type):  # by their bits, for NaN and -0.0
        bits = pa.type_for_alias(f"int{a.type.bit_width}")
        return bool(a.view(bits).equals(b.view(bits)))
    return bool(a.equals(b))


def _comparable(values: list[Any]) -> pa.Array:
    array = cols.exact(values)
    return pa.array(map(pickle.dumps, values), pa.large_binary()) if array is values else array


def _can_identify(column: Column) -> bool:
    """Nested values could, but comparing them costs more than most functions do."""
    if isinstance(column, list):
        return not keying.may_be_unusable(column)
    return not (pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType))


def by_columns(given: Columns, rows: int, made: Columns, made_rows: int) -> Ints:
    """Each made row's position among those given, by the columns that were passed through."""
    if rows == 1 or not made_rows:
        return np.zeros(made_rows, np.int64)
    common = [name for name in given if name in made]
    same = [name for name in common if is_same(given[name], made[name])]
    if given and len(same) == len(given):
        return np.arange(rows)
    usable = [name for name in common if _can_identify(given[name]) and _can_identify(made[name])]
    for name in usable:
        if name in same and keying.group([given[name]], rows).total == rows:
            return np.arange(rows)

    def grouped(names: list[str]) -> _Both:
        columns = [cols.concat([given[name], made[name]]) for name in names]
        return _Both(keying.group(columns, rows + made_rows), rows)

    alone = {name: both for name in usable if (both := grouped([name])).is_passed_through}
    if alone and (together := grouped(list(alone))).is_passed_through:
        return together.parents(are_whole_rows=len(alone) == len(given))
    # A changed column with few values can look passed through.
    found = [both.parents(False) for both in alone.values() if both.given.max() == 1]
    agree = found and all(np.array_equal(found[0], other) for other in found[1:])
    return found[0] if agree else np.full(made_rows, UNKNOWN)


class _Both:
    """The given rows and then the made ones, numbered by their values in some columns."""

    def __init__(self, groups: Groups, rows: int) -> None:
        self._given = Groups(groups.codes[:rows], groups.total)
        self._made = Groups(groups.codes[rows:], groups.total)
        self.given, self.made = self._given.counts(), self._made.counts()

    @property
    def is_passed_through(self) -> bool:
        """Whether no value is new, and none is repeated unless there are more rows than before."""
        has_grown = self.made.sum() > self.given.sum()
        return bool(self.given.all() if has_grown else (self.made <= self.given).all())

    def parents(self, are_whole_rows: bool) -> Ints:
        """Rows that are equal throughout can stand for each other, if all of them were kept."""
        starts, made_starts = (np.cumsum(counts) - counts for counts in (self.given, self.made))
        codes, is_alone = self._made.codes, self.given == 1
        ordinals = np.empty(len(codes), np.int64)
        ordinals[self._made.order()] = np.arange(len(codes))
        ordinals -= made_starts[codes]
        is_kept = ~is_alone & (self.given == self.made) & are_whole_rows
        found = self._given.order()[starts[codes] + ordinals * is_kept[codes]]
        return np.where((is_alone | is_kept)[codes], found, UNKNOWN)
