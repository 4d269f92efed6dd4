"""What a kernel does with a reducer: it folds a whole group, or declines it whole."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.compiler import types as t
from raypipe.compiler.columns.slots import Table
from raypipe.compiler.columns.writing import Layout, Writer
from raypipe.compiler.kernel import Columns, Inputs, call
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.programs import Call, null_if_absent
from raypipe.compiler.types import Value
from raypipe.compiler.verification import are_identical, row_at, value_at
from raypipe.compiler.wanted import GROUP_KEY, GROUP_START, GROUP_STOP, ORDER, OURS
from raypipe.data.columns import Column

_MOST_ROWS_CHECKED = 64


class States:
    """The kernel's rows are groups. Each is a range of ORDER, which has the places of its rows."""

    def __init__(
        self, reduce: Call, init: Any, finalize: Any, has_tuple_key: bool, layout: Layout
    ) -> None:
        self._init, self._reduce, self._has_tuple_key = init, reduce, has_tuple_key
        self._finalize, layout.takes_sets = finalize, finalize is None
        self._writer = Writer(layout, None, frozenset())

    def lower(self, cx: Lowering, inputs: Inputs, index: str) -> None:
        def number(name: str, at: str) -> str:
            loaded = inputs.load(cx, name, at)
            return loaded.items()[1].register  # it is never null

        def fold(at: str) -> None:
            row = inputs.row(cx, number(ORDER, at), self._reduce.mentioned())
            cx.variables["state"] = call(cx, self._reduce.fn, cx.variables["state"], row)

        names = [name for name in inputs.names if name.startswith(GROUP_KEY)]
        keys = [null_if_absent(cx, inputs.load(cx, name, index)) for name in names]
        key: Value = t.tuple_of(keys) if self._has_tuple_key else keys[0]
        cx.variables["state"] = call(cx, self._init, key)
        with cx.changing(["state"]):
            cx.count("the group", number(GROUP_START, index), number(GROUP_STOP, index), fold)
        state = cx.variables["state"]
        self._writer.write(cx, index, call(cx, self._finalize, state) if self._finalize else state)

    def results(self, table: Table, columns: Columns, accepted: NDArray[np.bool_]) -> Column:
        return self._writer.column(table, len(accepted), accepted)

    def agrees(self, results: Column, columns: Columns, read: Collection[str], index: int) -> bool:
        start, stop = (value_at(columns[name], index) for name in (GROUP_START, GROUP_STOP))
        if stop - start > _MOST_ROWS_CHECKED:
            return True
        keys = [value_at(c, index) for name, c in columns.items() if name.startswith(GROUP_KEY)]
        own = {name: column for name, column in columns.items() if not name.startswith(OURS)}
        rows = (row_at(own, read, place) for place in columns[ORDER][start:stop].to_pylist())
        first = self._init(tuple(keys) if self._has_tuple_key else keys[0])
        state = functools.reduce(self._reduce.fn, rows, first)
        return are_identical(
            value_at(results, index), self._finalize(state) if self._finalize else state
        )
