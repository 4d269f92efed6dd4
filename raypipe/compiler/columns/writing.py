"""Storing a kernel's results, and making Arrow arrays of them.

A `Writer` has a tag for each value, and buffers for each type that it has been asked to store.
Buffers start as zeros, so whatever is not written is absent, or empty.
"""

import functools
from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.compiler import buffers, purity
from raypipe.compiler import types as t
from raypipe.compiler.columns.from_python import is_plain_key
from raypipe.compiler.columns.slots import Slots, Table, read
from raypipe.compiler.lowering import calls, objects, operators, records
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.lowering.emitted import arrays
from raypipe.compiler.runtime import dates, tables
from raypipe.compiler.types import Value
from raypipe.data import loose
from raypipe.data.columns import Column

Mask = NDArray[np.bool_] | None  # which values matter, if not all

FULL = "full"  # the block that ends a kernel's run when a buffer has no more room
_ABSENT, _NONE, _FIRST_MEMBER = range(3)
# Each level of JSON may be a list or a dict, and so doubles the code.
_FURTHER_LEVELS = [("json", level) for level in range(2)]
_MOST_ROOM = {1: 64 << 20, 8: 8 << 20}  # by the bytes that an item takes
_PLAIN: dict[Any, tuple[pa.DataType, Any]] = {
    t.BOOL: (pa.bool_(), np.uint8),
    t.INT: (pa.int64(), np.int64),
    t.FLOAT: (pa.float64(), np.float64),
    dates.Date: (pa.date32(), np.int32),
    dates.TimeDelta: (pa.duration("us"), np.int64),
}


class Layout:
    """All of a kernel's output buffers."""

    def __init__(self, slots: Slots) -> None:
        self.slots, self.rooms = slots, list[Room]()
        self.takes_sets = False  # only as a reducer's state, which merging reorders anyway
        self._object_slots: list[int] = []
        self._buffers: list[tuple[int, Any, Room | None, bool]] = []

    def buffer(self, dtype: Any, room: "Room | None", is_zeroed: bool = True) -> int:
        """With an item for each place in the room, or else for each row, and one more."""
        self._buffers.append((slot := self.slots.new(), dtype, room, is_zeroed))
        return slot

    def object_slot(self) -> int:
        """It points to a dict of Python's, in which the kernel puts objects by their index."""
        self._object_slots.append(self.slots.new())
        return self._object_slots[-1]

    def allocate(self, table: Table, rows: int) -> None:
        for slot in self._object_slots:
            table.words[slot] = id(table.objects.setdefault(slot, {}))
        for room in self.rooms:
            table.words[room.capacity] = min(int(room.per_row * rows * 1.2) + room.spare, room.most)
        for slot, dtype, owner, is_zeroed in self._buffers:
            length = (int(table.words[owner.capacity]) if owner else rows) + 1
            table.point(slot, (buffers.zeros if is_zeroed else buffers.allocate)(length, dtype))

    def adjust(self, table: Table, rows_done: int) -> bool:
        """Learn how much room rows take. False if one row alone takes more than is ever given."""
        fits = True
        for room in self.rooms:
            used, capacity = table.words[[room.used, room.capacity]].tolist()
            room.per_row = (
                used / max(rows_done, 1) if used <= capacity else 2 * used / (rows_done + 1)
            )
            fits &= bool(rows_done or used <= room.most)
        return fits


class Room:
    """Places that are handed out in order, for bytes of text or items of lists."""

    def __init__(self, layout: Layout, item_bytes: int) -> None:
        self.used, self.capacity = layout.slots.new(), layout.slots.new()
        self.most, self.spare, self.per_row = (
            _MOST_ROOM[item_bytes],
            4096 // item_bytes,
            32 / item_bytes,
        )
        layout.rooms.append(self)

    def take(self, cx: Lowering, count: str, ends: int, index: str) -> str:
        start = cx.load("i64", "%slots", self.used)
        end = cx.op(f"add i64 {start}, {count}")
        cx.store("i64", end, "%slots", self.used)
        cx.require(cx.op(f"icmp ule i64 {end}, {read(cx, self.capacity)}"), FULL)
        after = cx.op(f"add i64 {index}, 1")
        cx.store("i32", cx.op(f"trunc i64 {end} to i32"), read(cx, ends, "ptr"), after)
        return start


