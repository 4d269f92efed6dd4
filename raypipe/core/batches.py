"""Blocks as the batches that functions and training loops take, and back."""

import contextlib
import datetime
import sys
from collections.abc import Callable, Iterable, Mapping
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.core import columns as cols
from raypipe.core import schema
from raypipe.core.block import Block, Row
from raypipe.core.columns import Column
from raypipe.core.errors import GraphError, suggest, wrong_result

_SCALARS = (int, float, np.number, np.bool_, datetime.datetime, datetime.timedelta, NoneType)


def _typed(column: Column) -> Column:
    """The column as Arrow when it holds scalars that one type keeps whole."""
    column = cols.exact(column)
    is_scalars = isinstance(column, list) and all(
        issubclass(kind, _SCALARS) for kind in set(map(type, column))
    )
    if is_scalars and len({getattr(value, "tzinfo", None) for value in column} - {None}) <= 1:
        with contextlib.suppress(schema.Clash, OverflowError, pa.ArrowException):
            return schema.infer(column)
    return column


def _objects(column: Column) -> NDArray[np.object_]:
    return np.fromiter(cols.to_list(cols.copy_values(column)), object, len(column))


def numpy_column(column: Column) -> NDArray[Any]:
    typed = _typed(column)
    is_whole = not isinstance(typed, list) and not typed.null_count
    if is_whole and pa.types.is_primitive(typed.type) and not getattr(typed.type, "tz", None):
        return np.asarray(typed.to_numpy(zero_copy_only=False, writable=True))
    values = _objects(column)
    is_arrays = len(values) and all(type(value) is np.ndarray for value in values)
    if is_arrays and len({(value.shape, value.dtype) for value in values}) == 1:
        return np.stack(list(values))
    return values


def pandas_column(column: Column) -> Any:
    import pandas as pd

    column = _typed(column)
    kind = pa.null() if isinstance(column, list) else column.type
    if (cols.is_number_type(kind) or pa.types.is_boolean(kind)) and column.null_count:
        values = column.fill_null(pa.scalar(0).cast(kind)).to_numpy(False, writable=True)
        masked = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
        build = masked.get(values.dtype.kind, pd.arrays.IntegerArray)
        return pd.Series(build(values, cols.null_mask(column)))
    if cols.is_number_type(kind) or pa.types.is_boolean(kind):
        return pd.Series(numpy_column(column))
    if cols.is_text_type(kind) or pa.types.is_timestamp(kind) or pa.types.is_duration(kind):
        return column.to_pandas().copy()
    return pd.Series(_objects(column), dtype=object)


COLUMN_FORMATS: dict[str, Callable[[Column], Any]] = {
    "numpy": numpy_column,
    "pandas": pandas_column,
    "arrow": schema.infer,
}


def check_format(format: str) -> None:
    if format not in COLUMN_FORMATS:
        raise GraphError(f"There is no batch format {format!r}. {suggest(format, COLUMN_FORMATS)}")


def to_batch(block: Block, format: str) -> Any:
    """A dict of arrays, a DataFrame or a Table, which shares nothing changeable with the block."""
    columns = {name: COLUMN_FORMATS[format](column) for name, column in block.columns().items()}
    if format == "pandas":
        import pandas as pd

        return pd.DataFrame(columns, index=pd.RangeIndex(len(block)), copy=False)
    return pa.table(columns) if format == "arrow" else columns


def is_data_frame(value: Any) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def from_column(values: Any) -> Column:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return cols.adopt(values)
    if isinstance(values, list | tuple | range):
        return list(values)
    if hasattr(values, "isna"):  # a pandas Series, Index or array
        if str(values.dtype).startswith(("object", "period", "interval")):
            return [None if cols.is_null(v) else v for v in values.tolist()]
        if not isinstance(values.dtype, np.dtype):
            return cols.adopt(pa.array(values))
    if not hasattr(values, "__array__") or np.ndim(values) == 0:
        raise TypeError(f"a column must be an array or a list, not {type(values).__name__}")
    array = np.asarray(values).copy()  # the function may use its buffer again
    if np.ma.is_masked(values):
        return list(values.copy()) if array.ndim > 1 else values.tolist()
    if array.ndim > 1 or array.dtype.kind in "OcS":
        return list(array) if array.ndim > 1 else array.tolist()
    return cols.adopt(pa.array(array.astype(array.dtype.newbyteorder("="), copy=False)))


def _named(names: list[str], columns: Iterable[Column]) -> dict[str, Column]:
    if len(set(names)) < len(names):
        raise ValueError(f"the table has the column {max(names, key=names.count)!r} twice")
    return dict(zip(names, columns))


def from_batch(batch: Any) -> tuple[list[Row] | dict[str, Column], int]:
    """What a function returned, as a block's data and its number of rows."""
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return _named(batch.schema.names, map(cols.adopt, batch.columns)), batch.num_rows
    if isinstance(batch, list) and all(isinstance(row, dict) for row in batch):
        return list(map(dict, batch)), len(batch)
    if is_data_frame(batch):
        if any(name is not None and name not in batch for name in batch.index.names):
            batch = batch.reset_index()  # a named index is data
        series = (from_column(values) for _, values in batch.items())
        return _named(list(map(str, batch.columns)), series), len(batch)
    if not isinstance(batch, Mapping):
        raise wrong_result(batch, "a batch (a dict of arrays, a DataFrame or an Arrow table)")
    columns = {name: from_column(values) for name, values in batch.items()}
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the batch's columns differ in length: {lengths}")
    return columns, next(iter(lengths.values()), 0)
