"""The row's arena, and lists in it.

A list is its length, its capacity and the address of its cells. A cell is a tag and two words, so
every list has one layout, whatever it holds. A tuple or dict in a cell is the address of its cells.
"""

import functools
import re
import struct
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from raypipe.compiler import buffers, ir, patience
from raypipe.compiler import types as t
from raypipe.compiler.flow import Flow, Label, Lessons
from raypipe.compiler.runtime.declaring import STAND_INS
from raypipe.compiler.types import Type, Value

CELL_BYTES = 24
_CELL = "[3 x i64]"
_NEXT_FREE, _STEPS_LEFT = 0, 1  # the words at %row, which each function is given
_FIRST_CAPACITY = 8
_MOST_RECORD_KEYS = 16  # a constant dict with more is a hash table
_MOST_CONSTANT_DEPTH = 16


class Memory(Flow):
    def __init__(self, module: ir.Module, lessons: Lessons) -> None:
        super().__init__(module, lessons)
        self._copied: set[Hashable] = set()  # handles, and the sites of lists
        self.loops_before: dict[Hashable, int] = {}
        self.sites_read: set[Hashable] = set()
        self._constants: dict[int, tuple[Any, Value]] = {}

    def start_row(self) -> None:
        self.store("i64", buffers.arena()[0], "%row", _NEXT_FREE)
        self.store("i64", patience.STEPS_BETWEEN_LOOKS, "%row", _STEPS_LEFT)
        patience.start_row(self)

    def spend(self, steps: str) -> None:
        left, rare = (
            self.op(f"sub i64 {self.load('i64', '%row', _STEPS_LEFT)}, {steps}"),
            self.new_block(),
        )
        self.store("i64", left, "%row", _STEPS_LEFT)
        self.require(self.op(f"icmp sge i64 {left}, 0"), rare.name)
        usual, self.block = self.block, rare
        self.store("i64", patience.STEPS_BETWEEN_LOOKS, "%row", _STEPS_LEFT)
        self.require(patience.may_go_on(self))
        self.do(f"br label %{usual.name}")
        self.block = usual

    def allocate(self, count: str | int, item_bytes: int = 1) -> str:
        self.require(self.op(f"icmp ule i64 {count}, {buffers.ARENA_BYTES}"))
        start, size = (
            self.load("i64", "%row", _NEXT_FREE),
            self.op(f"mul i64 {count}, {item_bytes}"),
        )
        end = self.op(f"add i64 {start}, {size}")
        self.require(self.op(f"icmp ule i64 {end}, {buffers.arena()[1]}"))
        self.store("i64", end, "%row", _NEXT_FREE)
        return self.op(f"inttoptr i64 {start} to ptr")

    def check_range(self, start: str, stop: str, length: str) -> None:
        in_order = self.op(f"icmp ule i64 {start}, {stop}")
        self.require(self.op(f"and i1 {in_order}, {self.op(f'icmp ule i64 {stop}, {length}')}"))

    # Lists

    def item_type(self, of: t.ListOf) -> Type:
        self.sites_read |= of.sites
        items = (self.lessons.list_items.get(site, t.NEVER) for site in sorted(of.sites, key=repr))
        return functools.reduce(t.join, items)

    def widen(self, of: t.ListOf, item: Type) -> None:
        for site in of.sites:
            before = self.lessons.list_items.get(site, t.NEVER)
            self.lessons.list_items[site] = wider = t.join(before, item)
            self.must_repeat |= wider != before and site in self.sites_read

    def new_list(self, site: Hashable, capacity: str | int = _FIRST_CAPACITY) -> Value:
        header = self.allocate(self.op(f"add i64 {capacity}, 1"), CELL_BYTES)
        self.store("i64", 0, header)
        self.store("i64", capacity, header, 1)
        self.store("ptr", self.at(header, CELL_BYTES), header, 2)
        return Value(t.ListOf(frozenset([site])), (header,))

    def list_of(self, site: Hashable, items: Sequence[Value]) -> Value:
        made = self.new_list(site, max(len(items), _FIRST_CAPACITY))
        self.store("i64", len(items), made.register)
        for index, item in enumerate(items):
            self.set_item(made, str(index), item)
        return made

    def length(self, items: Value) -> str:
        return self.load("i64", items.register)

    def cell(self, items: Value, index: str) -> str:
        self.require(self.op(f"icmp ult i64 {index}, {self.length(items)}"))
        return self.at(self.load("ptr", items.register, 2), index, _CELL)

    def item(self, items: Value, index: str) -> Value:
        assert isinstance(items.type, t.ListOf)
        return self.read_cell(self.cell(items, index), self.item_type(items.type))

    def set_item(self, items: Value, index: str, value: Value) -> None:
        assert isinstance(items.type, t.ListOf)
        value = self.storable(value)
        self.widen(items.type, value.type)
        self._write_cell(self.cell(items, index), value)

    def append(self, items: Value, value: Value) -> None:
        header, length = items.register, self.length(items)

        def grow() -> None:
            capacity = self.op(f"add i64 {self.op(f'shl i64 {length}, 1')}, {_FIRST_CAPACITY}")
            cells = self.allocate(capacity, CELL_BYTES)
            size = self.op(f"mul i64 {length}, {CELL_BYTES}")
            self.copy_bytes(cells, self.load("ptr", header, 2), size)
            self.store("i64", capacity, header, 1)
            self.store("ptr", cells, header, 2)

        is_full = self.op(f"icmp uge i64 {length}, {self.load('i64', header, 1)}")
        self.either(Value(t.BOOL, (is_full,)), grow, lambda: None)
        self.store("i64", self.op(f"add i64 {length}, 1"), header)
        self.set_item(items, length, value)

    # Copies, which serve only while neither they nor the original are changed

    def note_copy(self, original: Hashable) -> None:
        self._copied.add(original)
        if self.loops_before.get(original, 0) < self.innermost_loop:
            self.learn("copied in a loop", original)

    def is_copied(self, original: Hashable) -> bool:
        return original in self._copied or self.knows("copied in a loop", original)

    # Cells

    def storable(self, value: Value) -> Value:
        """The value as a cell can hold it. Its dicts are copied, and so may change no more."""

        def note(handle: t.Handle) -> bool:
            self.note_copy(handle)
            return True

        value = self.by_value(self.narrow(value), note)
        if not any(isinstance(part, t.Fixed | t.Unread) for part in t.inside(value.type)):
            return value
        if isinstance(value.type, t.OneOf):
            return self.split(value, self.storable)
        if isinstance(value.type, t.RecordOf):
            return t.record_of({name: self.storable(v) for name, v in value.fields().items()})
        if isinstance(value.type, t.TupleOf):
            return t.tuple_of(list(map(self.storable, value.items())), value.type.cls)
        if isinstance(value.type, t.Unread):
            return self.storable(self.read_column(value.type.name))
        if type(t.known(value)) is re.Pattern:  # its tag says which it is
            return value
        if (held := self.held(value)).type == value.type:
            self.decline(f"a {type(t.known(value)).__name__} in a list")
        return self.storable(held)

    def read_column(self, name: str) -> Value:
        raise NotImplementedError

    def _write_cell(self, cell: str, value: Value) -> None:
        if isinstance(value.type, t.OneOf):
            self.split(value, functools.partial(self._write_cell, cell))
            return
        self.store("i64", self.tag(value.type), cell)
        if isinstance(value.type, t.Composite):
            cells = self.allocate(len(value.type.items), CELL_BYTES)
            for index, item in enumerate(value.items()):
                self._write_cell(self.at(cells, index, _CELL), item)
            self.store("ptr", cells, cell, 1)
        elif value.type is t.TEXT:
            start, size, is_ascii = value.registers
            both = self.op(f"shl i64 {size}, 1"), self.op(f"zext i1 {is_ascii} to i64")
            self.store("ptr", start, cell, 1)
            self.store("i64", self.op("or i64 {}, {}".format(*both)), cell, 2)
        elif value.type is t.BOOL:
            self.store("i64", self.op(f"zext i1 {value.register} to i64"), cell, 1)
        else:
            for index, (part, register) in enumerate(zip(value.type.parts, value.registers), 1):
                self.store(part, register, cell, index)

    def read_cell(self, cell: str, of: Type) -> Value:
        if of == t.NEVER:
            self.decline()
        if isinstance(of, t.OneOf):
            tag, end = self.load("i64", cell), Label()
            if not any(isinstance(member, t.Composite) for member in of.items):
                items = [self.read_cell(cell, member) for member in of.items]
                return Value(of, (tag, *(r for item in items for r in item.registers)))
            for member in of.items[:-1]:
                yes, no = Label(), Label()
                self.fork(
                    Value(t.BOOL, (self.op(f"icmp eq i64 {tag}, {self.tag(member)}"),)), yes, no
                )
                self.run(yes, functools.partial(self.read_cell, cell, member), end)
                self.place(no)
            self.run(None, lambda: self.read_cell(cell, of.items[-1]), end)
            return self.place(end)
        if isinstance(of, t.Composite):
            cells = self.load("ptr", cell, 1)
            items = [self.read_cell(self.at(cells, i, _CELL), x) for i, x in enumerate(of.items)]
            registers = (r for pair in zip(items, of.items) for r in self.converted(*pair))
            return Value(of, tuple(registers))
        if of is t.TEXT:
            both = self.load("i64", cell, 2)
            size, is_ascii = self.op(f"lshr i64 {both}, 1"), self.op(f"trunc i64 {both} to i1")
            return Value(of, (self.load("ptr", cell, 1), size, is_ascii))
        if of is t.BOOL:
            return Value(of, (self.op(f"trunc i64 {self.load('i64', cell, 1)} to i1"),))
        return Value(of, tuple(self.load(part, cell, i) for i, part in enumerate(of.parts, 1)))

    # Constants

    def held(self, value: Value) -> Value:
        """A constant in the form that such values have at run time, if it has one."""
        if not isinstance(value.type, t.Fixed):
            return value
        given = value.type.value
        is_container = type(given) in (list, dict, set, frozenset)
        return self.container(given) if is_container else self.general(value)

    def container(self, given: Any) -> Value:
        """A constant container in memory. A tuple becomes a list."""
        if id(given) not in self._constants:
            try:
                made = self._container(list(given) if type(given) is tuple else given, 0)
            except (ValueError, OverflowError) as error:
                self.decline(f"a captured {type(given).__name__} with {error}")
            self._constants[id(given)] = given, made
        return self._constants[id(given)][1]

    def _container(self, given: Any, depth: int) -> Value:
        if type(given) is list:
            of, address = self._constant_list(given, depth)
            return Value(of, (ir.pointer_literal(address),))
        table = _table(given)
        return t.tuple_of([self._container(part, depth) for part in table], type(table))

    def _constant_list(self, items: Sequence[Any], depth: int) -> tuple[Type, int]:
        types, cells = self._constant_cells(items, depth)
        of = t.ListOf(frozenset([("constant", self.site("constant"))]))
        for item in dict.fromkeys(types):
            self.widen(of, item)
        return of, self.module.address_of(np.array([len(items), len(items), cells], np.int64))

    def _constant_cells(self, items: Sequence[Any], depth: int) -> tuple[list[Type], int]:
        if depth > _MOST_CONSTANT_DEPTH:
            raise ValueError("too many levels")
        types, words, texts, text_places = list[Type](), list[int](), bytearray(), list[int]()
        for item in items:
            of: Type
            if type(item) in (str, bytes):
                data = item.encode() if type(item) is str else item
                size = len(data) << 1 | item.isascii() if type(item) is str else len(data)
                of, first, second = (t.TEXT if type(item) is str else t.BYTES), len(texts), size
                texts += data
                text_places.append(len(words) + 1)
            else:
                of, first, second = self._constant_cell(item, depth + 1)
            types.append(of)
            words += self.tag(of), first, second
        cells = np.array(words, np.int64)
        cells[text_places] += self.module.address_of(bytes(texts))
        return types, self.module.address_of(cells)

    def _constant_cell(self, item: Any, depth: int) -> tuple[Type, int, int]:
        cls = type(item)
        if cls in t.SCALARS:
            word = struct.unpack("q", struct.pack("d", item))[0] if cls is float else int(item or 0)
            return t.SCALARS[cls], word, 0
        if cls is np.ndarray and item.ndim == 1 and item.flags.c_contiguous:
            return t.ArrayOf(item.dtype.name), self.module.address_of(item), len(item)
        if cls is list:
            return *self._constant_list(item, depth), 0
        if cls is dict and len(item) <= _MOST_RECORD_KEYS and all(type(k) is str for k in item):
            types, cells = self._constant_cells(list(item.values()), depth)
            return t.RecordOf(tuple(types), tuple(item)), cells, 0
        fields = item if cls is tuple else _table(item)
        types, cells = self._constant_cells(fields, depth)
        return t.TupleOf(tuple(types), type(fields)), cells, 0


def _table(given: Any) -> Any:
    """A constant as the NamedTuple that stands for it."""
    for stand_in, original in STAND_INS.items():
        if original is type(given) and hasattr(stand_in, "of"):
            return stand_in.of(given)
    raise ValueError(f"a {type(given).__name__} in it")
