"""Loading a row's values from Arrow arrays. There is a class for each layout."""

import functools
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.compiler import types as t
from raypipe.compiler.columns.slots import Slots, Table, read
from raypipe.compiler.flow import Label
from raypipe.compiler.lowering import calls, numbers
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.lowering.emitted import arrays
from raypipe.compiler.runtime import dates, loading
from raypipe.compiler.types import Value
from raypipe.data import columns as cols
from raypipe.data import loose

_ALL_VALID = np.full(1, 0xFF, np.uint8)
_MICROS = {"s": 1_000_000, "ms": 1_000, "us": 1}
_UNOPENED = "a value from a column of type"


class Unreadable(Exception):
    """The array's contents are not what its type promises."""


def _buffer(array: pa.Array, index: int, dtype: Any) -> Any:
    data = array.buffers()[index] or b""
    return np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize)


def _items(array: pa.Array, dtype: Any, extra: int = 0) -> Any:
    """The part of its second buffer that this array uses."""
    if not len(array):
        return np.zeros(extra, dtype)
    items = _buffer(array, 1, dtype)[array.offset : array.offset + len(array) + extra]
    if len(items) != len(array) + extra:
        raise Unreadable
    return items


class Reader:
    """As it stands, it reads only whether a value is null."""

    is_cheap = True  # whether a value is loaded even where it is null, to save a branch
    is_opaque = False  # whether it does not even tell that

    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        self.kind = kind
        self.length, self.offset, self.validity, self.has_nulls, self.data = (
            slots.new() for _ in range(5)
        )

    def bind(self, array: pa.Array, table: Table) -> None:
        has_nulls = bool(array.null_count)
        table.words[self.length : self.has_nulls + 1] = len(array), array.offset, 0, -has_nulls
        table.lend(self.validity, _buffer(array, 0, np.uint8) if has_nulls else _ALL_VALID)
        self.bind_values(array, table)

    def bind_values(self, array: pa.Array, table: Table) -> None:
        pass

    def load(self, cx: Lowering, index: str, is_in_list: bool = False) -> Value:
        cx.require(cx.op(f"icmp ult i64 {index}, {read(cx, self.length)}"))
        place = cx.op(f"and i64 {self.bit_place(cx, index)}, {read(cx, self.has_nulls)}")
        is_valid = _bit(cx, read(cx, self.validity, "ptr"), place)
        if not self.is_cheap:
            return cx.either(is_valid, lambda: self.value(cx, index, is_in_list), lambda: None)
        value = self.value(cx, index, is_in_list)
        tags = f"i64 {cx.tag(value.type)}, i64 {cx.tag(t.NONE)}"
        tag = cx.op(f"select i1 {is_valid.register}, {tags}")
        return Value(t.OneOf((t.NONE, value.type)), (tag, *value.registers))

    def bit_place(self, cx: Lowering, index: str) -> str:
        return cx.op(f"add i64 {index}, {read(cx, self.offset)}")

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        return Value(t.Opaque(f"a value of type {self.kind}"))

    def number(self, cx: Lowering, index: str, dtype: Any) -> Value:
        item = cx.load(arrays.item_of(dtype), read(cx, self.data, "ptr"), index)
        return arrays.widened(cx, item, dtype)


def _bit(cx: Lowering, bits: str, place: str) -> Value:
    byte = cx.load("i8", bits, cx.op(f"lshr i64 {place}, 3"))
    within = cx.op(f"trunc i64 {cx.op(f'and i64 {place}, 7')} to i8")
    return Value(t.BOOL, (cx.op(f"trunc i8 {cx.op(f'lshr i8 {byte}, {within}')} to i1"),))


class _Nothing(Reader):
    def __init__(self, value: Value) -> None:
        self._value, self.is_opaque = value, isinstance(value.type, t.Opaque)

    def bind(self, array: Any, table: Table) -> None:
        pass

    def load(self, cx: Lowering, index: str, is_in_list: bool = False) -> Value:
        return self._value


class _Booleans(Reader):
    def bind_values(self, array: pa.Array, table: Table) -> None:
        table.lend(self.data, _buffer(array, 1, np.uint8))

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        return _bit(cx, read(cx, self.data, "ptr"), self.bit_place(cx, index))


