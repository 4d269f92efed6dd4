"""Python values into typed Arrow columns, and types widened, never with loss.

`pa.array` alone would drop unknown keys, cut nanoseconds, and turn text into bytes.
"""

import contextlib
import datetime
import decimal
import functools
import numbers
from collections.abc import Callable, Mapping
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import buffers, categories, pandas_types, tensors
from raypipe.data import columns as cols
from raypipe.data.block import even_columns
from raypipe.data.columns import Column
from raypipe.data.tensors import TensorType

MOST_FIELDS = 2000
MOST_COLUMNS = 20_000
MOST_DEPTH = 48
_UNITS = ["s", "ms", "us", "ns"]


class Clash(Exception):
    """Two types that no Arrow type holds together."""


class TooWide(Exception):
    """Dict keys that are data, and would each become a field."""


def _with_nulls(
    values: list[Any], kinds: set[type], fill: Any
) -> tuple[list[Any], pa.Array | None]:
    if NoneType not in kinds:
        return values, None
    nulls = cols.from_values([value is None for value in values], pa.bool_(), False)
    return [fill if value is None else value for value in values], nulls


def _offsets(values: list[Any]) -> pa.Array:
    return cols.from_values(list(accumulate(map(len, values), initial=0)), pa.int32(), False)


def _lists(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    values, nulls = _with_nulls(values, kinds, ())
    flat = cols.chained(values)
    if flat and all(type(v) is tuple and len(v) == 2 and type(v[0]) is str for v in flat):
        return _maps(values, nulls, flat, depth)  # how a map column is read
    return pa.ListArray.from_arrays(_offsets(values), infer(flat, depth), mask=nulls)


def _maps(values: list[Any], nulls: pa.Array | None, pairs: list[Any], depth: int) -> pa.Array:
    keys, items = (infer(list(half), depth) for half in zip(*pairs))
    return pa.MapArray.from_arrays(_offsets(values), keys, items, mask=nulls)


def _dicts(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    values, nulls = _with_nulls(values, kinds, {})
    even = even_columns(values) if kinds <= {dict, NoneType} else None
    names = even or dict.fromkeys(chain.from_iterable(values))
    if not all(isinstance(name, str) for name in names):
        return _maps(values, nulls, [pair for value in values for pair in value.items()], depth)
    if len(names) > MOST_FIELDS:
        raise TooWide
    columns = even or {name: [value.get(name) for value in values] for name in names}
    fields = {name: infer(column, depth) for name, column in columns.items()}
    fields = fields or {cols.EMPTY_STRUCT_FIELD: pa.nulls(len(values))}
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=nulls)


def _integers(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    values = [None if value is None else int(value) for value in values]
    present = [value for value in values if value is not None]
    least, most = min(present), max(present)
    if least < -(2**63) or most >= 2**64:
        raise OverflowError(f"{most if most >= 2**64 else least} does not fit in 64 bits")
    if most >= 2**63 and least < 0:
        raise Clash("negative integers", "integers of 2^63 or more")
    return pa.array(values, pa.uint64() if most >= 2**63 else pa.int64())


def _numbers(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    if kinds <= {int, float, NoneType}:  # as in JSON, where 2.0 is often 2
        with contextlib.suppress(OverflowError):
            array = cols.from_values(values, pa.float64())
            if not (np.abs(np.frombuffer(array.buffers()[1])) >= 2**53).any():
                return array
    whole = [int(value) for value in values if isinstance(value, numbers.Integral)]
    if whole and not -(2**53) <= min(whole) <= max(whole) <= 2**53:
        _integers([max(whole, key=abs)], {int}, depth)
        raise Clash("floats", "integers beyond 2^53")
    return cols.from_values([None if v is None else float(v) for v in values], pa.float64())


def _times(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    zones = {value.tzinfo for value in values if value is not None}
    zoned = [pa.array([datetime.datetime(2000, 1, 1, tzinfo=zone)]).type for zone in zones]
    return pa.array(values, pa.timestamp(_unit(values), functools.reduce(widen, zoned).tz))


def _unit(values: list[Any]) -> str:
    return "ns" if any(getattr(value, "unit", None) == "ns" for value in values) else "us"


def _arrays(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    dtypes = {"text" if v.dtype.kind == "U" else str(v.dtype) for v in values if v is not None}
    if len(dtypes) > 1:
        raise Clash(*(f"{dtype} arrays" for dtype in sorted(dtypes)[:2]))
    if dtypes == {"object"}:
        return infer([None if value is None else value.tolist() for value in values], depth)
    return tensors.to_arrow(values)


def _decimals(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    return pa.array([decimal.Decimal(v) if isinstance(v, int) else v for v in values])


def _times_of_day(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    if any(value is not None and value.tzinfo for value in values):
        raise TypeError("a time of day cannot be stored with its time zone")
    return pa.array(values)


def _by_arrow(values: list[Any], kinds: set[type], depth: int) -> pa.Array:
    return pa.array(values)


# The first family that covers every value's type converts the column.
_FAMILIES: list[tuple[Any, Callable[[list[Any], set[type], int], pa.Array]]] = [
    (bool | np.bool_, _by_arrow),
    (numbers.Integral, _integers),
    (numbers.Integral | float | np.floating, _numbers),
    (int | decimal.Decimal, _decimals),
    (str, _by_arrow),
    (bytes | bytearray | memoryview, _by_arrow),
    (list | tuple | set | frozenset, _lists),
    (Mapping, _dicts),
    (np.ndarray, _arrays),
    (datetime.datetime, _times),
    (datetime.time, _times_of_day),
    (datetime.timedelta, lambda values, *_: pa.array(values, pa.duration(_unit(values)))),
]


def infer(column: Column, depth: int = 0) -> pa.Array:
    """The column as Arrow. Raises Clash, TooWide, or a value's own error."""
    if not isinstance(column, list):
        return column
    if (array := buffers.from_uniform(column)) is not None:
        return array
    found = cols.types_in(column)
    if not isinstance(array := cols.exact(column, found), list):
        return array
    if depth > MOST_DEPTH:
        raise ValueError(f"a value is nested more than {MOST_DEPTH} levels deep")
    kinds = found - {NoneType}
    if any(map(cols.is_null_type, kinds)):
        return infer([None if cols.is_null(v) else v for v in column], depth)
    if len(kinds) == 1 and issubclass(next(iter(kinds)), np.number | np.datetime64):
        return pa.array(column)
    truths = sum(issubclass(kind, bool | np.bool_) for kind in kinds)
    for family, convert in _FAMILIES if truths in (0, len(kinds)) else ():
        if all(issubclass(kind, family) for kind in kinds):
            return convert(column, found, depth + 1)
    if len(kinds) == 1:
        is_of_pandas = pandas_types.is_value_type(*kinds)
        return pandas_types.to_arrow(column) if is_of_pandas else pa.array(column)
    raise Clash(*sorted(kind.__name__ for kind in kinds)[:2])


def _widen_numbers(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if pa.types.is_floating(a) or pa.types.is_floating(b):
        return pa.float64()
    return pa.uint64() if pa.uint64() in (a, b) else pa.int64()


def _digits(kind: pa.DataType) -> tuple[int, int]:
    """How many digits a decimal or integer type has before and after the point."""
    return (kind.precision - kind.scale, kind.scale) if pa.types.is_decimal(kind) else (20, 0)


def _is_bytes_type(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary()) or isinstance(kind, pa.FixedSizeBinaryType)


def widen_fields(
    a: Mapping[str, pa.DataType], b: Mapping[str, pa.DataType]
) -> dict[str, pa.DataType]:
    fields = {name: widen(a.get(name, pa.null()), b.get(name, pa.null())) for name in {**a, **b}}
    if len(fields) > 1:
        fields.pop(cols.EMPTY_STRUCT_FIELD, None)
    return fields


def fields_of(kind: pa.StructType | pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in kind}


def widen(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The narrowest type that holds both. `conform` checks the values that might not fit."""

    def both(test: Callable[[pa.DataType], Any]) -> bool:
        return bool(test(a) and test(b))

    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if pa.types.is_dictionary(a) or pa.types.is_dictionary(b):
        return widen(*(k.value_type if pa.types.is_dictionary(k) else k for k in (a, b)))
    if both(cols.is_number_type):
        return _widen_numbers(a, b)
    if both(lambda kind: pa.types.is_decimal(kind) or pa.types.is_integer(kind)):
        whole, scale = map(max, _digits(a), _digits(b))
        return (pa.decimal128 if whole + scale <= 38 else pa.decimal256)(whole + scale, scale)
    if both(cols.is_text_type):
        return pa.large_string()
    if both(_is_bytes_type):
        return pa.large_binary()
    if both(pa.types.is_timestamp) and (a.tz is None) == (b.tz is None):
        return pa.timestamp(max(a.unit, b.unit, key=_UNITS.index), a.tz if a.tz == b.tz else "UTC")
    if both(pa.types.is_duration) or both(pa.types.is_time):
        return max(a, b, key=lambda kind: _UNITS.index(kind.unit))
    if both(pa.types.is_date):
        return pa.date32()
    if both(pa.types.is_struct):
        fields = widen_fields(fields_of(a), fields_of(b))
        if len(fields) > MOST_FIELDS:
            raise TooWide
        return pa.struct(fields)
    if both(pa.types.is_map):
        return pa.map_(widen(a.key_type, b.key_type), widen(a.item_type, b.item_type))
    if both(cols.is_list_type):
        return pa.list_(widen(a.value_type, b.value_type))
    if both(lambda kind: isinstance(kind, TensorType)) and a.element == b.element:
        return tensors.tensor_type(a.element, a.shaped or b.shaped)
    for kind, other in ((a, b), (b, a)):
        if pa.types.is_map(kind) and _is_always_empty(other):
            return kind
    raise Clash(type_name(a), type_name(b))


def _is_always_empty(kind: pa.DataType) -> bool:
    return kind in (pa.list_(pa.null()), pa.struct({cols.EMPTY_STRUCT_FIELD: pa.null()}))


def type_name(kind: pa.DataType) -> str:
    if isinstance(kind, TensorType):
        return f"{np.dtype(kind.element.to_pandas_dtype())} arrays"
    names = {arrow: python.__name__ for python, arrow in cols.EXACT_TYPES.items()}
    return names.get(kind, str(kind)[:80])


def conform(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """The array in a wider type. Raises Clash if a value would change."""
    if array.type == kind or array.null_count == len(array):
        return cols.as_type(array, kind)
    array = categories.decoded(array)
    nulls = array.is_null() if array.null_count else None
    if isinstance(kind, TensorType):
        return tensors.to_arrow(tensors.to_numpy(array), kind.shaped)
    if pa.types.is_struct(kind):
        found = dict(zip(fields_of(array.type), array.flatten()))
        children = [conform(found.get(f.name, pa.nulls(len(array))), f.type) for f in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=nulls)
    if pa.types.is_map(kind) and _is_always_empty(array.type):
        return pa.array([[] if valid else None for valid in array.is_valid().to_pylist()], kind)
    if pa.types.is_list(kind):
        ends = np.cumsum(array.value_lengths().fill_null(0).to_numpy())
        offsets = pa.array(np.append(0, ends), pa.int32())
        flat = conform(array.flatten(), kind.value_type)
        return pa.ListArray.from_arrays(offsets, flat, type=kind, mask=nulls)
    try:
        return array.cast(kind)
    except pa.ArrowInvalid as error:
        raise Clash(type_name(kind), f"{type_name(array.type)} ({error})") from None


def conform_table(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the columns and types of a wider schema."""
    if table.schema == schema:
        return table
    columns = []
    for field in schema:
        missing = field.name not in table.schema.names
        chunks = [pa.nulls(len(table))] if missing else table[field.name].chunks
        try:
            columns.append(pa.chunked_array([conform(c, field.type) for c in chunks], field.type))
        except Clash as clash:
            raise Clash(*clash.args, field.name) from None
    return pa.table(columns, schema=schema)
