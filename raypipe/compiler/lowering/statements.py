"""Statements, and taking the items of anything that can be iterated."""

import ast
import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from raypipe.compiler import sources
from raypipe.compiler import types as t
from raypipe.compiler.flow import Label, PathEnded
from raypipe.compiler.lowering import calls, expressions, matching, names, operators, records
from raypipe.compiler.lowering.context import Generator, Handler, Lowering
from raypipe.compiler.runtime import primitives, sequences
from raypipe.compiler.types import Value

_CONTAINERS = tuple, list, set, frozenset, dict
_MOST_UNROLLED = 16


def run(cx: Lowering, body: Sequence[ast.stmt]) -> None:
    for node in body:
        expressions.arrive(cx, node)
        if (lower := _STATEMENTS.get(type(node))) is None:
            cx.decline(f"a `{type(node).__name__.lower()}` statement")
        lower(cx, node)


def assign(cx: Lowering, target: ast.expr, value: Value) -> None:
    match target:
        case ast.Name():
            names.assign(cx, target.id, value)
        case ast.Subscript():
            holder, key = expressions.each(cx, [target.value, target.slice])
            calls.method(cx, holder, "__setitem__", [key, value])
        case ast.Tuple() | ast.List():
            stars = [isinstance(one, ast.Starred) for one in target.elts]
            star = stars.index(True) if any(stars) else None
            items = cx.split(value, lambda one: unpacked(cx, one, len(stars), star))
            for one, item in zip(target.elts, items.items()):
                assign(cx, one.value if isinstance(one, ast.Starred) else one, item)
        case _:
            cx.decline("setting an attribute")


def unpacked(cx: Lowering, value: Value, count: int, star: int | None) -> Value:
    if isinstance(value.type, t.TupleOf) and star is None and _is_seen_as_tuple(cx, value.type):
        return value if len(value.type.items) == count else cx.fail(ValueError)
    if value.type is t.OBJECT:
        value = calls.method(cx, value, "__iter__", [])
    items = calls.runtime(cx, sequences.to_unpack, value, *map(t.constant, (count, star)))
    places = range(count) if star is None else [*range(star), *range(star - count + 1, 0)]
    taken = [calls.method(cx, items, "__getitem__", [t.constant(place)]) for place in places]
    if star is not None:
        between = map(t.constant, (star, count - star - 1))
        taken.insert(star, calls.runtime(cx, sequences.without_ends, items, *between))
    return t.tuple_of(taken)


def _is_seen_as_tuple(cx: Lowering, of: t.TupleOf) -> bool:
    if made := t.instance_of(of):
        return getattr(made.cls, "__iter__", None) is tuple.__iter__
    return of.cls is tuple or (
        bool(cx.frame) and cx.frame.is_runtime and t.python_type(of) is of.cls
    )


def _assign(cx: Lowering, node: ast.Assign | ast.AnnAssign) -> None:
    if node.value is not None:
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        is_listing = isinstance(node.value, ast.List) and all(
            type(getattr(item, "value", None)) is str for item in node.value.elts
        )
        keeps_constants = is_listing and all(_is_only_looped_over(cx, one) for one in targets)
        value = (expressions.iterable if keeps_constants else expressions.lower)(cx, node.value)
        for target in targets:
            assign(cx, target, value)


def _is_only_looped_over(cx: Lowering, target: ast.expr) -> bool:
    is_own = (
        isinstance(target, ast.Name) and target.id in cx.frame.names and not cx.frame.is_runtime
    )
    return is_own and sources.is_only_looped_over(ast.unparse(target), cx.frame.callers[-1])


def _augment(cx: Lowering, node: ast.AugAssign) -> None:
    def changed(old: Value) -> Value:
        return operators.binary(cx, node.op, old, expressions.lower(cx, node.value), in_place=True)

    if isinstance(node.target, ast.Subscript):
        holder, key = expressions.each(cx, [node.target.value, node.target.slice])
        new = changed(calls.method(cx, holder, "__getitem__", [key]))
        calls.method(cx, holder, "__setitem__", [key, new])
    else:
        assign(cx, node.target, changed(expressions.lower(cx, node.target)))


