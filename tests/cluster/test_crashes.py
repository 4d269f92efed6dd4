"""Rows that kill or hang their worker, and workers that die for no fault of a row."""

import ctypes
import os
import re
import signal
import time

import pytest

import raypipe as rp


def segfault():
    ctypes.string_at(0)


def hang_in_c():
    re.match(r"(a+)+$", "a" * 64 + "b")


def die_once(marker):
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def failures():
    rows = rp.read_failures(rp.last_report().run_dir).collect(executor="local")
    return sorted((row["line"], row["error"]) for row in rows)


def test_each_deadly_row_costs_one_row(on_ray, tmp_path):
    deadly = {100: segfault, 900: lambda: os._exit(3), 1500: hang_in_c}

    def risky(row):
        deadly.get(row["id"], int)()
        return row

    rp.range(2000).write_jsonl(tmp_path / "in", executor="local")
    (path,) = (tmp_path / "in").glob("*.jsonl")
    report = rp.read_jsonl(path).map(risky, timeout=2).write_parquet(tmp_path / "o", max_failures=3)
    assert failures() == [(101, "WorkerCrash"), (901, "WorkerCrash"), (1501, "TimeoutError")]
    assert {(group.stage, *group.paths) for group in report.failures} == {
        ("map [risky]", str(path))
    }
    assert "Segmentation fault" in report.failures[0].examples[0].message
    assert "in hang_in_c" in report.failures[2].traceback
    written = [row["id"] for row in rp.read_parquet(tmp_path / "o").collect()]
    assert written == [i for i in range(2000) if i not in deadly]


def test_a_crash_in_a_batch_or_a_reducer_is_traced_to_its_row(on_ray):
    def batch(columns):
        if 30 in columns["id"]:
            segfault()
        return columns

    def reduce(ids, row):
        ids.append(row["id"])
        if row["id"] == 70:
            segfault()
        return ids

    dataset = rp.range(100).map_batches(batch, batch_size=20)
    grouped = dataset.group_by_reducer(lambda row: 0, rp.Reducer(lambda key: [], reduce))
    (group,) = grouped.collect(max_failures=2)
    assert group["value"] == [i for i in range(100) if i not in (30, 70)]
    assert failures() == [(31, "WorkerCrash"), (71, "WorkerCrash")]


def test_a_timeout_in_process_fails_its_row():
    dataset = rp.range(3).map(lambda row: time.sleep(row["id"] % 2 * 60) or row, timeout=0.2)
    assert dataset.collect(executor="local", max_failures=1) == [{"id": 0}, {"id": 2}]
    assert failures() == [(2, "TimeoutError")]


def test_a_lost_worker_costs_no_row_and_no_failure(on_ray, tmp_path):
    def flaky(row):
        if row["id"] == 60:
            die_once(tmp_path / "died")
        return {"id": row["id"] // (row["id"] % 15 != 0)}

    rows = rp.range(100).map(flaky).collect(max_failures=7)
    assert (tmp_path / "died").exists()
    assert [row["id"] for row in rows] == [i for i in range(100) if i % 15]
    assert failures() == [(i + 1, "ZeroDivisionError") for i in range(0, 100, 15)]


def test_a_generator_that_was_partly_delivered_is_not_delivered_twice(on_ray, tmp_path):
    def explode(row):
        return ({"i": i, "data": bytes(1 << 20)} for i in range(120))

    def flaky(row):
        if row["i"] == 90:
            die_once(tmp_path / "died")
        return row

    rows = rp.range(1).flat_map(explode).map(flaky).iter_rows()
    assert [row["i"] for row in rows] == list(range(120))
    assert (tmp_path / "died").exists()


@pytest.mark.parametrize("moment", ["mid-file", "after closing"])
def test_a_writer_that_dies_leaves_each_row_once(on_ray, tmp_path, moment):
    class Dying(rp.Writer):
        extension = ".txt"

        def encode(self, row):
            if row["id"] == {"mid-file": 25, "after closing": 30}[moment]:
                die_once(tmp_path / "died")
            return b"%d\n" % row["id"]

    rp.range(50).write_with(Dying(), tmp_path / "out", rows_per_file=10, block_rows=5)
    assert (tmp_path / "died").exists()
    files = sorted((tmp_path / "out").glob("part-*"))
    assert [int(n) for file in files for n in file.read_text().split()] == list(range(50))


def test_a_constructor_that_kills_its_worker_is_one_error(on_ray):
    class Deadly:
        def __init__(self):
            os._exit(1)

        def __call__(self, row):
            return row

    with pytest.raises(rp.InitError, match=r"died \d+ times"):
        rp.range(3).map(Deadly).collect(workers=1)


def test_retries_are_bounded_when_no_row_is_to_blame(on_ray, tmp_path, monkeypatch):
    class Deadly(rp.Reader):
        def read(self, stream, path):
            os._exit(1)

    monkeypatch.setattr("raypipe.driver.executors.setbacks.MOST_SETBACKS", 3)
    (tmp_path / "a.bin").write_text("x")
    with pytest.raises(rp.ResourceError, match=r"lost its worker 3 times in a row on .*a\.bin"):
        rp.read_with(Deadly(), tmp_path / "a.bin").collect()


@pytest.mark.slow
@pytest.mark.parametrize("deaths", [1, 2])
def test_planning_calls_are_retried_as_often_as_tasks(on_ray, tmp_path, monkeypatch, deaths):
    def die_at_first(value):
        if (so_far := len(list(tmp_path.iterdir()))) < deaths:
            (tmp_path / str(so_far)).touch()
            os._exit(1)
        return value

    def prepare(plan, split_index, planner):
        assert planner.map(die_at_first, [(7,)]) == [7]

    monkeypatch.setattr("raypipe.driver.executors.setbacks.MOST_SETBACKS", 2)
    monkeypatch.setattr("raypipe.driver.scheduling.preparing.prepare", prepare)
    if deaths == 1:
        assert rp.range(3).count() == 3
    else:
        with pytest.raises(rp.ResourceError, match="2 workers were lost while preparing files"):
            rp.range(3).count()
