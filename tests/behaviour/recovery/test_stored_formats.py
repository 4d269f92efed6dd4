"""What a checkpoint holds, and what its fingerprints may depend on."""

import dataclasses
import json
import os
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import raypipe as rp
from raypipe.driver.recovery import value_digest
from tests.support.pickles import pickled_modules, pickles_in


def kept_work(folder, dataset, **options):
    """Run with a checkpoint twice. An action that writes nothing keeps its blocks."""
    first = dataset.collect(checkpoint=folder, **options)
    failed = rp.last_report().rows_failed
    assert repr(dataset.collect(checkpoint=folder, **options)) == repr(first)
    assert rp.last_report().rows_failed == failed
    assert list(folder.glob("*/ranges/*")) and list(folder.glob("*/blocks/*"))
    return first


def test_plain_rows_are_saved_with_no_pickle(executor, tmp_path):
    def clean(row):
        k = row["id"] % 5 // (row["id"] != 7)
        return {"k": k, "id": row["id"], "odd": [k, "é", {"a": None}], **{f"c{k}": b""}}

    rows = rp.range(200).map(clean)
    rows = rows.map_batches(lambda i: np.stack([i, i], 1), inputs=["id"], outputs=["v"])
    means = rows.group_by("k").aggregate(mean=rp.mean("id"), n=rp.count_distinct("id"))
    totals = rows.group_by_reducer(
        "k", rp.Reducer(lambda k: 0, lambda n, row: n + 1, merge=int.__add__)
    )
    job = rows.join(means, on="k").join(totals, on="k").sort("k", "id")
    job = job.map(lambda row: {**row, "v": list(map(int, row["v"]))}).drop("odd")
    job.write_parquet(tmp_path / "out", checkpoint=tmp_path / "c", max_failures=1)
    assert len(kept_work(tmp_path / "c", job, max_failures=1)) == 199
    assert pickled_modules(tmp_path / "c") <= {"numpy"}  # for arrays inside rows
    plain = rp.range(200).map(clean).sort("k", "id").join(rp.range(9), on="id")
    assert len(kept_work(tmp_path / "plain", plain, max_failures=1)) == 8
    assert not list(pickles_in(tmp_path / "plain"))


def test_only_users_own_values_are_pickled(executor, tmp_path):
    job = rp.range(50).map(lambda row: {"x": Fraction(-row["id"], 3), "t": (1, {2})}).sort("x")
    rows = kept_work(tmp_path, job)
    assert rows == [{"x": Fraction(-i, 3), "t": (1, {2})} for i in reversed(range(50))]
    assert pickled_modules(tmp_path) == {"fractions"}


@pytest.mark.parametrize("pattern", ["*/ranges/*", "*/job.json"])
def test_a_damaged_record_is_named(tmp_path, pattern):
    rp.range(5).count(checkpoint=tmp_path, executor="local")
    os.truncate(file := next(tmp_path.glob(pattern)), 20)
    with pytest.raises(rp.CheckpointError, match=f"{file.name} cannot be read"):
        rp.range(5).count(checkpoint=tmp_path, executor="local")


def test_a_class_of_ours_and_its_fields_can_be_renamed():
    def made(name, module, fields):
        kind = dataclasses.make_dataclass(name, fields, namespace={"kind": "thing"})
        kind.__module__ = module
        return value_digest.digest_of(kind(1)).hex

    before = made("Old", "raypipe.here", ["size"])
    renamed = ("length", int, dataclasses.field(metadata={"stored_as": "size"}))
    assert made("New", "raypipe.there", [renamed, ("added", int, 0)]) == before
    assert made("Old", "raypipe.here", ["other"]) != before


def test_fingerprints_are_those_that_users_checkpoints_hold(tmp_path, monkeypatch):
    """If this fails, see recovery/stored_names.py. Do not change what is expected."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os.path, "realpath", os.path.relpath)  # as paths are among the arguments
    (tmp_path / "in.csv").write_text("id;k\n1;2\n")
    rows = rp.read_csv("in.csv", delimiter=";", schema={"k": pa.int8()})
    rows = rows.filter(rp.col("k").is_in([1, 2])).with_column("x", rp.col("id") + 1)
    rows = rows.map(np.atleast_1d, inputs=["x"], outputs={"v": rp.Tensor("int64", (1,))})
    rows = rows.drop("v").rename({"x": "y"}).sample(1.0, seed=1).shuffle(seed=2).distinct("id")
    rows = rows.join(rp.range(3), on="id", how="left").sort("id", descending=True).limit(5)
    kinds = [rp.count, rp.sum, rp.mean, rp.std, rp.min, rp.max, rp.count_distinct]
    totals = rows.repartition(2).group_by("k").aggregate(**{k.__name__: k("y") for k in kinds})
    totals.write_jsonl("out", compression="gzip", rows_per_file=5, checkpoint="c", executor="local")
    (file,) = tmp_path.glob("c/*/job.json")
    facts = json.loads(file.read_text())["facts"]
    found = {
        name.split()[0].rstrip(":"): digest[0][:8]
        for name, digest in facts.items()
        if name.endswith("its arguments")
    }
    assert found == {
        "read_csv": "e5cf2ed6",
        "filter": "de5070f2",
        "with_column": "42323b52",
        "map": "226ce901",
        "drop": "abfc5a7c",
        "rename": "5368ae55",
        "sample": "f5842311",
        "shuffle": "90530334",
        "distinct": "afbc536a",
        "range": "16834da6",
        "join": "17706555",
        "sort": "42f7aa7f",
        "limit": "ce6835c2",
        "repartition": "a1c3613e",
        "aggregate": "a1dd8e2d",
        "write_jsonl": "dcfb18db",
    }
