"""Expressions, and tests that send a path one way or another."""

import ast
import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from raypipe.compiler import sources
from raypipe.compiler import types as t
from raypipe.compiler.flow import Label, PathEnded
from raypipe.compiler.lowering import calls, names, operators, records, statements
from raypipe.compiler.lowering.context import Frame, Generator, Keywords, Lowering
from raypipe.compiler.runtime import primitives, sequences
from raypipe.compiler.types import Value

_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


def arrive(cx: Lowering, node: ast.expr | ast.stmt) -> None:
    cx.place_now = cx.frame.site, node
    if not cx.frame.is_runtime:
        cx.where = cx.frame.fn.__code__.co_filename, node.lineno


def lower(cx: Lowering, node: ast.expr) -> Value:
    arrive(cx, node)
    if (work := _EXPRESSIONS.get(type(node))) is None:
        cx.decline(f"`{ast.unparse(node)[:40]}`")
    value = work(cx, node)
    arrive(cx, node)
    return value


def each(cx: Lowering, nodes: Sequence[ast.expr]) -> list[Value]:
    """With the items of a tuple in place of its `*`."""
    values: list[Value] = []
    for node in nodes:
        if not isinstance(node, ast.Starred):
            values.append(lower(cx, node))
        elif t.python_type((items := cx.narrow(lower(cx, node.value))).type) is tuple and (
            isinstance(items.type, t.TupleOf)
        ):
            values += items.items()
        else:
            cx.decline("`*` on something whose length is not known")
    return values


def test(cx: Lowering, node: ast.expr, yes: Label, no: Label) -> None:
    """End this path at one label or the other."""
    with contextlib.suppress(PathEnded):
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            test(cx, node.operand, no, yes)
        elif isinstance(node, ast.BoolOp):
            for operand in node.values[:-1]:
                further = Label()
                test(cx, operand, *((further, no) if type(node.op) is ast.And else (yes, further)))
                cx.place(further)
            test(cx, node.values[-1], yes, no)
        else:
            _fork_on(cx, lower(cx, node), yes, no)


def _fork_on(cx: Lowering, value: Value, yes: Label, no: Label) -> None:
    def fork(one: Value) -> None:
        cx.fork(operators.truth(cx, one), yes, no)
        raise PathEnded

    with contextlib.suppress(PathEnded):
        cx.split(value, fork)


def choose(
    cx: Lowering, condition: ast.expr, then: Callable[[], Any], otherwise: Callable[[], Any]
) -> Value:
    yes, no, end = Label(), Label(), Label()
    test(cx, condition, yes, no)
    cx.run(yes, then, end)
    cx.run(no, otherwise, end)
    return cx.place(end)


def _boolean(cx: Lowering, node: ast.BoolOp) -> Value:
    end = Label()

    def operands() -> Value:
        for operand in node.values[:-1]:
            value, decided, further = lower(cx, operand), Label(), Label()
            is_and = type(node.op) is ast.And
            _fork_on(cx, value, *((further, decided) if is_and else (decided, further)))
            cx.run(decided, lambda value=value: value, end)  # type: ignore[misc]
            cx.place(further)
        return lower(cx, node.values[-1])

    cx.run(None, operands, end)
    return cx.place(end)


def _compare(cx: Lowering, node: ast.Compare, left: Value | None = None, at: int = 0) -> Value:
    left, op, other = left or lower(cx, node.left), node.ops[at], node.comparators[at]
    is_last = at + 1 == len(node.ops)
    if is_last and isinstance(op, ast.In | ast.NotIn) and isinstance(other, ast.List):
        right = t.tuple_of(each(cx, other.elts))
    elif is_last and isinstance(op, ast.In | ast.NotIn) and _is_set_of_constants(other):
        right = t.constant(_frozen(other))
    else:
        right = lower(cx, other)
    found = operators.compare(cx, op, left, right)
    if is_last:
        return found
    return cx.either(found, lambda: _compare(cx, node, right, at + 1), lambda: t.constant(False))


def _is_set_of_constants(node: ast.expr) -> bool:
    return isinstance(node, ast.Set) and all(isinstance(one, ast.Constant) for one in node.elts)


@functools.lru_cache(maxsize=256)
def _frozen(node: ast.expr) -> frozenset[Any]:
    return frozenset(ast.literal_eval(node))


def _call(cx: Lowering, node: ast.Call) -> Value:
    callee, arguments, keywords = lower(cx, node.func), each(cx, node.args), Keywords()
    for keyword in node.keywords:
        value = lower(cx, keyword.value)
        more = {keyword.arg: value} if keyword.arg else records.as_keywords(cx, value)
        if not keywords.keys().isdisjoint(more):
            cx.decline()
        keywords |= more
    arrive(cx, node)
    return calls.call(cx, callee, arguments, keywords)


def _list(cx: Lowering, node: ast.List) -> Value:
    site = cx.site(cx.place_now)
    if not any(isinstance(item, ast.Starred) for item in node.elts):
        return cx.list_of(site, each(cx, node.elts))
    made = cx.new_list(site)
    for item in node.elts:
        if isinstance(item, ast.Starred):
            statements.iterate(cx, lower(cx, item.value), functools.partial(cx.append, made))
        else:
            cx.append(made, lower(cx, item))
    return made


def _dict(cx: Lowering, node: ast.Dict) -> Value:
    made = records.new_dict(cx)
    for key, value in zip(node.keys, node.values):
        if key is None:
            records.unpack_into(cx, made, lower(cx, value))
        else:
            records.set_item(cx, made, *each(cx, [key, value]))
    return made