def _delete(cx: Lowering, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Subscript):
            cx.decline("`del` of a variable or attribute")
        holder, key = expressions.each(cx, [target.value, target.slice])
        calls.method(cx, holder, "__delitem__", [key])


def _if(cx: Lowering, node: ast.If) -> None:
    expressions.choose(cx, node.test, lambda: run(cx, node.body), lambda: run(cx, node.orelse))


def _turn(cx: Lowering, node: ast.For | ast.While, broken: Label) -> None:
    continued = Label()
    cx.frame.loops.append((broken, continued))
    cx.run(None, lambda: run(cx, node.body), continued)
    cx.frame.loops.pop()
    cx.place(continued)


def _while(cx: Lowering, node: ast.While) -> None:
    broken, finished = Label(), Label()

    def turn() -> None:
        more = Label()
        expressions.test(cx, node.test, more, finished)
        cx.place(more)
        if not cx.frame.is_runtime:
            cx.spend("1")
        _turn(cx, node, broken)

    with contextlib.suppress(PathEnded), cx.changing(cx.keys_of(sources.assigned_in(node))):
        cx.loop(cx.place_now, turn)
    cx.run(finished, lambda: run(cx, node.orelse), broken)
    cx.place(broken)


def _for(cx: Lowering, node: ast.For) -> None:
    broken = Label()

    def turn(item: Value) -> None:
        assign(cx, node.target, item)
        _turn(cx, node, broken)

    def whole() -> None:
        items = expressions.iterable(cx, node.iter)
        with cx.changing(cx.keys_of(sources.assigned_in(node))):
            iterate(cx, items, turn)
        run(cx, node.orelse)

    cx.run(None, whole, broken)
    cx.place(broken)


def _is_unrolled(items: Any) -> bool:
    """Constants in a loop may be keys or patterns, which must be known while compiling."""
    return len(items) <= _MOST_UNROLLED or (
        len(items) <= 4 * _MOST_UNROLLED and _has_objects(items)
    )


def _has_objects(items: Any) -> bool:
    return any(_has_objects(x) if type(x) is tuple else type(x) not in t.SCALARS for x in items)


def iterate(cx: Lowering, items: Value, take: Callable[[Value], object]) -> None:
    """`take` runs in the present frame, under its handlers, wherever the items are made."""
    frame, handlers, where = cx.frame, cx.handlers, cx.where

    def take_here(item: Value) -> None:
        with cx.within(frame, handlers):
            cx.where = where
            if frame and not frame.is_runtime:
                cx.spend("1")
            take(item)

    def of_one_type(one: Value) -> None:
        generator = t.known(one)
        if records.can_lend_dicts(cx, one):
            records.lend_dicts(cx, one, take_here)
        elif not isinstance(generator, Generator):
            if type(generator) in _CONTAINERS and _is_unrolled(generator):
                return of_one_type(calls.runtime(cx, primitives.unrolled, one))
            cx.split(calls.method(cx, one, "__iter__", []), of_one_type)
        elif generator.is_used or generator.loops_before < cx.innermost_loop:
            cx.decline("a generator or a view of a dict that is used more than once")
        else:
            generator.is_used = True
            generator.run(take_here)

    cx.split(items, of_one_type)


def _caught(cx: Lowering, handler: ast.ExceptHandler) -> tuple[type, ...]:
    return _classes(
        cx, t.known(expressions.lower(cx, handler.type)) if handler.type else BaseException
    )


def _classes(cx: Lowering, kinds: Any) -> tuple[type, ...]:
    kinds = kinds if type(kinds) is tuple else (kinds,)
    if not all(type(kind) is type and issubclass(kind, BaseException) for kind in kinds):
        cx.decline("an `except` of something other than exception classes")
    return tuple(kinds)


