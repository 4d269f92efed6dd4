"""`map`: one row to one row, or some columns to others."""

import inspect
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from raypipe.core.block import CACHE_ROWS, Block
from raypipe.core.columns import copy_value, exact
from raypipe.core.step import Loop, Step, check_rows, survivors
from raypipe.core.tensors import Tensor

_HELD_BY_ONE_LIST = max(map(sys.getrefcount, [object()]))


def _unshared(results: list[Any], given: Sequence[Any]) -> list[Any]:
    """Copy the rows that a function still holds, as in a lookup table: later steps change rows."""
    if all(map(operator.is_, results, given)):
        return results
    holders = list(map(sys.getrefcount, results))
    if max(holders) <= _HELD_BY_ONE_LIST:
        return results
    return [
        result if result is row or count <= _HELD_BY_ONE_LIST else copy_value(result)
        for result, row, count in zip(results, given, holders)
    ]


def _refuse_coroutine(result: Any) -> Any:
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError("the function returned a coroutine. To have it awaited, use async def")
    return result


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnStep(Step):
    """A step whose function takes the `inputs` columns, or else the row, and gives `outputs`."""

    inputs: tuple[str, ...] | None = None
    outputs: Mapping[str, Tensor | None] | None = None

    def arguments(self, role: str) -> int:
        return 1 if self.inputs is None else len(self.inputs)

    def named_columns(self, side: int = 0) -> Sequence[str]:
        return self.inputs or ()

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        if wanted is None or self.inputs is None:
            return None
        return wanted.difference(self.outputs or ()).union(self.inputs)

    def calls(self, block: Block, loop: Loop) -> Iterator[tuple[list[Any], Block, list[Any]]]:
        """For each batch: the function's results, their rows, and their first arguments."""
        for batch in block.batches(CACHE_ROWS if self.inputs is None else 8 * CACHE_ROWS):
            arguments, batch = loop.values(batch, self.inputs)
            results, errors = loop.attempt(loop.function("fn"), batch.origins, *arguments)
            given = arguments[0]
            if errors:
                given = list(compress(given, survivors(len(given), errors).tolist()))
                batch = loop.reject(batch, errors)
            if results and inspect.iscoroutine(results[0]):
                results, batch = loop.check(_refuse_coroutine, batch, results)
                given = [None] * len(results)
            yield results, batch, given

    def unpack(self, result: Any) -> Sequence[Any]:
        """A result as one value for each output."""
        assert self.outputs is not None
        if len(self.outputs) == 1:
            return (result,)
        if not isinstance(result, tuple | list) or len(result) != len(self.outputs):
            found = len(result) if isinstance(result, tuple | list) else type(result).__name__
            raise TypeError(f"the function must return a tuple of {len(self.outputs)}, not {found}")
        return result


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(ColumnStep):
    kind = "map"

    def apply(self, block: Block, loop: Loop) -> Iterable[Block]:
        for results, batch, given in self.calls(block, loop):
            if self.outputs is None:
                yield check_rows(_unshared(results, given), batch, loop)
            elif list(self.outputs.values()) == [None]:
                column = exact(results) if batch.is_columnar else results
                yield batch.with_columns(dict.fromkeys(self.outputs, column))
            else:
                results, batch = loop.check(self._checked, batch, results)
                yield batch.with_columns(dict(zip(self.outputs, map(list, zip(*results)))))

    def _checked(self, result: Any) -> Sequence[Any]:
        assert self.outputs is not None
        values = self.unpack(result)
        for (name, tensor), value in zip(self.outputs.items(), values):
            if tensor is not None:
                tensor.check(value, name)
        return values
