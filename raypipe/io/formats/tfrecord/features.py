"""A typed column as features and back. What a feature has no type for is text, as in CSV."""

import json
import math
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data import categories, schema, tensors
from raypipe.data import columns as cols
from raypipe.data.origins import Ints
from raypipe.data.tensors import TensorType
from raypipe.io.formats.csv import spelling
from raypipe.io.formats.csv.cells import where
from raypipe.io.formats.csv.choice import Reading
from raypipe.io.formats.csv.convert import convert
from raypipe.io.formats.tfrecord.example import (
    BYTES,
    FLOATS,
    INTEGERS,
    entries_of,
    single_values,
    values_of,
)
from raypipe.operator.context import Errors

TYPES = {BYTES: pa.binary(), FLOATS: pa.float32(), INTEGERS: pa.int64()}
_MISFITS = (ValueError, TypeError, AttributeError, ArithmeticError, pa.ArrowException)


class _Form(NamedTuple):
    field: str
    is_list: bool = False
    is_spelled: bool = False


def _field(kind: pa.DataType) -> str | None:
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind):
        return INTEGERS
    if pa.types.is_floating(kind):
        return FLOATS
    is_bytes = kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)
    return BYTES if is_bytes or cols.is_text_type(kind) else None


def _form(kind: pa.DataType) -> _Form:
    if isinstance(kind, TensorType):
        field, is_list = _field(kind.element), True
    else:
        is_list = cols.is_list_type(kind)
        field = _field(kind.value_type if is_list else kind)
    return _Form(field, is_list) if field else _Form(BYTES, is_spelled=True)


def shape_feature(name: str, kind: pa.DataType) -> str | None:
    """The feature that holds the shape of a column's arrays, which are stored flat."""
    has_one = isinstance(kind, TensorType) and kind.shaped and _form(kind).is_list
    return f"{name}/shape" if has_one else None


def _lists(column: pa.Array) -> pa.Array:
    if not isinstance(column.type, TensorType):
        return column
    return column.storage.flatten()[0] if column.type.shaped else column.storage


def _counts(lists: pa.Array) -> Ints:
    counts: Ints = lists.value_lengths().fill_null(0).to_numpy()
    return counts


def unwritable(name: str, column: pa.Array) -> Errors:
    """The rows whose values a feature cannot hold."""
    form = _form(column.type)
    flat = _lists(column).flatten() if form.is_list else column
    problems = []
    if form.is_list and flat.null_count:
        problems.append((flat.is_null(), "a list with a null in it"))
    if flat.type == pa.uint64():
        problems.append(
            (pc.greater_equal(flat, pa.scalar(2**63, flat.type)), "an integer past 63 bits")
        )
    if flat.type == pa.float64():
        overflows = pc.and_(pc.is_finite(flat), pc.is_inf(flat.cast(pa.float32())))
        problems.append((overflows, "a number too large for 32 bits"))
    if flat.type in (pa.duration("ns"), pa.time64("ns")):
        counts = flat.cast(pa.int64()).fill_null(0).to_numpy()
        problems.append((pa.array(counts % 1000 != 0), "a fraction of a microsecond"))
    errors: Errors = {}
    for mask, what in problems:
        rows = where(mask.fill_null(False))
        if form.is_list and len(rows):
            rows = np.searchsorted(np.cumsum(_counts(_lists(column))), rows, "right")
        error = ValueError(f"{name!r} has {what}, which cannot be written to TFRecord")
        errors |= dict.fromkeys(rows.tolist(), error)
    return errors


def _is_opaque(kind: pa.DataType) -> bool:
    """Whether it is a type, such as a UUID, that cannot be made again from its text."""
    return isinstance(kind, pa.BaseExtensionType) and not tensors.is_tensor(kind)


def as_written(column: pa.Array) -> pa.Array:
    """The column in the type that it will be read back as."""
    if isinstance(column.type, pa.FixedShapeTensorType):
        return schema.infer(cols.to_list(column))
    return _spelled(column) if _is_opaque(column.type) else categories.decoded(column)


def _spelled(column: pa.Array) -> pa.Array:
    texts = spelling.spell_array(column)
    if texts is None:
        texts = spelling.as_array(list(map(spelling.spell_value, cols.to_list(column))))
    return texts


def written(name: str, column: pa.Array) -> list[list[bytes]]:
    """For each feature of the column, its bytes in each row."""
    field, is_list, is_spelled = _form(column.type)
    stored = pa.large_binary() if field == BYTES else TYPES[field]
    if is_list:
        values = _lists(column).cast(pa.large_list(stored))
    else:
        values = (_spelled(column) if is_spelled else column).cast(stored)
    entries = [entries_of(name, field, values.to_pylist(), is_list)]
    if shapes := shape_feature(name, column.type):
        entries += written(shapes, column.storage.flatten()[1])
    return entries


