"""`executor="auto"`: small jobs begin in this process, and slow ones move to Ray as they run."""

import json
import os
import random
import threading
import time
from pathlib import Path

import pytest

import raypipe as rp
from raypipe.driver.executors import auto, selection
from raypipe.driver.executors.ray import connection
from raypipe.monitor import monitor
from tests.support.processes import run_script, write_files

pytestmark = pytest.mark.skipif(auto.cpu_count() < 2, reason="One core gains nothing.")


@pytest.fixture
def eager(ray_session, monkeypatch):
    """Runs begin here though the tests' Ray is up, and a fraction of a second is worth a move."""
    monkeypatch.setattr(selection, "_was_connected_by_a_move", connection.is_connected)
    monkeypatch.setattr(auto, "ACTOR_START_SECONDS", 0.05)
    for name in ("QUIET_SECONDS", "UPDATE_SECONDS"):
        monkeypatch.setattr(monitor, name, 0.05)
    monkeypatch.setattr(
        "raypipe.driver.scheduling.scheduler.Scheduler._call_seconds", lambda *_: 0.05
    )


def dawdler(seconds=0.01):
    driver = os.getpid()

    def dawdle(row):
        time.sleep(seconds * (os.getpid() == driver))
        return row

    return dawdle


def logged(event):
    lines = Path(rp.last_report().run_dir, "log.jsonl").read_text().splitlines()
    return [entry for entry in map(json.loads, lines) if entry["event"] == event]


def test_a_script_with_a_thousand_slow_rows_ends_on_ray_and_calls_once_for_each(tmp_path):
    script = """
        import os, sys, threading, time
        import raypipe as rp

        DRIVER = os.getpid()

        def slow(row):
            time.sleep(0.02 * (os.getpid() == DRIVER))
            with open("calls", "a") as calls:
                print(row["id"], file=calls)
            return {"id": row["id"] // (row["id"] % 500 != 7), "pid": os.getpid()}

        assert rp.range(1000).map(dict).count() == 1000
        assert "ray" not in sys.modules
        rows = rp.range(1000).map(slow).collect(max_failures=2)
        report = rp.last_report()
        assert [row["id"] for row in rows] == [i for i in range(1000) if i % 500 != 7]
        assert [failure.line for failure in report.failures[0].examples] == [8, 508]
        assert (report.executor, report.rows_read) == ("ray", 1000)
        assert rows[0]["pid"] == DRIVER != rows[-1]["pid"]
        assert sorted(map(int, open("calls"))) == list(range(1000))

        lock = threading.Lock()
        assert rp.range(3).filter(lambda row: not lock.locked()).count() == 3
        assert rp.last_report().executor == "local"
    """
    assert "moving to Ray" in run_script(script, tmp_path).stderr


def total(rows):
    return {"k": [rows["k"].iloc[0]], "sum": [int(rows["id"].sum())]}


JOBS = {
    "sample": lambda rows, slow: rows.map(slow).sample(0.5, seed=3).shuffle(seed=1),
    "limit": lambda rows, slow: rows.map(slow).limit(500).sort("id", descending=True),
    "after a sort": lambda rows, slow: rows.sort("k").map(slow),
    "after a union": lambda rows, slow: rows.union(rows).map(slow),
    "repartition": lambda rows, slow: rows.repartition(20).map(slow),
    "batches": lambda rows, slow: rows.map_batches(slow, batch_size=2),
    "join": lambda rows, slow: rows.map(slow).join(rows.select("id"), on="id").sort("id"),
    "groups": lambda rows, slow: rows.map(slow).group_by("k").map_groups(total).sort("k"),
}


@pytest.mark.parametrize("job", JOBS)
def test_a_run_that_moves_gives_the_same_rows(eager, tmp_path, job):
    lines = (json.dumps({"id": i, "k": i % 7}) if i % 97 else "{" for i in range(600))
    write_files(tmp_path, {"in.jsonl": "\n".join(lines)})
    rows = rp.read_jsonl(tmp_path / "in.jsonl")
    expected = JOBS[job](rows, dawdler(0)).collect(executor="local", max_failures=1.0)
    failed = rp.last_report().rows_failed

    assert list(JOBS[job](rows, dawdler()).iter_rows(max_failures=1.0)) == expected
    assert (rp.last_report().executor, rp.last_report().rows_failed) == ("ray", failed)


def test_a_write_that_moves_has_each_row_once_and_a_checkpoint_that_resumes(eager, tmp_path):
    for executor in ("ray", "local"):  # the second run finds it all done
        rows = rp.range(500).map(dawdler())
        report = rows.write_parquet(tmp_path / "out", checkpoint=tmp_path / "saved")
        assert (report.executor, report.rows_written) == (executor, 500)
        found = rp.read_parquet(tmp_path / "out").collect(executor="local")
        assert found == [{"id": i} for i in range(500)]


def test_after_the_move_a_crash_costs_one_row(eager):
    def crash(row):
        return os.abort() if row["id"] == 499 and os.getpid() != driver else row

    driver = os.getpid()
    assert rp.range(500).map(dawdler()).map(crash).count(max_failures=1) == 499


def test_rows_that_cannot_be_pickled_bring_the_run_back(eager):
    def locked(row):
        return row | {"lock": threading.Lock()}

    rows = rp.range(150).map(dawdler()).map(locked).collect()
    assert [row["id"] for row in rows] == list(range(150))
    assert logged("moving to Ray") and rp.last_report().executor == "local"


class Numbering:
    count = 0

    def __call__(self, row):
        self.count += 1
        return row


def staying_functions():
    lock, rare, last = threading.Lock(), [], {"id": 0}
    return {
        "cannot be pickled": lambda row: row | {"locked": lock.locked()},
        "may change rare": lambda row: rare.append(row) or row if row["id"] == 99 else row,
        "changes a variable": lambda row: last.__setitem__("id", row["id"]) or row,
        "in a debugger": lambda row: breakpoint() if row["id"] < 0 else row,
        "random generator": lambda row: row | {"x": random.random()},
        "keeps state": Numbering,
    }


@pytest.mark.parametrize("reason", staying_functions())
def test_a_job_that_would_differ_in_workers_stays_and_says_why(eager, reason):
    assert rp.range(70).map(dawdler()).map(staying_functions()[reason]).count() == 70
    assert rp.last_report().executor == "local"
    [stayed] = logged("this run uses one core")
    assert reason in stayed["reason"]


def test_no_move_is_made_where_it_would_not_help(eager):
    def import_once(row):
        if row["id"] == 0:
            time.sleep(0.5)
        return row

    slow = dawdler()
    for action in (
        lambda: rp.range(70).map(slow).count(workers=1),
        lambda: rp.range(70).repartition(1).map(slow).count(),
        lambda: rp.range(10_000).map(dawdler(0.1)).take(3),
        lambda: rp.range(10_000).map(import_once).count(),
    ):
        action()
        assert rp.last_report().executor == "local"
