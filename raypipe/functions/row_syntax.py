"""Rewriting a function's syntax so that it takes and gives tuples where it had dicts.

    def add_total(row):                               def add_total(values):
        row["total"] = row["price"] * row["count"]        total = values[0] * values[1]
        return row                                        return total

Every use of the row must name its column. Anything else raises `NeedsDict`.
"""

import ast
import enum
from collections.abc import Set
from typing import Any, NamedTuple

from raypipe.functions.recompile import Definition

_VALUES = "the row's values"  # not an identifier, so it hides none of the user's names
_UNREACHED = None  # among the assigned columns, after a return or a raise
_NAME_FIELDS = ("id", "arg", "name", "asname", "rest")
_NOT_FOLLOWED = (
    ast.FunctionDef,
    ast.AsyncFunctionDef,
    ast.ClassDef,
    ast.TryStar,
    ast.YieldFrom,
)


class NeedsDict(Exception):
    """The function does something with its row that only a dict can."""


class Gives(enum.Enum):
    VALUE = "anything, which is left as it is"
    ROW = "one row"
    ROWS = "a list or generator of rows"


class Shape(NamedTuple):
    """What each row that a function gives is made of. One output is not put in a tuple."""

    outputs: tuple[str, ...]
    keeps: bool  # whether it also has the columns of the row that was taken
    is_lazy: bool = False  # whether the rows may come from a generator


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is str else None


def _variable(column: str, context: ast.expr_context) -> ast.Name:
    return ast.Name(f"row[{column!r}]", context)


class _OneValue(ast.NodeTransformer):
    """A lone input is passed as it is, not in a tuple."""

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if isinstance(node.value, ast.Name) and node.value.id == _VALUES:
            return ast.copy_location(node.value, node)
        return self.generic_visit(node)


