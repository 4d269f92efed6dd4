"""The runtime's separate functions: lowered and compiled once in a process, and then called.

Each gives a status and then its result's registers. The status is 0, or 1 if it declines, or the
number of the exception that it raises.
"""

import functools
import inspect
import itertools
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import FunctionType

from raypipe.compiler import annotations, ir, jit
from raypipe.compiler import types as t
from raypipe.compiler.captured import Constants
from raypipe.compiler.flow import Label
from raypipe.compiler.lowering import calls, context, objects
from raypipe.compiler.lowering.context import Keywords, Lowering
from raypipe.compiler.runtime.declaring import GENERATED_MODULE
from raypipe.compiler.types import Value

_DECLINED = 1
_errors: list[type] = []  # the first has the status 2
_numbers = itertools.count()


@dataclass(eq=False)
class _Separate:
    name: str
    module: ir.Module | None = None  # until it is compiled for good
    raises: list[type] = field(default_factory=list)
    code: jit.Code | None = None


_functions: dict[FunctionType, _Separate] = {}
_by_name: dict[str, tuple[FunctionType, _Separate]] = {}


def _signature(cx: Lowering, fn: FunctionType, site: Hashable) -> dict[str, t.Type]:
    """The types of its parameters, and of "return"."""
    lists: dict[Hashable, t.Type] = {}
    types = {
        name: annotations.declared(annotation, (site, name), lists)
        for name, annotation in inspect.get_annotations(fn).items()
    }
    for list_site, item in lists.items():
        cx.widen(t.ListOf(frozenset([list_site])), item)
    return types


def _result(of: t.Type) -> str:
    return "{" + ", ".join(["i64", *of.parts]) + "}"


def conformed(cx: Lowering, value: Value, to: t.Type) -> Value:
    """The value as this declared type. The row is declined where it is something else."""

    def of_one_type(one: Value) -> Value:
        if one.type is t.OBJECT:
            return conformed(cx, objects.plain(cx, one), to)
        one = cx.held(one) if type(t.known(one)) in (list, dict) else one
        member = next((m for m in t.members(to) if m.kind == one.type.kind), None)
        if member is None:
            cx.decline(None if one.type is t.NONE else f"{calls.described(one.type)} here")
        if isinstance(member, t.TupleOf):
            items = zip(cx.general(one).items(), member.items)
            one = t.tuple_of([conformed(cx, *pair) for pair in items], member.cls)
        elif isinstance(member, t.ListOf) and one.type != member:
            _check_items(cx, one, member)
        return Value(to, cx.converted(one, to))

    return value if value.type == to else cx.split(value, of_one_type)


def _check_items(cx: Lowering, items: Value, to: t.ListOf) -> None:
    assert isinstance(items.type, t.ListOf)
    allowed, given = cx.item_type(to), cx.item_type(items.type)
    if t.OBJECT in t.members(given):
        cx.decline("a list of a library's objects")
    if t.join(allowed, given) != allowed:

        def check(index: str) -> None:
            conformed(cx, cx.item(items, index), allowed)

        cx.count(cx.place_now, "0", cx.length(items), check)
    cx.widen(items.type, allowed)  # the function may add some


def call(cx: Lowering, fn: FunctionType, values: Keywords) -> Value:
    separate, types = lowered(fn), _signature(cx, fn, cx.site(cx.place_now))
    result = types.pop("return")
    given = [conformed(cx, values[name], of) for name, of in types.items()]
    # The function was compiled for JSON alone, at any depth.
    if any(map(annotations.holds_json, types.values())):
        for site, item in annotations.JSON_ITEMS.items():
            if cx.item_type(t.ListOf(frozenset([site]))) != item:
                cx.decline(
                    "loaded JSON that has been given a list, a dict or a key of another kind"
                )
    arguments = [word for one in given for word in ir.typed(one.type.parts, one.registers)]
    whole = cx.outside(_result(result), separate.name, "ptr %row", *arguments)
    status, *registers = (
        cx.op(f"extractvalue {_result(result)} {whole}, {at}")
        for at in range(len(result.parts) + 1)
    )
    for error in separate.raises:
        if cx.handler_of(error) is not None:
            cx.fail_unless(cx.op(f"icmp ne i64 {status}, {_status_of(error)}"), error)
    cx.require(cx.op(f"icmp eq i64 {status}, 0"))
    return Value(result, tuple(registers))


def _status_of(error: type) -> int:
    if error not in _errors:
        _errors.append(error)
    return _errors.index(error) + 2


def lowered(fn: FunctionType) -> _Separate:
    if fn not in _functions:
        separate = _functions[fn] = _Separate(f"raypipe_{fn.__name__}_{next(_numbers)}")
        _by_name[separate.name] = fn, separate
        try:
            cx = context.lowered(Constants(), functools.partial(_define, fn, separate))
            assert cx is not None, f"the types in {fn.__name__} do not settle"
        except BaseException:
            del _functions[fn]
            raise
        separate.module = cx.module
    return _functions[fn]


def _define(fn: FunctionType, separate: _Separate, cx: Lowering) -> None:
    types = _signature(cx, fn, "declared")
    result = types.pop("return")
    values = {n: Value(of, tuple(cx.new_register() for _ in of.parts)) for n, of in types.items()}
    cx.escapes, end = {}, Label()

    def leave(status: int, value: Value | None = None) -> None:
        whole = "undef"
        words = [f"i64 {status}", *ir.typed(result.parts, value.registers if value else ())]
        for at, word in enumerate(words):
            whole = cx.op(f"insertvalue {_result(result)} {whole}, {word}, {at}")
        cx.do(f"ret {_result(result)} {whole}")

    cx.run(None, lambda: conformed(cx, calls.inline(cx, fn, values), result), end)
    if end:
        leave(0, cx.place(end))
    raises = [error for error, label in cx.escapes.items() if label]
    # If it calls itself, those calls have yet to pass on what it raises.
    cx.must_repeat |= separate.name in cx.module.declarations and len(raises) > len(separate.raises)
    separate.raises = raises
    for error, label in cx.escapes.items():
        for path, _ in label:
            cx.resume(path)
            leave(_status_of(error))
    for block in cx.declines.values():
        cx.block = block
        leave(_DECLINED)
    parameters = [
        word for one in values.values() for word in ir.typed(one.type.parts, one.registers)
    ]
    signature = (
        f"{_result(result)} @{separate.name}({', '.join(['ptr noalias %row', *parameters])})"
    )
    cx.module.definitions[separate.name] = cx.define(signature)


def compiled(module: ir.Module) -> jit.Code:
    """The module's code, after that of the separate functions which it is the first to need.

    Generated functions are compiled with the module, and so are freed with it.
    """
    lasting, waiting, seen = ir.Module(), list(module.declarations), set[str]()
    added: list[_Separate] = []
    while waiting:
        name = waiting.pop()
        if name in _by_name and name not in seen:
            seen.add(name)
            fn, separate = _by_name[name]
            if separate.module is not None:
                is_generated = fn.__module__ == GENERATED_MODULE
                (module if is_generated else lasting).include(separate.module)
                waiting += separate.module.declarations
                added += [] if is_generated else [separate]
    if added:
        code = jit.Code(lasting)
        for separate in added:
            code.export(separate.name)
            separate.module, separate.code = None, code
    return jit.Code(module)
