"""raypipe, written as its manual teaches and given no hints."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

import raypipe as rp
from benchmarks import operations as op
from benchmarks.engines import Engine
from benchmarks.engines.warm_ray import start_ray
from benchmarks.inputs import Files
from benchmarks.steps import LOADERS, STEPS, Bench
from benchmarks.task import Task

PYTHON_TYPES = {pa.int64(): int, pa.float64(): float, pa.string(): str}
FUNCTION_STEPS = ("map", "filter", "flat_map", "map_batches")
READERS = {
    "jsonl": "read_jsonl",
    "jsonl.gz": "read_jsonl",
    "csv": "read_csv",
    "parquet": "read_parquet",
    "txt": "read_text",
    "jpg": "read_files",
    "tar": "read_webdataset",
}


class Raypipe(Engine):
    def __init__(self, executor: str) -> None:
        self.executor = executor
        self.loaded: Any = None

    def prepare(self, task: Task) -> None:
        self.loaded = None
        if isinstance(task.operation, op.Step) and task.operation.name in LOADERS:
            self.loaded = LOADERS[task.operation.name](pq.read_table(task.source.folder))
        if task.object_store_bytes:
            start_ray(task.object_store_bytes)

    def run(self, task: Task) -> int | None:
        skips = isinstance(task.operation, op.MapRows) and task.operation.skips_failures
        with rp.options(executor=self.executor, max_failures=0.5 if skips else 0):
            result = self._build(task)
            if isinstance(result, rp.Dataset):
                getattr(result, f"write_{task.output_format}")(task.output)
        return result if isinstance(result, int) else None

    def function_seconds(self) -> float:
        report = rp.last_report()
        return sum(s.seconds for s in report.stages if s.kind in FUNCTION_STEPS) if report else 0.0

    def _build(self, task: Task) -> Any:
        operation = task.operation
        rows = _read(task.source, infers_schema=operation == op.Copy(infers_schema=True))
        match operation:
            case op.MapRows(function, keep, timeout=timeout):
                rows = rows.map(function, timeout=timeout) if timeout else rows.map(function)
                return rows.filter(keep) if keep else rows
            case op.FlatMap(function):
                return rows.flat_map(function)
            case op.AddColumn(function, inputs, output, takes_arrays):
                step = rows.map_batches if takes_arrays else rows.map
                return step(function, inputs=list(inputs), outputs=[output])
            case op.Reduce(key, _, init, reduce, finalize, merge):
                reducer = rp.Reducer(init=init, reduce=reduce, finalize=finalize, merge=merge)
                return rows.select(*operation.columns).group_by_reducer(key, reducer)
            case op.CountAndMean(key, value):
                return rows.group_by(key).aggregate(n=rp.count(), mean=rp.mean(value))
            case op.Join(key):
                assert task.right
                return rows.join(_read(task.right), on=key, how="inner")
            case op.Sort(key):
                return rows.sort(key)
            case op.Distinct(columns):
                return rows.select(*columns).distinct(*columns)
            case op.Step(name):
                return STEPS[name](rp, Bench(rows, task.source.rows, task.output, self.loaded))
        return rows


def _read(files: Files, infers_schema: bool = False) -> Any:
    if files.format == "csv" and not infers_schema:
        schema = {field.name: PYTHON_TYPES[field.type] for field in files.schema}
        return rp.read_csv(files.folder, schema=schema)
    return getattr(rp, READERS[files.format])(files.folder)
