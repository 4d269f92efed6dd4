"""`map_batches`: a function over many rows at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import batches, tensors
from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.batch_call import BatchCall
from raypipe.data.block import Block
from raypipe.data.columns import Column
from raypipe.data.known import UNTYPED, KnownColumn, KnownColumns, maybe_without_nulls
from raypipe.functions.awaited import Awaited
from raypipe.operator.context import OperatorContext
from raypipe.transforms.rows.map import ColumnStep

DEFAULT_ROWS = 16384
DEFAULT_BYTES = 16 << 20
# What NumPy and pandas raise when an array of objects stands where they need numbers.
_OF_OBJECTS = (TypeError, ValueError, IndexError, AttributeError)


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(ColumnStep):
    kind = "map_batches"

    needs_known_columns = True

    format: str = "numpy"
    batch_size: int | None = None

    def row_takers(self) -> dict[str, Any]:
        return {}

    @property
    def only_drops_rows(self) -> bool:
        return True

    def gather(self) -> tuple[int, float]:
        return (self.batch_size, float("inf")) if self.batch_size else (DEFAULT_ROWS, DEFAULT_BYTES)

    @property
    def needs_full_batches(self) -> bool:
        return self.batch_size is not None

    @property
    def loses_track_of_rows(self) -> bool:
        return self.outputs is None

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        fn = context.function("fn")

        def run(batch: Block, known: KnownColumns = context.known_columns) -> list[Block]:
            try:
                with self._call(batch, known) as call:
                    result = fn(*call.arguments)
                    results = result if isinstance(result, GeneratorType) else [result]
                    return self._output([self._taken(r, call) for r in results], call, batch)
            except _OF_OBJECTS:
                if (narrower := self._narrower(batch, known)) is None:
                    raise
            return run(batch, narrower)

        async def run_async(
            batch: Block, known: KnownColumns = context.known_columns
        ) -> list[Block]:
            try:
                with self._call(batch, known) as call:
                    results, _ = await fn.results(call.arguments, partial(self._taken, call=call))
                    return self._output(results, call, batch)
            except _OF_OBJECTS:
                if (narrower := self._narrower(batch, known)) is None:
                    raise
            return await run_async(batch, narrower)

        parts = list(block.batches(self.gather()[0]))
        for made in context.isolate(fn.like(run_async) if isinstance(fn, Awaited) else run, parts):
            yield from made

    def _narrower(self, batch: Block, known: KnownColumns) -> KnownColumns | None:
        """A function that cannot take a column with nulls must not fail the rows that have none."""
        given = self.inputs or batch.names()
        whole = [n for n in given if _is_widened(known.get(n, UNTYPED), batch.column(n))]
        return maybe_without_nulls(known, whole) if whole and self.format != "arrow" else None

    def _call(self, batch: Block, known: KnownColumns) -> BatchCall:
        return BatchCall(batch, self.format, known, self.inputs, self.outputs)

    def _taken(self, result: Any, call: BatchCall) -> Any:
        """One result, before the function can change it."""
        if self.outputs is None:
            return call.rows(result)
        return list(map(call.column, self.per_output(result)))

    def _output(self, results: list[Any], call: BatchCall, batch: Block) -> list[Block]:
        if self.outputs is None:
            if not results:
                return []
            made, parents = zip(*results)
            origins = orig.of_batch(batch.origins, np.concatenate(parents))
            cuts = np.cumsum(list(map(len, made)))[:-1]
            return list(map(Block.with_origins, made, np.split(origins, cuts)))
        added = {}
        for index, (name, tensor) in enumerate(self.outputs.items()):
            column = cols.concat([result[index] for result in results] or [[]])
            if len(column) != len(batch):
                raise ValueError(f"{name!r} has {len(column)} values for {len(batch)} rows")
            if tensor is not None:
                for value in batches.numpy_column(column):
                    tensor.check(value, name)
            added[name] = cols.exact(call.restored(name, column))
        return [batch.with_columns(added)]


def _is_widened(known: KnownColumn, column: Column) -> bool:
    """Whether its dtype is another only for the sake of nulls in other batches."""
    if not known.has_nulls or known.type is None or cols.null_mask(column).any():
        return False
    return bool(pa.types.is_primitive(known.type) or tensors.is_tensor(known.type))
