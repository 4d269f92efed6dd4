"""The code that is emitted for each primitive, and for the built-ins that only concern types."""

import inspect
import typing
from collections.abc import Callable, Hashable, Sequence
from types import UnionType
from typing import Any, TypeVar, cast

import numpy as np

from raypipe.compiler import annotations
from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    calls,
    chunks,
    numbers,
    objects,
    operator_calls,
    operators,
    records,
)
from raypipe.compiler.lowering.context import Generator, Keywords, Lowering
from raypipe.compiler.lowering.numbers import integer
from raypipe.compiler.runtime import primitives, tables
from raypipe.compiler.types import Value

_Emit = Callable[..., Value | None]
_E = TypeVar("_E", bound=_Emit)
INTRINSICS: dict[Any, tuple[_Emit, str]] = {**operator_calls.INTRINSICS}
_MOST_NUMBER_BYTES = 400


def _intrinsic(original: Any, takes: str) -> Callable[[_E], _E]:
    """`takes` has a letter for each argument: as Given, of One type, or that in Registers."""

    def declare(emit: _E) -> _E:
        INTRINSICS[original] = emit, takes
        return emit

    return declare


def lower(cx: Lowering, original: Any, arguments: Sequence[Value], keywords: Keywords) -> Value:
    emit, takes = INTRINSICS[original]
    if keywords and inspect.isfunction(original):
        arguments, keywords = inspect.signature(original).bind(*arguments, **keywords).args, {}
    takes = takes.replace("*", "R" * (len(arguments) - len(takes) + 1))
    if keywords or len(arguments) != len(takes):
        cx.decline("a call with the wrong arguments")

    def from_place(done: list[Value]) -> Value:
        if len(done) == len(takes):
            return emit(cx, *done) or t.NO_VALUE
        given, letter = arguments[len(done)], takes[len(done)]
        if letter == "G":
            return from_place([*done, given])
        given = (
            objects.plain(cx, given)
            if letter == "R" and original is not primitives.following
            else given
        )
        return cx.split(given, lambda one: from_place([*done, _taken(cx, one, letter)]))

    return from_place([])


def _taken(cx: Lowering, value: Value, letter: str) -> Value:
    if letter == "O":
        return value
    value = cx.held(value)
    return value if value.registers else cx.decline()


def _of_kind(cx: Lowering, value: Value, kind: Any) -> tuple[str, ...]:
    """Its registers. The row is declined if the runtime was given something else."""
    if value.type is t.BOOL and kind is t.INT:
        return (numbers.as_int(cx, value),)
    is_right = isinstance(value.type, kind) if isinstance(kind, type) else value.type == kind
    return value.registers if is_right else cx.decline(f"{calls.described(value.type)} here")


def _int(cx: Lowering, value: Value) -> str:
    return _of_kind(cx, value, t.INT)[0]


def _boolean(register: str) -> Value:
    return Value(t.BOOL, (register,))


def _float(register: str) -> Value:
    return Value(t.FLOAT, (register,))


_intrinsic(primitives.decline, "")(lambda cx: cx.decline())
_intrinsic(primitives.unsupported, "G")(lambda cx, what: cx.decline(str(t.known(what))))
_intrinsic(primitives.spend, "R")(lambda cx, steps: cx.spend(_int(cx, steps)))
_intrinsic(primitives.is_constant, "G")(lambda cx, v: t.constant(t.known(v) is not t.UNKNOWN))
_intrinsic(primitives.is_in_a_loop, "")(lambda cx: t.constant(cx.loops_begun > 0))
_intrinsic(primitives.plain, "G")(objects.plain)
_intrinsic(primitives.following, "R")(objects.following)
_intrinsic(typing.cast, "GG")(lambda cx, kind, value: value)


@_intrinsic(primitives.unrolled, "O")
def _unrolled(cx: Lowering, items: Value) -> Value:
    is_tuple = isinstance(items.type, t.TupleOf) and issubclass(
        t.python_type(items.type) or object, tuple
    )
    if not is_tuple and t.known(items) is t.UNKNOWN:
        cx.decline("items that are not constant")
    values = items.items() if is_tuple else list(map(t.constant, t.known(items)))
    values = list(map(cx.put_aside, values))

    def run(take: Callable[[Value], object]) -> None:
        # A loop in the body must not take this loop's constants for variables of its own.
        before, cx.expected_to_change = cx.expected_to_change, ()
        try:
            for value in values:
                take(cx.taken_back(value))
        finally:
            cx.expected_to_change = before

    return t.constant(Generator(run, cx.loops_begun))


# Types


