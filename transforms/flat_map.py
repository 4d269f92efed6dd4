"""`flat_map`: one row to any number of rows."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import Any

import numpy as np

from raypipe.core import origins as orig
from raypipe.core import pickling
from raypipe.core.block import CACHE_ROWS, Block, Row
from raypipe.core.columns import value_size
from raypipe.core.step import Loop, Step, not_a_row

_UNMEASURED_ROWS = 16
_BITE_BYTES = 4 << 20


class _Spool:
    """A large output, held on disk: none of it may go on until the function has finished."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when read, or dropped
        self._bites = 0

    def add(self, rows: list[Row]) -> None:
        self._file.write(pickling.dumps(rows))
        self._bites += 1

    def blocks(self, origin: orig.Origins) -> Iterator[Block]:
        with self._file as file:
            file.seek(0)
            done = 0
            for _ in range(self._bites):
                rows = pickle.load(file)
                ordinals = np.arange(done, done + len(rows))
                yield Block(rows, orig.siblings(np.repeat(origin, len(rows), 0), ordinals))
                done += len(rows)


def _as_row(value: Any) -> Row:
    if not isinstance(value, Mapping):
        raise not_a_row(value)
    return dict(value)


def _own_rows(values: Iterable[Any]) -> list[Row]:
    # Copied as they come, since a function may give one dict many times.
    return [value.copy() if type(value) is dict else _as_row(value) for value in values]


def _collect(result: Any) -> list[Row] | _Spool:
    if type(result) is list:
        try:
            return list(map(dict.copy, result))
        except TypeError:
            return _own_rows(result)
    if isinstance(result, dict | str | bytes) or not hasattr(result, "__iter__"):
        found = "None" if result is None else f"a {type(result).__name__}"
        raise TypeError(f"the function returned {found} where a list or generator of rows is due")
    values = iter(result)
    rows = _own_rows(islice(values, _UNMEASURED_ROWS))
    spool, asked = None, _UNMEASURED_ROWS
    while len(rows) == asked:
        row_bytes = value_size(rows[-1])
        if len(rows) * row_bytes >= _BITE_BYTES:
            spool = spool or _Spool()
            spool.add(rows)
            rows = []
        more = min(_BITE_BYTES // row_bytes + 1, max(len(rows) * 3, _UNMEASURED_ROWS))
        asked = len(rows) + more
        rows += _own_rows(islice(values, more))
    if spool:
        spool.add(rows)
    return spool or rows


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMap(Step):
    kind = "flat_map"

    def apply(self, block: Block, loop: Loop) -> Iterable[Block]:
        fn = loop.function("fn")
        for batch in block.batches():
            (rows,), batch = loop.values(batch, None)
            if hasattr(fn, "coroutine"):
                results, batch = loop.call(fn, batch, rows)
                results, batch = loop.check(_collect, batch, results)
            else:
                results, batch = loop.call(lambda row: _collect(fn(row)), batch, rows)
            yield from _blocks(results, batch.origins)


def _blocks(results: list[Any], origins: orig.Origins) -> Iterator[Block]:
    done = 0
    for kind, alike in groupby(results, type):
        run = list(alike)
        if kind is list:
            counts = np.fromiter(map(len, run), np.int64, len(run))
            repeated = orig.repeated(origins[done : done + len(run)], counts)
            yield from Block(list(chain.from_iterable(run)), repeated).batches(4 * CACHE_ROWS)
        else:
            for index, spool in enumerate(run, done):
                yield from spool.blocks(origins[index : index + 1])
        done += len(run)
