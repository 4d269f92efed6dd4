"""Rows whose keys are data, spread into a column for each key."""

import contextlib

import numpy as np
import pyarrow as pa

from raypipe.compiler.columns.from_python import is_plain_key
from raypipe.compiler.types import KeyOrderDiffers, merged_names
from raypipe.data import columns as cols
from raypipe.data import loose_arrays as loose
from raypipe.data.loose_arrays import Mask
from raypipe.data.origins import Ints

_MOST_ORDERS, _MOST_COLUMNS = 32, 256


def spread(tables: pa.Array, accepted: Mask) -> dict[str, pa.Array]:
    """Columns have one order, so a row whose keys do not follow it is taken out of `accepted`."""
    if not accepted.any():
        return {}
    key_lists, value_lists = map(tables.field, (loose.KEYS_FIELD, loose.VALUES_FIELD))
    keys, values = key_lists.values, value_lists.values
    ends = key_lists.offsets.to_numpy()
    accepted &= np.diff(ends) > 0
    if keys.type != pa.string() or keys.null_count or len(keys) != len(values):
        accepted[:] = False
        return {}
    keys, rows = keys.dictionary_encode(), np.repeat(np.arange(len(tables)), np.diff(ends))
    known, codes = keys.dictionary.to_pylist(), keys.indices.to_numpy()
    names = _in_one_order(known, codes, rows, ends, accepted)
    absent = loose.union_of(np.zeros(1, np.int8), [(loose.ABSENT_FIELD, pa.nulls(1))])
    columns, or_absent = {}, None
    for name in names:
        places = np.flatnonzero(codes == known.index(name))
        indexes = np.full(len(tables), len(values))
        indexes[rows[places]] = places
        indexes[~accepted] = places[0]
        if (indexes < len(values)).all():
            columns[name] = _narrowed(cols.take(values, indexes))
            continue
        or_absent = loose.concat([values, absent]) if or_absent is None else or_absent
        if or_absent is None:
            accepted[:] = False
            return {}
        columns[name] = cols.take(or_absent, indexes)
    return columns


def _in_one_order(
    known: list[str], codes: Ints, rows: Ints, ends: Ints, accepted: Mask
) -> tuple[str, ...]:
    names, fits, untried = tuple[str, ...](), np.zeros_like(accepted), accepted.copy()
    for _ in range(_MOST_ORDERS):
        if not (waiting := untried & ~fits).any():
            break
        row = int(waiting.argmax())
        untried[row], own = False, [known[code] for code in codes[ends[row] : ends[row + 1]]]
        if len({*names, *own}) > _MOST_COLUMNS or not all(map(is_plain_key, own)):
            continue
        with contextlib.suppress(KeyOrderDiffers):
            names = merged_names(names, own)
            places = {name: place for place, name in enumerate(names)}
            ranks = np.array([places.get(name, -1) for name in known])[codes]
            is_astray = ranks < 0
            is_astray[1:] |= (np.diff(ranks) < 0) & (np.diff(rows) == 0)
            fits[:] = True
            fits[rows[is_astray]] = False
    accepted &= fits
    return names


def _narrowed(column: pa.Array) -> pa.Array:
    """Of one type if it can be, which is less code for the next kernel."""
    first, *others = loose.choices(column)
    return column if others else first.values
