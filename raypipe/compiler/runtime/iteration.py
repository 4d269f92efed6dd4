"""The built-in functions that take anything that can be iterated."""

import itertools
import operator
import sys
from collections.abc import Iterator
from typing import Any

from raypipe.compiler.runtime.declaring import implements
from raypipe.compiler.runtime.primitives import (
    ABSENT,
    as_list,
    checked_add,
    decline,
    is_generator,
    is_view,
    item_at,
    plain,
    set_item_at,
    spend,
    to_iterate,
    unrolled,
    unsupported,
)
from raypipe.compiler.runtime.tables import in_any_order

_SUMS_WITH_CORRECTION = sys.version_info >= (3, 12)


@implements(bool)
def _bool(value: Any = False, /) -> bool:
    return True if value else False  # noqa: SIM210


@implements(any)
def _any(items: Any, /) -> bool:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


@implements(all)
def _all(items: Any, /) -> bool:
    return not any(not item for item in items)


@implements(sum)
def _sum(items: Any, /, start: int | float = 0) -> Any:
    total: Any = start
    lost, has_floats = 0.0, isinstance(start, float)
    for given in items:
        item = plain(given)
        if item is None or isinstance(item, str):
            raise TypeError
        if not isinstance(item, int | float):
            decline()
        if isinstance(total, int) and isinstance(item, int):
            total = checked_add(total, item)
        elif not (_SUMS_WITH_CORRECTION and has_floats):
            total, has_floats = total + item, True
        elif isinstance(item, float):
            rounded = total + item
            lost += (
                (total - rounded) + item if abs(total) >= abs(item) else (item - rounded) + total
            )
            total = rounded
        else:
            decline()  # versions differ on an integer among floats
    return total + lost if _SUMS_WITH_CORRECTION and lost and lost - lost == 0.0 else total


def _best(given: Any, key: Any, default: Any, beats: Any) -> Any:
    if len(given) != 1 and (default is not ABSENT or not given):
        decline()
    items = unrolled(given) if len(given) > 1 else given[0]
    best = best_key = ABSENT
    for item in in_any_order(items) if key is None and len(given) == 1 else items:
        if isinstance(items, set | frozenset) and isinstance(item, tuple):
            decline()  # the set's order decides which are compared, and so whether Python raises
        item_key = item if key is None else key(item)
        if best_key is ABSENT or beats(item_key, best_key):
            best, best_key = item, item_key
    if best is not ABSENT:
        return best
    if default is ABSENT:
        raise ValueError
    return default


@implements(min)
def _min(*given: Any, key: Any = None, default: Any = ABSENT) -> Any:
    return _best(given, key, default, lambda a, b: a < b)


@implements(max)
def _max(*given: Any, key: Any = None, default: Any = ABSENT) -> Any:
    return _best(given, key, default, lambda a, b: a > b)


def _numbered(items: Any, number: int) -> Iterator[tuple[int, Any]]:
    for item in items:
        yield number, item
        number = checked_add(number, 1)


@implements(enumerate)
def _enumerate(iterable: object, start: int = 0) -> Any:
    return _numbered(to_iterate(iterable), start)


@implements(map)
def _map(function: Any, items: object, /) -> Any:
    return (function(item) for item in to_iterate(items))


@implements(filter)
def _filter(function: Any, items: object, /) -> Any:
    return (item for item in to_iterate(items) if (item if function is None else function(item)))


def _indexable(items: Any) -> Any:
    if isinstance(items, list):
        return items
    if not isinstance(items, str | tuple | range):
        unsupported("this argument of zip or reversed")
    return as_list(items) if isinstance(items, tuple) else list(items)


def _all_indexable(others: Any) -> Any:
    return (_indexable(others[0]), *_all_indexable(others[1:])) if others else ()


def _items_at(lists: Any, index: int) -> Any:
    return (item_at(lists[0], index), *_items_at(lists[1:], index)) if lists else ()


def _zipped(first: Any, others: Any) -> Iterator[Any]:
    for index, item in enumerate(first):
        for other in unrolled(others):
            if index >= len(other):
                return
        yield item, *_items_at(others, index)


@implements(zip)
def _zip(first: object, /, *others: Any) -> Any:
    return _zipped(to_iterate(first), _all_indexable(others))


@implements(itertools.pairwise)
def _pairwise(items: list[Any], /) -> Iterator[tuple[Any, Any]]:
    if items:
        previous, index = items[0], 1
        while index < len(items):
            item = items[index]
            yield previous, item
            previous, index = item, index + 1


@implements(itertools.chain)
def _chain(*parts: Any) -> Any:
    return (item for part in unrolled(parts) for item in part)


@implements(reversed)
def _reversed(items: object, /) -> Any:
    whole = _indexable(items)
    return (item_at(whole, index) for index in range(len(whole) - 1, -1, -1))


@implements(iter)
def _iter(items: object, /) -> Any:
    return (item for item in to_iterate(items))


@implements(next)
def _next(items: object, default: Any = ABSENT, /) -> Any:
    if not is_generator(items) or is_view(items):
        decline()
    for item in items:  # type: ignore[attr-defined]
        return item
    return decline() if default is ABSENT else default


@implements(operator.itemgetter)
def _itemgetter(key: Any, /) -> Any:
    return lambda holder: holder[key]


def _check_order(key: Any) -> None:
    """With NaN, the result would depend on which pairs Python's own sort compares."""
    if isinstance(key, float) and key != key:
        decline()
    if isinstance(key, tuple):
        for part in unrolled(key):
            _check_order(part)


def _order(keys: list[Any], reverse: bool) -> list[int]:
    """A stable merge sort of their places."""
    count, width = len(keys), 1
    order, spare = list(range(count)), list(range(count))
    while width < count:
        left = middle = right = end = 0
        spend(count)
        for place in range(count):
            if place == end:
                left, middle, end = place, min(place + width, count), min(place + 2 * width, count)
                right = middle
            takes_right = left == middle
            if not takes_right and right < end:
                early, late = item_at(order, left), item_at(order, right)
                if reverse:
                    early, late = late, early
                takes_right = item_at(keys, late) < item_at(keys, early)
            set_item_at(spare, place, item_at(order, right if takes_right else left))
            left, right = left + (not takes_right), right + takes_right
        order, spare, width = spare, order, 2 * width
    return order


@implements(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(in_any_order(iterable) if key is None else iterable)
    keys = items if key is None else [key(item) for item in items]
    for one in keys:
        _check_order(one)
    return [item_at(items, place) for place in _order(keys, reverse)]


@implements(list.sort)
def _sort(items: list[Any], /, *, key: Any = None, reverse: bool = False) -> None:
    unsorted = list(items)
    items.clear()  # as `key` sees it in Python
    try:
        ordered = sorted(unsorted, key=key, reverse=reverse)
    except Exception:  # Python leaves the list partly sorted
        decline()
    if items:
        decline()
    items.extend(ordered)
