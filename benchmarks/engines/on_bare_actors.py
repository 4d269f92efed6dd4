"""The five main jobs, hand-written for their one schema on bare Ray actors.

This is the floor: it calls the same functions, but locates no failure, checks no type and commits
nothing.
"""

import gc
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import ray

from benchmarks import functions as fn
from benchmarks import operations as op
from benchmarks.engines import Engine
from benchmarks.engines.warm_ray import start_ray
from benchmarks.task import CORES, Task

BATCH_ROWS = 1024
BATCH_BYTES = 128 * 1024
FEW_VALUES = ["shop", "tags", "price", "quantity", "host", "tag_count"]

States = dict[int, fn.Sales]


@ray.remote(num_cpus=1)
class Worker:
    def __init__(self) -> None:
        gc.disable()
        pa.set_cpu_count(1)

    def enrich(self, path: str, output: str, schema: pa.Schema) -> None:
        decode_lines = msgspec.json.Decoder().decode_lines
        enrich, is_large, struct = fn.enrich, fn.is_large, pa.struct(schema)
        chunks = []
        with open(path, "rb") as file:
            while block := file.read(BATCH_BYTES) + file.readline():
                kept = []
                for row in decode_lines(block):
                    try:
                        row = enrich(row)
                    except AttributeError:
                        continue
                    if is_large(row):
                        kept.append(row)
                chunks.append(pa.array(kept, struct))
        _write(pa.Table.from_struct_array(pa.chunked_array(chunks)), output)

    def add_host(self, path: str, output: str) -> None:
        table = _read(path)
        hosts = [
            pa.array(list(map(fn.host_of, batch["url"].to_pylist())), pa.string())
            for batch in table.to_batches(BATCH_ROWS)
        ]
        _write(table.append_column("host", pa.chunked_array(hosts)), output)

    def fold_shops(self, paths: list[str]) -> States:
        return _fold("shop", (_read(path, ["shop", "price", "quantity"]) for path in paths))

    def split_users(self, paths: list[str]) -> list[pa.Table]:
        table = pa.concat_tables(_read(path, ["user", "price", "quantity"]) for path in paths)
        owner = table["user"].to_numpy() % CORES
        return [table.filter(owner == index) for index in range(CORES)]

    def fold_users(self, index: int, output: str, *splits: list[pa.Table]) -> None:
        _write_sales("user", _fold("user", (split[index] for split in splits)), output)


class BareActors(Engine):
    def __init__(self) -> None:
        start_ray()
        self.workers = [Worker.remote() for _ in range(CORES)]  # type: ignore[attr-defined]

    def run(self, task: Task) -> None:
        Path(task.output).mkdir()
        paths = task.source.paths
        parts = [f"{task.output}/{index}.parquet" for index in range(max(len(paths), CORES))]
        files = [(self.workers[i % CORES], path, parts[i]) for i, path in enumerate(paths)]
        shares = [(worker, paths[i::CORES]) for i, worker in enumerate(self.workers[: len(paths)])]
        match task.operation:
            case op.MapRows():
                ray.get([w.enrich.remote(path, to, task.output_schema) for w, path, to in files])
            case op.AddColumn():
                ray.get([w.add_host.remote(path, to) for w, path, to in files])
            case op.Reduce(key="shop"):
                merged, *others = ray.get([w.fold_shops.remote(share) for w, share in shares])
                for states in others:
                    for key, sales in states.items():
                        merged[key] = fn.merge_sales(merged[key], sales) if key in merged else sales
                _write_sales("shop", merged, parts[0])
            case op.Reduce(key="user"):
                splits = [w.split_users.remote(share) for w, share in shares]
                owners = enumerate(self.workers)
                ray.get([w.fold_users.remote(i, parts[i], *splits) for i, w in owners])


def _fold(name: str, tables: Iterable[pa.Table]) -> States:
    states: States = {}
    state_of, no_sales, add_sale = states.get, fn.no_sales, fn.add_sale
    for table in tables:
        for batch in table.to_batches(BATCH_ROWS):
            columns = [column.to_numpy().tolist() for column in batch.columns]
            for key, price, quantity in zip(*columns, strict=True):
                row = {name: key, "price": price, "quantity": quantity}
                states[key] = add_sale(state_of(key) or no_sales(key), row)
    return states


def _write_sales(name: str, states: States, output: str) -> None:
    struct = pa.struct({"orders": pa.int64(), "revenue": pa.float64()})
    results = pa.array(list(map(fn.describe_sales, states.values())), struct)
    keys = pa.array(list(states), pa.int64())
    _write(pa.Table.from_struct_array(results).append_column(name, keys), output)


def _read(path: str, columns: Any = None) -> pa.Table:
    return pq.ParquetFile(path).read(columns, use_threads=False)


def _write(table: pa.Table, output: str) -> None:
    pq.write_table(table, output, use_dictionary=FEW_VALUES)