def iterable(cx: Lowering, node: ast.expr) -> Value:
    """A list that is written out only to be looped over keeps its constants, as a tuple."""
    return t.tuple_of(each(cx, node.elts)) if isinstance(node, ast.List) else lower(cx, node)


def _generator(cx: Lowering, node: Any, item: Callable[[], Value]) -> Value:
    """Of any comprehension. As in Python, only its first iterable is evaluated at once."""
    site, first = cx.site(cx.place_now), iterable(cx, node.generators[0].iter)
    is_lazy = isinstance(node, ast.GeneratorExp)
    if is_lazy and not cx.frame.is_runtime:
        first = calls.runtime(cx, primitives.to_iterate, first)
    outer, first = cx.closed_over() if is_lazy else cx.frame, cx.put_aside(first)
    frame = Frame(site, outer.fn, sources.assigned_in(node), outer, outer.callers)

    def clause(at: int, take: Callable[[Value], object]) -> None:
        part = node.generators[at]

        def turn(value: Value) -> None:
            statements.assign(cx, part.target, value)
            skipped = Label()

            def kept() -> None:
                for condition in part.ifs:
                    passed = Label()
                    test(cx, condition, passed, skipped)
                    cx.place(passed)
                clause(at + 1, take) if at + 1 < len(node.generators) else take(item())

            cx.run(None, kept, skipped)
            cx.place(skipped)

        statements.iterate(cx, iterable(cx, part.iter) if at else cx.taken_back(first), turn)

    def run(take: Callable[[Value], object]) -> None:
        with cx.within(frame):
            clause(0, take)
        cx.close_frame(frame)

    return t.constant(Generator(run, cx.loops_begun))


def _items(cx: Lowering, node: ast.GeneratorExp | ast.ListComp | ast.SetComp) -> Value:
    return _generator(cx, node, lambda: lower(cx, node.elt))


def _list_comprehension(cx: Lowering, node: ast.ListComp) -> Value:
    made = cx.new_list(cx.site(cx.place_now))
    statements.iterate(cx, _items(cx, node), functools.partial(cx.append, made))
    return made


def _dict_comprehension(cx: Lowering, node: ast.DictComp) -> Value:
    made = records.new_dict(cx)
    pairs = _generator(cx, node, lambda: t.tuple_of(each(cx, [node.key, node.value])))
    statements.iterate(cx, pairs, lambda pair: records.set_item(cx, made, *pair.items()))
    return made


def _set(cx: Lowering, items: Value) -> Value:
    return calls.call(cx, t.constant(set), [items], {})


def _formatted(cx: Lowering, node: ast.FormattedValue) -> Value:
    value = lower(cx, node.value)
    spec = lower(cx, node.format_spec) if node.format_spec else t.constant("")
    if node.conversion in _CONVERSIONS:
        value = calls.call(cx, t.constant(_CONVERSIONS[node.conversion]), [value], {})
    return calls.call(cx, t.constant(format), [value, spec], {})


def _named(cx: Lowering, node: ast.NamedExpr) -> Value:
    names.assign(cx, node.target.id, value := lower(cx, node.value))
    return value


def _slice(cx: Lowering, node: ast.Slice) -> Value:
    bounds = (lower(cx, n) if n else t.NO_VALUE for n in (node.lower, node.upper, node.step))
    return t.tuple_of(list(bounds), sequences.Slice)


def _subscript(cx: Lowering, node: ast.Subscript) -> Value:
    holder, key = each(cx, [node.value, node.slice])
    return calls.method(cx, holder, "__getitem__", [key])


def _yield(cx: Lowering, node: ast.Yield | ast.YieldFrom) -> Value:
    value, take = lower(cx, node.value) if node.value else t.NO_VALUE, cx.frame.on_yield
    assert take is not None
    if isinstance(node, ast.Yield):
        take(value)
        return t.NO_VALUE
    statements.iterate(cx, value, take)
    return Value(t.Opaque("the result of `yield from`", may_be_none=True))


_EXPRESSIONS: dict[type, Callable[[Lowering, Any], Value]] = {
    ast.Constant: lambda cx, node: t.constant(node.value),
    ast.Name: lambda cx, node: names.variable(cx, node.id),
    ast.Attribute: lambda cx, node: names.attribute(cx, lower(cx, node.value), node.attr),
    ast.Subscript: _subscript,
    ast.Slice: _slice,
    ast.Call: _call,
    ast.BinOp: lambda cx, node: operators.binary(cx, node.op, *each(cx, [node.left, node.right])),
    ast.UnaryOp: lambda cx, node: operators.unary(cx, node.op, lower(cx, node.operand)),
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: lambda cx, node: choose(
        cx, node.test, lambda: lower(cx, node.body), lambda: lower(cx, node.orelse)
    ),
    ast.NamedExpr: _named,
    ast.Tuple: lambda cx, node: t.tuple_of(each(cx, node.elts)),
    ast.List: _list,
    ast.Dict: _dict,
    ast.Set: lambda cx, node: _set(cx, t.tuple_of(each(cx, node.elts))),
    ast.GeneratorExp: _items,
    ast.ListComp: _list_comprehension,
    ast.SetComp: lambda cx, node: _set(cx, _items(cx, node)),
    ast.DictComp: _dict_comprehension,
    ast.JoinedStr: lambda cx, node: operators.concatenated(cx, each(cx, node.values)),
    ast.FormattedValue: _formatted,
    ast.Lambda: lambda cx, node: calls.closure(cx, node),
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
