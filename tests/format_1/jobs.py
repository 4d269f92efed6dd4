"""The jobs behind stored.tar.gz. Their functions' source is part of what is stored: edit none."""

import json
import os
from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

import raypipe as rp

# Checkpoints name their inputs and outputs in full, so they only open where they were made.
FOLDER = Path("/tmp/raypipe-format-1")
ROWS = 120


def write_inputs():
    rows = [{"id": i, "k": i % 7, "x": i * 1.5} for i in range(ROWS)]
    os.makedirs("in")
    for part in range(3):
        lines = (json.dumps(row) + "\n" for row in rows[part * 40 : part * 40 + 40])
        Path(f"in/{part}.jsonl").write_text("".join(lines))
    pd.DataFrame(rows).to_csv("in.csv", index=False)
    pd.DataFrame(rows).to_parquet("in.parquet")
    for part, ids in enumerate([range(80), range(80, 100), range(100, 140)]):
        os.makedirs(f"in.parts/p={part}")
        pd.DataFrame({"id": ids}).to_parquet(f"in.parts/p={part}/0.parquet", row_group_size=20)
    for path in [*Path("in").iterdir(), *Path("in.parts").glob("*/*"), "in.csv", "in.parquet"]:
        os.utime(path, (1_700_000_000, 1_700_000_000))


def noted(row):
    with open("calls", "a") as calls:
        print(row["id"], file=calls)
    return row


def checked(row):
    if row["id"] % 50 == 3:
        raise ValueError("a bad row")
    return noted(row)


def scaled(row, by):
    return {**row, "x": row["x"] * by}


def zero(key):
    return 0


def add_row(total, row):
    return total + row["id"]


def add(a, b):
    return a + b


def doubled(batch):
    return {**batch, "x": batch["x"] * 2}


class Numbers(rp.Reader):
    def read(self, stream, path):
        return map(json.loads, stream)


class Lines(rp.Writer):
    extension = ".jsonl"

    def encode(self, row):
        return json.dumps(row).encode() + b"\n"


def only_id(row):
    return {"id": row["id"]}


def with_gaps(row):
    return {**row, "id": row["id"] if row["k"] and row["id"] < 100 else None}


def with_fraction(row):
    return {**row, "third": Fraction(row["id"], 3)}


def without_fraction(row):
    return {**row, "third": str(row["third"])}


def vectors(x):
    return np.stack([x, x], 1)


def masked(x):
    return x.where(x % 2 > 0)


def with_masked(group):
    return group.assign(x=masked(group["x"]))


def twice(row):
    return [row, row]


def every_other_step():
    others = [
        rp.read_text("in.csv"),
        rp.read_files("in.csv"),
        rp.range(3),
        rp.from_numpy({"id": np.arange(3)}),
        rp.from_arrow(pa.table({"id": [1]})),
    ]
    rows = files().filter(bool).flat_map(twice).map(abs, inputs=["x"], outputs=["y"])
    rows = rows.repartition(2).union(*others).limit(1000)
    kinds = {"low": rp.min, "high": rp.max, "total": rp.sum, "kinds": rp.count_distinct}
    return rows.group_by("k").aggregate(**{name: kind("y") for name, kind in kinds.items()})


def with_tensors():
    rows = files().map_batches(vectors, inputs=["x"], outputs={"v": rp.Tensor("float64", (2,))})
    return rows.map(with_fraction).sort("third", descending=True).map(without_fraction)


def files(fn=noted):
    return rp.read_jsonl("in").map(fn, name="first")


def items():
    return rp.from_items([{"id": i, "tags": [i, "a"], "at": {"x": i / 2}} for i in range(ROWS)])


def frame():
    x = [np.nan if i % 9 == 0 else i / 2 for i in range(ROWS)]
    others = {
        "name": ["a", "b"] * 60,
        "size": pd.Categorical(["low", "high"] * 60, ["low", "high"], ordered=True),
        "nullable": pd.array([1.5, None] * 60),
        "note": pd.Series(["a", None] * 60, dtype=object),
    }
    return rp.from_pandas(pd.DataFrame({"id": range(ROWS), "x": x, **others}))


