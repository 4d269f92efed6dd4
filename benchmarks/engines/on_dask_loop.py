"""Dask at its fastest for row functions: a task for each file, with no pandas and no bag."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import batches
from benchmarks.engines.on_dask import Dask
from benchmarks.everyday import CASES, loop
from benchmarks.functions import Row
from benchmarks.task import Task

BATCH_BYTES = 128 * 1024


class DaskLoop(Dask):
    def run(self, task: Task) -> None:
        name, paths, schema = task.operation.name, task.source.paths, task.output_schema
        Path(task.output).mkdir()
        parts = [f"{task.output}/{index}.parquet" for index in range(len(paths))]
        if CASES[name].step == "group_by_reducer":
            folded = self.client.map(_fold, paths, name=name, pure=False)
            self.client.submit(_finish, folded, parts[0], name, schema, pure=False).result()
        else:
            self.client.gather(
                self.client.map(_transform, paths, parts, name=name, schema=schema, pure=False)
            )


def _transform(path: str, part: str, name: str, schema: pa.Schema) -> None:
    pq.write_table(batches.table_of(loop.results(CASES[name], _rows(path)), schema), part)


def _fold(path: str, name: str) -> loop.States:
    case = CASES[name]
    with batches.gc_paused():
        return loop.fold(case, _rows(path, list(case.reads)))


def _finish(folded: list[loop.States], part: str, name: str, schema: pa.Schema) -> None:
    pq.write_table(batches.table_of(loop.finish(CASES[name], folded), schema), part)


def _rows(path: str, columns: list[str] | None = None) -> Iterator[Row]:
    if path.endswith(".parquet"):
        yield from batches.rows_of(pq.ParquetFile(path).read(columns, use_threads=False))
        return
    decode_lines = msgspec.json.Decoder().decode_lines
    with open(path, "rb") as file:
        while block := file.read(BATCH_BYTES) + file.readline():
            yield from decode_lines(block)
