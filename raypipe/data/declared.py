"""Types that a user declares in `schema=`, and the fitting of values to them."""

import datetime
import decimal
import math
import numbers
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import schema, tensors
from raypipe.data.tensors import Tensor, TensorType
from raypipe.errors import GraphError

_PYTHON_TYPES: dict[Any, pa.DataType] = {
    **cols.EXACT_TYPES,
    datetime.datetime: pa.timestamp("us"),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
    decimal.Decimal: pa.decimal128(38, 9),
}
_BY_NAME = {python.__name__.lower(): arrow for python, arrow in _PYTHON_TYPES.items()}
_MISFITS = (TypeError, ValueError, AttributeError, OverflowError, schema.Clash, pa.ArrowException)


def arrow_type(declared: Any) -> pa.DataType:
    """The Arrow type for `int`, `list[str]`, `dict[str, int]`, `{"a": int}`, `"float32"`, ..."""
    origin, arguments = typing.get_origin(declared), typing.get_args(declared)
    if isinstance(declared, pa.DataType):
        return declared
    if isinstance(declared, Tensor):
        element = pa.from_numpy_dtype(np.dtype(declared.dtype))
        return tensors.tensor_type(element, len(declared.shape) != 1)
    if isinstance(declared, Mapping):
        return pa.struct({name: arrow_type(kind) for name, kind in declared.items()})
    if origin is list:
        return pa.list_(arrow_type(arguments[0]))
    if origin is dict:
        return pa.map_(*map(arrow_type, arguments))
    if origin in (types.UnionType, typing.Union) and arguments[1:] == (types.NoneType,):
        return arrow_type(arguments[0])
    try:
        if isinstance(declared, str):
            return _BY_NAME.get(declared.lower()) or pa.type_for_alias(declared)
        if declared in _PYTHON_TYPES:
            return _PYTHON_TYPES[declared]
        return pa.from_numpy_dtype(np.dtype(declared))
    except (TypeError, ValueError, pa.ArrowNotImplementedError):
        raise GraphError(
            f"{declared!r} is not a column type. Use int, float, str, bool, bytes, date, datetime, "
            "Decimal, list[...], dict[..., ...], a dict of fields, rp.Tensor or an Arrow type."
        ) from None


def arrow_fields(declared: Mapping[str, Any] | pa.Schema | None) -> dict[str, pa.DataType]:
    if isinstance(declared, pa.Schema):
        return schema.fields_of(declared)
    if not isinstance(declared, Mapping | None):
        raise GraphError(f"schema= maps column names to types, such as {{'id': int}}: {declared!r}")
    return {name: arrow_type(kind) for name, kind in (declared or {}).items()}


def _fit_number(value: Any, kind: pa.DataType) -> Any:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError
    fitted = int(value) if pa.types.is_integer(kind) else float(value)  # type: ignore[call-overload]
    if fitted != value and value == value:
        raise ValueError
    if math.isinf(pa.scalar(fitted, kind).as_py()) != math.isinf(fitted):
        raise OverflowError
    return fitted


def fit(value: Any, kind: pa.DataType) -> Any:
    """The value as `pa.array` takes it for this type. Raises if it would lose something."""
    if value is None:
        return None
    if cols.is_number_type(kind):
        return _fit_number(value, kind)
    if isinstance(kind, TensorType):
        if pa.from_numpy_dtype(value.dtype) != kind.element or not (kind.shaped or value.ndim == 1):
            raise TypeError
        return value
    if pa.types.is_struct(kind):
        if not isinstance(value, Mapping) or not value.keys() <= schema.fields_of(kind).keys():
            raise TypeError
        return {field.name: fit(value.get(field.name), field.type) for field in kind}
    if pa.types.is_map(kind):
        if not isinstance(value, Mapping | list | tuple):
            raise TypeError
        pairs = value.items() if isinstance(value, Mapping) else value
        return [(fit(key, kind.key_type), fit(item, kind.item_type)) for key, item in pairs]
    if cols.is_list_type(kind):
        if not isinstance(value, list | tuple | set | np.ndarray):
            raise TypeError
        if pa.types.is_fixed_size_list(kind) and len(value) != kind.list_size:
            raise ValueError
        return [fit(item, kind.value_type) for item in value]
    if type(value) is str and value.isascii() and cols.is_text_type(kind):
        return value
    array = schema.infer([value])
    schema.widen(array.type, kind.value_type if pa.types.is_dictionary(kind) else kind)
    array.cast(kind)
    return value


def fitter(column: str, kind: pa.DataType) -> Callable[[Any], Any]:
    """`fit` for one column, with an error that says what did not fit."""

    def fit_or_explain(value: Any) -> Any:
        try:
            return fit(value, kind)
        except _MISFITS:
            wanted = schema.type_name(kind)
            raise TypeError(f"{column!r} is {value!r:.80}, which does not fit {wanted}") from None

    return fit_or_explain


def fitted_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    """An array of values that came from `fit`."""
    if all(value is None for value in values):
        return pa.nulls(len(values), kind)
    if isinstance(kind, TensorType):
        return tensors.to_arrow(values, kind.shaped)
    if "extension<raypipe" in str(kind):  # `pa.array` cannot build tensors inside other types
        return schema.conform(schema.infer(values), kind)
    return cols.from_values(values, kind)
