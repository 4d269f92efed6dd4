"""Hash tables, and sets. Each key is known by a code: bytes that are equal where keys are."""

import collections
from datetime import date
from typing import Any, NamedTuple

import numpy as np

from raypipe.compiler.runtime.dates import Date
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate, stands_for
from raypipe.compiler.runtime.primitives import (
    Bytes,
    Declined,
    Ints,
    chunk_at,
    copy,
    decline,
    first_word,
    float_bits,
    is_constant,
    is_generator,
    item_at,
    multiply_high,
    new_array,
    plain,
    same,
    set_item_at,
    spend,
    store_word,
    to_float,
    truncated,
    unrolled,
    unsupported,
    utf8,
    word,
    wrapped,
)

# No text starts with these bytes.
_INT, _FLOAT, _NONE, _TUPLE, _DATE = range(0xF8, 0xFD)
MIXER = wrapped(0x9E3779B97F4A7C15)
_FIRST_SLOTS = 16
_MOST_COMPARED_IN_TURN = 8  # a smaller table is not hashed
_PLACE_BITS = 32  # a slot holds part of a hash above a place, which counts from 1


def _constant_table(keys: Any) -> tuple[list[Any], list[Ints], list[Any]]:
    try:
        codes = [key.encode() if type(key) is str else bytes(_constant_code(key)) for key in keys]
    except (Declined, UnicodeError):
        raise ValueError("keys that are not plain") from None
    return codes, [np.zeros((4 << len(codes).bit_length()) + 1, np.int64)], list(keys)


def _constant_code(key: Any) -> Any:
    parts = key if type(key) is tuple else [key]
    is_plain = all(type(part) in (str, int, float, bool, type(None)) for part in parts)
    if type(key) is date:
        return _marked(_DATE, Date.of(key).days)
    is_small = all(type(part) is not int or wrapped(part) == part for part in parts)
    return code_of(key) if is_plain and is_small else decline()


@stands_for(dict)
class Dict(NamedTuple):
    codes: list[Bytes]
    slots: list[Ints]  # empty, or one array: the slots, and last how many codes are in them
    key_list: list[Any]
    value_list: list[Any]

    @staticmethod
    def of(value: dict[Any, Any]) -> "Dict":
        return Dict(*_constant_table(value), list(value.values()))


@stands_for(collections.Counter)
class Counter(NamedTuple):
    codes: list[Bytes]
    slots: list[Ints]
    key_list: list[Any]
    value_list: list[Any]


@stands_for(collections.defaultdict)
class DefaultDict(NamedTuple):
    codes: list[Bytes]
    slots: list[Ints]
    key_list: list[Any]
    value_list: list[Any]
    factory: Any


@stands_for(set)
class Set(NamedTuple):
    codes: list[Bytes]
    slots: list[Ints]
    key_list: list[Any]

    @staticmethod
    def of(value: set[Any]) -> "Set":
        return Set(*_constant_table(value))


@stands_for(frozenset)
class FrozenSet(NamedTuple):
    codes: list[Bytes]
    slots: list[Ints]
    key_list: list[Any]

    @staticmethod
    def of(value: frozenset[Any]) -> "FrozenSet":
        return FrozenSet(*_constant_table(value))


AnySet = Set | FrozenSet


def new_dict() -> Dict:
    return Dict([], [], [], [])


def new_object() -> Any:
    """An empty dict of the kind that `Json` holds."""
    return {}


def _marked(mark: int, value: int) -> Bytes:
    code = new_array(np.uint8, 9)
    code[0] = mark
    store_word(code, 1, value)
    return code


@separate
def _appended(code: Bytes, part: Bytes) -> Bytes:
    longer = new_array(np.uint8, len(code) + 8 + len(part))
    copy(longer, 0, code)
    store_word(longer, len(code), len(part))
    copy(longer, len(code) + 8, part)
    return longer


def code_of(key: Any) -> Bytes:
    key = plain(key)
    if isinstance(key, str):
        return utf8(key)
    if isinstance(key, int):
        return _marked(_INT, key + 0)
    if key is None:
        return _marked(_NONE, 0)
    if isinstance(key, float):
        whole = truncated(key)  # it declines NaN, which equals only itself
        return _marked(_INT, whole) if to_float(whole) == key else _marked(_FLOAT, float_bits(key))
    if isinstance(key, Date):
        return _marked(_DATE, key.days)
    if type(key) is not tuple:
        unsupported("this kind of key in a dict or set")
    code = _marked(_TUPLE, 0)
    for part in unrolled(key):
        code = _appended(code, code_of(part))
    return code


def _mixed(value: int) -> int:
    return multiply_high(value, MIXER) ^ (value * MIXER)


def _hash(code: Bytes) -> int:
    size = len(code)
    state, at = size, 0
    if size >= 8:
        while at + 8 < size:
            state, at = _mixed(state ^ word(code, at)), at + 8
        return _mixed(state ^ word(code, size - 8))
    return _mixed(first_word(chunk_at(code, 0)) ^ size << 56)


@separate
def _enter_new_codes(codes: list[Bytes], slots: list[Ints]) -> Ints:
    if not slots or len(item_at(slots, 0)) < 2 * len(codes):
        size = _FIRST_SLOTS
        while size < 8 * len(codes):
            size *= 2
        fresh = new_array(np.int64, size + 1)
        for at in range(size + 1):
            fresh[at] = 0
        slots.clear()
        slots.append(fresh)
    table = item_at(slots, 0)
    size = len(table) - 1
    for place in range(table[size], len(codes)):
        hashed = _hash(item_at(codes, place))
        at = hashed & (size - 1)
        while table[at]:
            at = (at + 1) & (size - 1)
        table[at] = hashed >> _PLACE_BITS << _PLACE_BITS | place + 1
    table[size] = len(codes)
    return table