class _Numbers(Reader):
    @functools.cached_property
    def dtype(self) -> Any:
        letter = (
            "f"
            if pa.types.is_floating(self.kind)
            else "iu"[pa.types.is_unsigned_integer(self.kind)]
        )
        return np.dtype(f"{letter}{self.kind.byte_width}")

    def bind_values(self, array: pa.Array, table: Table) -> None:
        table.lend(self.data, _items(array, self.dtype))

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        value = self.number(cx, index, self.dtype)
        if self.kind == pa.uint64():
            cx.require(cx.op(f"icmp sge i64 {value.register}, 0"))
        return value


class _Times(_Numbers):
    is_cheap = False

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        value = self.number(cx, index, self.dtype)
        if pa.types.is_date(self.kind):
            return calls.runtime(cx, loading.date_of, value)
        micros = numbers.checked(cx, "mul", value.register, str(_MICROS[self.kind.unit]))
        if pa.types.is_duration(self.kind):
            return t.tuple_of([micros], dates.TimeDelta)
        zone = dates.zone_fields(self.kind.tz) or ()
        return calls.runtime(cx, loading.time_of, micros, *map(t.constant, zone))


class _Objects(Reader):
    """Python's objects are made only for a kernel that does more than hand them on."""

    is_cheap = False
    _is_opened = False

    def bind_values(self, array: pa.Array, table: Table) -> None:
        if self._is_opened:
            try:
                table.point(self.data, np.fromiter(cols.to_list(array), object, len(array)))
            except (ValueError, OverflowError):
                raise Unreadable from None

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        if not cx.knows(_UNOPENED):
            return Value(t.Opaque(f"{_UNOPENED} {self.kind}"))
        self._is_opened = cx.calls_python = True
        return Value(t.OBJECT, (cx.load("ptr", read(cx, self.data, "ptr"), index),))


def open_objects_if_needed(cx: Lowering) -> None:
    """At the end of an attempt."""
    if any(_UNOPENED in str(reason.what) for reason in cx.declines):
        cx.learn(_UNOPENED)


class _Spans(Reader):
    """Each value is a range of the items of something else."""

    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        super().__init__(kind, slots)
        self.first, self.count = slots.new(), slots.new()
        is_large = pa.types.is_large_string(kind) or pa.types.is_large_list(kind)
        self.dtype = np.int64 if is_large or pa.types.is_fixed_size_list(kind) else np.int32

    def bind_spans(self, array: pa.Array, table: Table, available: int) -> slice:
        if pa.types.is_fixed_size_list(self.kind):
            ends = (np.arange(len(array) + 1) + array.offset) * self.kind.list_size
        else:
            ends = _items(array, self.dtype, 1)
        first, last = int(ends[0]), int(ends[-1])
        if not 0 <= first <= last <= available:
            raise Unreadable
        table.lend(self.data, ends)
        table.words[self.first], table.words[self.count] = first, last - first
        return slice(first, last)

    def span(self, cx: Lowering, index: str) -> tuple[str, str]:
        ends = (self.number(cx, at, self.dtype) for at in (index, cx.op(f"add i64 {index}, 1")))
        start, stop = (
            cx.op(f"sub i64 {end.register}, {read(cx, self.first)}") for end in list(ends)
        )
        cx.check_range(start, stop, read(cx, self.count))
        return start, stop


class _Texts(_Spans):
    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        super().__init__(kind, slots)
        self.bytes, self.all_ascii = slots.new(), slots.new()

    def bind_values(self, array: pa.Array, table: Table) -> None:
        data = _buffer(array, 2, np.uint8)
        data = data[self.bind_spans(array, table, len(data))]
        table.lend(self.bytes, data)
        table.words[self.all_ascii] = data.max(initial=0) < 128

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        start, stop = self.span(cx, index)
        first, size = cx.at(read(cx, self.bytes, "ptr"), start), cx.op(f"sub i64 {stop}, {start}")
        is_ascii = cx.either(
            numbers.is_nonzero(cx, numbers.integer(read(cx, self.all_ascii))),
            lambda: t.constant(True),
            lambda: calls.runtime(cx, loading.is_ascii, Value(t.BYTES, (first, size))),
        )
        return Value(t.TEXT, (first, size, is_ascii.register))


