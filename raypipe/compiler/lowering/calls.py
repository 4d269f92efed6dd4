"""Calls: inlining Python functions, and choosing the runtime's implementation of built-in ones."""

import ast
import functools
import inspect
import math
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType, ModuleType
from typing import Any

import numpy as np

from raypipe.compiler import annotations, purity, sources
from raypipe.compiler import types as t
from raypipe.compiler.lowering import (
    expressions,
    instances,
    intrinsics,
    logs,
    names,
    objects,
    separate,
    statements,
)
from raypipe.compiler.lowering.context import Closure, Frame, Generator, Keywords, Lowering, Method
from raypipe.compiler.runtime import declaring, primitives
from raypipe.compiler.types import Value
from raypipe.functions.recompile import Definition

_READING_METHODS = ("__getitem__", "get", "__contains__", "__len__")
_MOST_FOLDED_SIZE = 10_000
_MOST_CALL_DEPTH = 64


@dataclass(eq=False)
class Partial(t.Internal):
    function: Value
    arguments: list[Value]


def is_internal(value: Any) -> bool:
    return isinstance(value, t.Internal)


def described(of: t.Type) -> str:
    if isinstance(of, t.Opaque) or of is t.OBJECT:
        return getattr(of, "what", "a library's object")
    cls = made.cls if (made := t.instance_of(of)) else t.python_type(of)
    return f"a {getattr(cls, '__name__', 'value')}"


def runtime(cx: Lowering, fn: Callable[..., Any], *arguments: Value) -> Value:
    return call(cx, t.constant(fn), arguments, {})