def _from_json(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Parsed JSON as a type whose decimals, times and bytes it had as text."""
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        names = schema.fields_of(kind)
        if any(value is not None and not value.keys() <= names.keys() for value in values):
            raise ValueError
        fields = [_from_json([(v or {}).get(n) for v in values], t) for n, t in names.items()]
        return pa.StructArray.from_arrays(fields, list(names), mask=nulls)
    if pa.types.is_map(kind) or cols.is_list_type(kind):
        if not all(isinstance(value, list | None) for value in values):
            raise TypeError
        ends = pa.array(np.cumsum([0, *(len(value or ()) for value in values)]), pa.int32())
        flat = list(chain.from_iterable(filter(None, values)))
        if cols.is_list_type(kind):
            return pa.ListArray.from_arrays(ends, _from_json(flat, kind.value_type), mask=nulls)
        keys = _from_json([key for key, _ in flat], kind.key_type)
        items = _from_json([item for _, item in flat], kind.item_type)
        return pa.MapArray.from_arrays(ends, keys, items, mask=nulls)
    texts = [v if isinstance(v, str | None) else json.dumps(v) for v in values]
    column, errors = _from_text("", pa.array(texts, pa.string()), kind)
    if errors:
        raise ValueError
    return column


def _from_text(name: str, texts: pa.Array, kind: pa.DataType) -> tuple[pa.Array, Errors]:
    if _is_opaque(kind):
        return texts, {}
    if not kind.num_fields:
        return convert(name, texts, Reading(kind))

    def parsed(some: pa.Array) -> pa.Array:
        return _from_json([text and json.loads(text) for text in some.to_pylist()], kind)

    return _each_or_failed(name, texts, kind, parsed)


def _each_or_failed(
    name: str, values: pa.Array, kind: pa.DataType, change: Any
) -> tuple[pa.Array, Errors]:
    """The changed values, with null for each that cannot be changed."""
    try:
        return change(values), {}
    except _MISFITS:
        errors: Errors = {}
    for row in range(len(values)):
        try:
            change(values[row : row + 1])
        except _MISFITS:
            shown, wanted = values[row].as_py(), schema.type_name(kind)
            errors[row] = ValueError(f"{shown!r:.80} in feature {name!r} does not fit {wanted}")
    kept = pa.array([None if row in errors else row for row in range(len(values))], pa.int64())
    return change(values.take(kept)), errors


def _stored(name: str, examples: list[dict[str, bytes]], form: _Form) -> tuple[pa.Array, Errors]:
    """A feature's values in the type that it stores them in."""
    stored = [example.get(name) for example in examples]
    kind = pa.float64() if form.field == FLOATS else TYPES[form.field]
    if not form.is_list and (single := single_values(stored)) and single[0] == form.field:
        return cols.from_values(single[1], kind, has_nulls=False), {}
    fields, lists, damaged = values_of(stored)
    errors: Errors = {row: ValueError(f"the feature {name!r} is damaged") for row in damaged}
    fitting = {None, form.field, INTEGERS if form.field == FLOATS else None}
    for row, field in enumerate(fields if not fitting.issuperset(fields) else ()):
        if field not in fitting and lists[row]:
            errors[row] = TypeError(f"the feature {name!r} is a {field}, not a {form.field}")
            lists[row] = None
    if form.is_list:
        return pa.array([None if one is None else one[:] for one in lists], pa.list_(kind)), errors
    for row, values in enumerate(lists):
        if values and len(values) > 1:
            errors[row] = ValueError(f"the feature {name!r} has {len(values):,} values, not one")
    return cols.from_values([values[0] if values else None for values in lists], kind), errors


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if cols.is_list_type(kind) and kind.value_type == pa.null():  # which Arrow has no cast to
        return pa.array(values.to_pylist(), kind)
    return cols.as_type(values, kind)


def read(name: str, examples: list[dict[str, bytes]], kind: pa.DataType) -> tuple[pa.Array, Errors]:
    """The column, with anything at all where a row failed, and the errors by row."""
    form = _form(kind)
    stored, errors = _stored(name, examples, form)
    plain = pa.string() if form.is_spelled else kind
    if isinstance(kind, TensorType) and form.is_list:
        plain = pa.large_list(kind.element)
    column, misfits = _each_or_failed(name, stored, kind, lambda some: _cast(some, plain))
    if form.is_spelled:
        column, more = _from_text(name, column, kind)
        misfits |= more
    elif isinstance(kind, TensorType):
        if shapes := shape_feature(name, kind):
            column, more = _with_shapes(column, shapes, examples)
            misfits |= more
        column = pa.ExtensionArray.from_storage(kind, column)
    return column, misfits | errors


def _with_shapes(
    data: pa.Array, name: str, examples: list[dict[str, bytes]]
) -> tuple[pa.Array, Errors]:
    stored, errors = _stored(name, examples, _Form(INTEGERS, is_list=True))
    counts = _counts(data).tolist()
    # A vector that was written before the column's other arrays has no shape.
    shapes = [[n] if shape is None else shape for shape, n in zip(stored.to_pylist(), counts)]
    for row, (shape, count) in enumerate(zip(shapes, counts)):
        if math.prod(shape) != count or min(shape, default=0) < 0:
            errors[row] = ValueError(f"the feature {name!r} is {shape}, for {count:,} values")
    fields = [data, pa.array(shapes, stored.type)]
    return pa.StructArray.from_arrays(fields, ["data", "shape"], mask=data.is_null()), errors
