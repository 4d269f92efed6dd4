"""Lists, tuples, ranges and slices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from raypipe.compiler.runtime.declaring import implements, stands_for
from raypipe.compiler.runtime.primitives import (
    ABSENT,
    as_list,
    checked_add,
    checked_multiply,
    decline,
    following,
    is_constant,
    item_at,
    plain,
    set_item_at,
    shorten,
    spend,
    unrolled,
    unsupported,
)

_MOST_COMPARED_IN_TURN = 64  # the items of a longer constant tuple are looped over


@stands_for(slice)
class Slice(NamedTuple):
    start: Any
    stop: Any
    step: Any


@stands_for(range)
class Range(NamedTuple):
    start: int
    stop: int
    step: int

    @staticmethod
    def of(value: range) -> "Range":
        return Range(value.start, value.stop, value.step)


def _whole(value: Any) -> int:
    if not isinstance(value, int):
        decline()
    return value + 0


def _bound(given: Any, length: int, lowest: int, default: int) -> int:
    if given is None:
        return default
    place = _whole(given)
    if place < 0:
        return place + length if place + length > lowest else lowest
    return place if place < length + lowest else length + lowest


def places(part: Slice, length: int) -> Range:
    """As `range(*part.indices(length))`."""
    step = 1 if part.step is None else _whole(part.step)
    if step > 0:
        return Range(_bound(part.start, length, 0, 0), _bound(part.stop, length, 0, length), step)
    if step == 0:
        raise ValueError
    return Range(
        _bound(part.start, length, -1, length - 1), _bound(part.stop, length, -1, -1), step
    )


def place_in(index: Any, length: int) -> int:
    place = index + length if index < 0 else index + 0
    if not 0 <= place < length:
        raise IndexError
    return place  # type: ignore[no-any-return]


def same_item(a: Any, b: Any) -> Any:
    """Python's containers take an object to equal itself, which here cannot be told of NaN."""
    a = plain(a)
    if isinstance(a, float) and a != a:
        decline()
    return a == b


def contains(items: Any, wanted: Any) -> bool:
    return any(same_item(item, wanted) for item in items)


def each_of_object(items: Any) -> Iterator[Any]:
    while (item := following(items)) is not ABSENT:
        yield item


def to_unpack(items: Any, count: int, star: int | None) -> list[Any]:
    if isinstance(items, list):
        whole = items
    else:
        whole = []
        for item in items:
            if star is None and len(whole) == count:
                raise ValueError  # Python takes no more
            whole.append(item)
    if len(whole) != count if star is None else len(whole) < count - 1:
        raise ValueError
    return whole


def without_ends(items: list[Any], before: int, after: int) -> list[Any]:
    return items[before : len(items) - after]


# Ranges


@implements(range)
def _range_to(stop: int, /) -> Range:
    return Range(0, stop, 1)


@implements(range)
def _range(start: int, stop: int, step: int = 1, /) -> Range:
    if step == 0:
        raise ValueError
    return Range(start, stop, step)


@implements(range.__iter__)
def _each_number(numbers: Range, /) -> Iterator[int]:
    number = numbers.start
    while number < numbers.stop if numbers.step > 0 else number > numbers.stop:
        spend(1)
        yield number
        number = checked_add(number, numbers.step)