def _classes(cx: Lowering, given: Any) -> list[type]:
    if isinstance(given, tuple | UnionType):
        return [c for one in typing.get_args(given) or cast(Any, given) for c in _classes(cx, one)]
    is_plain = isinstance(given, type) and type(given).__module__ in ("builtins", "abc")
    return [given] if is_plain else cx.decline("isinstance with this class")


@_intrinsic(isinstance, "GO")
def _isinstance(cx: Lowering, value: Value, classes: Value) -> Value:
    wanted = tuple(_classes(cx, t.known(classes)))

    def test(of: t.Type) -> bool:
        if (made := t.instance_of(of)) and not cx.frame.is_runtime:
            return issubclass(made.cls, wanted)
        held = t.general(of)
        cls = np.ndarray if isinstance(of, t.ArrayOf) and cx.frame.is_runtime else t.python_type(of)
        if cls is None or (isinstance(of, t.Fixed) and calls.is_internal(of.value)):
            if cx.frame.is_runtime and not (made or isinstance(of, t.Opaque)):
                return False
            cx.decline(f"isinstance of {calls.described(of)}")
        is_stand_in = cx.frame.is_runtime and isinstance(held, t.TupleOf) and held.cls in wanted
        return is_stand_in or issubclass(cls, wanted)

    return cx.is_among(value, test)


@_intrinsic(primitives.is_generator, "O")
def _is_generator(cx: Lowering, value: Value) -> Value:
    return t.constant(isinstance(t.known(value), Generator))


@_intrinsic(primitives.to_iterate, "O")
def _to_iterate(cx: Lowering, items: Value) -> Value:
    can_wait = t.python_type(items.type) in (str, list, tuple, range, set, frozenset)
    can_wait |= type(t.known(items)) in (dict, Generator) or isinstance(items.type, t.ArrayOf)
    return items if can_wait else calls.method(cx, items, "__iter__", [])


@_intrinsic(primitives.as_view, "O")
def _as_view(cx: Lowering, items: Value) -> Value:
    t.known(items).is_view = True
    return items


_intrinsic(primitives.is_view, "O")(lambda cx, v: t.constant(getattr(t.known(v), "is_view", False)))


@_intrinsic(primitives.is_json, "G")
def _is_json(cx: Lowering, value: Value) -> Value:
    kinds = list, annotations.JSON_OBJECT.kind
    return cx.is_among(value, lambda of: of.kind in kinds and annotations.holds_json(of))


@_intrinsic(primitives.fields_of, "O")
def _fields_of(cx: Lowering, value: Value) -> Value:
    return t.tuple_of(value.items()) if isinstance(value.type, t.TupleOf) else cx.decline()


@_intrinsic(callable, "O")
def _callable(cx: Lowering, value: Value) -> Value:
    given, cls = t.known(value), t.python_type(value.type)
    if calls.is_internal(given):
        return t.constant(not isinstance(given, Generator))
    return t.constant(callable(given)) if cls else cx.decline()


@_intrinsic(type, "O")
def _type(cx: Lowering, value: Value) -> Value:
    cls = t.python_type(value.type)
    if cls is None or calls.is_internal(t.known(value)):
        cx.decline(f"the type of {calls.described(value.type)}")
    return t.constant(cls)


@_intrinsic(len, "O")
def _len(cx: Lowering, value: Value) -> Value:
    if isinstance(value.type, t.ListOf):
        return integer(cx.length(value))
    if isinstance(value.type, t.TupleOf) and value.type.cls is tuple:
        return t.constant(len(value.type.items))
    if type(given := t.known(value)) in (str, bytes, tuple, list, dict, set, frozenset):
        return t.constant(len(given))
    return calls.method(cx, value, "__len__", [])


for _sized in (list, tuple):
    _intrinsic(_sized.__len__, "O")(_len)


# Text and arrays


_intrinsic(primitives.utf8, "R")(lambda cx, text: Value(t.BYTES, _of_kind(cx, text, t.TEXT)[:2]))


@_intrinsic(primitives.known_ascii, "O")
def _known_ascii(cx: Lowering, text: Value) -> Value:
    if type(given := t.known(text)) is str:
        return t.constant(given.isascii())
    return _boolean(_of_kind(cx, text, t.TEXT)[2])


@_intrinsic(primitives.text_of, "RR")
def _text_of(cx: Lowering, data: Value, is_ascii: Value) -> Value:
    return Value(t.TEXT, (*_of_kind(cx, data, t.BYTES), *_of_kind(cx, is_ascii, t.BOOL)))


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
        return _float(register if item == "double" else cx.op(f"fpext float {register} to double"))
    extend = "sext" if kind == "i" else "zext"
    return integer(register if item == "i64" else cx.op(f"{extend} {item} {register} to i64"))