def arrays():
    return rp.from_numpy({"id": np.arange(ROWS), "x": np.arange(ROWS) / 4})


def names():
    return rp.from_items([{"k": k, "name": f"n{k}"} for k in range(6)])


# These keep their saved work.
KEPT = {
    "map": lambda: files().map(rp.capture(scaled, by=3)),
    "failures": lambda: files(checked),
    "csv": lambda: rp.read_csv("in.csv").map(checked).filter(rp.col("k").is_in([1, 2, 3, 4])),
    "parquet": lambda: rp.read_parquet("in.parquet").map(noted).with_column("y", rp.col("x") + 1),
    "reader": lambda: rp.read_with(Numbers(), "in").map(noted).drop("x").rename({"k": "key"}),
    "items": lambda: items().map(noted).select("id"),
    "mean": lambda: files(checked).group_by("k").aggregate(n=rp.count(), mean=rp.mean("x")),
    "reducer": lambda: files().group_by_reducer("k", rp.Reducer(zero, add_row, merge=add)),
    "join": lambda: files(checked).join(names(), on="k", how="left"),
    "sort": lambda: files().sort("k", "id", descending=True),
    "distinct": lambda: files().distinct("k"),
    "pruned": lambda: files().join(names(), on="k").sort("k", "id").map(only_id),
    "whole_mean": lambda: files().map(with_gaps).group_by("k").aggregate(mean=rp.mean("id")),
    "folded": lambda: files().group_by_reducer("id", rp.Reducer(zero, add_row)),
    "tensors": with_tensors,
    "others": every_other_step,
    "writer": files,
    # Some row groups and a file hold no wanted row, and were read all the same.
    "filtered": lambda: (
        rp.read_parquet("in.parts").filter((rp.col("id") >= 20) & (rp.col("p") != 1)).map(noted)
    ),
}
# These have a step whose saved work cannot be mixed with today's.
REDONE = {
    "sample": lambda: files().sample(0.5, seed=1),
    "split": lambda: files().map_batches(doubled).split([0.7, 0.3], seed=1)[0],
    "shuffle": lambda: files().shuffle(seed=1),
    "std": lambda: files().group_by("k").aggregate(std=rp.std("x")),
    "frame": lambda: frame().map(noted).select("id", "x"),
    "held": lambda: rp.read_jsonl("in").materialize(executor="local").map(noted),
    "batches": lambda: files().map_batches(doubled).map(checked),
    "outputs": lambda: files().map_batches(masked, inputs=["x"], outputs=["x"], format="pandas"),
    "groups": lambda: files().group_by("id").map_groups(with_masked),
}
REPLAYED = {
    "files": lambda: rp.read_jsonl("in"),
    "csv": lambda: rp.read_csv("in.csv"),
    "items": lambda: items().select("id"),
    "frame": lambda: frame().drop("size"),
    "arrays": arrays,
}


def write(name, folder, **options):
    """Run a job. It appends, so that a second commit would show."""
    dataset = (KEPT | REDONE)[name]()
    writer = {"csv": dataset.write_csv, "map": dataset.write_jsonl}.get(name, dataset.write_parquet)
    if name == "writer":
        writer = partial(dataset.write_with, Lines())
    return writer(f"{folder}/rows", "append", run_dir=f"{folder}/run", max_failures=5, **options)


def write_halves(folder, together, **options):
    """Write both parts of a split, in one action or in one each."""
    halves = enumerate(files().split([0.5, 0.5], seed=1))
    sinks = [half.write_parquet(f"{folder}/{n}", "append", lazy=True) for n, half in halves]
    for some in [sinks] if together else sinks:
        rp.run(some, run_dir=f"{folder}/run", **options)


def write_checked(name, fn, **options):
    dataset = REPLAYED[name]().map(fn, name="check")
    return dataset.write_parquet(f"replay-{name}/rows", max_failures=5, **options)
