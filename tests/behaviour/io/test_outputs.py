"""Outputs over time: beside their inputs, under other tools, after kills, and on shared disks."""

import datetime as dt
import fcntl
import json
import math
import os
import random
import shutil
import signal
import sys
import tarfile
import threading
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.io.storage import lock, part_writer
from tests.behaviour.io.test_writing import ids, parts
from tests.format_1.make_outputs import ROWS as STORED_ROWS
from tests.support.processes import hiding, run_command, run_script, write_files
from tests.support.reading import in_process, logged, saved  # noqa: F401


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def with_duckdb(folder, options=""):
    found = duckdb.sql(f"from read_parquet('{folder}/**/*.parquet'{options})")
    return by_id(dict(zip(found.columns, row)) for row in found.fetchall())


@pytest.mark.parametrize("name", ["parquet", "csv", "jsonl"])
def test_many_partitions_in_any_order(tmp_path, monkeypatch, name):
    for limit in ("_MOST_HELD_BYTES", "_MOST_MIXED_BYTES"):
        monkeypatch.setattr(part_writer, limit, 100_000)
    days = np.random.default_rng(0).integers(0, 100, 20_000)
    dataset = rp.from_numpy({"id": np.arange(len(days)), "day": days})
    getattr(dataset, f"write_{name}")(tmp_path, partition_by="day", block_rows=5000)
    rows = getattr(rp, f"read_{name}")(tmp_path).collect()
    assert [row["day"] for row in by_id(rows)] == days.tolist()


def test_a_partition_keeps_its_rows_in_order_and_a_bad_value_costs_one(tmp_path):
    rows = [{"id": i if i != 5 else 2**70, "k": i % 2} for i in range(9)]
    rp.from_items(rows).write_parquet(tmp_path, partition_by="k", rows_per_file=2, max_failures=1)
    assert ids(tmp_path) == [0, 2, 4, 6, 8, 1, 3, 7]


def test_an_ordered_categorical_can_name_folders(tmp_path):
    sizes = pd.Categorical(["s", "l"], ["s", "l"], ordered=True)
    rp.from_pandas(pd.DataFrame({"id": [0, 1], "k": sizes})).write_parquet(
        tmp_path, partition_by="k"
    )
    assert [row["k"] for row in by_id(rp.read_parquet(tmp_path).collect())] == ["s", "l"]


@pytest.mark.parametrize("pattern", ["", "**/*.jsonl"])
@pytest.mark.parametrize(("mode", "counts"), [("overwrite", [3, 3, 3]), ("append", [3, 6, 9])])
def test_a_job_does_not_read_what_it_wrote_before(tmp_path, pattern, mode, counts):
    saved(tmp_path / "a.jsonl", '{"id": 1}\n' * 3)
    for count in counts:
        dataset = rp.read_jsonl(tmp_path / pattern)
        dataset.write_jsonl(tmp_path / "clean", mode, run_dir=tmp_path / "run")
        own = logged("this job's own files passed over")
        assert rp.read_jsonl(tmp_path / "clean").count() == count
    assert str(tmp_path / "clean") in [record["folder"] for record in own]


def test_rows_from_elsewhere_are_not_dropped_from_a_folder_inside_the_input(tmp_path):
    for name in "ab":
        rp.range(2).write_parquet(tmp_path / name)
    with pytest.raises(rp.OutputError, match="nowhere else"):
        rp.read_parquet(tmp_path).write_parquet(tmp_path / "a", "overwrite")
    rp.read_parquet([tmp_path, tmp_path / "a"]).write_parquet(tmp_path / "a", "overwrite")
    assert ids(tmp_path / "a") == [0, 1, 0, 1]


