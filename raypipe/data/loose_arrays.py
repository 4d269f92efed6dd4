"""Loose arrays: Arrow arrays that hold exactly what Python rows may, at any depth.

- Several types are a sparse union whose type codes count from 0. None is its child of null type
  named `NONE_FIELD`, and a key that is lacking is the one named `ABSENT_FIELD`.
- A tuple is a struct whose fields are `TUPLE_PREFIX` and a number.
- A set is a struct of one list, `SET_FIELD`.
- A dict whose keys are data is a struct of two lists, `KEYS_FIELD` and `VALUES_FIELD`.
- Any other struct is a dict with its keys in the order of the fields.
"""

import enum
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.data import columns as cols
from raypipe.data.block import rows_of
from raypipe.data.columns import Column
from raypipe.data.origins import Ints

NONE_FIELD = "none"
_MARK = "\x01"  # which no column's name starts with
ABSENT_FIELD = f"{_MARK}absent"
TUPLE_PREFIX = f"{_MARK}item "
SET_FIELD = f"{_MARK}set"
KEYS_FIELD = f"{_MARK}keys"
VALUES_FIELD = f"{_MARK}values"
_MOST_CHOICES = 127

Mask = NDArray[np.bool_]
ABSENT = enum.Enum("Lacking", "ABSENT").ABSENT  # type: ignore[attr-defined]


def is_record(kind: pa.DataType) -> bool:
    """Whether it is a struct that stands for a dict with those keys."""
    return pa.types.is_struct(kind) and not (kind.num_fields and kind.field(0).name[:1] == _MARK)


def is_loose(kind: pa.DataType) -> bool:
    if not kind.num_fields:
        return False
    if pa.types.is_union(kind) or (pa.types.is_struct(kind) and not is_record(kind)):
        return True
    return any(is_loose(kind.field(index).type) for index in range(kind.num_fields))


def is_loose_column(column: Column) -> bool:
    return not isinstance(column, list) and is_loose(column.type)


def type_codes(union: pa.Array) -> NDArray[np.int8]:
    if not len(union):
        return np.empty(0, np.int8)
    return np.frombuffer(union.buffers()[1], np.int8, len(union), union.offset)


def lacking(column: Column) -> Mask | None:
    """The rows that lack this column, if its type allows any."""
    if isinstance(column, pa.UnionArray):
        for code, field in enumerate(column.type):
            if field.name == ABSENT_FIELD:
                return np.equal(type_codes(column), code)
    return None


class Choice(NamedTuple):
    """The rows of an array that have one type, and an array that has their values in place."""

    rows: Ints
    values: pa.Array
    is_absent: bool = False

    def taken(self) -> pa.Array:
        is_whole = len(self.rows) == len(self.values)
        return self.values if is_whole else cols.take(self.values, self.rows)


def choices(array: pa.Array) -> list[Choice]:
    """Each type that some row has, None among them."""
    if isinstance(array, pa.UnionArray):
        codes = type_codes(array)
        found = [
            Choice(np.flatnonzero(codes == code), array.field(code), field.name == ABSENT_FIELD)
            for code, field in enumerate(array.type)
        ]
    else:
        nulls = cols.null_mask(array)
        found = [
            Choice(np.flatnonzero(~nulls), array),
            Choice(np.flatnonzero(nulls), pa.nulls(len(array))),
        ]
    return [choice for choice in found if len(choice.rows)]


def union_of(codes: NDArray[Any], children: Sequence[tuple[str, pa.Array]]) -> pa.Array:
    kind = pa.sparse_union([pa.field(name, child.type) for name, child in children])
    arrays = [child for _, child in children]
    return pa.Array.from_buffers(kind, len(codes), [None, pa.py_buffer(codes)], children=arrays)


def concat(arrays: Sequence[pa.Array]) -> pa.Array | None:
    """One loose array of these arrays' values, or None if no union tells their types apart."""
    if all(array.type == arrays[0].type for array in arrays):
        return pa.concat_arrays(arrays)
    each = list(map(choices, arrays))
    found = [{(choice.is_absent, choice.values.type): choice for choice in one} for one in each]
    kinds = list(dict.fromkeys(kind for one in found for kind in one))
    if len(kinds) > _MOST_CHOICES or list(map(len, found)) != list(map(len, each)):
        return None
    codes = [np.zeros(len(array), np.int8) for array in arrays]
    children = []
    for code, (is_absent, kind) in enumerate(kinds):
        parts = []
        for one, own_codes in zip(found, codes):
            if choice := one.get((is_absent, kind)):
                own_codes[choice.rows] = code
            parts.append(choice.values if choice else pa.nulls(len(own_codes), kind))
        name = ABSENT_FIELD if is_absent else NONE_FIELD if kind == pa.null() else str(code)
        children.append((name, pa.concat_arrays(parts)))
    return union_of(np.concatenate(codes), children)


def interleaved(parts: Sequence[tuple[Ints, list[Any]]], length: int) -> list[Any]:
    """One list from parts that each give the values at some of its places, in rising order."""
    if len(parts) == 1:
        return parts[0][1]
    sources = np.empty(length, object)
    for rows, values in parts:
        sources[rows] = [iter(values)]
    return list(map(next, sources.tolist()))


def list_ends(lists: pa.Array) -> Ints:
    """Where each list starts in `lists.flatten()`, and where the last ends."""
    if pa.types.is_fixed_size_list(lists.type):
        lengths = np.full(len(lists), lists.type.list_size)
    else:
        lengths = np.diff(lists.offsets.to_numpy())
    return np.append(0, np.cumsum(lengths * ~cols.null_mask(lists)))


def fields_of(structs: pa.Array) -> dict[str, pa.Array]:
    """Each is null where the struct is. A loose one must have no null, as a union cannot."""
    if structs.null_count:
        return dict(zip(structs.type.names, structs.flatten()))
    return {name: structs.field(index) for index, name in enumerate(structs.type.names)}


def to_python(array: Column) -> list[Any]:
    """The values, with `ABSENT` where a key is lacking."""
    if not is_loose_column(array):
        return cols.to_list(array)
    parts = [
        (one.rows, [ABSENT] * len(one.rows) if one.is_absent else _of_one_type(one.taken()))
        for one in choices(array)
    ]
    return interleaved(parts, len(array))


def _of_one_type(array: pa.Array) -> list[Any]:
    if cols.is_list_type(array.type) and is_loose(array.type):
        items = to_python(array.flatten())
        return [items[start:stop] for start, stop in pairwise(list_ends(array).tolist())]
    if not (pa.types.is_struct(array.type) and is_loose(array.type)):
        return to_python(array)
    fields = fields_of(array)
    if is_record(array.type):
        return to_dicts(fields, len(array))
    values = list(map(to_python, fields.values()))
    if SET_FIELD in fields:
        return list(map(set, *values))
    return list(map(dict, map(zip, *values)) if KEYS_FIELD in fields else zip(*values))


def to_dicts(columns: Mapping[str, Column], length: int) -> list[dict[str, Any]]:
    """Rows from columns that may be loose, plain Arrow or lists."""
    lists = {name: to_python(column) for name, column in columns.items()}
    rows: list[dict[str, Any]] = rows_of(lists, length)
    for name, column in columns.items():
        if (mask := lacking(column)) is not None:
            for index in np.flatnonzero(mask).tolist():
                del rows[index][name]
    return rows