class RowRewriter(ast.NodeTransformer):
    """Rewrites one function, for rows that have the `present` columns."""

    def __init__(self, position: int, present: Set[str], gives: Gives, yields: bool) -> None:
        self._position, self._present, self._gives, self._yields = position, present, gives, yields
        self.inputs: dict[str, int] = {}
        self.named: set[str] = set()  # the columns whose values or presence matter to it
        self._shapes: set[Shape] = set()
        self._is_lazy = yields
        # The columns that are assigned on every way to the statement that is being visited.
        self._assigned: frozenset[str | None] = frozenset()

    @property
    def shape(self) -> Shape | None:
        return next((shape._replace(is_lazy=self._is_lazy) for shape in self._shapes), None)

    def rewrite(self, function: Definition) -> str:
        parameters = [*function.args.posonlyargs, *function.args.args]
        if self._position >= len(parameters):
            raise NeedsDict
        self._row, parameters[self._position].arg = parameters[self._position].arg, _VALUES
        subscripts = (node for node in ast.walk(function) if isinstance(node, ast.Subscript))
        stores = [node for node in subscripts if isinstance(node.ctx, ast.Store)]
        stores.sort(key=lambda node: (node.lineno, node.col_offset))
        self._written = [c for c in dict.fromkeys(map(self._column_of, stores)) if c is not None]
        if (self._written and self._gives is Gives.VALUE) or (
            self._yields and self._gives is Gives.ROW
        ):
            raise NeedsDict
        if isinstance(function, ast.Lambda):
            function.body = self._result(function.body)
        else:
            overwritten = [column for column in self._written if column in self._present]
            firsts = [ast.Assign([_variable(c, ast.Store())], self._input(c)) for c in overwritten]
            may_end = _UNREACHED not in self._follow(function.body, frozenset(overwritten))
            if may_end and self._gives is not Gives.VALUE and not self._yields:
                raise NeedsDict
            function.body[:0] = firsts
        if len(self._shapes) != (self._gives is not Gives.VALUE):
            raise NeedsDict
        if len(self.inputs) == 1:
            _OneValue().visit(function)
        return _VALUES

    def visit(self, node: ast.AST) -> Any:
        """Uses that are understood never reach the row's name, so meeting it ends the attempt."""
        names = (getattr(node, field, None) for field in _NAME_FIELDS)
        if self._row in names or isinstance(node, _NOT_FOLLOWED):
            raise NeedsDict
        return ast.copy_location(super().visit(node), node)

    # Reading and writing columns.

    def _is_row(self, node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == self._row

    def _column_of(self, node: ast.AST) -> str | None:
        is_of_row = isinstance(node, ast.Subscript) and self._is_row(node.value)
        return _text(node.slice) if is_of_row else None  # type: ignore[attr-defined]

    def _input(self, column: str) -> ast.expr:
        self.named.add(column)
        index = self.inputs.setdefault(column, len(self.inputs))
        return ast.Subscript(ast.Name(_VALUES, ast.Load()), ast.Constant(index), ast.Load())

    def _has(self, column: str) -> bool:
        self.named.add(column)
        if column in self._written and column not in self._assigned:
            raise NeedsDict  # it may differ from row to row
        return column in self._assigned or column in self._present

    def _read(self, column: str) -> ast.expr:
        if not self._has(column):
            raise NeedsDict  # for its KeyError
        return _variable(column, ast.Load()) if column in self._written else self._input(column)

    def _target(self, node: ast.expr) -> ast.expr:
        if isinstance(node, ast.Tuple):
            node.elts = list(map(self._target, node.elts))
            return node
        if (column := self._column_of(node)) is None:
            return self.visit(node)  # type: ignore[no-any-return]
        self._assigned |= {column}
        return ast.copy_location(_variable(column, ast.Store()), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        column = self._column_of(node) if isinstance(node.ctx, ast.Load) else None
        return self.generic_visit(node) if column is None else self._read(column)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(str(column)), *default], []):
                if self._is_row(owner) and len(default) <= 1 and all(map(_is_literal, default)):
                    absent = default[0] if default else ast.Constant(None)
                    return self._read(column) if self._has(column) else absent
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(ast.Constant(str(column)), [ast.In() | ast.NotIn() as test], [owner]):
                if self._is_row(owner):
                    return ast.Constant(self._has(column) == isinstance(test, ast.In))
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = self.visit(node.value)
        node.targets = list(map(self._target, node.targets))
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if (column := self._column_of(node.target)) is not None:
            self._read(column)
            node.target = _variable(column, ast.Store())
        return self.generic_visit(node)

    # Following the ways through the function.

    def _follow(self, body: list[ast.stmt], start: frozenset[str | None]) -> frozenset[str | None]:
        self._assigned = start
        body[:] = list(map(self.visit, body))
        return self._assigned

    def visit_If(self, node: ast.If) -> ast.AST:
        node.test, start = self.visit(node.test), self._assigned
        self._assigned = self._follow(node.body, start) & self._follow(node.orelse, start)
        return node

    def visit_Try(self, node: ast.Try) -> ast.AST:
        if node.finalbody:  # which could change a row after it was returned
            raise NeedsDict
        start = self._assigned
        end = self._follow(node.orelse, self._follow(node.body, start))
        for handler in node.handlers:
            self._assigned = start
            self.visit(handler)
            end &= self._assigned
        self._assigned = end
        return node

    def _visit_uncertain(self, node: ast.AST) -> ast.AST:
        """A body that may not run, or not to its end."""
        if getattr(node, "orelse", None):
            raise NeedsDict
        start = self._assigned
        self.generic_visit(node)
        self._assigned = start
        return node

    visit_For = visit_While = visit_With = visit_match_case = _visit_uncertain

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self.generic_visit(node)
        self._assigned = frozenset([*self._written, _UNREACHED])
        return node

    def visit_Return(self, node: ast.Return) -> ast.AST:
        node.value = self._result(node.value or ast.Constant(None))
        self._assigned = frozenset([*self._written, _UNREACHED])
        return node

    # The rows that it gives.

    def visit_Yield(self, node: ast.Yield) -> ast.AST:
        if self._gives is Gives.VALUE:
            return self.generic_visit(node)
        if not self._yields:  # it is in a lambda
            raise NeedsDict
        return ast.Yield(self._given_row(node.value))

    def _result(self, node: ast.expr) -> ast.expr:
        if self._gives is Gives.VALUE or self._yields:
            return self.visit(node)  # type: ignore[no-any-return]
        if self._gives is Gives.ROW:
            return self._given_row(node)
        if isinstance(node, ast.IfExp):
            body, orelse = self._result(node.body), self._result(node.orelse)
            node.test, node.body, node.orelse = self.visit(node.test), body, orelse
        elif isinstance(node, ast.List):
            node.elts = list(map(self._given_row, node.elts))
        elif isinstance(node, ast.ListComp | ast.GeneratorExp):
            self._is_lazy |= isinstance(node, ast.GeneratorExp)
            node.generators = list(map(self.visit, node.generators))
            node.elt = self._given_row(node.elt)
        else:
            raise NeedsDict
        return node

    def _given_row(self, node: ast.expr | None) -> ast.expr:
        """`row`, `{**row, "a": ...}`, `row | {"a": ...}` or `{"a": ...}`, as its new values."""
        keys: list[ast.expr | None]
        values: list[ast.expr]
        match node:
            case ast.Name() if self._is_row(node):
                keeps, keys, values = True, [], []
            case ast.BinOp(left, ast.BitOr(), ast.Dict(keys, values)) if self._is_row(left):
                keeps = True
            case ast.Dict([None, *keys], [first, *values]) if self._is_row(first):
                keeps = True
            case ast.Dict(keys, values):
                keeps = False
            case _:
                raise NeedsDict
        written = self._written if keeps else []
        names = [*written, *(name for name in map(_text, keys) if name is not None)]
        if len(set(names)) < len(written) + len(keys):
            raise NeedsDict
        self._shapes.add(Shape(tuple(names), keeps))
        parts = [*map(self._read, written), *map(self.visit, values)]
        return (
            parts[0] if len(parts) == 1 else ast.copy_location(ast.Tuple(parts, ast.Load()), node)
        )


def _is_literal(node: ast.expr) -> bool:
    """Whether leaving it unevaluated changes nothing."""
    try:
        ast.literal_eval(node)
    except (ValueError, TypeError):
        return False
    return True