def on_array(cx: Lowering, array: Value, name: str, arguments: Sequence[Value]) -> Value:
    assert isinstance(array.type, t.ArrayOf)
    (start, length), dtype = array.registers, array.type.dtype
    if name == "__len__":
        return integer(length)
    if name not in ("__getitem__", "__setitem__"):
        cx.decline(f"{name} on an array")

    def access(place: Value, *stored: Value) -> Value | None:
        index, item = _int(cx, cx.general(place)), item_of(dtype)
        cx.require(cx.op(f"icmp ult i64 {index}, {length}"))
        if not stored:
            return widened(cx, cx.load(item, start, index), dtype)
        word = _of_kind(cx, cx.general(stored[0]), t.FLOAT if item == "double" else t.INT)[0]
        word = word if item in ("i64", "double") else cx.op(f"trunc i64 {word} to {item}")
        cx.store(item, word, start, index)
        return None

    return cx.split_all(arguments, access)


@_intrinsic(primitives.new_array, "OR")
def _new_array(cx: Lowering, kind: Value, length: Value) -> Value:
    dtype = np.dtype(t.known(kind))
    start = cx.allocate(_int(cx, length), dtype.itemsize)
    return Value(t.ArrayOf(dtype.name), (start, length.register))


@_intrinsic(primitives.part, "RRR")
def _part(cx: Lowering, array: Value, start: Value, stop: Value) -> Value:
    first, length = _of_kind(cx, array, t.ArrayOf)
    assert isinstance(array.type, t.ArrayOf)
    low, high = _int(cx, start), _int(cx, stop)
    cx.check_range(low, high, length)
    place = cx.at(first, low, item_of(array.type.dtype))
    return Value(array.type, (place, cx.op(f"sub i64 {high}, {low}")))


def _span(cx: Lowering, array: Value, at: Value, count: str | int) -> str:
    """The address of so many items."""
    return _part(cx, array, at, integer(cx.op(f"add i64 {_int(cx, at)}, {count}"))).register


@_intrinsic(primitives.copy, "RRR")
def _copy(cx: Lowering, target: Value, at: Value, source: Value) -> None:
    start, length = _of_kind(cx, source, target.type)
    assert isinstance(source.type, t.ArrayOf)
    size = cx.op(f"mul i64 {length}, {np.dtype(source.type.dtype).itemsize}")
    cx.copy_bytes(_span(cx, target, at, length), start, size)


def _bytes(cx: Lowering, value: Value) -> Value:
    return Value(t.BYTES, _of_kind(cx, value, t.BYTES))


_intrinsic(primitives.same, "RR")(
    lambda cx, a, b: operators.same_bytes(cx, _bytes(cx, a), _bytes(cx, b))
)
_intrinsic(primitives.compare, "RR")(
    lambda cx, a, b: operators.order_of_bytes(cx, _bytes(cx, a), _bytes(cx, b))
)


def _found(cx: Lowering, data: Value, start: Value, search: Callable[..., str]) -> Value:
    first, size = _part(cx, _bytes(cx, data), start, integer(data.registers[1])).registers
    found = search(f"ptr {first}", f"i64 {size}")
    words = (cx.op(f"ptrtoint ptr {pointer} to i64") for pointer in (found, data.register))
    place, is_missing = cx.op("sub i64 {}, {}".format(*words)), cx.op(f"icmp eq ptr {found}, null")
    return integer(cx.op(f"select i1 {is_missing}, i64 -1, i64 {place}"))


@_intrinsic(primitives.find_byte, "RRR")
def _find_byte(cx: Lowering, data: Value, byte: Value, start: Value) -> Value:
    wanted = "i32 " + cx.op(f"trunc i64 {_int(cx, byte)} to i32")
    return _found(cx, data, start, lambda at, size: cx.outside("ptr", "memchr", at, wanted, size))


@_intrinsic(primitives.find_bytes, "RRR")
def _find_bytes(cx: Lowering, data: Value, wanted: Value, start: Value) -> Value:
    needle = "ptr {}|i64 {}".format(*_of_kind(cx, wanted, t.BYTES)).split("|")
    return _found(cx, data, start, lambda *within: cx.outside("ptr", "memmem", *within, *needle))


@_intrinsic(primitives.word, "RR")
def _word(cx: Lowering, data: Value, at: Value) -> Value:
    return integer(cx.load("i64", _span(cx, _bytes(cx, data), at, 8)))


