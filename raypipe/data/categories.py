"""Ordered categoricals: Arrow dictionaries whose values compare by their place in them."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

Categories = tuple[Any, ...]


def is_ordered(column: Any) -> bool:
    return isinstance(column, pa.DictionaryArray) and column.type.ordered


def of(column: Any) -> Categories | None:
    return tuple(column.dictionary.to_pylist()) if is_ordered(column) else None


def decoded(column: Any) -> Any:
    """The column as its plain values."""
    return column.dictionary_decode() if isinstance(column, pa.DictionaryArray) else column


def merged(orders: Iterable[Categories]) -> Categories | None:
    """The one among these orders that holds all the others, if there is one."""
    longest, *others = sorted(dict.fromkeys(orders), key=len, reverse=True)
    for other in others:
        rest = iter(longest)
        if not all(value in rest for value in other):
            return None
    return longest


def ranks(values: Sequence[Any] | pa.Array, order: Categories) -> pa.Array:
    """Each value's place in the order, or null."""
    places = {value: place for place, value in enumerate(order)}
    if isinstance(values, pa.DictionaryArray):
        return ranks(values.dictionary, order).take(values.indices)
    kinds = set(map(type, order))
    plain = values.to_pylist() if isinstance(values, pa.Array) else values
    return pa.array([places.get(v) if type(v) in kinds else None for v in plain], pa.int32())


def encoded(column: Any, like: pa.DictionaryArray) -> Any:
    """The column with another's categories, if they hold all its values. Else as it is."""
    if isinstance(column, pa.DictionaryArray) and column.dictionary.equals(like.dictionary):
        return column
    indexes = ranks(column, tuple(like.dictionary.to_pylist()))
    nulls = sum(v is None for v in column) if isinstance(column, list) else column.null_count
    if indexes.null_count > nulls:
        return column
    return pa.DictionaryArray.from_arrays(indexes, like.dictionary, ordered=True)


def concat(arrays: Sequence[pa.Array]) -> pa.Array | None:
    """One ordered array, if these are all ordered or null, and their orders agree."""
    ordered = {of(array) or (): array for array in arrays if is_ordered(array)}
    if not all(is_ordered(array) or array.null_count == len(array) for array in arrays):
        return None
    if (order := merged(ordered)) is None:
        return None
    return pa.concat_arrays([encoded(array, ordered[order]) for array in arrays])
