"""The bounds of a Parquet row group's columns, from its footer and from its file's folders."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import pyarrow as pa

from raypipe.data.bounds import Bounds

_UNREADABLE = (ValueError, OverflowError, pa.ArrowException)


def _family(kind: pa.DataType) -> str | None:
    if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64()):
        return "number"
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "time"
    plain = {pa.bool_(): "bool", pa.string(): "text", pa.large_string(): "text"}
    return "date" if kind == pa.date32() else plain.get(kind)


def bounds_of(chunk: Any, kind: pa.DataType, rows: int) -> Bounds | None:
    """Of one flat column in one row group, or None if its values might fail a comparison."""
    family, statistics = _family(kind), chunk.statistics
    if family is None:
        return None
    nulls = statistics.null_count if statistics and statistics.has_null_count else None
    if nulls == rows:
        return Bounds(family, has_values=False)
    # Statistics leave NaN out.
    known = Bounds(family, has_nulls=nulls != 0, has_nan=pa.types.is_floating(kind))
    is_temporal = pa.types.is_temporal(kind)  # and so may have values that Python lacks
    if not (statistics and statistics.has_min_max):
        return None if is_temporal else known
    try:
        ends = Bounds.between(statistics.min, statistics.max)
        if family == "instant":  # which must fit Python's years in any zone
            ends.low - timedelta(days=1), ends.high + timedelta(days=1)
    except _UNREADABLE:
        return None if is_temporal else known
    return known._replace(low=ends.low, high=ends.high) if ends.family == family else None


def folder_bounds(values: Mapping[str, pa.Scalar]) -> dict[str, Bounds]:
    found = {}
    for name, value in values.items():
        try:
            if _family(value.type):
                found[name] = Bounds.exactly(value.as_py())
        except _UNREADABLE:
            pass
    return found
