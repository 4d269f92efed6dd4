"""Python's own objects in compiled code, for pure calls that the runtime has nothing for.

All that is done with such an object is a call of some Python function. Each object is kept alive in
a list until its row is done.
"""

import datetime
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from raypipe.compiler import ir, purity
from raypipe.compiler import types as t
from raypipe.compiler.flow import Label
from raypipe.compiler.lowering import calls, records
from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.runtime import dates, sequences
from raypipe.compiler.runtime.text.encoding import Encoded
from raypipe.compiler.types import OBJECT, Value

ALIVE: list[Any] = []
MISUSE = "this use of a library's object"
INTERRUPTED = "full"  # the kernel's last block. Python then raises the error that is set

_STEPS_A_CALL = 40
_TYPE_OFFSET = object.__basicsize__ - 8
_RESULT_TYPES = {str: t.TEXT, format: t.TEXT, repr: t.TEXT, bool: t.BOOL, isinstance: t.BOOL}
_RESULT_TYPES |= {len: t.INT, float: t.FLOAT, operator.contains: t.BOOL}
_KEEPING_METHODS = {"append", "extend", "insert", "add", "setdefault"}
_CHANGING_METHODS = {"pop", "popitem", "remove", "clear", "sort", "reverse", "update"}
_ANY_COPY = "a copy that a library may hold"


def _time(micros: int, offset: int | None, is_named: bool) -> datetime.datetime:
    zone = None if offset is None else datetime.timezone(datetime.timedelta(0, offset))
    naive = dates.EPOCH + datetime.timedelta(0, 0, micros)
    return naive.replace(tzinfo=dates.named_utc() if is_named else zone)


_MAKERS: dict[Any, Callable[..., Any]] = {
    tuple: lambda *items: items,
    sequences.Slice: slice,
    Encoded: str.encode,
    dates.Date: lambda days: datetime.date.fromordinal(days + dates.EPOCH_ORDINAL),
    dates.TimeDelta: lambda micros: datetime.timedelta(0, 0, micros),
    dates.DateTime: _time,
}


def has_object(*values: Value) -> bool:
    return any(OBJECT in t.members(value.type) for value in values)


def would_meet_object(cx: Lowering, fn: Any, arguments: Sequence[Value]) -> bool:
    """Inside a list, tuple or dict. Each argument must be one that `can_be_given`."""
    parts = (part for one in arguments for part in _parts(cx, one.type))
    return fn not in (len, bool) and any(part is OBJECT for part in parts)


def _parts(cx: Lowering, of: t.Type) -> Iterator[t.Type]:
    for part in t.inside(of):
        yield part
        if isinstance(part, t.ListOf):
            yield from _parts(cx, cx.item_type(part))
        elif isinstance(part, t.Handle):
            yield from _parts(cx, cx.variables[part].type)


def can_be_given(cx: Lowering, value: Value, depth: int = 0) -> bool:
    """Whether Python can be handed this, or a copy that would serve as well."""

    def is_plain(of: t.Type) -> bool:
        if isinstance(of, t.Fixed):
            return purity.is_immutable(of.value) or type(of.value) in (list, dict, set)
        if isinstance(of, t.ListOf):
            return depth < 2 and can_be_given(cx, Value(cx.item_type(of)), depth + 1)
        if isinstance(of, t.Handle):
            return depth < 2 and all(
                can_be_given(cx, f, depth + 1) for f in cx.fields(Value(of)).values()
            )
        if isinstance(of, t.TupleOf):
            return of.cls in _MAKERS
        return of in (OBJECT, *t.SCALARS.values()) or isinstance(
            of, t.OneOf | t.RecordOf | t.Unread
        )

    return cx.escapes is None and all(map(is_plain, t.inside(value.type)))


def _address(cx: Lowering, value: Any) -> str:
    cx.module.kept.append(value)
    return ir.pointer_literal(id(value))


