"""The few operations that the compiler emits itself. Each body says in Python what it means.

Every access is checked, and declines the row if it is out of range.
"""

import math
import struct
from collections.abc import Iterable, MappingView
from typing import Any, NoReturn, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
A = TypeVar("A", bound=NDArray[Any])

# An item of an array is an int or a float. A store keeps the low bits. Constants may be `bytes`.
Bytes: TypeAlias = NDArray[np.uint8]
Int32s: TypeAlias = NDArray[np.int32]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
# What `json.loads` gives. Its objects are made by `tables.new_object()`.
Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"

MASK_BYTES = 32


class Declined(BaseException):
    """What the primitives raise in the interpreter, where compiled code would decline."""


def decline() -> NoReturn:
    """Leave this row to the interpreter."""
    raise Declined


def unsupported(what: str) -> NoReturn:
    """Decline, and tell the user that `what` does not compile."""
    raise Declined(what)


def spend(steps: int) -> None:
    """Count work that the size of the input does not bound. A row that takes too long declines."""


def is_constant(value: object) -> bool:
    """Whether the value is known while compiling."""
    return True


def is_generator(value: object) -> bool:
    """Whether it can be iterated only once, as a view of a dict also can here."""
    return not hasattr(value, "__getitem__")


def is_json(value: object) -> bool:
    """Whether it is a list or a dict from `json.loads`, whose type does not say how deep it is."""
    return isinstance(value, list | dict)


def to_iterate(items: Any) -> Any:
    """For a generator's source, which Python looks at now, and not when the first item is taken."""
    return iter(items)


def as_view(items: T) -> T:
    """Mark a generator as a view of a dict."""
    return items


def is_view(value: object) -> bool:
    return isinstance(value, MappingView)


def fields_of(value: tuple[Any, ...]) -> tuple[Any, ...]:
    """A NamedTuple as a plain one."""
    return tuple(value)


def is_in_a_loop() -> bool:
    """Whether this code may run many times for a row, so that inlining more of it pays."""
    return False


def plain(value: Any) -> Any:
    """The value, where an object that Python gave is the text or number that it holds."""
    return value


def following(items: Any) -> Any:
    """The next item of one of Python's iterators, or ABSENT."""
    return next(items, ABSENT)


def unrolled(items: Iterable[T]) -> Iterable[T]:
    """A `for` over this is written out for each item, so constants stay constant."""
    return items


# Text


def utf8(text: str) -> Bytes:
    """The text's own bytes, which must not be changed."""
    return np.frombuffer(text.encode(), np.uint8)


def text_of(data: Bytes, is_ascii: bool) -> str:
    """The text that shares these bytes, which must be valid UTF-8. `is_ascii` may be left false."""
    return bytes(data).decode("ascii" if is_ascii else "utf-8")


def known_ascii(text: str) -> bool:
    """True only for ASCII, at no cost. It may be false for ASCII that was cut from other text."""
    return text.isascii()


# Arrays


def new_array(kind: type[np.generic], length: int) -> NDArray[Any]:
    """It lasts until the row is done, and starts with any contents."""
    return np.full(length, 0x55, kind) if length >= 0 else decline()


def part(array: A, start: int, stop: int) -> A:
    """A view, and no copy."""
    return array[start:stop] if 0 <= start <= stop <= len(array) else decline()  # type: ignore[return-value]


def copy(target: A, at: int, source: A) -> None:
    """The two may overlap."""
    part(target, at, at + len(source))[:] = list(source)


def same(a: Bytes, b: Bytes) -> bool:
    return bytes(a) == bytes(b)


def compare(a: Bytes, b: Bytes) -> int:
    """Below, at or above zero, as `a` sorts before, with or after `b`."""
    return (bytes(a) > bytes(b)) - (bytes(a) < bytes(b))


def find_byte(data: Bytes, byte: int, start: int) -> int:
    """The first place at or after `start`, or -1. `start` may be the length, but no more."""
    return find_bytes(data, np.array([byte], np.uint8), start)


def find_bytes(data: Bytes, wanted: Bytes, start: int) -> int:
    return bytes(data).find(bytes(wanted), start) if 0 <= start <= len(data) else decline()


def word(data: Bytes, at: int) -> int:
    """Eight bytes, the first lowest."""
    return int.from_bytes(bytes(part(data, at, at + 8)), "little", signed=True)


def store_word(data: Bytes, at: int, value: int) -> None:
    part(data, at, at + 8)[:] = list((value % 2**64).to_bytes(8, "little"))


def matching(data: Bytes, at: int, low: int, high: int) -> int:
    """A bit for each of `MASK_BYTES` bytes, the first lowest, set where `low <= byte <= high`."""
    some = bytes(part(data, at, at + MASK_BYTES))
    return sum(1 << index for index, byte in enumerate(some) if low <= byte <= high)


def matching_before_end(data: Bytes, at: int, low: int, high: int) -> int:
    """Like `matching`, where fewer bytes may be left. Those past the end match nothing."""
    return among(chunk_at(data, at), low, high)


