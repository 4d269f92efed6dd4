"""The bounds of a Parquet row group's columns, from its footer and from its file's folders."""

from collections.abc import Callable, Mapping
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
    has_ends = statistics and statistics.has_min_max
    return bounds_from(kind, lambda: has_ends and (statistics.min, statistics.max), nulls != 0)


def bounds_from(
    kind: pa.DataType, ends: Callable[[], Any], has_nulls: bool = True
) -> Bounds | None:
    """Of a flat column, from a call that gives its lowest and highest value if they are known."""
    if (family := _family(kind)) is None:
        return None
    # Statistics leave NaN out.
    known = Bounds(family, has_nulls=has_nulls, has_nan=pa.types.is_floating(kind))
    unbounded = (
        None if pa.types.is_temporal(kind) else known
    )  # it may have values that Python lacks
    try:
        if not (two := ends()):
            return unbounded
        found = Bounds.between(*two)
        if family == "instant":  # which must fit Python's years in any zone
            found.low - timedelta(days=1), found.high + timedelta(days=1)
    except _UNREADABLE:
        return unbounded
    return known._replace(low=found.low, high=found.high) if found.family == family else None


def folder_bounds(values: Mapping[str, pa.Scalar]) -> dict[str, Bounds]:
    found = {}
    for name, value in values.items():
        try:
            if _family(value.type):
                found[name] = Bounds.exactly(value.as_py())
        except _UNREADABLE:
            pass
    return found
