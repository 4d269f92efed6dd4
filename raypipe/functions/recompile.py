"""Compiling a user's function again, from a changed copy of its source."""

import ast
import functools
import linecache
import sys
import warnings
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any

Definition = ast.FunctionDef | ast.Lambda

_MOST_SOURCE_LINES = 20_000  # a longer file takes more time to parse than a small job has


def is_debugged() -> bool:
    monitoring = getattr(sys, "monitoring", None)
    return bool(sys.gettrace() or (monitoring and monitoring.get_tool(monitoring.DEBUGGER_ID)))


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of every function, class and comprehension inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def _compile(source: str | ast.Module, like: CodeType, flags: int = 0) -> Any:
    import __future__

    flags |= like.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # the user saw them on import
        return compile(source, like.co_filename, "exec", flags, dont_inherit=True)


def first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


@functools.lru_cache(maxsize=256)
def _compiles_to(source: str, code: CodeType) -> bool:
    return code in nested_code(_compile(source, code))


@functools.lru_cache(maxsize=256)
def source_of(code: CodeType, filename: str) -> str | None:
    """The lines of its file that the code depends on, if they compile to just that code."""
    linecache.checkcache(filename)
    lines = linecache.getlines(filename)
    if len(lines) > _MOST_SOURCE_LINES:
        return None
    kept = ["\n"] * len(lines)
    try:
        for statement in _compile("".join(lines), code, ast.PyCF_ONLY_AST).body:
            span = slice(first_line(statement) - 1, statement.end_lineno)
            is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
            # Calls on imported names are compiled in a way of their own.
            imports = not is_definition and "import" in "".join(lines[span])
            if imports or span.start < code.co_firstlineno <= span.stop:
                kept[span] = lines[span]
        return "".join(kept) if _compiles_to("".join(kept), code) else None
    except (SyntaxError, ValueError, RecursionError):
        return None


def _holds(node: Definition, code: CodeType) -> bool:
    """Whether the code came from this definition. Lambdas may share a line."""
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    places = [(line, column) for line, _, column, last in code.co_positions() if last]
    return first_line(node) == code.co_firstlineno and all(start <= p <= end for p in places)


def parsed(code: CodeType, source: str) -> tuple[ast.Module, Definition] | None:
    """The source's tree and the code's definition in it, if the source compiles to that code."""
    if not _compiles_to(source, code):
        return None
    module = _compile(source, code, ast.PyCF_ONLY_AST)
    found = [n for n in ast.walk(module) if isinstance(n, Definition) and _holds(n, code)]
    return (module, found[0]) if len(found) == 1 else None


def recompiled(code: CodeType, source: str, change: Callable[[Definition], str]) -> CodeType | None:
    """The code after `change` has edited its definition, or None if that is not in `source`.

    `change` gives a parameter a name that no other function has, and returns that name.
    """
    if (found := parsed(code, source)) is None:
        return None
    module, definition = found
    parameter = change(definition)
    compiled = nested_code(_compile(ast.fix_missing_locations(module), code))
    return next(new for new in compiled if parameter in new.co_varnames)


def innermost(fn: Any) -> tuple[CodeType, int] | None:
    """The code behind a function, method or partial, and how many arguments are bound to it."""
    bound = 0
    while type(fn) is functools.partial:
        fn, bound = fn.func, bound + len(fn.args)
    if type(fn) is MethodType:
        fn, bound = fn.__func__, bound + 1
    return (fn.__code__, bound) if type(fn) is FunctionType else None


def with_code(fn: Any, code: CodeType) -> Any:
    """A function, method or partial like this one, with the same globals and closure."""
    if type(fn) is functools.partial:
        return functools.partial(with_code(fn.func, code), *fn.args, **fn.keywords)
    if type(fn) is MethodType:
        return MethodType(with_code(fn.__func__, code), fn.__self__)
    cells = dict(zip(fn.__code__.co_freevars, fn.__closure__ or ()))
    closure = tuple(cells[name] for name in code.co_freevars)
    copy = FunctionType(code, fn.__globals__, fn.__name__, fn.__defaults__, closure)
    copy.__kwdefaults__ = fn.__kwdefaults__
    return copy
