"""A kernel: the loop over a batch's rows, around the code for one row."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.compiler import buffers, jit
from raypipe.compiler import types as t
from raypipe.compiler.captured import Constants
from raypipe.compiler.columns import writing
from raypipe.compiler.columns.reading import Reader, Unreadable, reader_of
from raypipe.compiler.columns.slots import Slots, Table, read
from raypipe.compiler.flow import PathEnded, Reason
from raypipe.compiler.lowering import calls, context, separate
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.native import load_runtime
from raypipe.compiler.types import Value
from raypipe.data import loose
from raypipe.data.columns import Column

Columns = Mapping[str, Column]

SKIPPED = 1  # the status of a row that was not run. Higher ones are the kernel's reasons.
_CALL_STEPS = 5 * buffers.ROW_STEPS  # then the kernel returns, so that a signal can be handled
_MOST_INSTRUCTIONS = 60_000


class NotCompiled(Exception):
    def __init__(self, reason: Reason) -> None:
        self.reason = reason


def type_of(column: Column) -> pa.DataType | None:
    return None if isinstance(column, list) else column.type


def may_be_absent(column: Column) -> bool:
    kind = type_of(column)
    return bool(kind and pa.types.is_union(kind) and loose.ABSENT_FIELD in [f.name for f in kind])


class Inputs:
    """The columns of a batch, as one attempt at a kernel reads them."""

    def __init__(self, slots: Slots, columns: Columns, prepare: Callable[[Column], Column]) -> None:
        self._slots, self._columns, self._prepare = slots, columns, prepare
        self.readers: dict[str, Reader] = {}
        self.types: dict[str, pa.DataType | None] = {}

    def load(self, cx: Lowering, name: str, index: str) -> Value:
        if name not in self._columns:
            return t.NO_VALUE
        if name not in self.readers:
            self.types[name] = type_of(self._prepare(self._columns[name]))
            self.readers[name] = reader_of(self.types[name], self._slots)
        return self.readers[name].load(cx, index)

    def row(self, cx: Lowering, index: str, mentioned: Iterable[str]) -> Value:
        """Columns that the code mentions are loaded, and others if it turns out to use them."""
        cx.load_column, likely = lambda name: self.load(cx, name, index), set(mentioned)
        fields = {
            name: self.load(cx, name, index)
            if name in likely or cx.knows("reads", name)
            else Value(t.Unread(name, may_be_absent(column)))
            for name, column in self._columns.items()
        }
        return cx.new_record(cx.site("the row"), fields)


class Program(Protocol):
    """What a kernel does with each row. One is made for each attempt."""

    def lower(self, cx: Lowering, inputs: Inputs, index: str) -> None: ...

    def results(self, table: Table, columns: Columns, accepted: NDArray[np.bool_]) -> Any: ...


class Run(NamedTuple):
    """The outcome for the first rows of a batch."""

    status: NDArray[np.uint16]  # 0 for a row that has a result
    results: Any


class Kernel:
    def __init__(
        self,
        program: Callable[[writing.Layout], Program],
        columns: Columns,
        constants: Constants,
        prepare: Callable[[Column], Column] = lambda column: column,
    ) -> None:
        """`prepare` gives a column in the form in which it is read. Raises NotCompiled."""
        load_runtime()
        self._shape = _shape(columns)

        def attempt(cx: Lowering) -> None:
            self._slots = Slots()
            self._layout = writing.Layout(self._slots)
            self._inputs = Inputs(self._slots, columns, prepare)
            self._program = program(self._layout)
            self._define(cx)

        with jit.LOCK:
            try:
                cx = context.lowered(constants, attempt)
            except RecursionError:
                cx = None
            if cx is None or cx.size > _MOST_INSTRUCTIONS:
                raise NotCompiled(Reason("so much code", "", 0))
            self.reasons = [Reason(None, "", 0)] * (SKIPPED + 1) + list(cx.declines)
            if not self._has_results:
                raise NotCompiled(
                    next((r for r in reversed(self.reasons) if r.what), self.reasons[-1])
                )
            self._entry = separate.compiled(cx.module).function("kernel")
        self.inputs = self._inputs.types
        del self._inputs._columns

    def _define(self, cx: Lowering) -> None:
        self._rows, self._status = self._slots.new(), self._slots.new()
        cx.entry.lines.append("%row = alloca [2 x i64]")
        first, header, following = cx.block, cx.new_block(), cx.new_block()
        cx.do(f"br label %{header.name}")
        cx.block = header
        index = cx.op(f"phi i64 [0, %{first.name}], [%next, %{following.name}]")
        budget = cx.op(f"phi i64 [{_CALL_STEPS}, %{first.name}], [%budget, %{following.name}]")
        cx.require(cx.op(f"icmp slt i64 {index}, {read(cx, self._rows)}"), writing.FULL)
        cx.require(cx.op(f"icmp sgt i64 {budget}, 0"), writing.FULL)
        cx.start_row()
        status = read(cx, self._status, "ptr")
        cx.require(cx.op(f"icmp eq i16 {cx.load('i16', status, index)}, 0"), following.name)
        self._has_results = False
        with contextlib.suppress(PathEnded):
            self._program.lower(cx, self._inputs, index)
            cx.do(f"br label %{following.name}")
            self._has_results = True
        for number, block in enumerate(cx.declines.values(), SKIPPED + 1):
            cx.block = block
            cx.store("i16", number, status, index)
            cx.do(f"br label %{following.name}")
        cx.block = following
        spent = cx.op(f"sub i64 {buffers.ROW_STEPS}, {cx.steps_left()}")
        cx.do(f"%budget = sub i64 {budget}, {spent}\n%next = add i64 {index}, 1")
        cx.do(f"br label %{header.name}\n{writing.FULL}:\nret i64 {index}")
        cx.module.definitions["kernel"] = cx.define("i64 @kernel(ptr noalias %slots)")

    def takes(self, columns: Columns, prepare: Callable[[Column], Column]) -> bool:
        return _shape(columns) == self._shape and all(
            type_of(prepare(columns[name])) == kind for name, kind in self.inputs.items()
        )

    def run(self, columns: Columns, read_as: Columns, rows: int, skipped: Any = slice(0)) -> Run:
        """As many of the rows as there is room for, and one at least."""
        while True:
            table, status = Table(self._slots), buffers.zeros(rows, np.uint16)
            status[skipped] = SKIPPED
            try:
                for name, reader in self._inputs.readers.items():
                    reader.bind(read_as[name], table)
            except Unreadable:
                status[:] = SKIPPED
            table.words[self._rows] = rows
            table.point(self._status, status)
            self._layout.allocate(table, rows)
            done = self._entry(table.words.ctypes.data)
            if not self._layout.adjust(table, done):
                rows, skipped = 1, [0]
            elif done:
                status = status[:done]
                return Run(status, self._program.results(table, columns, status == 0))


def _shape(columns: Columns) -> list[tuple[str, bool]]:
    return [(name, may_be_absent(column)) for name, column in columns.items()]


def call(cx: Lowering, fn: Any, *arguments: Value) -> Value:
    """Of a user's function, from a program."""
    return calls.call(cx, t.constant(fn), arguments, {})
