"""Every source, step, action and writer of raypipe that no other job times alone.

An entry takes the raypipe module and a `Bench`. It returns a dataset, which is then written to
Parquet; or a number to compare between executors; or the report of a write of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from benchmarks import functions
from benchmarks.functions import Row


@dataclass(frozen=True)
class Bench:
    rows: Any  # The input, as a dataset not yet read.
    count: int
    output: str
    loaded: Any  # The input in memory, for the entries of `LOADERS`.


class AddTotal:
    def __call__(self, row: Row) -> Row:
        row["total"] = row["price"] * row["quantity"]
        return row


async def total_async(price: float, quantity: int) -> float:
    return price * quantity


def add_region(shop: int, regions: list[Row]) -> int:
    return shop % len(regions)


def is_cheap(row: Row) -> bool:
    return bool(row["price"] < 50)


def unchanged(batch: Any) -> Any:
    return batch


def dearest(group: Any) -> Any:
    return group.nlargest(1, ["price", "id"])


def _numbers(bench: Bench) -> Any:
    return bench.rows.select("id", "shop", "price", "quantity")


def _join(how: str) -> Callable[[Any, Bench], Any]:
    return lambda rp, b: _numbers(b).join(rp.range(b.count // 2), on="id", how=how)


def _batches(format: str) -> Callable[[Any, Bench], Any]:
    return lambda rp, b: b.rows.map_batches(unchanged, format=format)


def _two_sinks(rp: Any, bench: Bench) -> Any:
    halves = bench.rows.split([0.5, 0.5], seed=1)
    folders = (f"{bench.output}/first", f"{bench.output}/second")
    sinks = [half.write_parquet(to, lazy=True) for half, to in zip(halves, folders, strict=True)]
    return rp.run(*sinks)


def _append(rp: Any, bench: Bench) -> Any:
    rp.from_items(bench.rows.take(1)).write_parquet(bench.output)
    return bench.rows.write_parquet(bench.output, mode="append")


# Loading is not timed.
LOADERS: dict[str, Callable[[pa.Table], Any]] = {
    "from_items": lambda table: table.to_pylist(),
    "from_pandas": lambda table: table.to_pandas(),
    "from_arrow": unchanged,
    "from_numpy": lambda table: {name: table[name].to_numpy() for name in ("id", "price")},
}

STEPS: dict[str, Callable[[Any, Bench], Any]] = {
    "range": lambda rp, b: rp.range(b.count),
    "from_items": lambda rp, b: rp.from_items(b.loaded),
    "from_pandas": lambda rp, b: rp.from_pandas(b.loaded),
    "from_arrow": lambda rp, b: rp.from_arrow(b.loaded),
    "from_numpy": lambda rp, b: rp.from_numpy(b.loaded),
    "read_files": lambda rp, b: b.rows,
    "read_webdataset": lambda rp, b: b.rows,
    "map_class": lambda rp, b: _numbers(b).map(AddTotal),
    "map_async": lambda rp, b: _numbers(b).map(
        total_async, inputs=["price", "quantity"], outputs=["total"]
    ),
    "map_captured": lambda rp, b: _numbers(b).map(
        rp.capture(add_region, regions=rp.range(10)), inputs=["shop"], outputs=["region"]
    ),
    "map_batches_numpy": _batches("numpy"),
    "map_batches_pandas": _batches("pandas"),
    "map_batches_arrow": _batches("arrow"),
    "filter_function": lambda rp, b: _numbers(b).filter(is_cheap),
    "filter_expression": lambda rp, b: b.rows.filter(rp.col("price") < 50),
    "with_column": lambda rp, b: b.rows.with_column("total", rp.col("price") * rp.col("quantity")),
    "select": lambda rp, b: b.rows.select("id", "price"),
    "drop": lambda rp, b: b.rows.drop("url"),
    "rename": lambda rp, b: b.rows.rename({"url": "link"}),
    "reducer_unmerged": lambda rp, b: _numbers(b).group_by_reducer(
        "shop", rp.Reducer(functions.no_sales, functions.add_sale, functions.describe_sales)
    ),
    "aggregate_all": lambda rp, b: b.rows.group_by("shop").aggregate(
        total=rp.sum("price"),
        least=rp.min("price"),
        most=rp.max("price"),
        spread=rp.std("price"),
        buyers=rp.count_distinct("user"),
    ),
    "aggregate_no_key": lambda rp, b: b.rows.aggregate(n=rp.count(), mean=rp.mean("price")),
    "map_groups": lambda rp, b: _numbers(b).group_by("shop").map_groups(dearest),
    **{f"join_{how}": _join(how) for how in ("left", "outer", "semi", "anti")},
    "shuffle": lambda rp, b: b.rows.shuffle(seed=1),
    "repartition": lambda rp, b: b.rows.repartition(16),
    "union": lambda rp, b: _numbers(b).union(_numbers(b)),
    "limit": lambda rp, b: b.rows.limit(b.count // 2),
    "sample": lambda rp, b: b.rows.sample(0.1, seed=1),
    "split_two_sinks": _two_sinks,
    "collect": lambda rp, b: len(b.rows.collect()),
    "take": lambda rp, b: len(b.rows.take(10)),
    "show": lambda rp, b: b.rows.show() or 0,
    "count": lambda rp, b: b.rows.count(),
    "schema": lambda rp, b: len(b.rows.schema()),
    "explain": lambda rp, b: int(bool(b.rows.explain())),
    "iter_rows": lambda rp, b: sum(1 for _ in b.rows.iter_rows()),
    "iter_batches": lambda rp, b: sum(1 for _ in b.rows.iter_batches(batch_size=256)),
    "to_pandas": lambda rp, b: len(b.rows.to_pandas()),
    "to_arrow": lambda rp, b: len(b.rows.to_arrow()),
    "materialize": lambda rp, b: b.rows.materialize().count(),
    "write_partitioned": lambda rp, b: b.rows.write_parquet(b.output, partition_by=["quantity"]),
    "write_rows_per_file": lambda rp, b: b.rows.write_parquet(b.output, rows_per_file=50_000),
    "write_append": _append,
}
