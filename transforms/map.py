"""`map`: one row to one row, or some columns to others."""

import inspect
import operator
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

from raypipe.core.block import VALUE_ROWS, Block
from raypipe.core.columns import copy_value
from raypipe.core.row_syntax import Gives
from raypipe.core.step import (
    Arguments,
    Loop,
    Step,
    check_rows,
    failures_kept_on_interrupt,
    row_batches,
    survivors,
)
from raypipe.core.tensors import Tensor
from raypipe.core.unpacked import Unpacked

_HELD_BY_ONE_LIST = max(map(sys.getrefcount, [object()]))


def _unshared(results: list[Any], given: Sequence[Any]) -> list[Any]:
    """Copy the rows that a function still holds, as in a lookup table: later steps change rows."""
    if not results or (given and all(map(operator.is_, results, given))):
        return results
    holders = list(map(sys.getrefcount, results))
    if max(holders) <= _HELD_BY_ONE_LIST:
        return results
    return [
        result if result is row or count <= _HELD_BY_ONE_LIST else copy_value(result)
        for result, row, count in zip(results, given or repeat(None), holders)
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

    def row_takers(self) -> Mapping[str, tuple[int, Gives]]:
        return {"fn": (0, Gives.VALUE)} if self.inputs is None else {}

    def calls(
        self, block: Block, loop: Loop, unpacked: Unpacked | None
    ) -> Iterator[tuple[list[Any], Block, list[Any]]]:
        """For each batch: the function's results, their rows, and any dicts that it was given."""
        fn = unpacked.fn if unpacked else loop.function("fn")
        for batch, arguments in self._arguments(block, loop, unpacked):
            with failures_kept_on_interrupt(batch, loop):
                results, errors = loop.attempt(fn, batch.origins, *arguments)
            given = arguments[0] if isinstance(arguments[0], list) else []
            if errors:
                given = given and list(compress(given, survivors(len(batch), errors).tobytes()))
                batch = loop.reject(batch, errors)
            if results and inspect.iscoroutine(results[0]):
                (results, batch), given = loop.check(_refuse_coroutine, batch, results), []
            yield results, batch, given

    def _arguments(
        self, block: Block, loop: Loop, unpacked: Unpacked | None
    ) -> Iterator[tuple[Block, Sequence[Arguments]]]:
        if self.inputs is None:
            yield from ((batch, [rows]) for batch, rows in row_batches(block, unpacked, loop))
            return
        for batch in block.batches(VALUE_ROWS):
            columns, batch = loop.values(batch, self.inputs)
            yield batch, columns

    def per_output(self, result: Any) -> Sequence[Any]:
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

    def row_takers(self) -> Mapping[str, tuple[int, Gives]]:
        return {"fn": (0, Gives.ROW)} if self.outputs is None else super().row_takers()

    def apply(self, block: Block, loop: Loop) -> Iterable[Block]:
        unpacked = loop.unpacked("fn", block)
        for results, batch, given in self.calls(block, loop, unpacked):
            if unpacked and unpacked.shape:
                yield unpacked.block_of(results, batch)
            elif self.outputs is None:
                yield check_rows(_unshared(results, given), batch, loop)
            elif list(self.outputs.values()) == [None]:
                yield batch.with_columns(dict.fromkeys(self.outputs, results))
            else:
                results, batch = loop.check(self._checked, batch, results)
                yield batch.with_columns(dict(zip(self.outputs, map(list, zip(*results)))))

    def _checked(self, result: Any) -> Sequence[Any]:
        assert self.outputs is not None
        values = self.per_output(result)
        for (name, tensor), value in zip(self.outputs.items(), values):
            if tensor is not None:
                tensor.check(value, name)
        return values
