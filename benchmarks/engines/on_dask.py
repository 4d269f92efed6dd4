"""Dask: worker processes where Python functions hold the GIL, and threads elsewhere."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import dask
import dask.bag
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from dask.distributed import Client

from benchmarks import batches
from benchmarks import operations as op
from benchmarks.engines import Engine
from benchmarks.inputs import Files
from benchmarks.task import CORES, Task


class Dask(Engine):
    def __init__(self) -> None:
        self.client = Client(
            n_workers=CORES, threads_per_worker=1, dashboard_address=None, set_as_default=False
        )
        dask.config.set({"dataframe.convert-string": False, "dataframe.shuffle.method": "tasks"})

    def run(self, task: Task) -> None:
        holds_gil = isinstance(task.operation, op.PythonOperation) or {
            task.source.format,
            task.output_format,
        } != {"parquet"}
        with dask.config.set(scheduler=self.client if holds_gil else "threads"):
            rows = _transform(task)
            match task.output_format:
                case "parquet":
                    schema = task.output_schema or "infer"
                    rows.to_parquet(task.output, write_index=False, schema=schema)
                case "jsonl":
                    rows.to_json(f"{task.output}/*.jsonl", lines=True)
                case "csv":
                    rows.to_csv(f"{task.output}/*.csv", index=False)


def _transform(task: Task) -> Any:
    operation, schema = task.operation, task.output_schema
    if isinstance(operation, op.MapRows) and task.source.format != "parquet":
        return _map_bag(operation, task.source, schema)
    rows = _read(task.source, operation)
    match operation:
        case op.MapRows() | op.FlatMap():
            return _map_tables(rows, lambda t: batches.map_batch(operation, t, schema), schema)
        case op.AddColumn():
            return _map_tables(rows, lambda t: batches.add_column(operation, t), schema)
        case op.Reduce(key, many_keys=many_keys):
            if many_keys:
                rows = rows.shuffle(key, npartitions=CORES, ignore_index=True)
            else:
                states = pa.schema({key: pa.int64(), "state": pa.binary()})
                rows = _map_tables(rows, lambda t: batches.combine(operation, [t]), states)
                rows = rows.repartition(npartitions=1)
            return _map_tables(
                rows, lambda t: batches.finish(operation, [t], schema, not many_keys), schema
            )
        case op.CountAndMean(key, value):
            groups = rows.groupby(key)[value].agg(["count", "mean"])
            return groups.rename(columns={"count": "n"}).reset_index()
        case op.Join(key):
            assert task.right
            return rows.merge(_read(task.right, operation).repartition(npartitions=1), on=key)
        case op.Sort(key):
            return rows.sort_values(key)
        case op.Distinct():
            return rows.drop_duplicates(split_out=1)
    return rows


def _map_bag(operation: op.MapRows, files: Files, schema: Any) -> Any:
    def map_partition(items: Iterable[str]) -> pd.DataFrame:
        if files.format == "jpg":
            rows: Any = ({"bytes": Path(path).read_bytes()} for path in items)
        else:
            rows = batches.decode(items)
        return _frame(batches.map_rows(operation, rows, schema))

    if files.format == "jpg":
        bag = dask.bag.from_sequence(files.paths, npartitions=4 * CORES)
    else:
        bag = _lines(files)
    if bag.npartitions < CORES:
        bag = bag.repartition(npartitions=CORES)
    frames = [dask.delayed(map_partition)(partition) for partition in bag.to_delayed()]
    return dd.from_delayed(frames, meta=_frame(schema.empty_table()), verify_meta=False)


def _lines(files: Files) -> Any:
    share = len(files.paths) // (4 * CORES)
    return dask.bag.read_text(files.paths, files_per_partition=share if share > 1 else None)


def _map_tables(rows: Any, function: Callable[[pa.Table], pa.Table], schema: Any) -> Any:
    def call(frame: pd.DataFrame) -> pd.DataFrame:
        return _frame(function(pa.Table.from_pandas(frame, preserve_index=False)))

    return rows.map_partitions(call, meta=_frame(schema.empty_table()), enforce_metadata=False)


def _frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)


def _read(files: Files, operation: op.Operation) -> Any:
    match files.format:
        case "parquet":
            return dd.read_parquet(files.paths, columns=op.columns_needed(operation))
        case "csv" if operation == op.Copy(infers_schema=True):
            return dd.read_csv(files.paths, engine="pyarrow")
        case "csv":
            types = {field.name: pd.ArrowDtype(field.type) for field in files.schema}
            return dd.read_csv(files.paths, engine="pyarrow", dtype=types, dtype_backend="pyarrow")
        case "txt":
            # No line has a tab, so the CSV reader gives whole lines, and faster than a bag.
            return dd.read_csv(files.paths, engine="pyarrow", sep="\t", names=["text"], header=None)
    # dd.read_json opens files as text, which pandas' fast engine refuses.
    return dd.from_map(pd.read_json, files.paths, lines=True, engine="pyarrow")