@implements(range.__len__)
def _count_numbers(numbers: Range, /) -> int:
    span = checked_add(numbers.start, checked_multiply(numbers.stop, -1))
    count = checked_multiply(span // numbers.step, -1)
    return count if count > 0 else 0


@implements(vars(range)["__bool__"])
def _has_numbers(numbers: Range, /) -> bool:
    return _count_numbers(numbers) > 0


@implements(range.__contains__)
def _has_number(numbers: Range, number: int, /) -> bool:
    if numbers.step != 1:
        unsupported("`in` on a range with a step")
    return numbers.start <= number < numbers.stop


# Lists


@implements(list)
def _list(items: Any = (), /) -> list[Any]:
    return [item for item in items]  # noqa: C416


@implements(list.copy)
def _copy(items: list[Any], /) -> list[Any]:
    return list(items)


@implements(list.__iter__)
def _each_item(items: list[Any], /) -> Iterator[Any]:
    index = 0
    while index < len(items):
        yield item_at(items, index)
        index += 1


@implements(list.__getitem__)
def _item(items: list[Any], index: int | bool, /) -> Any:
    return item_at(items, place_in(index, len(items)))


@implements(list.__getitem__)
def _items(items: list[Any], part: Slice, /) -> list[Any]:
    return [item_at(items, index) for index in places(part, len(items))]


@implements(list.__setitem__)
def _set_item(items: list[Any], index: int, value: Any, /) -> None:
    set_item_at(items, place_in(index, len(items)), value)


@implements(list.__contains__)
def _list_contains(items: list[Any], wanted: Any, /) -> bool:
    spend(len(items))
    return contains(items, wanted)


@implements(list.__iadd__)
def _extended(items: list[Any], more: Any, /) -> list[Any]:
    if isinstance(more, list):  # it may be the same list
        for index in range(len(more)):
            items.append(item_at(more, index))
    else:
        for item in more:
            items.append(item)
    return items


@implements(list.extend)
def _extend(items: list[Any], more: Any, /) -> None:
    _extended(items, more)


@implements(list.__add__)
def _joined(first: list[Any], second: list[Any], /) -> list[Any]:
    return [*first, *second]


@implements(list.__mul__, list.__rmul__)
def _repeated(items: list[Any], times: int, /) -> list[Any]:
    return [item for _ in range(times) for item in items]


@implements(list.pop)
def _pop(items: list[Any], index: int = -1, /) -> Any:
    place = place_in(index, len(items))
    found = item_at(items, place)
    for later in range(place + 1, len(items)):
        set_item_at(items, later - 1, item_at(items, later))
    shorten(items, len(items) - 1)
    return found


@implements(list.__delitem__)
def _delete(items: list[Any], index: int, /) -> None:
    items.pop(index)


@implements(list.remove)
def _remove(items: list[Any], value: Any, /) -> None:
    items.pop(items.index(value))


@implements(list.insert)
def _insert(items: list[Any], index: int, value: Any, /) -> None:
    place = _bound(index, len(items), 0, 0)
    items.append(value)
    for later in range(len(items) - 1, place, -1):
        set_item_at(items, later, item_at(items, later - 1))
    set_item_at(items, place, value)


@implements(list.reverse)
def _reverse(items: list[Any], /) -> None:
    for index in range(len(items) // 2):
        items[index], items[-1 - index] = items[-1 - index], items[index]


@implements(list.clear)
def _clear(items: list[Any], /) -> None:
    shorten(items, 0)


@implements(list.index, tuple.index)
def _index(items: Any, wanted: Any, /) -> int:
    for index, item in enumerate(items):
        spend(1)
        if same_item(item, wanted):
            return index
    raise ValueError


@implements(list.count, tuple.count)
def _count(items: Any, wanted: Any, /) -> int:
    spend(len(items))
    return sum(1 for item in items if same_item(item, wanted))


@implements(list.__eq__)
def _lists_equal(a: list[Any], b: list[Any], /) -> bool:
    return len(a) == len(b) and all(same_item(a[index], b[index]) for index in range(len(a)))


# Tuples, whose lengths are known while compiling


@implements(tuple)
def _tuple(items: object = (), /) -> Any:
    return items if type(items) is tuple else unsupported("a tuple whose length is data")


@implements(tuple.__iter__)
def _each_of_tuple(items: Any, /) -> Any:
    return as_list(items) if is_constant(items) else unrolled(items)


@implements(tuple.__getitem__)
def _item_of_tuple(items: Any, index: int | bool, /) -> Any:
    return as_list(items)[index]


@implements(tuple.__contains__)
def _tuple_contains(items: Any, wanted: Any, /) -> bool:
    return contains(
        as_list(items) if len(items) > _MOST_COMPARED_IN_TURN else unrolled(items), wanted
    )


def _indexes(a: Any, b: Any) -> Any:
    return unrolled(range(min(len(a), len(b))))


@implements(tuple.__eq__)
def _tuples_equal(a: tuple[Any, ...], b: tuple[Any, ...], /) -> bool:
    return len(a) == len(b) and all(same_item(a[index], b[index]) for index in _indexes(a, b))


def _tuples_ordered(a: Any, b: Any, compare: Any) -> Any:
    for index in _indexes(a, b):
        if not same_item(a[index], b[index]):
            return compare(a[index], b[index])
    return compare(len(a), len(b))


@implements(tuple.__lt__)
def _tuple_before(a: tuple[Any, ...], b: tuple[Any, ...], /) -> Any:
    return _tuples_ordered(a, b, lambda x, y: x < y)


@implements(tuple.__le__)
def _tuple_not_after(a: tuple[Any, ...], b: tuple[Any, ...], /) -> Any:
    return _tuples_ordered(a, b, lambda x, y: x <= y)
