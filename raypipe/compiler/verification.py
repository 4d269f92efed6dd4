"""Checking a kernel's results against the interpreter's."""

from collections.abc import Collection, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any

import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import loose
from raypipe.data.columns import Column


def are_identical(a: Any, b: Any) -> bool:
    """In value, type and order of keys, at every depth."""
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return are_identical(list(a.items()), list(b.items()))
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(are_identical, a, b))
    if type(a) is set:
        return are_identical(sorted(a, key=repr), sorted(b, key=repr))
    if type(a) in (float, datetime, Decimal):  # for NaN, and what `==` overlooks
        return repr(a) == repr(b)
    return a is b or bool(a == b)


def value_at(column: Column, index: int) -> Any:
    return cols.copy_value(value) if (value := _at(column, index)) is not loose.ABSENT else value


def _at(column: Column, index: int) -> Any:
    return (
        column[index] if isinstance(column, list) else loose.to_python(column[index : index + 1])[0]
    )


def row_at(columns: Mapping[str, Column], read: Collection[str], index: int) -> dict[str, Any]:
    """A value that the kernel has not looked at is only its column's name, to save making it."""
    row = {}
    for name, column in columns.items():
        may_be_absent = isinstance(column, pa.UnionArray)
        if name in read:
            row[name] = value_at(column, index)
        else:
            row[name] = (
                loose.ABSENT if may_be_absent and _at(column, index) is loose.ABSENT else name
            )
    return present(row)


def present(row: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if value is not loose.ABSENT}
