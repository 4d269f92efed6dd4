"""`map`: one row to one row, or some columns to others."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.core.block import CACHE_ROWS, Block
from raypipe.core.step import Loop, Step, check_rows
from raypipe.core.tensors import Tensor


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

    def batches(self, block: Block) -> Iterable[Block]:
        return block.batches(CACHE_ROWS if self.inputs is None else 16 * CACHE_ROWS)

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
        for batch in self.batches(block):
            arguments, batch = loop.values(batch, self.inputs)
            results, batch = loop.call(loop.function("fn"), batch, *arguments)
            if self.outputs is None:
                yield check_rows(results, batch, loop)
            elif list(self.outputs.values()) == [None]:
                yield batch.with_columns(dict.fromkeys(self.outputs, results))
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
