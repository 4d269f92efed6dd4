"""Finding a function's syntax tree, and the names that are local to it."""

import ast
import functools
import linecache
from collections.abc import Mapping
from types import CodeType, FunctionType

from raypipe.compiler.runtime.declaring import is_runtime
from raypipe.functions import recompile
from raypipe.functions.recompile import Definition

# The source of users' functions, by file and first line, where a worker may not have the file.
Sources = Mapping[tuple[str, int], str]

_COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_SCOPES = Definition | ast.ClassDef


def definition_of(fn: FunctionType, sources: Sources) -> Definition | None:
    code = fn.__code__
    if is_runtime(fn):
        return _runtime_definitions(code.co_filename).get(code.co_firstlineno)
    place = code.co_filename, code.co_firstlineno
    source = sources.get(place) or recompile.source_of(code, code.co_filename)
    return _checked_definition(code, source) if source else None


@functools.lru_cache(maxsize=256)
def _checked_definition(code: CodeType, source: str) -> Definition | None:
    found = recompile.parsed(code, source)
    return found and found[1]


@functools.cache
def _runtime_definitions(filename: str) -> dict[int, Definition]:
    tree = ast.parse("".join(linecache.getlines(filename)))
    within = ([n, *getattr(n, "body", ())] for n in tree.body)
    found = (node for nodes in within for node in nodes if isinstance(node, ast.FunctionDef))
    return {recompile.first_line(node): node for node in found}


@functools.lru_cache(maxsize=64)
def _own_nodes(top: ast.AST) -> list[ast.AST]:
    """Those below it, but not in the bodies of functions or the targets of comprehensions."""
    nodes = [top]
    for node in nodes:
        if node is top or not isinstance(node, _SCOPES):
            target = node.target if isinstance(node, ast.comprehension) else None
            nodes += (child for child in ast.iter_child_nodes(node) if child is not target)
    return nodes[1:]


@functools.lru_cache(maxsize=4096)
def assigned_in(node: ast.AST) -> frozenset[str]:
    """The variables that a function or statement sets, or that a comprehension has as its own."""
    if isinstance(node, _COMPREHENSIONS):
        targets = (name for part in node.generators for name in ast.walk(part.target))
        return frozenset(name.id for name in targets if isinstance(name, ast.Name))
    names = set()
    for child in _own_nodes(node):
        match child:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                names.add(name)
            case ast.alias():
                names.add(child.asname or child.name.partition(".")[0])
            case _ if isinstance(bound := getattr(child, "name", getattr(child, "rest", 0)), str):
                names.add(bound)  # by a definition, a handler or a pattern
    return frozenset(names)


@functools.lru_cache(maxsize=4096)
def is_generator(node: Definition) -> bool:
    return any(isinstance(child, ast.Yield | ast.YieldFrom) for child in _own_nodes(node))


@functools.lru_cache(maxsize=4096)
def declared(kind: type[ast.Global | ast.Nonlocal], node: Definition) -> frozenset[str]:
    found = (child for child in _own_nodes(node) if isinstance(child, kind))
    return frozenset(name for statement in found for name in statement.names)


@functools.lru_cache(maxsize=4096)
def is_only_looped_over(name: str, node: Definition) -> bool:
    """Or searched with `in`, so that a tuple would serve as well as a list."""
    uses, harmless = set[ast.AST](), set[ast.AST]()
    for child in ast.walk(node):
        match child:
            case ast.Name(ctx=ast.Load()) | ast.AugAssign():
                if getattr(getattr(child, "target", child), "id", None) == name:
                    uses.add(child)
            case ast.For() | ast.comprehension():
                harmless.add(child.iter)
            case ast.Compare(ops=[ast.In() | ast.NotIn()]):
                harmless.add(child.comparators[0])
    return uses <= harmless
