"""pandas' periods and intervals, which Arrow stores as extension types that only pandas knows."""

from typing import Any

import pyarrow as pa

_EXTENSION = b"ARROW:extension:name"


def is_stored(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.BaseExtensionType) and kind.extension_name.startswith("pandas.")


def is_value_type(kind: type) -> bool:
    return kind.__name__ in ("Period", "Interval") and kind.__module__.startswith("pandas")


def recognised(table: pa.Table | pa.RecordBatch) -> pa.Table | pa.RecordBatch:
    """The table with those types, which it lacks if it was read before pandas had named them."""
    if b"pandas" not in (table.schema.metadata or ()) and table.num_columns > 64:
        return table  # looking at each field of a wide table is slow
    names = ((field.metadata or {}).get(_EXTENSION, b"") for field in table.schema)
    if not any(name.startswith(b"pandas.") for name in names):
        return table
    import pandas as pd

    pa.array(pd.array([pd.Interval(0, 1)]))  # the first conversion registers both types
    schema = pa.ipc.read_schema(table.schema.serialize())
    return pa.Table.from_arrays(
        [c.cast(f.type) for c, f in zip(table.columns, schema)], schema=schema
    )


def to_python(array: pa.Array) -> list[Any]:
    values = array.type.to_pandas_dtype().__from_arrow__(array)
    return [v if valid else None for v, valid in zip(values, array.is_valid().to_pylist())]


def to_arrow(values: list[Any]) -> pa.Array:
    import pandas as pd

    present = pd.array([value for value in values if value is not None])
    if present.dtype == object:
        raise TypeError("the periods differ in frequency, or the intervals in which end is closed")
    indexes = iter(range(len(present)))
    return pa.array(present).take([None if value is None else next(indexes) for value in values])