def _ends(table: Table, slot: int, count: int, validity: Any) -> NDArray[np.int32]:
    ends: NDArray[np.int32] = table.arrays[slot][: count + 1]
    return ends if validity is None else np.maximum.accumulate(ends, out=ends)


class Member:
    """The buffers for a writer's values of one type."""

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        raise NotImplementedError

    def array(self, table: Table, count: int, chosen: Mask, validity: Any) -> pa.Array:
        raise NotImplementedError


class _Plain(Member):
    def __init__(self, layout: Layout, room: Room | None, kind: pa.DataType, dtype: Any) -> None:
        self._kind, self._item, self._data = (
            kind,
            arrays.item_of(dtype),
            layout.buffer(dtype, room),
        )

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        if isinstance(value.type, t.TupleOf):
            value = value.items()[0]
        word, (part,) = value.register, value.type.parts
        if part != self._item:
            word = cx.op(f"{'zext' if part == 'i1' else 'trunc'} {part} {word} to {self._item}")
        cx.store(self._item, word, read(cx, self._data, "ptr"), index)

    def array(self, table: Table, count: int, chosen: Mask, validity: Any) -> pa.Array:
        data = table.arrays[self._data][:count]
        data = np.packbits(data, bitorder="little") if self._kind == pa.bool_() else data
        return pa.Array.from_buffers(self._kind, count, [validity, pa.py_buffer(data)])


class _Texts(Member):
    def __init__(self, layout: Layout, room: Room | None) -> None:
        self._ends, self._room = layout.buffer(np.int32, room), Room(layout, 1)
        self._bytes = layout.buffer(np.uint8, self._room, is_zeroed=False)

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        start = self._room.take(cx, value.registers[1], self._ends, index)
        cx.copy_bytes(cx.at(read(cx, self._bytes, "ptr"), start), *value.registers[:2])

    def array(self, table: Table, count: int, chosen: Mask, validity: Any) -> pa.Array:
        ends = _ends(table, self._ends, count, chosen)
        data = map(pa.py_buffer, (ends, table.arrays[self._bytes][: ends[-1]]))
        return pa.Array.from_buffers(pa.string(), count, [validity, *data])


class Lists(Member):
    def __init__(self, layout: Layout, room: Room | None, within: frozenset[Hashable]) -> None:
        self.ends, self.room = layout.buffer(np.int32, room), Room(layout, 8)
        self.items = Writer(layout, self.room, within)

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        start = self.room.take(cx, count := cx.length(value), self.ends, index)

        def write_item(at: str) -> None:
            self.items.write(cx, cx.op(f"add i64 {start}, {at}"), cx.item(value, at))

        cx.count("writing a list", "0", count, write_item)

    def array(self, table: Table, count: int, chosen: Mask, validity: Any) -> pa.Array:
        ends = _ends(table, self.ends, count, chosen)
        items = self.items.array(table, int(ends[-1]), None)
        data = [validity, pa.py_buffer(ends)]
        return pa.Array.from_buffers(pa.list_(items.type), count, data, children=[items])


