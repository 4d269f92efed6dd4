"""Lists and records."""

from collections.abc import Hashable

from raypipe.compiler import annotations
from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    records,
)
from raypipe.compiler.lowering.context import Lowering
from raypipe.compiler.lowering.intrinsics import (
    int_of,
    intrinsic,
    of_kind,
)
from raypipe.compiler.runtime import primitives, tables
from raypipe.compiler.types import Value


def _list(cx: Lowering, value: Value, changes: bool = False) -> Value:
    of_kind(cx, value, t.ListOf)
    if changes:
        cx.before_change(value)
    return value


intrinsic(primitives.item_at, "RR")(lambda cx, items, at: cx.item(_list(cx, items), int_of(cx, at)))
intrinsic(primitives.set_item_at, "RRG")(
    lambda cx, items, at, value: cx.set_item(_list(cx, items, True), int_of(cx, at), value)
)
intrinsic(list.append, "RG")(lambda cx, items, value: cx.append(_list(cx, items, True), value))


@intrinsic(primitives.shorten, "RR")
def _shorten(cx: Lowering, items: Value, length: Value) -> None:
    cx.check_range("0", int_of(cx, length), cx.length(_list(cx, items, True)))
    cx.store("i64", length.register, items.register)
    cx.reshapings.update(_origins(items))


def _origins(value: Value) -> list[Hashable]:
    return list(value.type.sites) if isinstance(value.type, t.ListOf) else [value.type]


@intrinsic(primitives.shape_of, "O")
def _shape_of(cx: Lowering, value: Value) -> Value:
    return t.constant(sum(cx.reshapings[origin] for origin in _origins(value)))


@intrinsic(primitives.as_list, "O")
def _as_list(cx: Lowering, items: Value) -> Value:
    if t.known(items) is not t.UNKNOWN:
        return cx.container(t.known(items))
    return cx.list_of(cx.site(cx.place_now), items.items())


intrinsic(primitives.is_record, "G")(lambda cx, value: cx.is_among(value, records.is_record))
intrinsic(primitives.record_keys, "O")(lambda cx, record: t.constant(tuple(cx.fields(record))))
intrinsic(primitives.field, "OG")(records.field)
intrinsic(primitives.has_field, "OG")(records.has_field)
intrinsic(primitives.set_field, "OOG")(records.set_field)
intrinsic(primitives.copy_fields, "OO")(records.copy_fields)


@intrinsic(tables.new_object, "")
def _new_object(cx: Lowering) -> Value:
    lists = (cx.new_list(None).register for _ in annotations.JSON_OBJECT.items)
    return Value(annotations.JSON_OBJECT, tuple(lists))