@_intrinsic(primitives.store_word, "RRR")
def _store_word(cx: Lowering, data: Value, at: Value, value: Value) -> None:
    cx.store("i64", _int(cx, value), _span(cx, _bytes(cx, data), at, 8))


@_intrinsic(primitives.matching, "RRRR")
def _matching(cx: Lowering, data: Value, at: Value, low: Value, high: Value) -> Value:
    lanes = cx.load(chunks.LANES, _span(cx, _bytes(cx, data), at, primitives.MASK_BYTES))
    return integer(chunks.bits(cx, lanes, _int(cx, low), _int(cx, high)))


@_intrinsic(primitives.chunk_at, "RR")
def _chunk_at(cx: Lowering, data: Value, at: Value) -> Value:
    cx.check_range("0", start := _int(cx, at), (size := _bytes(cx, data).registers[1]))
    return chunks.load(cx, cx.at(data.register, start), cx.op(f"sub i64 {size}, {start}"))


def _on_chunk(original: Any, emit: Callable[..., Value]) -> None:
    _intrinsic(original, "R" * original.__code__.co_argcount)(
        lambda cx, chunk, *given: emit(
            cx, *_of_kind(cx, chunk, chunks.CHUNK), *(_int(cx, one) for one in given)
        )
    )


_on_chunk(primitives.among, chunks.among)
_on_chunk(primitives.flipped, chunks.flipped)
_on_chunk(primitives.first_word, chunks.first_word)


@_intrinsic(primitives.store_chunk, "RRR")
def _store_chunk(cx: Lowering, data: Value, at: Value, chunk: Value) -> None:
    target = _span(cx, _bytes(cx, data), at, primitives.MASK_BYTES)
    cx.store(chunks.LANES, _of_kind(cx, chunk, chunks.CHUNK)[0], target)


# Lists and records


def _list(cx: Lowering, value: Value, changes: bool = False) -> Value:
    _of_kind(cx, value, t.ListOf)
    if changes:
        cx.before_change(value)
    return value


_intrinsic(primitives.item_at, "RR")(lambda cx, items, at: cx.item(_list(cx, items), _int(cx, at)))
_intrinsic(primitives.set_item_at, "RRG")(
    lambda cx, items, at, value: cx.set_item(_list(cx, items, True), _int(cx, at), value)
)
_intrinsic(list.append, "RG")(lambda cx, items, value: cx.append(_list(cx, items, True), value))


@_intrinsic(primitives.shorten, "RR")
def _shorten(cx: Lowering, items: Value, length: Value) -> None:
    cx.check_range("0", _int(cx, length), cx.length(_list(cx, items, True)))
    cx.store("i64", length.register, items.register)
    cx.reshapings.update(_origins(items))


def _origins(value: Value) -> list[Hashable]:
    return list(value.type.sites) if isinstance(value.type, t.ListOf) else [value.type]


@_intrinsic(primitives.shape_of, "O")
def _shape_of(cx: Lowering, value: Value) -> Value:
    return t.constant(sum(cx.reshapings[origin] for origin in _origins(value)))


@_intrinsic(primitives.as_list, "O")
def _as_list(cx: Lowering, items: Value) -> Value:
    if t.known(items) is not t.UNKNOWN:
        return cx.container(t.known(items))
    return cx.list_of(cx.site(cx.place_now), items.items())


_intrinsic(primitives.is_record, "G")(lambda cx, value: cx.is_among(value, records.is_record))
_intrinsic(primitives.record_keys, "O")(lambda cx, record: t.constant(tuple(cx.fields(record))))
_intrinsic(primitives.field, "OG")(records.field)
_intrinsic(primitives.has_field, "OG")(records.has_field)
_intrinsic(primitives.set_field, "OOG")(records.set_field)
_intrinsic(primitives.copy_fields, "OO")(records.copy_fields)


@_intrinsic(tables.new_object, "")
def _new_object(cx: Lowering) -> Value:
    lists = (cx.new_list(None).register for _ in annotations.JSON_OBJECT.items)
    return Value(annotations.JSON_OBJECT, tuple(lists))


# Numbers


def _on_ints(original: Any, emit: Callable[..., Value]) -> None:
    takes = "R" * original.__code__.co_argcount
    _intrinsic(original, takes)(lambda cx, *given: emit(cx, *(_int(cx, one) for one in given)))


def _multiply_high(cx: Lowering, *factors: str) -> Value:
    product = cx.op("mul i128 {}, {}".format(*(cx.op(f"zext i64 {f} to i128") for f in factors)))
    return integer(cx.op(f"trunc i128 {cx.op(f'lshr i128 {product}, 64')} to i64"))


