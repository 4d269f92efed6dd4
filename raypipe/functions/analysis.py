"""What a row function does with its row, found once on the driver from the function's source."""

import functools
import inspect
from typing import Any, NamedTuple

from raypipe.data.known import KnownColumn, KnownColumns, untyped
from raypipe.functions import recompile, unpacked
from raypipe.functions.captured import Captured
from raypipe.functions.row_syntax import Gives, Shape


class RowUse(NamedTuple):
    """It exists only for a function that names every column that it uses."""

    source: str  # goes to the workers, which may not have it, as for a notebook's cell
    columns: frozenset[str]
    shape: Shape | None  # of the rows that it gives, if it builds them where that can be seen

    @property
    def keeps(self) -> bool:
        """Whether the columns that it does not name go on."""
        return bool(self.shape and self.shape.keeps)

    def needs(self, wanted: frozenset[str] | None) -> frozenset[str] | None:
        if not self.keeps:
            return self.columns
        return None if wanted is None else wanted | self.columns

    def gives(self, given: KnownColumns) -> KnownColumns:
        kept = {
            name: KnownColumn(
                unpacked.plain_type(column.type), column.has_nulls and name not in self.columns
            )
            for name, column in given.items()
            if self.keeps
        }
        return kept | untyped(self.shape.outputs if self.shape else ())


def _called(function: Captured, method: str) -> Any:
    """What will be called for each row, as far as that is known before anything is built."""
    target = function.target
    if not function.is_class:
        return target if method == "__call__" else getattr(target, method, None)
    found = inspect.getattr_static(target, method, None)
    constructors = (vars(base).get("__init__") for base in target.__mro__)
    codes = [fn.__code__ for fn in constructors if inspect.isfunction(fn)]
    may_be_replaced = target.__new__ is not object.__new__ or any(
        method in c.co_names for c in codes
    )
    return (
        functools.partial(found, None)
        if inspect.isfunction(found) and not may_be_replaced
        else None
    )


def analyse(function: Captured, method: str, position: int, gives: Gives) -> RowUse | None:
    """`method` is "__call__", or the name of a reducer's. The row is the argument at `position`."""
    if (found := recompile.innermost(_called(function, method))) is None:
        return None
    code, bound = found
    if (source := recompile.source_of(code, code.co_filename)) is None:
        return None
    rewritten = unpacked.rewritten(code, source, bound + position, unpacked.texts_in(code), gives)
    return rewritten and RowUse(source, rewritten.named, rewritten.shape)
