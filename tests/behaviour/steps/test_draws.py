"""A row's draw depends on its file's name and its line, and on nothing else."""

import time
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import column, write_jsonl


def write(folder, name, ids, kind="jsonl"):
    path = folder / f"{name}.{kind}"
    path.parent.mkdir(parents=True, exist_ok=True)
    if kind == "parquet":
        pq.write_table(pa.table({"id": ids}), path, row_group_size=50)
    elif kind == "csv":
        path.write_text("id\n" + "".join(f"{i}\n" for i in ids))
    else:
        write_jsonl(path, [{"id": i} for i in ids])
    return path


def drawn(dataset, **options):
    return set(column(dataset.split([0.8, 0.2], seed=1)[1], **options))


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_other_files_and_later_lines_change_no_draw(kind, executor, tmp_path):
    read = getattr(rp, f"read_{kind}")
    files = [write(tmp_path / "one", f"m{i}", range(i * 500, i * 500 + 500), kind) for i in (0, 1)]
    before = drawn(read(tmp_path / "one"))
    assert 160 < len(before) < 240
    assert drawn(read(files[1])) == {i for i in before if i >= 500}

    write(tmp_path / "two", "a", range(-300, 0), kind)
    write(tmp_path / "two", "m0", [*range(500), *range(1000, 1400)], kind)
    write(tmp_path / "two", "m1", range(500, 1000), kind)
    for options in ({}, {"split_bytes": 700, "block_rows": 33}):
        assert drawn(read(tmp_path / "two"), **options) & set(range(1000)) == before


def test_files_of_one_name_draw_apart(tmp_path):
    paths = [write(tmp_path / str(i), "data", [i]) for i in range(100)]
    assert 5 < len(drawn(rp.read_jsonl(paths))) < 40


def test_held_rows_draw_as_they_would_have(executor, tmp_path):
    rows = rp.read_jsonl(write(tmp_path, "a", range(1000)))
    assert drawn(rows.materialize(split_bytes=900)) == drawn(rows)


BATCHES = {
    "sorted": ("pandas", lambda df: df.sort_values("v")),
    "unchanged": ("numpy", lambda b: b),
    "new": ("numpy", lambda b: {"w": 1 - b["v"]}),
    "every other": ("numpy", lambda b: {"w": np.repeat(b["v"][::2], 2)[:-1]}),
}


@pytest.mark.parametrize("name", BATCHES)
def test_shares_hold_whatever_the_values(name, executor):
    format, fn = BATCHES[name]
    rows = rp.from_numpy({"v": np.arange(100_000) % 2}).map_batches(fn, format)
    train, test = (part.count() for part in rows.split([0.8, 0.2], seed=1))
    assert 79_000 < train < 81_000
    assert 99_900 < train + test <= 100_000


def noisy(ids):
    noise = np.random.default_rng().random(len(ids))
    time.sleep(noise[0] / 50 if len(ids) else 0)  # so that no clock cuts two runs alike
    return {"key": ids * 2, "noise": noise}


NOISY = {
    "in order": lambda b: noisy(b["id"]),
    "reversed": lambda b: noisy(b["id"][::-1]),
    "dropping": lambda b: noisy(b["id"][b["id"] % 3 > 0]),
}
BEFORE = {
    "read": lambda rows: rows,
    "sort": lambda rows: rows.sort("id", descending=True),
    "union": lambda rows: rows.filter(rp.col("id") < 99).union(rows.filter(rp.col("id") >= 99)),
}


@pytest.mark.parametrize("before", BEFORE)
@pytest.mark.parametrize("name", NOISY)
@pytest.mark.slow
def test_halves_that_are_run_apart_are_disjoint_and_complete(name, before, executor, tmp_path):
    source = BEFORE[before](rp.read_jsonl(write(tmp_path, "a", range(6000))))
    rows = source.map_batches(NOISY[name], batch_size=300)
    train, test = rows.split([0.8, 0.2], seed=1)
    keys = Counter(column(train, "key", workers=1) + column(test, "key"))
    assert keys == Counter(2 * i for i in range(6000) if name != "dropping" or i % 3)


@pytest.mark.slow
def test_a_shuffle_after_a_batch_function_repeats(executor):
    rows = rp.range(5000).map_batches(NOISY["dropping"], batch_size=100).shuffle(seed=3)
    assert column(rows, "key") == column(rows, "key", workers=1) != sorted(column(rows, "key"))