class Fields(Member):
    """Those of dicts, or with names of ours the parts of tuples, sets and hash tables."""

    def __init__(self, make_writer: Callable[[], "Writer"]) -> None:
        self._make_writer, self.names, self.writers = (
            make_writer,
            tuple[str, ...](),
            dict[str, Writer](),
        )

    def add_names(self, cx: Lowering, names: list[str]) -> None:
        try:
            self.names = t.merged_names(self.names, names)
        except t.KeyOrderDiffers:
            cx.decline("results whose keys come in different orders")

    def write_field(self, cx: Lowering, index: str, name: str, value: Value) -> None:
        if name not in self.writers:
            self.writers[name] = self._make_writer()
        self.writers[name].write(cx, index, value)

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        fields = _parts(cx, value)
        self.add_names(cx, list(fields))
        for name, field in fields.items():
            self.write_field(cx, index, name, field)

    def array(self, table: Table, count: int, chosen: Mask, validity: Any) -> pa.Array:
        names = [name for name in self.names if name in self.writers]
        children = [self.writers[name].array(table, count, chosen) for name in names]
        kind = pa.struct([(name, child.type) for name, child in zip(names, children)])
        return pa.Array.from_buffers(kind, count, [validity], children=children)


def _parts(cx: Lowering, value: Value) -> dict[str, Value]:
    if records.is_record(value.type):
        fields = cx.fields(value)
        return fields if all(map(is_plain_key, fields)) else cx.decline()
    assert isinstance(value.type, t.TupleOf)
    if value.type.cls is tuple:
        return {f"{loose.TUPLE_PREFIX}{at}": item for at, item in enumerate(value.items())}
    names = (
        [loose.SET_FIELD]
        if value.type.cls is tables.Set
        else [loose.KEYS_FIELD, loose.VALUES_FIELD]
    )
    return dict(zip(names, value.items()[2:]))


