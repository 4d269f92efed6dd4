"""`map_batches`: a function over many rows at once."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from raypipe.core import batches
from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.block import Block
from raypipe.core.step import Loop
from raypipe.transforms.map import ColumnStep

DEFAULT_ROWS = 16384
DEFAULT_BYTES = 16 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class MapBatches(ColumnStep):
    kind = "map_batches"

    format: str = "numpy"
    batch_size: int | None = None

    def row_takers(self) -> dict[str, Any]:
        return {}

    def gather(self) -> tuple[int, float]:
        return (self.batch_size, float("inf")) if self.batch_size else (DEFAULT_ROWS, DEFAULT_BYTES)

    @property
    def needs_full_batches(self) -> bool:
        return self.batch_size is not None

    def apply(self, block: Block, loop: Loop) -> Iterable[Block]:
        fn = loop.function("fn")

        def run(batch: Block) -> Block:
            return self._output(fn(*self._input(batch)), batch)

        async def run_async(batch: Block) -> Block:
            return self._output(await fn.coroutine(*self._input(batch)), batch)

        parts = list(block.batches(self.gather()[0]))
        yield from loop.isolate(fn.like(run_async) if hasattr(fn, "coroutine") else run, parts)

    def _input(self, batch: Block) -> list[Any]:
        if self.inputs is None:
            return [batches.to_batch(batch, self.format)]
        return [batches.COLUMN_FORMATS[self.format](batch.column(name)) for name in self.inputs]

    def _output(self, result: Any, batch: Block) -> Block:
        if self.outputs is None:
            data, count = batches.from_batch(result)
            if count == len(batch):
                return Block(data, batch.origins)
            return Block(data, orig.pooled(batch.origins, count, orig.marks(batch.origins[:1])))
        added = dict(zip(self.outputs, map(batches.from_column, self.per_output(result))))
        for name, tensor in self.outputs.items():
            if len(added[name]) != len(batch):
                raise ValueError(f"{name!r} has {len(added[name])} values for {len(batch)} rows")
            if tensor is not None:
                for value in batches.numpy_column(added[name]):
                    tensor.check(value, name)
        return batch.with_columns({name: cols.exact(column) for name, column in added.items()})
