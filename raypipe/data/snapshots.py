"""Rows are independent values: a function gets copies, and what it gives is kept as it stood.

The engine changes no value in a block, so rows may share one until a function or the caller takes
them. An object that hashes by identity, such as a model or a handle, is always shared.
"""

from itertools import chain
from typing import Any

import numpy as np

from raypipe.data import columns as cols
from raypipe.data.columns import IMMUTABLE, Column

_are_immutable = IMMUTABLE.issuperset


def snapshot(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        if _are_immutable(map(type, value.values())):
            return value.copy()
        return {k: v if type(v) in IMMUTABLE else snapshot(v) for k, v in value.items()}
    if kind is list or kind is tuple:
        return kind(value if _are_immutable(map(type, value)) else map(snapshot, value))
    if kind is np.ndarray and value.dtype != object:
        return value.copy("K")
    is_value = kind.__hash__ is None or isinstance(value, tuple)
    return cols.copy_value(value) if is_value else value


def _is_uniform(values: list[Any]) -> bool:
    """Whether all are short text or all are numbers. Quicker than a look at each one's type."""
    first = values[0] if values else None
    try:
        if type(first) is str:
            return len(first) < 256 and isinstance("".join(values), str)
        return type(first) in (int, float) and type(sum(values)) in (int, float)
    except (TypeError, ValueError, OverflowError):
        return False


def can_change(column: Column) -> bool:
    """Whether a function could change the column's values in place."""
    if isinstance(column, list):
        return not (_is_uniform(column) or _are_immutable(cols.types_in(column)))
    return not cols.is_flat(column)


def own_values(column: Column) -> list[Any]:
    """The column's values, for a function or the caller to keep."""
    if isinstance(column, list) and can_change(column):
        return list(map(snapshot, column))
    return cols.to_list(column)


def own_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    is_flat = _are_immutable(map(type, chain.from_iterable(map(dict.values, rows))))
    return list(map(dict.copy if is_flat else snapshot, rows))