def _counting(name: str, *flags: str) -> Callable[..., Value]:
    return lambda cx, a: integer(cx.outside("i64", f"llvm.{name}.i64", f"i64 {a}", *flags))


_intrinsic(primitives.wrapped, "G")(
    lambda cx, v: t.constant(primitives.wrapped(t.known(v))) if type(t.known(v)) is int else v
)
_on_ints(
    primitives.shift_right,
    lambda cx, a, n: integer(cx.op(f"lshr i64 {a}, {cx.op(f'and i64 {n}, 63')}")),
)
_on_ints(primitives.below, lambda cx, a, b: _boolean(cx.op(f"icmp ult i64 {a}, {b}")))
_on_ints(primitives.multiply_high, _multiply_high)
_on_ints(primitives.checked_add, lambda cx, a, b: numbers.checked(cx, "add", a, b))
_on_ints(primitives.checked_multiply, lambda cx, a, b: numbers.checked(cx, "mul", a, b))
_on_ints(primitives.trailing_zeros, _counting("cttz", "i1 false"))
_on_ints(primitives.leading_zeros, _counting("ctlz", "i1 false"))
_on_ints(primitives.count_ones, _counting("ctpop"))
_on_ints(primitives.to_float, lambda cx, a: _float(cx.op(f"sitofp i64 {a} to double")))
_on_ints(primitives.float_from_bits, lambda cx, a: _float(cx.op(f"bitcast i64 {a} to double")))


@_intrinsic(primitives.float_bits, "R")
def _float_bits(cx: Lowering, value: Value) -> Value:
    return integer(cx.op(f"bitcast double {_of_kind(cx, value, t.FLOAT)[0]} to i64"))


@_intrinsic(primitives.truncated, "R")
def _truncated(cx: Lowering, value: Value) -> Value:
    (number,) = _of_kind(cx, value, t.FLOAT)
    cx.require(cx.op(f"fcmp oge double {number}, -9223372036854775808.0"))
    cx.require(cx.op(f"fcmp olt double {number}, 9223372036854775808.0"))
    return integer(cx.op(f"fptosi double {number} to i64"))


@_intrinsic(primitives.c_math, "O*")
def _c_math(cx: Lowering, name: Value, *arguments: Value) -> Value:
    given = [f"double {_of_kind(cx, one, t.FLOAT)[0]}" for one in arguments]
    if (called := t.known(name)) in ("floor", "ceil", "trunc", "rint", "fabs", "sqrt", "copysign"):
        return _float(cx.outside("double", f"llvm.{called}.f64", *given))
    # LLVM would rewrite some, such as pow(x, 0.5), in ways that may round differently.
    result = cx.outside("double", called, *given)
    cx.block.lines[-1] += " nobuiltin"
    return _float(result)


@_intrinsic(primitives.float_text, "ROR")
def _float_text(cx: Lowering, value: Value, code: Value, precision: Value) -> Value:
    is_repr, digits = t.known(code) == "r", _int(cx, precision)
    cx.check_range("0", digits, str(_MOST_NUMBER_BYTES))
    start = cx.allocate(2 * _MOST_NUMBER_BYTES)
    digits = "0" if is_repr else cx.op(f"trunc i64 {digits} to i32")
    number, letter = _of_kind(cx, value, t.FLOAT)[0], ord(t.known(code))
    arguments = (
        f"double {number}",
        f"i8 {letter}",
        f"i32 {digits}",
        f"i32 {2 * is_repr}",
        "ptr null",
    )
    made = cx.outside("ptr", "PyOS_double_to_string", *arguments)
    cx.require(cx.op(f"icmp ne ptr {made}, null"))
    size = cx.outside("i64", "strlen", f"ptr {made}")
    cx.copy_bytes(start, made, size)
    cx.outside("void", "PyMem_Free", f"ptr {made}")
    return Value(t.TEXT, (start, size, "true"))


@_intrinsic(primitives.parsed_float, "R")
def _parsed_float(cx: Lowering, digits: Value) -> Value:
    start, size = _of_kind(cx, digits, t.BYTES)
    ended, stop = cx.allocate(cx.op(f"add i64 {size}, 1")), cx.op("alloca ptr", cx.entry)
    cx.require(cx.op(f"icmp ne i64 {size}, 0"))
    cx.copy_bytes(ended, start, size)
    cx.store("i8", 0, ended, size)
    number = cx.outside(
        "double", "PyOS_string_to_double", f"ptr {ended}", f"ptr {stop}", "ptr null"
    )
    cx.outside("void", "PyErr_Clear")
    cx.require(cx.op(f"icmp eq ptr {cx.load('ptr', stop)}, {cx.at(ended, size)}"))
    return _float(number)