def _try(cx: Lowering, node: ast.Try) -> None:
    if node.finalbody:
        cx.decline("`finally`")
    handlers: list[Handler] = [(_caught(cx, handler), Label()) for handler in node.handlers]
    end = Label()

    def unharmed() -> None:
        with cx.within(cx.frame, (*handlers, *cx.handlers)):
            run(cx, node.body)
        run(cx, node.orelse)

    def handle(handler: ast.ExceptHandler) -> None:
        if handler.name:
            names.assign(cx, handler.name, Value(t.Opaque("the exception", may_be_none=True)))
        run(cx, handler.body)
        if handler.name:
            names.assign(cx, handler.name, t.NOT_SET)

    cx.run(None, unharmed, end)
    for handler, (_, label) in zip(node.handlers, handlers):
        cx.run(label, functools.partial(handle, handler), end)
    cx.place(end)


def _with(cx: Lowering, node: ast.With) -> None:
    made, end = node.items[0].context_expr, Label()
    is_simple = len(node.items) == 1 and not node.items[0].optional_vars
    if not (is_simple and isinstance(made, ast.Call) and not made.keywords) or (
        t.known(expressions.lower(cx, made.func)) is not contextlib.suppress
    ):
        cx.decline("a `with` statement")
    kinds = t.known(t.tuple_of(expressions.each(cx, made.args)))
    with cx.within(cx.frame, ((_classes(cx, kinds), end), *cx.handlers)):
        cx.run(None, lambda: run(cx, node.body), end)
    cx.place(end)


def _raise(cx: Lowering, node: ast.Raise) -> None:
    if not (node.exc and (cx.handlers or cx.frame.is_runtime)) or node.cause:
        cx.decline()
    made = node.exc if isinstance(node.exc, ast.Call) else ast.Call(node.exc, [], [])
    error = t.known(expressions.lower(cx, made.func))
    is_plain = isinstance(error, type) and issubclass(error, Exception) and not made.keywords
    # Other classes may do anything when they are made.
    plain = ValueError, TypeError, KeyError, IndexError, RuntimeError, Exception
    if not (is_plain and (cx.frame.is_runtime or error in plain)):
        cx.decline()
    if not cx.frame.is_runtime:
        expressions.each(cx, made.args)
    cx.fail(error)


def _import(cx: Lowering, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        is_from = isinstance(node, ast.ImportFrom)
        path = getattr(node, "module", alias.name)
        if getattr(node, "level", 0) or path not in sys.modules:
            cx.decline(f"the import of {path}")
        top = alias.name.partition(".")[0]
        value = t.constant(sys.modules[path if is_from or alias.asname else top])
        value = names.attribute(cx, value, alias.name) if is_from else value
        names.assign(cx, alias.asname or top, value)


def _define(cx: Lowering, node: ast.FunctionDef) -> None:
    if node.decorator_list:
        cx.decline("a decorator on an inner function")
    names.assign(cx, node.name, calls.closure(cx, node))


def _return(cx: Lowering, node: ast.Return) -> None:
    cx.jump(cx.frame.returned, expressions.lower(cx, node.value) if node.value else t.NO_VALUE)


_STATEMENTS: dict[type, Callable[[Lowering, Any], object]] = {
    ast.Assign: _assign,
    ast.AnnAssign: _assign,
    ast.AugAssign: _augment,
    ast.Delete: _delete,
    ast.If: _if,
    ast.While: _while,
    ast.For: _for,
    ast.Try: _try,
    ast.With: _with,
    ast.Match: lambda cx, node: matching.match(cx, node),
    ast.Nonlocal: lambda cx, node: None,
    ast.Raise: _raise,
    ast.Import: _import,
    ast.ImportFrom: _import,
    ast.FunctionDef: _define,
    ast.Return: _return,
    ast.Expr: lambda cx, node: expressions.lower(cx, node.value),
    ast.Assert: lambda cx, node: expressions.choose(cx, node.test, lambda: None, cx.decline),
    ast.Break: lambda cx, node: cx.jump(cx.frame.loops[-1][0]),
    ast.Continue: lambda cx, node: cx.jump(cx.frame.loops[-1][1]),
    ast.Pass: lambda cx, node: None,
}
