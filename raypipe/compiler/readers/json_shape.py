"""The usual keys and types of JSON lines, learnt from some of them."""

import graphlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from types import NoneType
from typing import Any

from raypipe.data import columns as cols

# What a value is. The reader marks each that it takes with one of these.
ABSENT, NULL, BOOL, INT, FLOAT, TEXT, LIST, OBJECT = range(8)
_TAGS = {NoneType: NULL, bool: BOOL, int: INT, float: FLOAT, str: TEXT, list: LIST, dict: OBJECT}

_MOST_LEVELS = 16
_MOST_ITEMS = 2048  # of the lists at one place, that are looked at
_MOST_ORDERS = 64
_MOST_SPARSENESS = 8  # an object with this many more keys than it usually has, has data for keys


@dataclass
class Shape:
    """The values at one place in the lines."""

    tags: set[int]
    fields: dict[str, "Shape"] = field(default_factory=dict)
    item: "Shape | None" = None
    items_each: float = 0  # for each value here
    is_wanted: bool = True


def _is_usual(count: int, among: int) -> bool:
    """What is seen only once among many is cheaper as an odd row than as a type of all rows."""
    return count > (among >= 64)


def _can_be_field(key: str) -> bool:
    return key.isprintable() and key != cols.EMPTY_STRUCT_FIELD


def _ordered_keys(objects: Sequence[dict[str, Any]]) -> list[str]:
    """One order that the keys of as many objects as possible keep to."""
    counts = Counter(key for one in objects for key in one)
    before: dict[str, dict[str, None]] = {}
    order: list[str] = []
    for keys, _ in Counter(map(tuple, objects)).most_common(_MOST_ORDERS):
        usual = [k for k in keys if _is_usual(counts[k], len(objects)) and _can_be_field(k)]
        tried: dict[str, dict[str, None]] = {key: {} for key in usual} | before
        for earlier, later in pairwise(usual):
            tried[later] = tried[later] | {earlier: None}
        try:
            order, before = list(graphlib.TopologicalSorter(tried).static_order()), tried
        except graphlib.CycleError:
            continue
    return order


def _fields(
    objects: Sequence[dict[str, Any]], levels: int, wanted: frozenset[str] | None = None
) -> dict[str, Shape]:
    keys = _ordered_keys(objects)
    if len(keys) > _MOST_SPARSENESS * (2 + sum(map(len, objects)) / len(objects)):
        return {}
    return {
        key: _shape([one[key] for one in objects if key in one], len(objects), levels - 1)
        if wanted is None or key in wanted
        else Shape({ABSENT, *_TAGS.values()}, is_wanted=False)
        for key in keys
    }


def _shape(values: list[Any], among: int, levels: int) -> Shape:
    counts = Counter(_TAGS[type(value)] for value in values)
    counts[ABSENT] = among - len(values)
    tags = {tag for tag, count in counts.items() if _is_usual(count, among)} | {NULL}
    shape = Shape(tags if levels else tags - {LIST, OBJECT})
    if OBJECT in shape.tags:
        shape.fields = _fields([value for value in values if type(value) is dict], levels)
    if LIST in shape.tags:
        items = cols.chained(value for value in values if type(value) is list)
        some = items[:: len(items) // _MOST_ITEMS + 1]
        shape.item, shape.items_each = _shape(some, len(some), levels - 1), len(items) / among
    return shape


def shape_of(rows: Sequence[dict[str, Any]], wanted: frozenset[str] | None) -> Shape:
    return Shape({OBJECT}, _fields(rows, _MOST_LEVELS, wanted))
