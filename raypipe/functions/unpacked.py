"""Running a row function on columns, with no dict made for each row.

Most functions only read and set columns by name. Such a function is compiled again to take the
values that it reads and give those that it sets. Its results, errors and tracebacks stay the same.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from operator import contains
from types import CodeType
from typing import Any, NamedTuple

import pyarrow as pa

from raypipe.data import categories
from raypipe.data import columns as cols
from raypipe.data.block import Block, Row
from raypipe.data.columns import Column
from raypipe.data.settling import TYPES_THROUGH_PYTHON, settled
from raypipe.functions import recompile
from raypipe.functions.row_syntax import Gives, NeedsDict, RowRewriter, Shape

# Calls that can find the row among the caller's variables, without being given it.
_SEE_VARIABLES = frozenset(
    ["locals", "vars", "eval", "exec", "breakpoint", "set_trace", "f_locals", "query", "evaluate"]
)
_AWAITS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Unpacked(NamedTuple):
    """A function that takes the values of `inputs` where the user's takes a row."""

    fn: Callable[..., Any]
    inputs: tuple[str, ...]
    shape: Shape | None  # None if it gives just what the user's does
    named: frozenset[str]  # the columns whose values or presence matter to it

    def ready(self, block: Block) -> Block:
        """The block with the columns that are handed on as dicts would have left them."""
        if not (self.shape and self.shape.keeps):
            return block
        columns = {n: _through_python(c, n in self.inputs) for n, c in block.columns().items()}
        return Block(columns, block.origins)

    def edited(self, block: Block, given: list[list[Any]]) -> Block | None:
        """The block with the copies that the function is given, if it hands on their edits."""
        if not (self.shape and self.shape.keeps):
            return None
        pairs = zip(self.inputs, given)
        copies = {
            n: c for n, c in pairs if isinstance(own := block.column(n), list) and c is not own
        }
        return block.with_columns(copies) if copies else None

    def block_of(self, results: list[Any], parents: Block) -> Block:
        """The rows that it gave, where `parents` has the row that each was made from."""
        assert self.shape is not None
        names = self.shape.outputs
        made = {names[0]: results} if len(names) == 1 else _transposed(names, results)
        return parents.with_columns(made) if self.shape.keeps else Block(made, parents.origins)


def unpacked_arguments(columns: list[list[Any]], rows: int) -> Iterator[Any]:
    """What an unpacked function is given for each row, from its input columns."""
    if len(columns) == 1:
        return iter(columns[0])
    return zip(*columns) if columns else repeat((), rows)


def _transposed(names: tuple[str, ...], results: list[Any]) -> dict[str, Column]:
    flat = cols.chained(results)
    return {name: flat[index :: len(names)] for index, name in enumerate(names)}


def _through_python(column: Column, is_read: bool) -> Column:
    is_nested = not (
        isinstance(column, list) or cols.is_flat(column) or categories.is_ordered(column)
    )
    may_be_changed_inside = is_read and is_nested and column.null_count < len(column)
    return cols.to_list(column) if may_be_changed_inside else settled(column)


def plain_type(kind: pa.DataType | None) -> pa.DataType | None:
    """The type that a column has once its values have been in dicts, if its own type settles it."""
    return None if kind is None else TYPES_THROUGH_PYTHON.get(kind.id)


class Rewritten(NamedTuple):
    code: CodeType
    inputs: tuple[str, ...]
    shape: Shape | None
    named: frozenset[str]


def texts_in(code: CodeType) -> frozenset[str]:
    """Among these are the names of all the columns that a function names."""
    inner = recompile.nested_code(code)
    return frozenset(value for one in inner for value in one.co_consts if type(value) is str)


def rewritten(
    code: CodeType, source: str, position: int, present: frozenset[str], gives: Gives
) -> Rewritten | None:
    return _rewritten(code, code.co_filename, source, position, present, gives)


@functools.lru_cache(maxsize=1024)
def _rewritten(
    code: CodeType, filename: str, source: str, position: int, present: frozenset[str], gives: Gives
) -> Rewritten | None:
    """`filename` is for the cache, as equal code may be in several files."""
    names = (name for inner in recompile.nested_code(code) for name in inner.co_names)
    if code.co_flags & _AWAITS or not _SEE_VARIABLES.isdisjoint(names):
        return None
    for attempt in dict.fromkeys([gives, Gives.VALUE]):
        yields = bool(code.co_flags & inspect.CO_GENERATOR)
        rewriter = RowRewriter(position, present, attempt, yields)
        with contextlib.suppress(NeedsDict, RecursionError):
            new = recompile.recompiled(code, source, rewriter.rewrite)
            named = frozenset(rewriter.named)
            return new and Rewritten(new, tuple(rewriter.inputs), rewriter.shape, named)
    return None


class Unpacker:
    """Unpacks one built function, for each set of columns that it meets."""

    def __init__(self, fn: Any, source: str, position: int, gives: Gives) -> None:
        self._fn, self._source, self._position, self._gives = fn, source, position, gives
        self._found = recompile.innermost(fn)
        self._texts = texts_in(self._found[0]) if self._found else frozenset()
        self._made: dict[frozenset[str], Unpacked | None] = {}

    def for_columns(self, names: Iterable[str] | None) -> Unpacked | None:
        """None if the function needs dicts. With no `names`, rows have all that it mentions."""
        present = self._texts if names is None else self._texts.intersection(names)
        if self._found and present not in self._made:
            code, bound = self._found
            new = rewritten(code, self._source, bound + self._position, present, self._gives)
            self._made[present] = new and Unpacked(
                recompile.with_code(self._fn, new.code), new.inputs, new.shape, new.named
            )
        return self._made.get(present)

    def for_dicts(self, rows: list[Row]) -> Unpacked | None:
        """For a function that gives no rows, if all these have the columns that it names.

        Taking those values out is quicker than copying each dict for it.
        """
        found = self.for_columns(None)
        if found is None or found.shape:
            return None
        has_all = (all(map(contains, rows, repeat(name))) for name in found.named)
        return found if all(has_all) else None
