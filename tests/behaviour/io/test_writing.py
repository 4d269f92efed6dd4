"""Outputs: modes, the commit, partitions, and other tools reading them."""

import datetime
import gzip
import json
import os
import sys
import threading

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.io.storage import manifest, part_writer
from tests.support.processes import hiding, run_command, write_files


def ids(folder, read=rp.read_parquet):
    return [row["id"] for row in read(folder).collect(executor="local")]


def parts(folder):
    return sorted(path for path in folder.rglob("*part-*") if path.is_file())


def test_modes(executor, tmp_path):
    out = tmp_path / "out"
    assert rp.range(3).write_parquet(out).rows_written == 3
    with pytest.raises(rp.OutputError, match="overwrite"):
        rp.range(1).write_parquet(out)
    old = {path: path.read_bytes() for path in parts(out)}
    rp.range(2).write_parquet(out, mode="append")
    assert ids(out) == [0, 1, 2, 0, 1]
    assert all(path.read_bytes() == data for path, data in old.items())
    rp.read_parquet(out).filter(rp.col("id") > 0).write_parquet(out, mode="overwrite")
    assert ids(out) == [1, 2, 1]
    assert os.listdir(tmp_path) == ["out"]


def test_a_failed_job_leaves_the_old_output(executor, tmp_path):
    out = tmp_path / "out"
    rp.range(3).write_jsonl(out)
    with pytest.raises(rp.RowError, match="Nothing was written"):
        rp.range(50).map(lambda row: {"id": 1 // (40 - row["id"])}).write_jsonl(out, "overwrite")
    assert ids(out, rp.read_jsonl) == [0, 1, 2]
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("name", ["notes.txt", "sub/data.parquet", ".hidden"])
def test_overwrite_refuses_a_folder_with_other_files(tmp_path, name):
    out = tmp_path / "out"
    rp.range(3).write_parquet(out, executor="local")
    write_files(out, {name: "mine"})
    with pytest.raises(rp.OutputError, match=name):
        rp.range(1).write_parquet(out, mode="overwrite", executor="local")
    assert (out / name).read_text() == "mine"
    assert len(parts(out)) == 1


def test_overwrite_through_a_link_keeps_the_link(tmp_path):
    rp.range(3).write_parquet(tmp_path / "real", executor="local")
    (tmp_path / "link").symlink_to("real")
    rp.range(1).write_parquet(tmp_path / "link", mode="overwrite", executor="local")
    assert (tmp_path / "link").is_symlink()
    assert ids(tmp_path / "real") == [0]


@pytest.mark.parametrize("rows_per_file", [None, 1])
@pytest.mark.parametrize("format", ["parquet", "csv"])
def test_rows_with_no_columns_are_kept(tmp_path, format, rows_per_file):
    with rp.options(executor="local", block_rows=1):
        rows = rp.from_items([{}, {"id": 1, "other": 2}, {}])
        getattr(rows, f"write_{format}")(tmp_path, rows_per_file=rows_per_file)
        assert ids(tmp_path, getattr(rp, f"read_{format}")) == [None, 1, None]
        with pytest.raises(rp.SchemaError, match="no column to write"):
            getattr(rows.limit(1), f"write_{format}")(tmp_path, mode="overwrite")


def test_an_empty_result_is_an_output(executor, tmp_path):
    report = rp.range(5).filter(lambda row: False).write_parquet(tmp_path / "out")
    assert report.rows_written == 0
    assert ids(tmp_path / "out") == []


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_jobs_on_one_folder_never_mix(tmp_path, mode):
    out, together = tmp_path / "out", threading.Barrier(4)

    def job(number):
        def tag(row):
            if row["id"] == 0:
                together.wait()
            return {"id": number}

        rp.range(40).map(tag).write_parquet(out, mode, rows_per_file=5, executor="local")

    threads = [threading.Thread(target=job, args=[number]) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    found = ids(out)
    assert len(set(found)) == (4 if mode == "append" else 1)
    assert len(found) == 40 * len(set(found)) == len(pd.read_parquet(out))


def test_readers_follow_the_manifest_after_an_append_is_cut_off(tmp_path, monkeypatch):
    out = tmp_path / "out"
    rp.range(3).write_parquet(out, executor="local")

    def cut_off(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(manifest, "write", cut_off)
        rp.range(9).write_parquet(out, mode="append", executor="local")
    assert len(parts(out)) == 2
    assert ids(out) == ids(out / "*.parquet") == ids(tmp_path) == [0, 1, 2]


def test_a_missing_part_is_an_error(tmp_path):
    rp.range(4).write_parquet(tmp_path / "out", rows_per_file=2, executor="local")
    parts(tmp_path / "out")[0].unlink()
    with pytest.raises(rp.SourceError, match="lacks parts"):
        ids(tmp_path / "out")


def test_only_the_parts_that_differ_are_rewritten(tmp_path, monkeypatch):
    rewritten = []
    widen = part_writer.widen_part
    monkeypatch.setattr(part_writer, "widen_part", lambda *a: rewritten.append(a[2]) or widen(*a))
    rows = [{"w": 2}] * 2 + [{"w": 2.5, "note": "x"}] * 4
    rp.from_items(rows).write_parquet(tmp_path / "out", rows_per_file=2, executor="local")
    assert len(rewritten) == 1
    assert len({str(pq.read_schema(path)) for path in parts(tmp_path / "out")}) == 1
    assert duckdb.sql(f"select sum(w) from '{tmp_path}/out/*.parquet'").fetchall() == [(14,)]


def test_an_append_that_widens_is_read_whole_by_other_tools(tmp_path):
    out = tmp_path / "out"
    with rp.options(executor="local"):
        rp.from_items([{"w": 2}]).write_parquet(out)
        rp.from_items([{"w": 2.5}]).write_parquet(out, mode="append")
        assert [row["w"] for row in rp.read_parquet(out).collect()] == [2, 2.5]
        assert sorted(pd.read_parquet(out)["w"]) == [2, 2.5]
        assert duckdb.sql(f"select sum(w) from '{out}/*.parquet'").fetchall() == [(4.5,)]
        with pytest.raises(rp.SchemaError, match="'w'"):
            rp.from_items([{"w": "text"}]).write_parquet(out, mode="append")
        with pytest.raises(rp.OutputError, match="must be the same"):
            rp.from_items([{"w": 1}]).write_jsonl(out, mode="append")


PARTITIONS = [
    ["a/b", "..", "../../x", ".", "", "007", "1", "é =%2F", "__HIVE_DEFAULT_PARTITION__", None],
    [1, -5, 2**62, None],
    [True, False],
    [1.5, 2.0],
    [datetime.date(2024, 1, 31)],
    [datetime.datetime(2024, 1, 31, 12, 30, tzinfo=datetime.UTC)],
]


@pytest.mark.parametrize("values", PARTITIONS)
@pytest.mark.parametrize("column", ["k", "_k/.."])
def test_partition_values_stay_inside_and_read_back_equal(executor, tmp_path, column, values):
    rows = [{"id": index, column: value} for index, value in enumerate(values * 2)]
    rp.from_items(rows).write_parquet(tmp_path / "out", partition_by=column)
    assert os.listdir(tmp_path) == ["out"]
    assert {path.parent.parent.name for path in parts(tmp_path)} == {"out"}
    back = sorted(rp.read_parquet(tmp_path / "out").collect(), key=lambda row: row["id"])
    assert back == rows
    assert [type(row[column]) for row in back] == [type(row[column]) for row in rows]


def test_other_tools_read_partitions(tmp_path):
    rows = [{"id": index, "k": key} for index, key in enumerate(["a/b", "..", "c", "a/b"])]
    out = tmp_path / "out"
    rp.from_items(rows).write_parquet(out, partition_by=["k"], executor="local")
    assert pq.read_table(out).sort_by("id").to_pylist() == rows
    assert pd.read_parquet(out).sort_values("id").to_dict("records") == rows
    query = f"select id, k from '{out}/**/*.parquet' order by id"
    assert duckdb.sql(query).fetchall() == [tuple(row.values()) for row in rows]


def test_more_partitions_than_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr(part_writer, "_MOST_OPEN_FILES", 2)
    monkeypatch.setattr(part_writer, "ROW_GROUP_BYTES", 1)
    dataset = rp.range(70_000).with_column("k", rp.col("id") % 7)
    dataset.write_parquet(tmp_path / "out", partition_by="k", executor="local")
    assert sorted(ids(tmp_path / "out")) == list(range(70_000))


def test_a_value_that_cannot_name_a_folder_fails_its_row(executor, tmp_path):
    rows = [{"id": 0, "k": "a"}, {"id": 1, "k": "x" * 300}, {"id": 2, "k": ["list"]}]
    report = rp.from_items(rows).write_jsonl(tmp_path / "out", partition_by="k", max_failures=2)
    assert [row["line"] for row in rp.read_failures(report.run_dir).collect()] == [2, 3]
    assert rp.read_jsonl(tmp_path / "out").collect() == rows[:1]


def test_file_sizes_and_compression(executor, tmp_path):
    rp.range(25).write_jsonl(tmp_path / "j", rows_per_file=10, compression="gzip", workers=1)
    files = [gzip.decompress(path.read_bytes()).splitlines() for path in parts(tmp_path / "j")]
    assert list(map(len, files)) == [10, 10, 5]
    assert [json.loads(line)["id"] for lines in files for line in lines] == list(range(25))
    rp.range(25).write_parquet(tmp_path / "p", compression="zstd", workers=1)
    (part,) = parts(tmp_path / "p")
    assert pq.read_metadata(part).row_group(0).column(0).compression == "ZSTD"


def test_a_run_folder_or_another_output_inside_an_output_is_refused(tmp_path):
    out, dataset = tmp_path / "out", rp.range(1)
    with pytest.raises(rp.GraphError, match="raw input"):
        dataset.write_jsonl(out, run_dir=out / "run")
    with pytest.raises(rp.GraphError, match="overlap"):
        rp.run(dataset.write_jsonl(out, lazy=True), dataset.write_csv(out / "c", lazy=True))
    assert not out.exists()


FULL_DISK = """
    import os, subprocess
    import raypipe as rp

    subprocess.run(["mount", "-o", "remount,size=256k", "disk"], check=True)
    rp.range(3).write_jsonl("disk/out")
    try:
        rp.range(90_000).write_jsonl("disk/out", mode="overwrite")
    except rp.OutputError as error:
        print(error)
    print(rp.read_jsonl("disk/out").count(), os.listdir("disk"))
    # The folder is a mount point here, so it cannot be swapped for another.
    subprocess.run("rm -r disk/*", shell=True, check=True)
    for rows in (5, 2):
        rp.range(rows).write_jsonl("disk", mode="overwrite")
    print(rp.read_jsonl("disk").count(), len(os.listdir("disk")))
"""


def test_a_full_disk_is_a_clear_error_with_the_old_output_intact(tmp_path):
    (tmp_path / "disk").mkdir()
    write_files(tmp_path, {"job.py": FULL_DISK})
    done = run_command(*hiding(tmp_path / "disk"), sys.executable, "job.py", cwd=tmp_path)
    error, kept, on_mount = done.stdout.splitlines()
    assert "disk/out cannot be written" in error
    assert "No space left" in error
    assert (kept, on_mount) == ("3 ['out']", "2 2")


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_key_with_half_a_character_costs_its_row(kind, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"a": 1}\n{"a": 2, "\\ud800": 3}\n{"a": 4}\n')
    write = getattr(rp.read_jsonl(tmp_path / "in.jsonl"), f"write_{kind}")
    assert write(tmp_path / "out", max_failures=1).rows_failed == 1
    assert getattr(rp, f"read_{kind}")(tmp_path / "out").collect() == [{"a": 1}, {"a": 4}]