class _Lists(_Spans):
    is_cheap = False

    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        super().__init__(kind, slots)
        self.items = reader_of(kind.value_type, slots)

    def bind_values(self, array: pa.Array, table: Table) -> None:
        items = array.values
        self.items.bind(items[self.bind_spans(array, table, len(items))], table)

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        (start, stop), site = self.span(cx, index), cx.site("a list in a column")
        made = cx.new_list(site, count := cx.op(f"sub i64 {stop}, {start}"))
        cx.store("i64", count, made.register)

        def fill(at: str) -> None:
            item = self.items.load(cx, cx.op(f"add i64 {start}, {at}"), True)
            cx.set_item(made, at, item := cx.storable(cx.present(item, cx.decline)))
            cx.as_loaded[site] = item.type

        cx.count(site, "0", count, fill)
        cx.input_parts.add(site)
        return made


class _Structs(Reader):
    is_cheap = False

    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        super().__init__(kind, slots)
        self.fields = {field.name: reader_of(field.type, slots) for field in kind}

    def bind_values(self, array: pa.Array, table: Table) -> None:
        for at, reader in enumerate(self.fields.values()):
            reader.bind(array.field(at), table)

    def value(self, cx: Lowering, index: str, is_in_list: bool) -> Value:
        fields = {name: one.load(cx, index, is_in_list) for name, one in self.fields.items()}
        fields.pop(cols.EMPTY_STRUCT_FIELD, None)
        if any(name.startswith(loose.TUPLE_PREFIX) for name in fields):
            return t.tuple_of([cx.present(field, cx.decline) for field in fields.values()])
        if is_in_list:
            return t.record_of(fields)
        made = cx.new_record(cx.site("a dict in a column"), fields)
        cx.input_parts.add(made.type)
        return made


class _Unions(Reader):
    def __init__(self, kind: pa.DataType, slots: Slots) -> None:
        super().__init__(kind, slots)
        self.members = [
            _Nothing(t.NOT_SET)
            if field.name == loose.ABSENT_FIELD
            else reader_of(field.type, slots)
            for field in kind
        ]

    def bind(self, array: pa.Array, table: Table) -> None:
        table.words[self.length] = len(array)
        table.lend(self.data, _items(array, np.int8))
        for at, reader in enumerate(self.members):
            reader.bind(array.field(at), table)

    def load(self, cx: Lowering, index: str, is_in_list: bool = False) -> Value:
        cx.require(cx.op(f"icmp ult i64 {index}, {read(cx, self.length)}"))
        code, end = self.number(cx, index, np.int8).register, Label()
        for at, reader in enumerate(self.members):
            yes, no = Label(), Label()
            cx.fork(Value(t.BOOL, (cx.op(f"icmp eq i64 {code}, {at}"),)), yes, no)
            cx.run(yes, functools.partial(reader.load, cx, index, is_in_list), end)
            cx.place(no)
        cx.run(None, cx.decline, end)
        return cx.place(end)


def reader_of(kind: pa.DataType | None, slots: Slots) -> Reader:
    """`kind` is None for a list of Python objects."""
    if kind is None or isinstance(kind, pa.BaseExtensionType) or pa.types.is_dictionary(kind):
        return _Nothing(Value(t.Opaque("a column of objects or of mixed types", may_be_none=True)))
    if pa.types.is_null(kind):
        return _Nothing(t.NO_VALUE)
    if pa.types.is_boolean(kind):
        return _Booleans(kind, slots)
    if cols.is_number_type(kind) and kind != pa.float16():
        return _Numbers(kind, slots)
    if cols.is_text_type(kind):
        return _Texts(kind, slots)
    if cols.is_list_type(kind):
        return _Lists(kind, slots)
    if pa.types.is_union(kind):
        is_ours = kind.mode == "sparse" and kind.type_codes == list(range(kind.num_fields))
        return _Unions(kind, slots) if is_ours else reader_of(None, slots)
    if pa.types.is_struct(kind) and len(set(kind.names)) == kind.num_fields:
        is_table = {loose.SET_FIELD, loose.KEYS_FIELD}.intersection(kind.names)
        return Reader(kind, slots) if is_table else _Structs(kind, slots)
    is_timed = pa.types.is_duration(kind) or (
        pa.types.is_timestamp(kind) and dates.zone_fields(kind.tz)
    )
    if kind == pa.date32() or (is_timed and kind.unit in _MICROS):
        return _Times(kind, slots)
    return (Reader if pa.types.is_nested(kind) else _Objects)(kind, slots)