def _checked(cx: Lowering, made: str) -> str:
    """A new reference, or null with an error set."""

    def raised() -> None:
        def matches(kinds: Any) -> Value:
            found = cx.outside("i32", "PyErr_ExceptionMatches", f"ptr {_address(cx, kinds)}")
            return Value(t.BOOL, (cx.op(f"icmp ne i32 {found}, 0"),))

        def leave(label: Label | None) -> None:
            cx.outside("void", "PyErr_Clear")
            cx.decline() if label is None else cx.jump(label)

        cx.require(matches(Exception).register, INTERRUPTED)
        for kinds, label in cx.handlers:
            cx.either(matches(kinds), functools.partial(leave, label), lambda: None)
        leave(None)

    cx.either(Value(t.BOOL, (cx.op(f"icmp eq ptr {made}, null"),)), raised, lambda: None)
    cx.outside("i32", "PyList_Append", f"ptr {_address(cx, ALIVE)}", f"ptr {made}")
    cx.outside("void", "Py_DecRef", f"ptr {made}")
    cx.calls_python = True
    return made


def forget_row(cx: Lowering) -> None:
    arguments = f"ptr {_address(cx, ALIVE)}", "i64 0", f"i64 {2**62}", "ptr null"
    cx.outside("i32", "PyList_SetSlice", *arguments)


def _invoked(cx: Lowering, fn: str, arguments: Sequence[str], names: tuple[str, ...] = ()) -> str:
    vector = cx.op(f"alloca ptr, i64 {len(arguments) + 1}", cx.entry)
    for at, argument in enumerate(arguments):
        cx.store("ptr", argument, vector, at)
    cx.spend(str(_STEPS_A_CALL))
    given = f"ptr {fn}", f"ptr {vector}", f"i64 {len(arguments) - len(names)}"
    named = _address(cx, names) if names else "null"
    return _checked(cx, cx.outside("ptr", "PyObject_Vectorcall", *given, f"ptr {named}"))


def boxed(cx: Lowering, value: Value) -> str:
    return cx.split(
        records.loaded(cx, value), lambda one: Value(OBJECT, (_boxed(cx, one),))
    ).register


def _boxed(cx: Lowering, value: Value) -> str:
    of, first = value.type, value.registers[:1]
    if (given := t.known(value)) is not t.UNKNOWN:
        return _address(cx, given)
    if of is OBJECT:
        return value.register
    if of is t.BOOL:
        return cx.op(f"select i1 {first[0]}, ptr {_address(cx, True)}, ptr {_address(cx, False)}")
    if of is t.TEXT:
        data = ir.typed(of.parts[:2], value.registers)
        return _checked(cx, cx.outside("ptr", "PyUnicode_FromStringAndSize", *data))
    if of in (t.INT, t.FLOAT):
        maker = "PyLong_FromLongLong" if of is t.INT else "PyFloat_FromDouble"
        return _checked(cx, cx.outside("ptr", maker, *ir.typed(of.parts, first)))
    if isinstance(of, t.ListOf):
        made = _invoked(cx, _address(cx, list), [])

        def add(index: str) -> None:
            cx.outside(
                "i32", "PyList_Append", f"ptr {made}", f"ptr {boxed(cx, cx.item(value, index))}"
            )

        cx.count(cx.place_now, "0", cx.length(value), add)
        return made
    if records.is_record(of):
        fields = {name: cx.present(one, cx.decline) for name, one in cx.fields(value).items()}
        return _invoked(
            cx, _address(cx, dict), [boxed(cx, one) for one in fields.values()], tuple(fields)
        )
    if not isinstance(of, t.TupleOf):
        cx.decline()
    return _invoked(cx, _address(cx, _MAKERS[of.cls]), [boxed(cx, one) for one in value.items()])


def call(
    cx: Lowering, fn: Any, arguments: Sequence[Value], keywords: Keywords | None = None
) -> Value:
    """`fn` is a Python function, or a value that is one."""
    if cx.constants.has_timeout:
        cx.decline("a call of a library, which a `timeout` could not end")
    given = [*arguments, *(keywords or {}).values()]
    if unfit := [one for one in given if not can_be_given(cx, one)]:
        whole = unfit[0]

        def again(one: Value) -> Value:
            if one.type == whole.type:
                cx.decline(f"giving {calls.described(one.type)} to a library")
            named = {key: one if v is whole else v for key, v in (keywords or {}).items()}
            return call(cx, fn, [one if v is whole else v for v in arguments], named)

        return cx.split(whole, again)
    callee = fn.register if isinstance(fn, Value) else _address(cx, fn)
    made = _invoked(cx, callee, [boxed(cx, one) for one in given], tuple(keywords or ()))
    if not isinstance(fn, Value) and fn in _RESULT_TYPES:
        return plain(cx, Value(OBJECT, (made,)), [_RESULT_TYPES[fn]])
    if not isinstance(fn, Value) and purity.gives_text(fn):
        return plain(cx, Value(OBJECT, (made,)), [t.TEXT])
    if isinstance(fn, Value) or purity.may_keep_arguments(fn):
        for one in given:
            _note_copies(cx, one.type)
    is_none = Value(t.BOOL, (cx.op(f"icmp eq ptr {made}, {_address(cx, None)}"),))
    return cx.either(is_none, lambda: None, lambda: Value(OBJECT, (made,)))


