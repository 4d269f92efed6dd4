"""The methods of dicts, each written once for records and for hash tables."""

import collections
from collections.abc import Iterator
from typing import Any

from raypipe.compiler.runtime.declaring import at_compile_time, implements
from raypipe.compiler.runtime.primitives import (
    ABSENT,
    as_view,
    checked_add,
    copy_fields,
    decline,
    field,
    has_field,
    is_constant,
    is_generator,
    is_record,
    item_at,
    record_keys,
    set_field,
    shape_of,
    unrolled,
)
from raypipe.compiler.runtime.sequences import same_item
from raypipe.compiler.runtime.tables import (
    Counter,
    DefaultDict,
    Dict,
    new_dict,
    place_of,
    put,
    remove_key,
)

AnyDict = dict[Any, Any] | Dict | Counter | DefaultDict


def _found(holder: Any, key: Any) -> Any:
    if is_record(holder):
        return field(holder, key)
    place = place_of(holder, key)
    return item_at(holder.value_list, place) if place >= 0 else ABSENT


@implements(dict.__getitem__)
def _item(holder: AnyDict, key: Any, /) -> Any:
    value = _found(holder, key)
    if value is not ABSENT:
        return value
    if isinstance(holder, Counter):
        return 0
    if not isinstance(holder, DefaultDict):
        raise KeyError
    value = holder.factory()
    put(holder, key, value)
    return value


@implements(dict.get)
def _get(holder: AnyDict, key: Any, default: Any = None, /) -> Any:
    value = _found(holder, key)
    return default if value is ABSENT else value


@implements(dict.__contains__)
def _has(holder: AnyDict, key: Any, /) -> bool:
    if is_record(holder) and is_constant(key) and isinstance(key, str):
        return has_field(holder, key)
    return _found(holder, key) is not ABSENT if is_record(holder) else place_of(holder, key) >= 0


@implements(dict.__setitem__)
def _set_item(holder: AnyDict, key: Any, value: Any, /) -> None:
    if is_record(holder):
        set_field(holder, key, value)
    else:
        put(holder, key, value)


@implements(dict.__delitem__)
def _delete(holder: AnyDict, key: Any, /) -> None:
    if key not in holder:
        raise KeyError
    if is_record(holder):
        set_field(holder, key, ABSENT)
    else:
        _taken(holder, key)


def _taken(table: Any, key: Any) -> Any:
    place = place_of(table, key)
    if place < 0:
        return ABSENT
    remove_key(table, place)
    return table.value_list.pop(place)


@implements(dict.pop)
def _pop(holder: AnyDict, key: Any, default: Any = ABSENT, /) -> Any:
    if is_record(holder):
        value = field(holder, key)
        set_field(holder, key, ABSENT)
    else:
        value = _taken(holder, key)
    if value is not ABSENT:
        return value
    if default is ABSENT:
        raise KeyError
    return default


@implements(dict.setdefault)
def _set_default(holder: AnyDict, key: Any, default: Any = None, /) -> Any:
    value = _found(holder, key)
    if value is not ABSENT:
        return value
    _set_item(holder, key, default)
    return default


@implements(dict.__len__)
def _size(holder: Any, /) -> int:
    if not is_record(holder):
        return len(holder.codes)
    size = 0
    for key in unrolled(record_keys(holder)):
        size += has_field(holder, key)
    return size


def _shape(holder: Any) -> Any:
    return shape_of(holder) if is_record(holder) else (len(holder.codes), shape_of(holder.codes))


def _pairs(holder: Any, shape: Any, with_values: bool) -> Iterator[tuple[Any, Any]]:
    """Python may raise if the keys have changed since the iterator was made."""
    if is_record(holder):
        for key in unrolled(record_keys(holder)):
            if _shape(holder) != shape:
                decline()
            if has_field(holder, key):
                yield key, field(holder, key) if with_values else None
    else:
        if _shape(holder) != shape:
            decline()
        for place in range(shape[0]):
            value = item_at(holder.value_list, place) if with_values else None
            yield item_at(holder.key_list, place), value
            if _shape(holder) != shape:
                decline()
    if _shape(holder) != shape:
        decline()


@at_compile_time
def _constant_pairs(holder: dict[Any, Any]) -> Any:
    return list(holder.items())


def _entries(holder: Any, with_values: bool) -> Any:
    if is_constant(holder):
        return _constant_pairs(holder)
    return _pairs(holder, _shape(holder), with_values)


@implements(dict.__iter__, dict.keys)
def _keys(holder: object, /) -> Any:
    return as_view(key for key, _ in _entries(holder, False))


@implements(dict.values)
def _values(holder: object, /) -> Any:
    return as_view(value for _, value in _entries(holder, True))


@implements(dict.items)
def _items(holder: object, /) -> Any:
    return as_view(pair for pair in _entries(holder, True))


@implements(dict.update)
def _update(holder: AnyDict, source: object = (), /, **named: Any) -> None:
    if is_record(holder) and is_record(source):
        copy_fields(holder, source)
    else:
        is_dict = not is_generator(source) and isinstance(source, dict)
        for key, value in source.items() if is_dict else source:  # type: ignore[attr-defined, union-attr]
            _set_item(holder, key, value)
    for key, value in named.items():
        _set_item(holder, key, value)


@implements(dict)
def _dict(source: Any = (), /, **named: Any) -> Any:
    made: dict[Any, Any] = {}
    made.update(source, **named)
    return made


def as_table(record: Any) -> Any:
    table: Any = new_dict()
    table.update(record)
    return table


@implements(dict.copy)
def _copy(holder: dict[Any, Any], /) -> Any:
    return dict(holder)


@implements(dict.__or__)
def _merged(first: dict[Any, Any], second: dict[Any, Any], /) -> Any:
    return {**first, **second}


@implements(dict.__ior__)
def _updated(holder: dict[Any, Any], more: dict[Any, Any], /) -> Any:
    holder.update(more)
    return holder


@implements(dict.fromkeys)
def _from_keys(keys: Any, value: Any = None, /) -> Any:
    return {key: value for key in keys}  # noqa: C420


@implements(dict.__eq__)
def _are_equal(a: dict[Any, Any], b: dict[Any, Any], /) -> bool:
    return len(a) == len(b) and all(key in b and same_item(v, b[key]) for key, v in a.items())


@implements(collections.defaultdict)
def _default_dict(factory: type, /) -> DefaultDict:
    return DefaultDict([], [], [], [], factory)


@implements(collections.Counter.update)
def _count(counts: Counter, items: object, /) -> None:
    if not is_generator(items) and (items is None or isinstance(items, dict)):
        decline()
    for item in items:  # type: ignore[attr-defined]
        put(counts, item, checked_add(_item(counts, item), 1))


@implements(collections.Counter)
def _counter(items: Any = (), /) -> Counter:
    counts = Counter([], [], [], [])
    counts.update(items)  # type: ignore[attr-defined]
    return counts


@implements(collections.Counter.most_common)
def _most_common(counts: Counter, n: int | None = None) -> Any:
    pairs = sorted(_items(counts), key=lambda pair: pair[1], reverse=True)
    return pairs if n is None else pairs[: max(n, 0)]
