"""Rows are independent values: a function gets copies, and what it gives is kept as it stood.

The engine changes no value in a block, so rows may share one until a function or the caller takes
them. An object that hashes by identity, such as a model or a handle, is always shared.
"""

import gc
from typing import Any

import msgspec
import numpy as np

from raypipe.data import columns as cols
from raypipe.data.columns import IMMUTABLE, Column

_are_immutable = IMMUTABLE.issuperset
_NOT_IN_JSON = IMMUTABLE - {str, int, float, bool, type(None)}  # as in a folder's key


def snapshot(value: Any) -> Any:
    kind = type(value)
    if kind in IMMUTABLE:
        return value
    if kind is dict:
        copy = value.copy()
        for key, item in value.items():
            if type(item) not in IMMUTABLE:
                copy[key] = snapshot(item)
        return copy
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


def own_values(column: Column, is_json: bool = False) -> list[Any]:
    """The column's values, for a function or the caller to keep.

    Where its only containers are known to be dicts and lists, msgspec copies them far faster.
    """
    if isinstance(column, list) and can_change(column):
        return _copy_json(column) if is_json else list(map(snapshot, column))
    return cols.to_list(column)


def are_flat(rows: list[dict[str, Any]]) -> bool:
    """Whether no value in these dicts can change. The collector lists their values quickest."""
    return _are_immutable(map(type, gc.get_referents(*rows)))


def own_rows(rows: list[dict[str, Any]], is_json: bool = False) -> list[dict[str, Any]]:
    # The collector tracks every dict that holds a container.
    if is_json and any(map(gc.is_tracked, rows)):
        return _copy_json(rows)
    return list(map(dict.copy if is_json or are_flat(rows) else snapshot, rows))


def _copy_json(values: list[Any]) -> list[Any]:
    copies: list[Any] = msgspec.to_builtins(values, builtin_types=_NOT_IN_JSON)
    return copies