def _note_copies(cx: Lowering, of: t.Type) -> None:
    for part in _parts(cx, of):
        if isinstance(part, t.ListOf | t.Handle):
            for original in (*getattr(part, "sites", [part]), _ANY_COPY):
                cx.note_copy(original)


def attribute(cx: Lowering, holder: Value, name: str) -> Value:
    # What a list is given, it keeps, and that would be only a copy.
    may_change_a_copy = name in _CHANGING_METHODS and cx.is_copied(_ANY_COPY)
    if not purity.is_pure_name(name) or name in _KEEPING_METHODS or may_change_a_copy:
        cx.decline(f".{name} of a library's object")
    return call(cx, getattr, [holder, t.constant(name)])


def special(cx: Lowering, holder: Value, name: str, arguments: Sequence[Value]) -> Value:
    if name == "__iter__":
        return calls.runtime(cx, sequences.each_of_object, call(cx, iter, [holder]))
    if name not in ("__getitem__", "__contains__", "__len__", "__neg__", "__pos__"):
        cx.decline("a change to a library's object")
    return call(cx, len if name == "__len__" else getattr(operator, name), [holder, *arguments])


def following(cx: Lowering, items: Value) -> Value:
    """An iterator's next item, or ABSENT."""
    end = _address(cx, ALIVE)
    made = _invoked(cx, _address(cx, next), [items.register, end])

    def is_(other: str) -> Value:
        return Value(t.BOOL, (cx.op(f"icmp eq ptr {made}, {other}"),))

    def present() -> Value:
        return cx.either(is_(_address(cx, None)), lambda: None, lambda: Value(OBJECT, (made,)))

    return cx.either(is_(end), lambda: t.NOT_SET, present)


def plain(
    cx: Lowering, value: Value, kinds: Sequence[t.Type] = (t.TEXT, t.INT, t.FLOAT, t.BOOL)
) -> Value:
    """An object as the text or number that it is. If it is none of these, the row is declined."""

    def unboxed(one: Value) -> Value:
        if one.type is not OBJECT:
            return one
        cls, end = cx.load("ptr", cx.at(one.register, _TYPE_OFFSET)), Label()
        for kind in kinds:
            yes, no = Label(), Label()
            is_it = cx.op(f"icmp eq ptr {cls}, {_address(cx, t.python_type(kind))}")
            cx.fork(Value(t.BOOL, (is_it,)), yes, no)
            cx.run(yes, functools.partial(_unboxed, cx, one.register, kind), end)
            cx.place(no)
        cx.run(None, lambda: cx.decline(MISUSE), end)
        return cx.place(end)

    return cx.split(value, unboxed) if has_object(value) else value


def _unboxed(cx: Lowering, given: str, kind: t.Type) -> Value:
    if kind is t.BOOL:
        return Value(kind, (cx.op(f"icmp eq ptr {given}, {_address(cx, True)}"),))
    if kind is t.FLOAT:
        return Value(kind, (cx.outside("double", "PyFloat_AsDouble", f"ptr {given}"),))
    word = cx.op("alloca i64", cx.entry)
    if kind is t.INT:
        number = cx.outside("i64", "PyLong_AsLongLongAndOverflow", f"ptr {given}", f"ptr {word}")
        cx.require(cx.op(f"icmp eq i32 {cx.load('i32', word)}, 0"))
        return Value(kind, (number,))
    start = cx.outside("ptr", "PyUnicode_AsUTF8AndSize", f"ptr {given}", f"ptr {word}")
    cx.outside("void", "PyErr_Clear")  # as for a lone surrogate
    cx.require(cx.op(f"icmp ne ptr {start}, null"))
    size, length = cx.load("i64", word), cx.outside("i64", "PyUnicode_GetLength", f"ptr {given}")
    return Value(kind, (start, size, cx.op(f"icmp eq i64 {size}, {length}")))
