"""JSON lines of one shape, as loose columns."""

import json
import math
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate, guarded, zeros
from raypipe.compiler.native import native
from raypipe.compiler.readers import json_slots as slots
from raypipe.compiler.readers import spans
from raypipe.compiler.readers.json_shape import (
    ABSENT,
    BOOL,
    FLOAT,
    INT,
    LIST,
    NULL,
    OBJECT,
    TEXT,
    Shape,
)
from raypipe.compiler.runtime.primitives import Bytes, Ints, wrapped
from raypipe.data import loose_arrays as loose

_NAMES = {
    **{ABSENT: loose.ABSENT_FIELD, NULL: loose.NONE_FIELD, BOOL: "bool", INT: "int"},
    **{FLOAT: "float", TEXT: "str", LIST: "list", OBJECT: "dict"},
}
_NEVER = 2**62
# A line takes a slot of each field whatever its own size, so short lines could take very many.
_MOST_SLOTS_FOR_BYTE = 4


@dataclass
class _Node:
    shape: Shape
    at: int  # in the plan
    rows_of: int  # the node of the list's item that it is in, or 0 for the line
    fields: dict[str, "_Node"] = field(default_factory=dict)
    item: "_Node | None" = None


class Plan:
    """A shape in the form that `fill_slots` follows. `sample` shows how keys are spelled."""

    def __init__(self, shape: Shape, sample: bytes) -> None:
        self._sample = sample
        self._numbers: list[int] = [0] * slots.NODE_SIZE
        self._nodes: list[_Node] = []
        # By the node of a list's item: how many slots to allow for each byte.
        self._slots_each = {0: sample.count(b"\n") / len(sample)}
        self._root = self._add(shape, 0, 0)
        # Where all columns are read, their order is that in which rows first show them.
        is_partial = not all(one.is_wanted for one in shape.fields.values())
        is_even = not any(ABSENT in one.tags for one in shape.fields.values())
        self._reorders_from = 0 if is_partial else 1 if is_even else _NEVER
        self._template = np.array(self._numbers, np.int64)
        self._places = np.array([node.at for node in self._nodes])
        self._rows_of = np.array([node.rows_of for node in self._nodes])

    def _reserve(self, nodes: int) -> int:
        self._numbers += [0] * (nodes * slots.NODE_SIZE)
        return len(self._numbers) - nodes * slots.NODE_SIZE

    def _add(self, shape: Shape, at: int, rows_of: int) -> _Node:
        node, numbers = _Node(shape, at, rows_of), self._numbers
        if not shape.is_wanted:
            return node
        self._nodes.append(node)
        numbers[at + slots.TAGS] = sum(1 << tag for tag in shape.tags)
        numbers[at + slots.IS_REQUIRED] = ABSENT not in shape.tags
        numbers[at + slots.REORDERS_FROM] = _NEVER
        if OBJECT in shape.tags:
            place = numbers[at + slots.FIELDS] = self._reserve(len(shape.fields) + 1)
            for name, inner in shape.fields.items():
                self._add_key(place, self._spelled(name))
                node.fields[name] = self._add(inner, place, rows_of)
                numbers[at + slots.REQUIRED] += numbers[place + slots.IS_REQUIRED]
                place += slots.NODE_SIZE
            # No UTF-8 matches this.
            numbers[place + slots.FIRST_WORD] = numbers[place + slots.FIRST_MASK] = -1
        if shape.item:
            place = numbers[at + slots.ITEM] = self._reserve(1)
            self._slots_each[place] = self._slots_each[rows_of] * shape.items_each * 1.25
            node.item = self._add(shape.item, place, place)
        return node

    def _spelled(self, name: str) -> bytes:
        plain = json.dumps(name, ensure_ascii=False).encode()
        return (plain if plain in self._sample else json.dumps(name).encode()) + b":"

    def _add_key(self, at: int, key: bytes) -> None:
        words = [key[start : start + 8] for start in range(0, max(len(key), 16), 8)]
        pairs = ((int.from_bytes(word, "little"), 256 ** len(word) - 1) for word in words)
        masked = [wrapped(number) for pair in pairs for number in pair]
        self._numbers[at : at + slots.KEY_BYTES + 1] = *masked[:4], len(self._numbers), len(key)
        self._numbers += masked[4:]

    def read(
        self, text: bytes, ends: Ints, keeps_order: bool
    ) -> tuple[dict[str, pa.Array], Ints] | None:
        """The columns, and the lines for which they hold nothing. None if they are too sparse."""
        items = np.array(list(self._slots_each))
        while True:
            plan = guarded(self._template.copy())
            rooms = [math.ceil(len(text) * each) + 64 for each in self._slots_each.values()]
            rooms[0] = len(ends) | 1  # not a power of two, or the runs would share cache lines
            plan[items + slots.ROOM] = rooms
            plan[slots.REORDERS_FROM] = _NEVER if keeps_order else self._reorders_from
            sizes = plan[self._rows_of + slots.ROOM]
            plan[self._places + slots.FIRST_SLOT] = np.cumsum(sizes) - sizes
            total = int(sizes.sum())
            if total > _MOST_SLOTS_FOR_BYTE * len(text) + (1 << 16):
                return None
            data, cells, tags = spans.padded(text), allocate(total, np.int64), zeros(total)
            odd = spans.maybe_undecodable(data, ends)
            native(slots.fill_slots)(data, guarded(ends), plan, cells, tags, odd)
            full = items[plan[items + slots.USED] > rooms].tolist()
            if not full:
                break
            self._slots_each = self._slots_each | {
                item: 2 * (plan[item + slots.USED] + 64) / len(text) for item in full
            }
        plan[slots.USED] = len(ends)
        return _Slots(data, plan, cells, tags).fields(self._root), np.flatnonzero(odd)


