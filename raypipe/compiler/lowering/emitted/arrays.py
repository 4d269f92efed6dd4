"""Text and arrays. Every access is checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    chunks,
    operators,
)
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.lowering.intrinsics import (
    boolean,
    int_of,
    intrinsic,
    of_kind,
    real,
)
from raypipe.compiler.lowering.numbers import integer
from raypipe.compiler.runtime import primitives
from raypipe.compiler.types import Value

intrinsic(primitives.utf8, "R")(lambda cx, text: Value(t.BYTES, of_kind(cx, text, t.TEXT)[:2]))


@intrinsic(primitives.known_ascii, "O")
def _known_ascii(cx: Lowering, text: Value) -> Value:
    if type(given := t.known(text)) is str:
        return t.constant(given.isascii())
    return boolean(of_kind(cx, text, t.TEXT)[2])


@intrinsic(primitives.text_of, "RR")
def _text_of(cx: Lowering, data: Value, is_ascii: Value) -> Value:
    return Value(t.TEXT, (*of_kind(cx, data, t.BYTES), *of_kind(cx, is_ascii, t.BOOL)))


def item_of(dtype: Any) -> str:
    """LLVM's name for the type of an array's items."""
    dtype = np.dtype(dtype)
    return (
        {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{dtype.itemsize * 8}"
    )


def widened(cx: Lowering, register: str, dtype: Any) -> Value:
    """An array's item as an int or a float."""
    item, kind = item_of(dtype), np.dtype(dtype).kind
    if kind == "f":
        return real(register if item == "double" else cx.op(f"fpext float {register} to double"))
    extend = "sext" if kind == "i" else "zext"
    return integer(register if item == "i64" else cx.op(f"{extend} {item} {register} to i64"))


intrinsic(np.ndarray.__len__, "R")(lambda cx, array: integer(array.registers[1]))


@intrinsic(np.ndarray.__getitem__, "RR")
@intrinsic(np.ndarray.__setitem__, "RRR")
def _access(cx: Lowering, array: Value, place: Value, *stored: Value) -> Value | None:
    assert isinstance(array.type, t.ArrayOf)
    (start, length), dtype = array.registers, array.type.dtype
    index, item = int_of(cx, place), item_of(dtype)
    cx.require(cx.op(f"icmp ult i64 {index}, {length}"))
    if not stored:
        return widened(cx, cx.load(item, start, index), dtype)
    word = of_kind(cx, stored[0], t.FLOAT if item == "double" else t.INT)[0]
    word = word if item in ("i64", "double") else cx.op(f"trunc i64 {word} to {item}")
    cx.store(item, word, start, index)
    return None


@intrinsic(primitives.new_array, "OR")
def _new_array(cx: Lowering, kind: Value, length: Value) -> Value:
    dtype = np.dtype(t.known(kind))
    start = cx.allocate(int_of(cx, length), dtype.itemsize)
    return Value(t.ArrayOf(dtype.name), (start, length.register))


@intrinsic(primitives.part, "RRR")
def _part(cx: Lowering, array: Value, start: Value, stop: Value) -> Value:
    first, length = of_kind(cx, array, t.ArrayOf)
    assert isinstance(array.type, t.ArrayOf)
    low, high = int_of(cx, start), int_of(cx, stop)
    cx.check_range(low, high, length)
    place = cx.at(first, low, item_of(array.type.dtype))
    return Value(array.type, (place, cx.op(f"sub i64 {high}, {low}")))


def _span(cx: Lowering, array: Value, at: Value, count: str | int) -> str:
    """The address of so many items."""
    return _part(cx, array, at, integer(cx.op(f"add i64 {int_of(cx, at)}, {count}"))).register


@intrinsic(primitives.copy, "RRR")
def _copy(cx: Lowering, target: Value, at: Value, source: Value) -> None:
    start, length = of_kind(cx, source, target.type)
    assert isinstance(source.type, t.ArrayOf)
    size = cx.op(f"mul i64 {length}, {np.dtype(source.type.dtype).itemsize}")
    cx.copy_bytes(_span(cx, target, at, length), start, size)


