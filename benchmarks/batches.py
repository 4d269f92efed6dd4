"""Runs a job's Python functions over Arrow batches.

Every peer is faster through its batch interface than through its row interface, so they all get
these loops. The functions are still called once for each row.
"""

import gc
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from benchmarks.functions import Row
from benchmarks.operations import AddColumn, FlatMap, MapRows, Operation, Reduce

Batch = pa.Table | pa.RecordBatch
Schema = pa.Schema | None

CACHE_SIZED = 1024


@contextmanager
def gc_paused() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def rows_of(batch: Batch) -> Iterator[Row]:
    make_rows = _row_maker(tuple(batch.column_names))
    for start in range(0, batch.num_rows, CACHE_SIZED):
        columns = batch.slice(start, CACHE_SIZED).columns
        yield from make_rows([column.to_pylist() for column in columns])


def decode(lines: Iterable[str]) -> Iterator[Row]:
    return map(msgspec.json.Decoder().decode, lines)


def map_rows(operation: MapRows | FlatMap, rows: Iterable[Row], schema: Schema) -> pa.Table:
    return table_of(_results(operation, rows), schema)


def table_of(rows: Iterator[Row], schema: Schema) -> pa.Table:
    with gc_paused():
        chunks = iter(lambda: list(islice(rows, CACHE_SIZED)), [])
        tables = [_table(chunk, schema) for chunk in chunks]
    return pa.concat_tables(tables or [_table([], schema)]).combine_chunks()


def map_batch(operation: MapRows | FlatMap, batch: Batch, schema: Schema) -> pa.Table:
    """Also takes undecoded JSON lines, in a lone column named `line`."""
    is_lines = batch.column_names == ["line"]
    rows = decode(batch["line"].to_pylist()) if is_lines else rows_of(batch)
    return map_rows(operation, rows, schema)


def new_column(operation: AddColumn, columns: Iterable[Any]) -> pa.Array:
    if operation.takes_arrays:
        return pa.array(operation.function(*(column.to_numpy() for column in columns)))
    return pa.array(list(map(operation.function, *(column.to_pylist() for column in columns))))


def add_column(operation: AddColumn, batch: Batch) -> Batch:
    column = new_column(operation, [batch[name] for name in operation.inputs])
    return batch.append_column(operation.output, column)


def combine(operation: Reduce, batches: Iterable[Batch]) -> pa.Table:
    """Before the shuffle: each key seen here, with its pickled state."""
    with gc_paused():
        states = _fold(operation, batches)
    keys = pa.array(list(states), pa.int64())
    pickles = pa.array(map(pickle.dumps, states.values()), pa.binary())
    return pa.table({operation.key: keys, "state": pickles})


def finish(operation: Reduce, batches: Iterable[Batch], schema: Schema, combined: bool) -> pa.Table:
    """After the shuffle: the results, from all the rows or all the states of some keys."""
    with gc_paused():
        states = (_merge if combined else _fold)(operation, batches)
        rows = [{operation.key: key, **operation.finalize(state)} for key, state in states.items()]
        return _table(rows, schema)


def output_schema(operation: Operation, sample: pa.Table) -> Schema:
    match operation:
        case MapRows() | FlatMap():
            return map_batch(operation, sample, None).schema
        case AddColumn():
            return add_column(operation, sample).schema
        case Reduce():
            return finish(operation, [sample], None, combined=False).schema
    return None


def _results(operation: MapRows | FlatMap, rows: Iterable[Row]) -> Iterator[Row]:
    if isinstance(operation, FlatMap):
        for row in rows:
            yield from operation.function(row)
        return
    function, keep = operation.function, operation.keep
    for row in rows:
        try:
            result = function(row)
        except Exception:
            if operation.skips_failures:
                continue
            raise
        if keep is None or keep(result):
            yield result


def _fold(operation: Reduce, batches: Iterable[Batch]) -> dict[Any, Any]:
    states: dict[Any, Any] = {}
    name, init, reduce = operation.key, operation.init, operation.reduce
    for batch in batches:
        for row in rows_of(batch):
            key = row[name]
            state = states.get(key)
            states[key] = reduce(init(key) if state is None else state, row)
    return states


def _merge(operation: Reduce, batches: Iterable[Batch]) -> dict[Any, Any]:
    assert operation.merge
    states: dict[Any, Any] = {}
    for batch in batches:
        for row in rows_of(batch):
            key, state = row[operation.key], pickle.loads(row["state"])
            states[key] = operation.merge(states[key], state) if key in states else state
    return states


def _table(rows: list[Row], schema: Schema) -> pa.Table:
    struct = None if schema is None else pa.struct(schema)
    return pa.Table.from_struct_array(pa.array(rows, struct))


@cache
def _row_maker(names: tuple[str, ...]) -> Callable[[list[list[Any]]], Iterator[Row]]:
    # A dict display is about twice as fast as dict(zip(names, values)).
    display = ", ".join(f"{name!r}: v{index}" for index, name in enumerate(names))
    values = "".join(f"v{index}, " for index in range(len(names)))
    return eval(f"lambda columns: ({{{display}}} for {values} in zip(*columns))")  # type: ignore[no-any-return]
