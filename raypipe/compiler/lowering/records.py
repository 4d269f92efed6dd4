"""Dicts whose keys are known while compiling, such as rows. Their values stay in registers."""

from collections.abc import Callable

from raypipe.compiler import types as t
from raypipe.compiler.flow import Label, among
from raypipe.compiler.lowering import calls, objects, operators
from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.runtime import tables
from raypipe.compiler.types import Value


def is_record(of: t.Type) -> bool:
    return isinstance(of, t.Handle | t.RecordOf)


def new_dict(cx: Lowering) -> Value:
    """A record, unless an earlier attempt found that its keys are data."""
    site = cx.site(cx.place_now)
    if cx.knows("is a table", t.Handle(site)):
        return calls.runtime(cx, tables.new_dict)
    return cx.new_record(site, {})


def set_item(cx: Lowering, holder: Value, key: Value, value: Value) -> None:
    if is_record(holder.type):
        set_field(cx, holder, key, value)
    else:
        calls.method(cx, holder, "__setitem__", [key, value])


def unpack_into(cx: Lowering, target: Value, source: Value) -> None:
    def of_one_type(one: Value) -> None:
        if t.python_type(one.type) is not dict:
            cx.decline()
        calls.method(cx, target, "update", [one])

    cx.split(source, of_one_type)


def can_lend_dicts(cx: Lowering, items: Value) -> bool:
    """Whether this is a column's list of dicts, to which a loop is the only way."""
    if not (isinstance(items.type, t.ListOf) and cx.knows("changes a dict in a list")):
        return False
    site, *others = items.type.sites
    if others or site not in cx.as_loaded or cx.knows("is shared", site):
        return False
    return not cx.innermost_loop and any(map(is_record, t.members(cx.as_loaded[site])))


def lend_dicts(cx: Lowering, items: Value, take: Callable[[Value], object]) -> None:
    """Loop over such a list. Each change to one of its dicts is written back at once."""
    assert isinstance(items.type, t.ListOf)
    (site,), lent = items.type.sites, list[t.Type]()
    item_type = cx.as_loaded.pop(site)

    def changeable(index: str, item: Value) -> Value:
        if is_record(item.type):
            item = cx.new_record(cx.site((site, "a dict")), item.fields())
            cx.homes[item.type] = items, index
            lent.append(item.type)
        return item

    def turn(index: str) -> None:
        item = cx.read_cell(cx.cell(items, index), item_type)
        take(cx.split(item, lambda one: changeable(index, one)))

    try:
        cx.count((site, "lending"), "0", cx.length(items), turn)
    finally:
        # Any other reading of the list so far has made copies, which would miss the changes.
        if site in cx.sites_read | cx.changed_lists and not cx.must_repeat:
            cx.learn("is shared", site)
        for handle in lent:
            cx.note_copy(handle)


def as_keywords(cx: Lowering, value: Value) -> Keywords:
    fields = (
        {n: loaded(cx, v) for n, v in cx.fields(value).items()} if is_record(value.type) else None
    )
    if fields is None or any(t.ABSENT in t.members(one.type) for one in fields.values()):
        cx.decline("`**` on a dict whose keys are not known")
    return fields


def loaded(cx: Lowering, value: Value) -> Value:
    if not any(isinstance(member, t.Unread) for member in t.members(value.type)):
        return value
    return cx.split(
        value, lambda one: cx.read_column(one.type.name) if isinstance(one.type, t.Unread) else one
    )


def _showing_absence(cx: Lowering, value: Value) -> Value:
    is_hidden = any(getattr(member, "may_be_absent", False) for member in t.members(value.type))
    return loaded(cx, value) if is_hidden else value


def has_field(cx: Lowering, record: Value, key: Value) -> Value:
    value = _showing_absence(cx, cx.fields(record).get(t.known(key), t.NOT_SET))
    return cx.is_among(value, lambda member: member is not t.ABSENT)


def field(cx: Lowering, record: Value, key: Value) -> Value:
    def by_key(one: Value) -> Value:
        fields, end = cx.fields(record), Label()
        if t.python_type(one.type) not in t.SCALARS:
            cx.decline()
        if one.type is not t.TEXT:
            return loaded(cx, fields.get(t.known(one), t.NOT_SET))
        for name, value in fields.items():
            yes, no = Label(), Label()
            cx.fork(operators.same_bytes(cx, one, cx.general(t.constant(name))), yes, no)
            cx.run(yes, lambda value=value: loaded(cx, value), end)  # type: ignore[misc]
            cx.place(no)
        cx.run(None, lambda: t.NOT_SET, end)
        return cx.place(end)

    return cx.split(objects.plain(cx, key), by_key)


def set_field(cx: Lowering, record: Value, key: Value, value: Value) -> None:
    cx.before_change(record)
    name, fields = t.known(key), cx.fields(record)
    if type(name) is not str or t.general(key.type) is not t.TEXT:
        cx.learn("is a table", record.type)
        cx.decline("a key that is not constant text, in a dict that came with the row")
    old = t.members(fields.get(name, t.NOT_SET).type)
    may_be_new = any(one is t.ABSENT or getattr(one, "may_be_absent", False) for one in old)
    cx.reshapings[record.type] += may_be_new or value.type is t.ABSENT
    if value.type is t.ABSENT:
        fields.pop(name, None)
    else:
        if name in fields and name != next(reversed(fields)):
            # Where the dict lacks it, it would come last, and a record has one order.
            cx.present(_showing_absence(cx, fields[name]), cx.decline)
        fields[name] = cx.narrow(value)
    cx.set_fields(record, fields)


def copy_fields(cx: Lowering, target: Value, source: Value) -> None:
    cx.before_change(target)
    fields = cx.fields(target)
    if fields.keys().isdisjoint(added := cx.fields(source)):
        cx.reshapings[target.type] += 1
        cx.set_fields(target, fields | added)
        return
    for name, value in added.items():
        value = _showing_absence(cx, value)
        items = value.items() if isinstance(value.type, t.OneOf) else [value]
        present = among(value, [item for item in items if item.type is not t.ABSENT])
        cx.either(
            cx.is_among(value, lambda member: member is t.ABSENT),
            lambda: None,
            lambda name=name, present=present: set_field(cx, target, t.constant(name), present),  # type: ignore[misc]
        )
