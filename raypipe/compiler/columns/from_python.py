"""Python's values as a loose array, which gives them back identical."""

import datetime
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.compiler.runtime.dates import zone_of_column
from raypipe.compiler.types import KeyOrderDiffers, merged_names
from raypipe.data import columns as cols
from raypipe.data import loose
from raypipe.data.columns import Column
from raypipe.data.loose_arrays import union_of

_MOST_LEVELS, _MOST_KEYS = 8, 64
_LACKING = type(loose.ABSENT)


class _NotPlain(Exception):
    pass


def as_array(column: Column) -> Column:
    """The column itself if it is an array already, or holds objects of other types."""
    if not isinstance(column, list):
        return column
    try:
        return _array(column, 0)
    except (_NotPlain, KeyOrderDiffers, OverflowError, UnicodeError, pa.ArrowException):
        return column


def _array(values: list[Any], level: int) -> pa.Array:
    kinds = cols.types_in(values)
    is_lacked = _LACKING in kinds
    present = sorted(kinds - {NoneType, _LACKING}, key=str)
    if not is_lacked and len(present) <= 1:
        return _of_one_type(values, present[0], level) if present else pa.nulls(len(values))
    children = [
        (str(code), _of_one_type([v if type(v) is kind else None for v in values], kind, level))
        for code, kind in enumerate(present)
    ]
    empty = [loose.NONE_FIELD, *[loose.ABSENT_FIELD] * is_lacked]
    children += [(name, pa.nulls(len(values))) for name in empty]
    codes = {kind: code for code, kind in enumerate([*present, NoneType, _LACKING])}
    return union_of(np.array([codes[type(value)] for value in values], np.int8), children)


def _of_one_type(values: list[Any], kind: type, level: int) -> pa.Array:
    if kind in cols.EXACT_TYPES:
        return cols.from_values(values, cols.EXACT_TYPES[kind])
    if kind is datetime.datetime and not any(v and v.fold for v in values):
        for name in None, "UTC", "+00:00":
            zone = name and zone_of_column(name)
            if all(value.tzinfo is zone for value in filter(None, values)):
                return pa.array(values, pa.timestamp("us", name))
    if kind not in (list, dict) or level > _MOST_LEVELS:
        raise _NotPlain
    mask = pa.array([value is None for value in values], pa.bool_())
    if kind is list:
        ends = np.cumsum([0, *(len(value or ()) for value in values)], dtype=np.int32)
        items = _array(cols.chained(filter(None, values)), level + 1)
        return pa.ListArray.from_arrays(ends, items, mask=mask)
    names: tuple[str, ...] = ()
    for keys in dict.fromkeys(map(tuple, filter(None, values))):
        names = merged_names(names, keys)
        if len(names) > _MOST_KEYS or not all(map(is_plain_key, keys)):
            raise _NotPlain
    fields = [
        _array([None if v is None else v.get(name, loose.ABSENT) for v in values], level + 1)
        for name in names
    ]
    if not fields:
        raise _NotPlain
    return pa.StructArray.from_arrays(fields, list(names), mask=mask)


def is_plain_key(key: Any) -> bool:
    """Whether it can name a struct's field. Our own marks are not printable."""
    return type(key) is str and key != cols.EMPTY_STRUCT_FIELD and key.isprintable()