def test_an_input_is_not_overwritten_while_rows_failed(tmp_path, executor):
    out = tmp_path / "out"
    rp.range(4).write_parquet(out, rows_per_file=2, executor="local")
    (tmp_path / "link").symlink_to(out)
    for paths in (out, out / "*.parquet", parts(out), tmp_path / "link"):
        dataset = rp.read_parquet(paths).map(lambda row: {"id": 6 // row["id"]})
        with pytest.raises(rp.OutputError, match=r"1 row failed.*only copy"):
            dataset.write_parquet(out, "overwrite", max_failures=1)
        assert ids(out) == [0, 1, 2, 3]
    parts(out)[0].write_bytes(b"damaged")
    with pytest.raises(rp.OutputError, match="could not be read"):
        rp.read_parquet(out).write_parquet(out, "overwrite", max_bad_files=1)


def test_folder_names_are_as_spark_reads_them(tmp_path):
    rows = [{"id": i, "a": a, "b": "x"} for i, a in enumerate(["München", "", None])]
    rp.from_items(rows).write_parquet(tmp_path, partition_by=["b", "a"])
    assert sorted(os.listdir(tmp_path / "b=x")) == ["a=München", "a=__HIVE_DEFAULT_PARTITION__"]
    for paths in (tmp_path, parts(tmp_path)):
        assert by_id(rp.read_parquet(paths).collect()) == rows
    found = pl.read_parquet(f"{tmp_path}/**/*.parquet", hive_partitioning=True).sort("id")
    assert found["a"].to_list() == ["München", None, None]


@pytest.mark.parametrize("partition_by", [None, "k"])
def test_an_empty_result_has_a_part_with_its_schema(tmp_path, partition_by, executor):
    table, out = pa.table({"id": pa.array([1], pa.int32()), "k": ["a"]}), tmp_path / "out"
    pq.write_table(table, tmp_path / "in.parquet")
    nothing = rp.read_parquet(tmp_path / "in.parquet").filter(lambda row: False)
    for mode in ("error", "append"):
        nothing.write_parquet(out, mode, partition_by=partition_by)
        assert pq.read_table(out) == table.slice(0, 0)
        assert (with_duckdb(out), ids(out), len(parts(out))) == ([], [], 1)
    rows = [{"id": "other", "more": 1, "k": "b"}]
    rp.from_items(rows).write_parquet(out, "append", partition_by=partition_by)
    assert with_duckdb(out) == pq.read_table(out).to_pylist() == rows
    nothing.write_csv(tmp_path / "csv")
    assert list(pd.read_csv(*parts(tmp_path / "csv"))) == ["id", "k"]


@pytest.mark.parametrize("name", ["parquet", "csv", "jsonl"])
def test_an_empty_result_of_unknown_columns_opens(tmp_path, name):
    getattr(rp.from_items([]), f"write_{name}")(tmp_path, compression="gzip")
    assert len(parts(tmp_path)) == 1
    assert getattr(rp, f"read_{name}")(tmp_path).collect() == []
    assert name != "parquet" or with_duckdb(tmp_path) == []


def test_a_partitioned_append_adds_a_column_only_when_asked(tmp_path):
    def append(row, **options):
        rp.from_items([row]).write_parquet(tmp_path, "append", partition_by="k", **options)

    append({"id": 0, "k": "a", "at": {"x": 1}})
    with pytest.raises(rp.SchemaError, match=r'schema=\{"note": str\}'):
        append({"id": 1, "k": "b", "note": "new"})
    with pytest.raises(rp.SchemaError, match="'at'"):
        append({"id": 1, "k": "b", "at": {"y": 1}})
    assert len(parts(tmp_path)) == 1
    append({"id": 1, "k": "b", "note": "new"}, schema={"note": str})
    append({"id": 2.5, "k": "c"})
    arrow = by_id(pq.read_table(tmp_path).to_pylist())
    for rows in (arrow, with_duckdb(tmp_path, ", union_by_name=true")):
        assert [(row["id"], row["note"]) for row in rows] == [(0, None), (1, "new"), (2.5, None)]


def test_nan_can_be_written_as_null(tmp_path, executor):
    rows = [{"x": math.nan, "in": [np.float32("inf"), "NaN"], "text": text} for text in "a\ud800"]
    rp.from_items(rows).write_jsonl(tmp_path / "rows", nan="null")
    rp.from_arrow(pa.table({"x": [-math.inf, 1.5]})).write_jsonl(tmp_path / "table", nan="null")
    lines = [line for part in parts(tmp_path) for line in part.read_bytes().splitlines()]
    assert [json.loads(line, parse_constant=pytest.fail) for line in lines] == [
        *({"x": None, "in": [None, "NaN"], "text": text} for text in "a\ud800"),
        *({"x": x} for x in (None, 1.5)),
    ]
    with pytest.raises(rp.GraphError, match="nan="):
        rp.range(1).write_jsonl(tmp_path / "other", nan="drop")


def test_a_partition_that_was_deleted_by_hand(tmp_path):
    rows = [{"id": i, "day": dt.date(2024, 1, 1 + i // 2)} for i in range(4)]
    rp.from_items(rows).write_parquet(tmp_path, partition_by="day", rows_per_file=1)
    shutil.rmtree(tmp_path / "day=2024-01-01")
    with pytest.raises(rp.SourceError, match="with 2 rows: day=2024-01-01/") as error:
        ids(tmp_path)
    assert ids(tmp_path / "day=2024-01-02") == [2, 3]
    assert rp.read_parquet(tmp_path, allow_missing=True).collect() == rows[2:]
    assert logged("missing parts passed over")[0]["rows"] == 2
    assert len(eval(str(error.value).partition("run once: ")[2].splitlines()[0])) == 2
    assert rp.read_parquet(tmp_path).collect() == rows[2:]
    shutil.rmtree(tmp_path / "day=2024-01-02")
    with pytest.raises(rp.SourceError, match="day=2024-01-02/"):
        ids(tmp_path)


KILLED = """
    import os, signal
    import raypipe as rp
    from raypipe.io.storage import manifest

    manifest.write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
    rp.range(9).write_parquet("out", "append", rows_per_file=3)
"""


def test_the_next_job_removes_what_a_killed_append_left(tmp_path):
    out = tmp_path / "out"
    rp.range(1).write_parquet(out)
    assert run_script(KILLED, tmp_path, check=False).returncode == -signal.SIGKILL
    assert (len(with_duckdb(out)), ids(out)) == (10, [0])
    rp.range(2).write_parquet(out, "append")
    assert (len(with_duckdb(out)), ids(out)) == (3, [0, 0, 1])
    assert (len(os.listdir(out)), sorted(os.listdir(tmp_path))) == (3, ["job.py", "out"])


@pytest.mark.parametrize("name", ["parquet", "jsonl", "csv"])
def test_outputs_of_the_first_release_open_and_take_appends(tmp_path, name):
    with tarfile.open(Path(__file__).parents[2] / "format_1" / "outputs.tar.gz") as stored:
        stored.extractall(tmp_path, filter="data")
    out, read = tmp_path / name, getattr(rp, f"read_{name}")
    assert by_id(read(out).collect()) == STORED_ROWS
    getattr(rp.from_items(STORED_ROWS), f"write_{name}")(out, "append", partition_by="k")
    assert by_id(read(out).collect()) == by_id(STORED_ROWS * 2)
    assert len(parts(out)) == 8
    assert ids(tmp_path / "empty") == []
    rp.range(1).write_parquet(tmp_path / "empty", "append")
    assert ids(tmp_path / "empty") == [0]


def test_appends_all_land_where_flock_does_nothing_and_readers_see_whole_ones(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    out = tmp_path / "out"

    def job(first):
        for number in range(first, first + 6):
            rows = rp.from_items([{"id": number}] * 3)
            rows.write_parquet(out, "append", rows_per_file=1, executor="local")

    job(-6)
    threads = [threading.Thread(target=job, args=[first]) for first in range(0, 36, 6)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        assert len(ids(out)) % 3 == 0
    assert sorted(ids(out)) == sorted([*range(-6, 36)] * 3)


def test_a_lock_from_another_machine_holds_while_it_beats_and_then_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)

    def job():
        rp.range(2).write_jsonl(tmp_path / "out", checkpoint=tmp_path / "saved")

    job()
    (folder,) = (tmp_path / "saved").iterdir()
    mark, stopped = saved(folder / f"{lock.MARK_PREFIX}1-elsewhere_1_1", ""), threading.Event()

    def beat():
        while not stopped.wait(0.02):
            mark.write_text(str(random.random()))

    heart = threading.Thread(target=beat)
    heart.start()
    try:
        with pytest.raises(rp.CheckpointError, match="Another run"):
            job()
    finally:
        stopped.set()
        heart.join()
    job()
    assert ids(tmp_path / "out", rp.read_jsonl) == [0, 1]


FULL_RUN_DIR = """
    import os, subprocess
    import raypipe as rp

    subprocess.run(["mount", "-o", "remount,size=128k", "disk"], check=True)
    rows = rp.range(5000).map(lambda row: {"id": 1 / (row["id"] % 2)})
    try:
        rows.write_jsonl("out", run_dir="disk/run", max_failures=1.0)
    except rp.OutputError as error:
        print(error, os.path.exists("out"))
"""


def test_a_full_run_dir_is_a_clear_error(tmp_path):
    (tmp_path / "disk").mkdir()
    write_files(tmp_path, {"job.py": FULL_RUN_DIR})
    done = run_command(*hiding(tmp_path / "disk"), sys.executable, "job.py", cwd=tmp_path)
    assert "disk/run cannot be written" in done.stdout
    assert "No space left" in done.stdout
    assert done.stdout.endswith("False\n")
