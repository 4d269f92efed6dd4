"""One order for values, in Arrow columns and in lists alike: values, then NaN, then null."""

import datetime
import numbers
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.core import columns as cols
from raypipe.core.columns import Column


def kind_of(value: Any) -> str:
    """Values of one kind can be compared with each other."""
    if isinstance(value, numbers.Number | np.bool_):
        return "number"
    if isinstance(value, datetime.datetime):
        return "datetime" if value.tzinfo is None else "datetime with a time zone"
    if isinstance(value, list | tuple):
        return "list"
    return "str" if isinstance(value, str) else type(value).__name__


def _is_ordered_by_arrow(column: Column) -> bool:
    return not isinstance(column, list) and not (
        pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType)
    )


def count_kinds(column: Column) -> Counter[str]:
    if not _is_ordered_by_arrow(column):
        return Counter(kind_of(value) for value in cols.to_list(column) if value is not None)
    present = column.drop_null()
    return Counter({kind_of(present[0].as_py()): len(present)} if len(present) else {})


def order_key(value: Any) -> tuple[Any, ...]:
    """Orders any two values, by kind first. Raises TypeError for a value that has no order."""
    if value is None:
        return (2,)
    if isinstance(value, list | tuple):
        return 0, "list", tuple(map(order_key, value))
    if isinstance(value, dict | set | np.ndarray):
        raise TypeError(f"a {type(value).__name__} has no order")
    _ = value < value
    return (0, kind_of(value), value) if value == value else (1,)


def sortable(column: Column) -> pa.Array:
    """An array that Arrow puts in the same order as this column."""
    column = cols.exact(column)
    if _is_ordered_by_arrow(column):
        return cols.as_type(column, pa.int8()) if pa.types.is_null(column.type) else column
    keys = list(map(order_key, cols.to_list(column)))
    ranks: dict[Any, Any] = {key: float(rank) for rank, key in enumerate(sorted(set(keys)))}
    ranks |= {(1,): float("nan"), (2,): None}
    return pa.array([ranks[key] for key in keys], pa.float64())


def doubtful_values(column: Column) -> list[Any] | None:
    """The column's values, when some of them might have no order."""
    if _is_ordered_by_arrow(column):
        return None
    values = cols.to_list(column)
    return None if cols.IMMUTABLE.issuperset(map(type, values)) else values
