"""Turning a stream of records, as a source gives them, into chunks whose rows have origins."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.block import CACHE_ROWS, Block, Chunk
from raypipe.operator.context import Errors, OperatorContext
from raypipe.operator.rows import not_a_row

CHUNK_BYTES = 4 << 20

# A row; an error, which fails that one record; or None, for a record that is not a row.
Record = Mapping[str, Any] | Exception | None
Batch: TypeAlias = pa.Table | pa.RecordBatch
_BATCHES = (pa.Table, pa.RecordBatch)


def record_size(record: Record) -> int:
    return cols.value_size(record, 2)


def chunks_of(
    items: Iterable[Record | Batch],
    split: int,
    context: OperatorContext,
    share: Callable[[], float] = lambda: 1.0,
    sort: bool = False,
    size_of: Callable[[Record], int] = record_size,
) -> Iterator[Chunk]:
    """`share` tells how much of the split has been passed."""
    first = 0
    runs = _runs(items, size_of)
    for run in _sorted(runs) if sort else runs:
        load = _record_loader if isinstance(run, list) else _batch_loader
        yield Chunk(len(run), load(run, split, first, context), share())
        first += len(run)


def _runs(
    items: Iterable[Record | Batch], size_of: Callable[[Record], int]
) -> Iterator[list[Record] | Batch]:
    held: list[Record] = []
    held_bytes = 0
    for item in items:
        if type(item) is dict:
            held.append(item.copy())  # since a reader may fill one dict again and again
        elif isinstance(item, _BATCHES):
            yield from filter(len, (held, item))
            held, held_bytes = [], 0
            continue
        else:
            held.append(dict(item) if item is not None and isinstance(item, Mapping) else item)
        held_bytes += 0 if item is None else size_of(item)
        if len(held) >= CACHE_ROWS or held_bytes >= CHUNK_BYTES:
            yield held
            held, held_bytes = [], 0
    if held:
        yield held


def _sorted(runs: Iterable[list[Record] | Batch]) -> Iterator[list[Record] | Batch]:
    """All the records, in an order that depends only on their values."""
    records: list[Record] = []
    tables = []
    for run in runs:
        if isinstance(run, list):
            records += run
        else:
            tables.append(pa.table(run))
    if records:
        yield sorted(records, key=repr)
    if tables:
        whole = pa.concat_tables(tables, promote_options="permissive")
        keys = list(map(repr, whole.to_pylist()))
        yield whole.take(sorted(range(len(keys)), key=keys.__getitem__))


def _batch_loader(
    batch: Batch, split: int, first: int, context: OperatorContext
) -> Callable[[int, int], Block]:
    def load(start: int, stop: int) -> Block:
        origins = orig.span(split, first + start, stop - start)
        return Block.from_arrow(batch.slice(start, stop - start), origins)

    return load


def _record_loader(
    records: list[Record], split: int, first: int, context: OperatorContext
) -> Callable[[int, int], Block]:
    def load(start: int, stop: int) -> Block:
        indexes = [i for i in range(start, stop) if records[i] is not None]
        present = [records[i] for i in indexes]
        errors: Errors = {
            row: record if isinstance(record, Exception) else not_a_row(record)
            for row, record in enumerate(present)
            if not isinstance(record, dict)
        }
        rows = [record if isinstance(record, dict) else {} for record in present]
        block = Block(rows, orig.at(split, np.array(indexes, np.int64) + first))
        return context.reject(block, errors) if errors else block

    return load