@dataclass
class _Slots:
    """Filled slots, which are copied into arrays so that one column never keeps all the others."""

    data: Bytes
    plan: Ints
    cells: Ints
    tags: Bytes

    def fields(self, node: _Node) -> dict[str, pa.Array]:
        return {name: self._array(one) for name, one in node.fields.items() if one.shape.is_wanted}

    def _array(self, node: _Node) -> pa.Array:
        first = self.plan[node.at + slots.FIRST_SLOT]
        own = slice(first, first + self.plan[node.rows_of + slots.USED])
        tags, cells = self.tags[own], self.cells[own]
        kinds = sorted(node.shape.tags)
        if ABSENT not in kinds and len(kinds) <= 2:
            is_valid = tags == kinds[-1]
            return self._of_kind(node, kinds[-1], cells, is_valid, is_valid)
        children = [
            (_NAMES[kind], self._of_kind(node, kind, cells, tags == kind, None)) for kind in kinds
        ]
        codes = np.full(OBJECT + 1, kinds.index(NULL), np.int8)
        codes[kinds] = range(len(kinds))
        return loose.union_of(codes.take(tags), children)

    def _of_kind(
        self, node: _Node, kind: int, cells: Ints, chosen: loose.Mask, valid: loose.Mask | None
    ) -> pa.Array:
        length = len(cells)
        if kind in (ABSENT, NULL):
            return pa.nulls(length)
        if kind == OBJECT:
            fields = self.fields(node)
            struct = pa.struct([(name, array.type) for name, array in fields.items()])
            return spans.array_of(struct, length, valid, children=list(fields.values()))
        values = np.multiply(cells, chosen, out=allocate(length, np.int64))
        if kind == TEXT:
            return spans.texts(self.data, values, valid)
        if kind == BOOL:
            return spans.array_of(pa.bool_(), length, valid, np.packbits(values, bitorder="little"))
        if kind == LIST:
            assert node.item is not None
            items, ends = self._array(node.item), zeros(length + 1, np.int32)
            ends[1:] = np.maximum.accumulate(values)
            return spans.array_of(pa.list_(items.type), length, valid, ends, children=[items])
        return spans.array_of(pa.int64() if kind == INT else pa.float64(), length, valid, values)