class Writer:
    """`within` has the sites of the lists that it is inside, as JSON may nest without end."""

    def __init__(self, layout: Layout, room: Room | None, within: frozenset[Hashable]) -> None:
        self._layout, self._room, self._within = layout, room, within
        self._tags = layout.buffer(np.uint8, room)
        self._objects: int | None = None
        self._members: dict[Hashable, tuple[int, Member]] = {}

    def write(self, cx: Lowering, index: str, value: Value) -> None:
        if len(self._within) > 24:
            cx.decline("a result that is nested too deeply")
        cx.split(records.loaded(cx, value), functools.partial(self._write, cx, index))

    def _write(self, cx: Lowering, index: str, value: Value) -> None:
        if value.type is t.ABSENT:
            return
        if value.type is t.OBJECT or purity.is_library_value(t.known(value)):
            self._write_object(cx, index, value)
            return
        if value.type is t.NONE:
            self._tag(cx, index, _NONE)
            return
        value = cx.general(cx.held(value))
        if t.python_type(value.type) is datetime and isinstance(value.type, t.TupleOf):
            cx.split(value.items()[1], functools.partial(self._write_time, cx, index, value))
        else:
            code, member = self._member(cx, value.type)
            member.write(cx, index, value)
            self._tag(cx, index, code)

    def _tag(self, cx: Lowering, index: str, code: int) -> None:
        cx.store("i8", code, read(cx, self._tags, "ptr"), index)

    def _write_time(self, cx: Lowering, index: str, time: Value, offset: Value) -> None:
        """As Arrow if it is naive or in UTC, under the name that gives back the same `tzinfo`."""

        def as_object() -> None:
            self._write_object(cx, index, time)

        def write(zone: str | None, fields: tuple[int | None, bool]) -> None:
            if dates.zone_fields(zone) != fields:
                return as_object()
            if (kind := pa.timestamp("us", zone)) not in self._members:
                self._add(kind, _Plain(self._layout, self._room, kind, np.int64))
            code, member = self._members[kind]
            member.write(cx, index, time)
            return self._tag(cx, index, code)

        def in_utc() -> None:
            is_named = time.items()[2]
            cx.either(
                is_named, lambda: write("UTC", (0, True)), lambda: write("+00:00", (0, False))
            )

        if offset.type is t.NONE:
            write(None, (None, False))
        else:
            cx.either(operators.truth(cx, offset), as_object, in_utc)

    def _write_object(self, cx: Lowering, index: str, value: Value) -> None:
        """A column that every row has may be a list. Elsewhere an object must be plain."""
        if self._within or cx.knows("a result lacks keys"):
            if value.type is not t.OBJECT:
                cx.decline(f"{calls.described(value.type)} like this one, in such a result")
            self.write(cx, index, objects.plain(cx, value))
            return
        if self._objects is None:
            self._objects = self._layout.object_slot()
        given = (
            read(cx, self._objects, "ptr"),
            objects.boxed(cx, Value(t.INT, (index,))),
            objects.boxed(cx, value),
        )
        cx.outside("i32", "PyDict_SetItem", *(f"ptr {one}" for one in given))
        self._tag(cx, index, _NONE)

    def column(self, table: Table, count: int, matters: Mask) -> Column:
        array = self.array(table, count, matters)
        if self._objects is None or not (found := table.objects[self._objects]):
            return array
        values = loose.to_python(array)
        for index, value in found.items():
            if index < count:
                values[index] = value
        return [None if value is loose.ABSENT else value for value in values]

    def _member(self, cx: Lowering, of: t.Type) -> tuple[int, Member]:
        layout, room, cls = self._layout, self._room, getattr(of, "cls", None)
        key: Hashable = dict if records.is_record(of) else of.kind
        within = self._within
        if isinstance(of, t.ListOf) and not within.isdisjoint(of.sites):
            if not (left := [mark for mark in _FURTHER_LEVELS if mark not in within]):
                cx.decline("a result that holds deeply nested JSON")
            within |= {left[0]}
        if cls is tables.Set and not layout.takes_sets:
            cx.decline("a result that holds a set, whose order only Python knows")
        if key not in self._members:
            member: Member
            if plain := _PLAIN.get(cls or of):
                member = _Plain(layout, room, *plain)
            elif of is t.TEXT:
                member = _Texts(layout, room)
            elif isinstance(of, t.ListOf):
                member = Lists(layout, room, within | of.sites)
            elif (
                key is dict
                or cls in (tables.Set, tables.Dict)
                or (cls is tuple and of != t.TupleOf(()))
            ):
                deeper = self._within | {("level", len(self._within))}
                member = Fields(lambda: Writer(layout, room, deeper))
            else:
                cx.decline(f"a result that is {calls.described(of)}")
            self._add(key, member)
        return self._members[key]

    def _add(self, key: Hashable, member: Member) -> None:
        self._members[key] = _FIRST_MEMBER + len(self._members), member

    def array(self, table: Table, count: int, matters: Mask) -> pa.Array:
        """Plain where the values that matter have one type, or are null. Else a sparse union."""
        tags = table.arrays[self._tags][:count]

        def occurs(code: int) -> bool:
            return bool(((tags == code) if matters is None else (tags == code) & matters).any())

        used = [(code, member) for code, member in self._members.values() if occurs(code)]
        is_lacked = occurs(_ABSENT)
        if not is_lacked and not used:
            return pa.nulls(count)
        if not is_lacked and len(used) == 1:
            ((code, member),) = used
            if (chosen := tags == code).all():
                return member.array(table, count, None, None)
            return member.array(
                table, count, chosen, pa.py_buffer(np.packbits(chosen, bitorder="little"))
            )
        children = [member.array(table, count, tags == code, None) for code, member in used]
        names = [*map(str, range(len(used))), loose.NONE_FIELD, *[loose.ABSENT_FIELD] * is_lacked]
        codes = np.full(256, len(used), np.int8)
        codes[[code for code, _ in used]] = range(len(used))
        codes[_ABSENT] = len(used) + is_lacked
        children += [pa.nulls(count)] * (1 + is_lacked)
        kind = pa.sparse_union([pa.field(name, child.type) for name, child in zip(names, children)])
        return pa.Array.from_buffers(
            kind, count, [None, pa.py_buffer(codes.take(tags))], children=children
        )