def call(cx: Lowering, callee: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    def of_one_type(one: Value) -> Value:
        if one.type is t.OBJECT:
            return objects.call(cx, one, arguments, keywords)
        return _call(cx, t.known(one), list(arguments), keywords)

    return cx.split(callee, of_one_type)


def _call(cx: Lowering, fn: Any, arguments: list[Value], keywords: Keywords) -> Value:
    if fn is t.UNKNOWN or fn is None:
        cx.decline("a call of something that is not known while compiling")
    if isinstance(fn, Method):
        return method(cx, cx.taken_back(fn.receiver), fn.name, arguments, keywords)
    if isinstance(fn, Partial):
        return call(cx, fn.function, [*map(cx.taken_back, fn.arguments), *arguments], keywords)
    if isinstance(fn, Closure):
        defaults = {name: cx.taken_back(value) for name, value in fn.defaults.items()}
        values = _bind(cx, fn.node.args, defaults, arguments, keywords)
        return _inline(cx, fn.node, fn.frame.fn, fn.frame, values)
    if type(fn) is functools.partial:
        given = {name: _captured(cx, name, value) for name, value in fn.keywords.items()}
        first = [_captured(cx, "", value) for value in fn.args]
        return _call(cx, fn.func, first + arguments, given | keywords)
    if logs.is_silent(cx, fn, arguments, keywords):
        return t.constant(None)
    if type(fn) is MethodType and not purity.is_pure(fn):
        return _call(cx, fn.__func__, [t.constant(fn.__self__), *arguments], keywords)
    owner = getattr(fn, "__self__", None) if type(fn) in _BUILT_IN_METHODS else None
    if not (owner is None or isinstance(owner, ModuleType | type)):
        return method(cx, _captured(cx, "", owner), fn.__name__, arguments, keywords)
    if isinstance(own := vars(type(fn)).get("__call__"), FunctionType):
        return _call(cx, own, [t.constant(fn), *arguments], keywords)
    return _call_plain(cx, fn, arguments, keywords)


_BUILT_IN_METHODS = BuiltinFunctionType, MethodWrapperType


def _captured(cx: Lowering, name: str, value: Any) -> Value:
    return names.captured(cx, name, lambda: value)


def _call_plain(cx: Lowering, fn: Any, arguments: list[Value], keywords: Keywords) -> Value:
    name = getattr(fn, "__qualname__", type(fn).__name__)
    if type(fn).__hash__ is None:
        cx.decline(f"a call of {name}")
    if fn in (len, isinstance) and arguments and objects.has_object(cx.narrow(arguments[0])):
        return cx.split(arguments[0], lambda one: _on_any(cx, fn, [one, *arguments[1:]], keywords))
    if fn in intrinsics.INTRINSICS:
        return intrinsics.lower(cx, fn, arguments, keywords)
    if fn in declaring.AT_COMPILE_TIME:
        return cx.split_all(arguments, lambda *given: _while_compiling(cx, fn, given, keywords))
    if fn in declaring.IMPLEMENTATIONS or purity.is_pure(fn):
        return implemented(cx, fn, arguments, keywords, f"{name}()")
    if isinstance(fn, type) and issubclass(fn, tuple) and declaring.is_runtime(fn):
        fields, defaults = getattr(fn, "_fields", ()), getattr(fn, "_field_defaults", {})
        given = {n: t.constant(v) for n, v in defaults.items()} | dict(zip(fields, arguments))
        return t.tuple_of([(given | keywords)[field] for field in fields], fn)
    if isinstance(fn, type) and (made := instances.made(cx, fn, arguments, keywords)):
        return made
    if type(fn) is functools._lru_cache_wrapper:
        return cx.split_all(arguments, functools.partial(_uncached, cx, fn, keywords))
    if not isinstance(fn, FunctionType) or _is_standard(fn):
        cx.decline(f"a call of {name}()")
    node = sources.definition_of(fn, cx.constants.sources)
    if node is None:
        cx.decline(f"{name}(), whose source was not found")
    values = _bind(cx, node.args, _defaults(cx, fn), arguments, keywords)
    if fn in declaring.SEPARATE:
        return separate.call(cx, fn, values)
    return _inline(cx, node, fn, None, values)


def _uncached(cx: Lowering, fn: Any, keywords: Keywords, *arguments: Value) -> Value:
    """A cache shows where it takes 1 for 1.0, and where it gives one list to several callers."""
    if not keywords and all(t.general(one.type) in (t.TEXT, t.NONE) for one in arguments):
        result = _call(cx, fn.__wrapped__, list(arguments), {})
        if all(
            t.python_type(of) in (*t.SCALARS, tuple)
            for of in t.inside(result.type)
            if not isinstance(of, t.OneOf)
        ):
            return result
    cx.decline(f"{fn.__name__}(), which has a cache")


def _on_any(cx: Lowering, fn: Any, arguments: list[Value], keywords: Keywords) -> Value:
    if arguments[0].type is not t.OBJECT:
        return _call_plain(cx, fn, arguments, keywords)
    found = objects.call(cx, fn, arguments, keywords)
    if fn is isinstance and cx.frame.is_runtime:  # it would go on to take it for a native value
        return cx.either(found, lambda: cx.decline(objects.MISUSE), lambda: t.constant(False))
    return found


def _is_standard(fn: FunctionType) -> bool:
    return str(fn.__globals__.get("__name__")).partition(".")[0] in sys.stdlib_module_names


def _while_compiling(
    cx: Lowering, fn: Any, arguments: Sequence[Value], keywords: Keywords
) -> Value:
    given, named = list(map(t.known, arguments)), {n: t.known(v) for n, v in keywords.items()}
    if any(one is t.UNKNOWN for one in [*given, *named.values()]):
        cx.decline("a pattern, format or table that is not a constant")
    # Equal sets may differ in their order, and in their items' types.
    is_cached = all(isinstance(one, Hashable) and type(one) is not frozenset for one in given)
    try:
        return t.constant((fn if is_cached else inspect.unwrap(fn))(*given, **named))
    except NotImplementedError as error:
        cx.decline(str(error) or "this pattern or format")


# Python's functions


def closure(cx: Lowering, node: Definition) -> Value:
    given, parameters = node.args, [*node.args.posonlyargs, *node.args.args]
    defaults = [*zip(parameters[len(parameters) - len(given.defaults) :], given.defaults)]
    defaults += [(name, value) for name, value in zip(given.kwonlyargs, given.kw_defaults) if value]
    values = {name.arg: cx.put_aside(expressions.lower(cx, value)) for name, value in defaults}
    return t.constant(Closure(node, cx.closed_over(), values))


def _defaults(cx: Lowering, fn: FunctionType) -> Keywords:
    positional = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    pairs = dict(zip(reversed(positional), reversed(fn.__defaults__ or ())))
    return {n: _captured(cx, n, v) for n, v in (pairs | (fn.__kwdefaults__ or {})).items()}


def _bound(
    given: ast.arguments, defaults: Keywords, arguments: Sequence[Value], keywords: Keywords
) -> Keywords | None:
    """Each parameter's value, or None if Python would refuse the call."""
    positional = [parameter.arg for parameter in (*given.posonlyargs, *given.args)]
    named = [parameter.arg for parameter in (*given.args, *given.kwonlyargs)]
    values = dict(zip(positional, arguments))
    others = {name: value for name, value in keywords.items() if name not in named}
    if (len(arguments) > len(positional) and not given.vararg) or (others and not given.kwarg):
        return None
    if any(name in values for name in keywords.keys() - others.keys()):
        return None
    values = defaults | values | {n: v for n, v in keywords.items() if n in named}
    if any(name not in values for name in (*positional, *named)):
        return None
    if given.vararg:
        values[given.vararg.arg] = t.tuple_of(arguments[len(positional) :])
    if given.kwarg:
        values[given.kwarg.arg] = t.record_of(others)
    return values


def _bind(cx: Lowering, given: ast.arguments, defaults: Keywords, *call: Any) -> Keywords:
    values = _bound(given, defaults, *call)
    return cx.decline("a call with the wrong arguments") if values is None else values


def inline(cx: Lowering, fn: FunctionType, values: Keywords) -> Value:
    node = sources.definition_of(fn, {})
    assert node is not None
    return _inline(cx, node, fn, None, values)


def _inline(
    cx: Lowering, node: Definition, fn: FunctionType, outer: Frame | None, values: Keywords
) -> Value:
    callers = cx.frame.callers if cx.frame else ()
    if len(callers) > _MOST_CALL_DEPTH or (node in callers and not declaring.is_runtime(fn)):
        cx.decline("recursion")
    shared = sources.declared(ast.Nonlocal, node)
    if sources.declared(ast.Global, node) or not all(outer and outer.owner(n) for n in shared):
        cx.where = cx.where if cx.frame else (fn.__code__.co_filename, node.lineno)
        cx.decline("`global` or `nonlocal`")
    site = cx.site((cx.place_now, node))
    frame = Frame(site, fn, sources.assigned_in(node) - shared, outer, (*callers, node))

    def body() -> Value | None:
        if isinstance(node, ast.Lambda):
            return expressions.lower(cx, node.body)
        statements.run(cx, node.body)
        return None

    def run(values: Keywords, on_yield: Callable[[Value], object] | None = None) -> Value:
        frame.on_yield = on_yield
        cx.open_frame(frame, values)
        with cx.within(frame):
            cx.run(None, body, frame.returned)
        result = cx.place(frame.returned)
        cx.close_frame(frame)
        return result

    if not sources.is_generator(node):
        return run(values)
    held = {name: cx.put_aside(value) for name, value in values.items()}

    def resume(take: Callable[[Value], object]) -> None:
        run({name: cx.taken_back(value) for name, value in held.items()}, take)

    return t.constant(Generator(resume, cx.loops_begun))


# Built-in functions and methods


def method(
    cx: Lowering,
    receiver: Value,
    name: str,
    arguments: Sequence[Value],
    keywords: Keywords | None = None,
) -> Value:
    def of_one_type(one: Value) -> Value:
        cls = t.python_type(one.type)
        if one.type is t.OBJECT:
            return objects.special(cx, one, name, arguments)
        if cx.frame and cx.frame.is_runtime and isinstance(t.general(one.type), t.ArrayOf):
            if (access := getattr(np.ndarray, name, None)) not in intrinsics.INTRINSICS:
                cx.decline(f"{name} on an array")
            return intrinsics.lower(cx, access, [one, *arguments], {})
        if cls in (type(None), int, float, bool) and not hasattr(cls, name):
            cx.fail(TypeError)
        if cls is None or not hasattr(cls, name) or is_internal(t.known(one)):
            cx.decline(f"{name} on {described(one.type)}")
        original, given = getattr(cls, name), [one, *arguments]
        if isinstance(one.type, t.TupleOf) and (picked := _picked(cx, one, name, arguments)):
            return picked
        reads = cls in (dict, list) and name in _READING_METHODS and not keywords
        if reads and (folded := _folded(original, given, {}, reads=True)):
            return folded
        if not inspect.isfunction(original) and hasattr(original, "__self__"):
            if original not in declaring.IMPLEMENTATIONS:  # such as `now`, which must not be folded
                cx.decline(f"{cls.__name__}.{name}")
            given = given[1:]  # it is a class method
        elif original in intrinsics.INTRINSICS:
            return intrinsics.lower(cx, original, given, keywords or {})
        return implemented(cx, original, given, keywords or {}, f"{cls.__name__}.{name}")

    return cx.split(receiver, of_one_type)


def _picked(cx: Lowering, items: Value, name: str, arguments: Sequence[Value]) -> Value | None:
    """What can be done to a tuple while compiling: a constant index or slice, or joining two."""
    cls = t.python_type(items.type)
    if len(arguments) != 1 or not (cls is tuple or (cls and declaring.is_runtime(cls))):
        return None
    (given,), values = arguments, items.items()
    if (
        name == "__add__"
        and t.python_type(given.type) is tuple
        and isinstance(given.type, t.TupleOf)
    ):
        return t.tuple_of(values + given.items())
    if name == "__getitem__" and type(place := t.known(given)) is int:
        return values[place] if -len(values) <= place < len(values) else cx.fail(IndexError)
    if name == "__getitem__" and t.python_type(given.type) is slice:
        bounds = list(map(t.known, given.items()))
        if all(type(bound) in (int, type(None)) for bound in bounds) and bounds[2] != 0:
            return t.tuple_of(values[slice(*bounds)])
    return None


def _may_take_long(fn: Any, given: list[Any]) -> bool:
    """The call may be on a path that no row takes."""
    numbers = [abs(one) for one in given if type(one) is int]
    sizes = [len(one) for one in given if type(one) in (str, tuple)]
    if any(type(one) is range and one[_MOST_FOLDED_SIZE:] for one in given):
        return True
    is_counting = bool(sizes) or fn in (pow, round, math.factorial)
    return is_counting and max(numbers, default=0) * max([*sizes, 1]) > _MOST_FOLDED_SIZE


def _folded(fn: Any, arguments: Sequence[Value], keywords: Keywords, reads: bool) -> Value | None:
    """Python's own result for constants. One that `reads` may take and give a container."""
    given, named = list(map(t.known, arguments)), {n: t.known(v) for n, v in keywords.items()}
    if given[:1] == [t.UNKNOWN] or not all(
        map(purity.is_immutable, [*given[reads:], *named.values()])
    ):
        return None
    if _may_take_long(fn, [*given[reads:], *named.values()]):
        return None
    try:
        with warnings.catch_warnings(action="error"):
            result = fn(*given, **named)
    except Exception:
        return None
    is_usable = result is not NotImplemented and (reads or purity.is_immutable(result))
    return t.constant(result) if is_usable else None


def implemented(
    cx: Lowering,
    original: Any,
    arguments: Sequence[Value],
    keywords: Keywords,
    name: str,
    otherwise: Callable[[], Value] | None = None,
) -> Value:
    """Call the first of the runtime's implementations that fits the arguments' types."""
    if callable(original) and (folded := _folded(original, arguments, keywords, reads=False)):
        return folded
    arguments = list(map(cx.narrow, arguments))
    keywords = {key: cx.narrow(value) for key, value in keywords.items()}
    everything = [*arguments, *keywords.values()]
    has_object = objects.has_object(*everything)
    is_pure = callable(original) and purity.is_pure(original, has_object)
    can_be_left = is_pure and all(objects.can_be_given(cx, one) for one in everything)
    if can_be_left and (has_object or objects.would_meet_object(cx, original, everything)):
        return objects.call(cx, original, arguments, keywords)
    for fn in declaring.IMPLEMENTATIONS.get(original, ()):
        assert isinstance(fn, FunctionType)
        node = sources.definition_of(fn, {})
        assert node is not None
        defaults = {n: _own_constant(v) for n, v in annotations.defaults_of(fn).items()}
        if (values := _bound(node.args, defaults, arguments, keywords)) is None:
            continue
        wanted = annotations.parameters_of(fn)
        for n in (
            n
            for n in wanted
            if isinstance(values[n].type, t.OneOf) or _is_misfit(values[n], wanted[n])
        ):
            value = values[n]

            def again(one: Value, whole: Value = value) -> Value:
                given = [one if v is whole else v for v in arguments]
                named = {key: one if v is whole else v for key, v in keywords.items()}
                return implemented(cx, original, given, named, name, otherwise)

            return cx.split(objects.plain(cx, value) if value.type is t.OBJECT else value, again)
        if all(annotations.fits(values[n].type, annotation) for n, annotation in wanted.items()):
            for n, annotation in wanted.items():
                if annotations.needs_held(values[n].type, annotation):
                    values[n] = cx.held(values[n])
            if fn in declaring.SEPARATE:
                return separate.call(cx, fn, values)
            natively = functools.partial(_inline, cx, node, fn, None, values)
            if can_be_left:
                return cx.unless_refused(
                    natively, lambda: objects.call(cx, original, arguments, keywords)
                )
            return natively()
    if otherwise:
        return otherwise()
    is_null = original in declaring.IMPLEMENTATIONS and any(v.type is t.NONE for v in everything)
    if is_pure and (cx.handlers or not is_null):
        return objects.call(cx, original, arguments, keywords)
    if is_null:
        cx.decline()  # Python most likely raises
    kinds = ", ".join(described(one.type) for one in everything)
    cx.decline(f"{name} on {kinds}" if original in declaring.IMPLEMENTATIONS else name)


def _is_misfit(value: Value, annotation: Any) -> bool:
    """Whether it is one of Python's objects, where the runtime wants text or a number."""
    return value.type is t.OBJECT and not annotations.fits(t.OBJECT, annotation)


def _own_constant(value: Any) -> Value:
    return t.NOT_SET if value is primitives.ABSENT else t.constant(value)
