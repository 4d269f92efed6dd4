"""Arrow's dates and timestamps as Python's, several times as fast as `to_pylist` makes them."""

import datetime
from typing import Any

import numpy as np
import pyarrow as pa


def to_python(array: pa.Array) -> list[Any] | None:
    """The values, or None for another type or where Python cannot hold one."""
    kind = array.type
    is_date = pa.types.is_date32(kind)
    if not (is_date or (pa.types.is_timestamp(kind) and kind.unit != "ns")) or not len(array):
        return None
    counts = array.view(pa.int32() if is_date else pa.int64())
    numbers = (counts.fill_null(0) if counts.null_count else counts).to_numpy()
    spans = numbers.astype(np.int64).view(f"m8[{'D' if is_date else kind.unit}]").tolist()
    epoch = pa.scalar(0, kind).as_py()
    zone = getattr(epoch, "tzinfo", None)
    start = epoch.astimezone(datetime.UTC) if zone and kind.tz != "UTC" else epoch
    try:
        values = [start + span for span in spans]
        values = values if start is epoch else [value.astimezone(zone) for value in values]
    except (TypeError, OverflowError):
        return None
    for index in np.flatnonzero(array.is_null()).tolist() if array.null_count else ():
        values[index] = None
    return values
