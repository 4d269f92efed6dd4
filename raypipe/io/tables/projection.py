"""A data file's columns as its table now has them: renamed, widened, added or dropped."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.io.tables.fitting import as_lists, children, rebuilt

FIELD_ID = b"PARQUET:field_id"

# Which of a file's fields, if any, holds a table's field.
Finder = Callable[[pa.Field, Sequence[pa.Field]], int | None]


def with_id(wanted: bytes, stored: Sequence[pa.Field]) -> int | None:
    ids = [(field.metadata or {}).get(FIELD_ID) for field in stored]
    return ids.index(wanted) if wanted in ids else None


def with_name(wanted: Sequence[str], stored: Sequence[pa.Field]) -> int | None:
    return next((i for i, field in enumerate(stored) if field.name in wanted), None)


def projected(array: cols.Column, stored: pa.DataType, kind: pa.DataType, find: Finder) -> pa.Array:
    """An array that a file holds as `stored`, in the table's `kind`."""
    if isinstance(array, list):
        return array
    if not kind.num_fields or pa.types.is_null(stored):
        return cols.as_type(array, rebuilt(kind))
    nulls, fields = array.is_null() if array.null_count else None, children(stored)
    if pa.types.is_struct(kind):
        held, found = array.flatten(), (find(field, fields) for field in kind)
        arrays = [
            pa.nulls(len(array), rebuilt(field.type))
            if at is None
            else projected(held[at], fields[at].type, field.type, find)
            for field, at in zip(kind, found)
        ]
        return pa.StructArray.from_arrays(arrays, fields=list(rebuilt(kind)), mask=nulls)
    lists = as_lists(array)
    offsets = pa.array(np.append(0, np.cumsum(lists.value_lengths().fill_null(0))), pa.int32())
    held = lists.flatten().flatten() if pa.types.is_map(kind) else [lists.flatten()]
    arrays = [projected(a, f.type, c.type, find) for a, f, c in zip(held, fields, children(kind))]
    build = pa.MapArray if pa.types.is_map(kind) else pa.ListArray
    return build.from_arrays(offsets, *arrays, type=rebuilt(kind), mask=nulls)