def _bytes(cx: Lowering, value: Value) -> Value:
    return Value(t.BYTES, of_kind(cx, value, t.BYTES))


intrinsic(primitives.same, "RR")(
    lambda cx, a, b: operators.same_bytes(cx, _bytes(cx, a), _bytes(cx, b))
)
intrinsic(primitives.compare, "RR")(
    lambda cx, a, b: operators.order_of_bytes(cx, _bytes(cx, a), _bytes(cx, b))
)


def _found(cx: Lowering, data: Value, start: Value, search: Callable[..., str]) -> Value:
    first, size = _part(cx, _bytes(cx, data), start, integer(data.registers[1])).registers
    found = search(f"ptr {first}", f"i64 {size}")
    words = (cx.op(f"ptrtoint ptr {pointer} to i64") for pointer in (found, data.register))
    place, is_missing = cx.op("sub i64 {}, {}".format(*words)), cx.op(f"icmp eq ptr {found}, null")
    return integer(cx.op(f"select i1 {is_missing}, i64 -1, i64 {place}"))


@intrinsic(primitives.find_byte, "RRR")
def _find_byte(cx: Lowering, data: Value, byte: Value, start: Value) -> Value:
    wanted = "i32 " + cx.op(f"trunc i64 {int_of(cx, byte)} to i32")
    return _found(cx, data, start, lambda at, size: cx.outside("ptr", "memchr", at, wanted, size))


@intrinsic(primitives.find_bytes, "RRR")
def _find_bytes(cx: Lowering, data: Value, wanted: Value, start: Value) -> Value:
    needle = "ptr {}|i64 {}".format(*of_kind(cx, wanted, t.BYTES)).split("|")
    return _found(cx, data, start, lambda *within: cx.outside("ptr", "memmem", *within, *needle))


@intrinsic(primitives.word, "RR")
def _word(cx: Lowering, data: Value, at: Value) -> Value:
    return integer(cx.load("i64", _span(cx, _bytes(cx, data), at, 8)))


@intrinsic(primitives.store_word, "RRR")
def _store_word(cx: Lowering, data: Value, at: Value, value: Value) -> None:
    cx.store("i64", int_of(cx, value), _span(cx, _bytes(cx, data), at, 8))


@intrinsic(primitives.matching, "RRRR")
def _matching(cx: Lowering, data: Value, at: Value, low: Value, high: Value) -> Value:
    lanes = cx.load(chunks.LANES, _span(cx, _bytes(cx, data), at, primitives.MASK_BYTES))
    return integer(chunks.bits(cx, lanes, int_of(cx, low), int_of(cx, high)))


@intrinsic(primitives.chunk_at, "RR")
def _chunk_at(cx: Lowering, data: Value, at: Value) -> Value:
    cx.check_range("0", start := int_of(cx, at), (size := _bytes(cx, data).registers[1]))
    return chunks.load(cx, cx.at(data.register, start), cx.op(f"sub i64 {size}, {start}"))


def _on_chunk(original: Any, emit: Callable[..., Value]) -> None:
    intrinsic(original, "R" * original.__code__.co_argcount)(
        lambda cx, chunk, *given: emit(
            cx, *of_kind(cx, chunk, chunks.CHUNK), *(int_of(cx, one) for one in given)
        )
    )


_on_chunk(primitives.among, chunks.among)
_on_chunk(primitives.flipped, chunks.flipped)
_on_chunk(primitives.first_word, chunks.first_word)


@intrinsic(primitives.store_chunk, "RRR")
def _store_chunk(cx: Lowering, data: Value, at: Value, chunk: Value) -> None:
    target = _span(cx, _bytes(cx, data), at, primitives.MASK_BYTES)
    cx.store(chunks.LANES, of_kind(cx, chunk, chunks.CHUNK)[0], target)
