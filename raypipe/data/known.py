"""What is known of a dataset's columns before its rows arrive."""

from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from raypipe.data import schema


class KnownColumn(NamedTuple):
    type: pa.DataType | None = None  # None where only the name is known
    has_nulls: bool = False  # whether some row of the whole dataset is known to lack a value


KnownColumns = dict[str, KnownColumn]
UNTYPED = KnownColumn()
OTHERS = "\0others"  # is among the names when there may be more than are known


def untyped(names: Iterable[str]) -> KnownColumns:
    return dict.fromkeys(names, UNTYPED)


def maybe_without_nulls(columns: KnownColumns, names: Iterable[str]) -> KnownColumns:
    """The columns after a step that may have dropped the rows with nulls in these."""
    return columns | {name: KnownColumn(columns[name].type) for name in names if name in columns}


def united(parts: Iterable[KnownColumns]) -> KnownColumns:
    """The columns of the rows of several files or datasets together."""
    found: KnownColumns = {}
    for index, part in enumerate(parts):
        for name in found.keys() - part.keys():
            found[name] = found[name]._replace(has_nulls=True)
        for name, column in part.items():
            found[name] = _widened(found.get(name, KnownColumn(pa.null(), index > 0)), column)
    return found


def _widened(a: KnownColumn, b: KnownColumn) -> KnownColumn:
    try:
        kind = None if a.type is None or b.type is None else schema.widen(a.type, b.type)
    except (schema.Clash, schema.TooWide):
        kind = None
    return KnownColumn(kind, a.has_nulls or b.has_nulls)
