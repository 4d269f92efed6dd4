"""`flat_map`: one row to any number of rows."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

import numpy as np

from raypipe.compiler.wanted import Result, Wanted
from raypipe.data import origins as orig
from raypipe.data.block import VALUE_ROWS, Block, Row, with_categories
from raypipe.data.columns import chained, value_size
from raypipe.data.origins import Ints
from raypipe.data.snapshots import snapshot
from raypipe.data.spill import Spill
from raypipe.errors import wrong_result
from raypipe.functions.awaited import Awaited
from raypipe.functions.memory import snapshotting
from raypipe.functions.row_syntax import Gives, Shape
from raypipe.operator import native
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step
from raypipe.operator.rows import not_a_row, row_batches

# Rows that were made, with each one's parent and its number among that parent's.
_Run = tuple[list[Any], Ints, Ints]

_UNMEASURED_ROWS = 16
# A larger output is held on disk, since none of it may go on until the function has finished.
_BITE_BYTES = 4 << 20


def _as_row(value: Any) -> Row:
    if not isinstance(value, Mapping):
        raise not_a_row(value)
    return dict(value)


def _own_rows(values: Iterable[Any]) -> list[Row]:
    # Copied as they come, since a generator may change what it has given.
    return [snapshot(value if type(value) is dict else _as_row(value)) for value in values]


def _own_values(values: Iterable[Any]) -> list[Any]:
    return list(map(snapshot, values))


def _collect(result: Any) -> list[Row] | Spill:
    if type(result) is list:
        try:
            return list(map(dict.copy, result))
        except TypeError:
            return _own_rows(result)
    if isinstance(result, dict | str | bytes) or not hasattr(result, "__iter__"):
        raise wrong_result(result, "a list or generator of rows")
    return _drain(iter(result), _own_rows)


def _drain(values: Iterator[Any], own: Callable[[Any], list[Any]]) -> list[Any] | Spill:
    rows = own(islice(values, _UNMEASURED_ROWS))
    spool, asked = None, _UNMEASURED_ROWS
    while len(rows) == asked:
        row_bytes = value_size(rows[-1])
        if len(rows) * row_bytes >= _BITE_BYTES:
            spool = spool or Spill()
            spool.add(rows)
            rows = []
        more = min(_BITE_BYTES // row_bytes + 1, max(len(rows) * 3, _UNMEASURED_ROWS))
        asked = len(rows) + more
        rows += own(islice(values, more))
    if spool:
        spool.add(rows)
    return spool or rows


def _collecting(fn: Callable[[Any], Any], shape: Shape | None) -> Callable[[Any], Any]:
    """The function, giving all of a row's output at once."""
    if isinstance(fn, Awaited):

        async def collect(row: Row) -> Any:
            results, yielded = await fn.results([row], snapshot)
            return _collect(results if yielded else results[0])

        return fn.like(collect)
    if shape is None:
        return lambda row: _collect(fn(row))
    return (lambda row: _drain(iter(fn(row)), _own_values)) if shape.is_lazy else fn


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMap(Step):
    kind = "flat_map"

    multiplies_rows = True

    def row_takers(self) -> Mapping[str, tuple[int, Gives]]:
        return {"fn": (0, Gives.ROWS)}

    @property
    def compiles(self) -> Sequence[Wanted]:
        return [Wanted("fn", Result.ROWS)]

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        interpret = functools.partial(self._interpret, context=context)

        def finish(batch: Block, accepted: Any, results: Any) -> Iterator[Block]:
            columns, parents, ordinals = results
            context.leave_out(int(np.count_nonzero(accepted) - np.count_nonzero(ordinals == 0)))
            origins = orig.siblings(batch.origins.take(parents, 0), ordinals)
            made = native.Made(columns, origins, np.arange(len(parents)), parents, False)
            for rows, _ in native.completed(made, batch, accepted, interpret):
                yield with_categories(rows, batch)

        return native.compiled_or_not(block, context, self.compiles[0], interpret, finish)

    def _interpret(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        unpacked = context.unpacked("fn", block)
        fn, shape = (unpacked.fn, unpacked.shape) if unpacked else (context.function("fn"), None)
        if context.has_memory("fn") and not isinstance(fn, Awaited):
            fn = snapshotting(fn)
        fn = _collecting(fn, shape)
        # Batches are kept small, as each row may give many.
        batches = (
            calls for part in block.batches() for calls in row_batches(part, unpacked, context)
        )
        for results, batch in (run for calls in batches for run in context.runs(fn, calls)):
            context.leave_out(results.count([]))
            for made, parents, ordinals in _outputs(results):
                origins = orig.siblings(batch.origins.take(parents, 0), ordinals)
                if unpacked and shape:
                    kept = (batch if shape.keeps else batch.select(())).take(parents)
                    rows = unpacked.block_of(made, kept.with_origins(origins))
                else:
                    rows = Block(made, origins)
                yield with_categories(rows, batch)


def _cut(made: list[Any], parents: Ints, ordinals: Ints) -> Iterator[_Run]:
    """Short runs, as each row may be given a copy of its parent's columns."""
    for start in range(0, len(made), VALUE_ROWS):
        some = slice(start, start + VALUE_ROWS)
        yield made[some], parents[some], ordinals[some]


def _outputs(results: list[Any]) -> Iterator[_Run]:
    done = 0
    for kind, alike in groupby(results, type):
        run = list(alike)
        if kind is list:
            parents, ordinals = orig.families(np.fromiter(map(len, run), np.int64, len(run)))
            yield from _cut(chained(run), parents + done, ordinals)
        else:
            for index, spool in enumerate(run, done):
                passed = 0
                for rows in spool:
                    yield from _cut(rows, np.full(len(rows), index), np.arange(len(rows)) + passed)
                    passed += len(rows)
        done += len(run)