# Chunks: up to `MASK_BYTES` bytes, loaded once and worked on together


class Chunk(bytes):
    pass


def chunk_at(data: Bytes, at: int) -> Chunk:
    """It is shorter near the end. `at` may be the length, but no more."""
    return Chunk(bytes(part(data, at, min(at + MASK_BYTES, len(data)))))


def among(chunk: Chunk, low: int, high: int) -> int:
    """A bit for each of its bytes, the first lowest, set where `low <= byte <= high`."""
    return sum(1 << index for index, byte in enumerate(chunk) if low <= byte <= high)


def flipped(chunk: Chunk, low: int, high: int, bits: int) -> Chunk:
    """With these bits flipped in each byte from `low` to `high`."""
    return Chunk(bytes(byte ^ bits if low <= byte <= high else byte for byte in chunk))


def first_word(chunk: Chunk) -> int:
    """Its first eight bytes, with zeros for those that it lacks."""
    return wrapped(int.from_bytes(chunk[:8], "little"))


def store_chunk(data: Bytes, at: int, chunk: Chunk) -> None:
    """It needs room for `MASK_BYTES`, and leaves anything in those after the chunk."""
    part(data, at, at + MASK_BYTES)[:] = list(chunk.ljust(MASK_BYTES, b"U"))


# Lists


def item_at(items: list[T], index: int) -> T:
    return items[index] if 0 <= index < len(items) else decline()


def set_item_at(items: list[T], index: int, value: T) -> None:
    items[index if 0 <= index < len(items) else decline()] = value


def shorten(items: list[Any], length: int) -> None:
    del items[length if 0 <= length <= len(items) else decline() :]


def as_list(items: tuple[T, ...]) -> list[T]:
    """A list that must not be changed. For a constant it is made only once."""
    return list(items)


# Dicts whose keys are known while compiling. A key that one lacks has the value ABSENT.

ABSENT: Any = object()


def is_record(value: object) -> bool:
    return type(value) is dict


def record_keys(record: Any) -> Iterable[str]:
    """All that it may have, as constants for `unrolled`."""
    return tuple(record)


def shape_of(record: Any) -> object:
    """A constant that differs after any code that may have added or removed a key.

    For a list, it differs after any code that may have removed an item.
    """
    return tuple(record)


def field(record: Any, key: Any) -> Any:
    return record.get(key, ABSENT)


def has_field(record: Any, key: str) -> bool:
    """Unlike `field`, it does not load a column."""
    return key in record


def set_field(record: Any, key: Any, value: Any) -> None:
    record[key] = value
    if value is ABSENT:
        del record[key]


def copy_fields(target: Any, source: Any) -> None:
    target.update(source)


# The 64 bits of an integer


def wrapped(value: int) -> int:
    """What compiled arithmetic gives by itself."""
    return (value + 2**63) % 2**64 - 2**63


def shift_right(value: int, bits: int) -> int:
    """With zeros coming in. Here and for `<<` and `>>`, `bits` is from 0 to 63."""
    return wrapped(value % 2**64 >> bits)


def below(a: int, b: int) -> bool:
    """`a < b`, for both without a sign."""
    return a % 2**64 < b % 2**64


def multiply_high(a: int, b: int) -> int:
    """The upper half of the product, for both without a sign."""
    return wrapped((a % 2**64) * (b % 2**64) >> 64)


def checked_add(a: int, b: int) -> int:
    return a + b if wrapped(a + b) == a + b else decline()


def checked_multiply(a: int, b: int) -> int:
    return a * b if wrapped(a * b) == a * b else decline()


def trailing_zeros(value: int) -> int:
    return (value & -value).bit_length() - 1 if value else 64


def leading_zeros(value: int) -> int:
    return 64 - (value % 2**64).bit_length()


def count_ones(value: int) -> int:
    return (value % 2**64).bit_count()


# Floats


def to_float(value: int) -> float:
    """The nearest."""
    return float(value)


def truncated(value: float) -> int:
    return int(value) if -(2.0**63) <= value < 2.0**63 else decline()


def float_bits(value: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", value))[0])


def float_from_bits(bits: int) -> float:
    return float(struct.unpack("<d", struct.pack("<q", wrapped(bits)))[0])


def c_math(name: str, *arguments: float) -> float:
    """The C library's function of this constant name. Compiled, it gives NaN and never raises."""
    return float(round(arguments[0], 0) if name == "rint" else getattr(math, name)(*arguments))


def float_text(value: float, code: str, precision: int) -> str:
    """By Python's own conversion, which is exact but slow. `code` is a constant: r, e, f or g."""
    return repr(value) if code == "r" else format(value, f".{precision}{code}")


def parsed_float(digits: Bytes) -> float:
    """By Python's own conversion. It declines all but a number with no space or underscore."""
    text = bytes(digits).decode("latin-1")
    try:
        return (
            float(text)
            if text.isascii() and text == text.strip() and "_" not in text
            else decline()
        )
    except ValueError:
        decline()