@separate
def _place_of_code(codes: list[Bytes], slots: list[Ints], code: Bytes) -> int:
    if not slots and len(codes) <= _MOST_COMPARED_IN_TURN:
        place = len(codes) - 1
        while place >= 0 and not same(item_at(codes, place), code):
            place -= 1
        return place
    table = item_at(slots, 0) if slots else _enter_new_codes(codes, slots)
    if table[len(table) - 1] != len(codes):
        table = _enter_new_codes(codes, slots)
    hashed, mask = _hash(code), len(table) - 2
    at = hashed & mask
    while slot := table[at]:
        place = (slot & (1 << _PLACE_BITS) - 1) - 1
        if (slot ^ hashed) >> _PLACE_BITS == 0 and same(item_at(codes, place), code):
            return place  # type: ignore[no-any-return]
        at = (at + 1) & mask
    return -1


def place_of(table: Any, key: Any) -> int:
    """In the order of insertion, or -1."""
    return _place_of_code(table.codes, table.slots, code_of(key))


def entered(table: Any, key: Any) -> int:
    """The key's place, where it is added if it is new."""
    code = code_of(key)
    place = _place_of_code(table.codes, table.slots, code)
    if place >= 0:
        return place
    table.key_list.append(key)
    table.codes.append(code)
    return len(table.codes) - 1


def put(table: Any, key: Any, value: Any) -> None:
    place = entered(table, key)
    if place < len(table.value_list):
        set_item_at(table.value_list, place, value)
    else:
        table.value_list.append(value)


def remove_key(table: Any, place: int) -> None:
    """The later keys move up, so they are hashed again at the next look."""
    spend(len(table.codes))
    table.codes.pop(place)
    table.key_list.pop(place)
    table.slots.clear()


# Sets


def in_any_order(items: Any) -> Any:
    """For a caller to whom the order makes no difference. Python's order of a set is not known."""
    is_table = not (is_generator(items) or is_constant(items)) and isinstance(
        items, Set | FrozenSet
    )
    return items.key_list if is_table else items


def _filled(table: Any, items: Any) -> Any:
    for item in in_any_order(items):
        entered(table, item)
    return table


@implements(set)
def _set(items: Any = (), /) -> Any:
    return _filled(Set([], [], []), items)


@implements(frozenset)
def _frozenset(items: Any = (), /) -> Any:
    return _filled(FrozenSet([], [], []), items)


@at_compile_time
def _members(items: Any) -> list[Any]:
    return list(items)


@implements(set.__iter__, frozenset.__iter__)
def _each(items: object, /) -> Any:
    return (
        _members(items) if is_constant(items) else unsupported("a loop over a set, unless sorted")
    )


def _like(model: Any, items: Any) -> Any:
    return type(model)(items)


@implements(set.__len__, frozenset.__len__)
def _size(items: AnySet, /) -> int:
    return len(items.codes)


@implements(set.__contains__, frozenset.__contains__)
def _has(items: AnySet, key: Any, /) -> bool:
    return place_of(items, key) >= 0


@implements(set.add)
def _add(items: Set, key: Any, /) -> None:
    entered(items, key)


@implements(set.discard)
def _discard(items: Set, key: Any, /) -> None:
    place = place_of(items, key)
    if place >= 0:
        remove_key(items, place)


@implements(set.remove)
def _remove(items: Set, key: Any, /) -> None:
    if key not in items:
        raise KeyError
    _discard(items, key)


@implements(set.update)
def _update(items: Set, more: Any, /) -> None:
    _filled(items, more)


@implements(set.__ior__)
def _updated(items: Set, more: AnySet, /) -> Any:
    return _filled(items, more)


@implements(set.union, frozenset.union)
def _union(items: AnySet, more: Any, /) -> Any:
    return _filled(_like(items, items.key_list), more)


@implements(set.difference, frozenset.difference)
def _difference(items: AnySet, others: Any, /) -> Any:
    excluded = set(others)
    return _like(items, (key for key in items.key_list if key not in excluded))


@implements(set.__or__, frozenset.__or__)
def _either(items: AnySet, more: AnySet, /) -> Any:
    return _union(items, more)


@implements(set.__sub__, frozenset.__sub__)
def _without(items: AnySet, others: AnySet, /) -> Any:
    return _like(items, (key for key in items.key_list if key not in others))


@implements(set.intersection, frozenset.intersection)
def _intersection(items: AnySet, others: Any, /) -> Any:
    common: Any = _like(items, ())
    for key in in_any_order(others):
        place = place_of(items, key)
        if place >= 0:
            # Which of 1 and 1.0 Python keeps depends on the sets' sizes.
            if not isinstance(key, str) and (
                isinstance(key, tuple) or type(item_at(items.key_list, place)) is not type(key)
            ):
                decline()
            entered(common, key)
    return common


@implements(set.__and__, frozenset.__and__)
def _both(items: AnySet, others: AnySet, /) -> Any:
    return _intersection(items, others)


@implements(set.isdisjoint, frozenset.isdisjoint)
def _is_disjoint(items: AnySet, others: Any, /) -> bool:
    return not any(key in items for key in in_any_order(others))


@implements(set.__le__, frozenset.__le__, set.issubset, frozenset.issubset)
def _is_subset(items: AnySet, others: AnySet, /) -> bool:
    return all(key in others for key in items.key_list)


@implements(set.__eq__, frozenset.__eq__)
def _are_equal(items: AnySet, others: AnySet, /) -> bool:
    return len(items) == len(others) and _is_subset(items, others)
