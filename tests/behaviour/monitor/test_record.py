"""A run's record: current while it runs, whole when it is stopped, and never lost or stale."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

import raypipe as rp
from raypipe.cli import main
from raypipe.driver.accounting import failure_file
from raypipe.driver.accounting.failure_groups import FailureGroups
from tests.behaviour.io.test_s3 import bucket, proxy, server  # noqa: F401
from tests.support.jobs import write_jsonl
from tests.support.processes import finish, start_script, wait_until


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False).stdout


def stored(run_dir):
    return json.loads(Path(run_dir, "report.json").read_text())


def failed_lines(run_dir):
    lines = invoke("failures", run_dir, "--json").splitlines()
    return [json.loads(line)["line"] for line in lines]


def fail_tens(row):
    return {"id": row["id"], "inverse": 1 / (row["id"] % 10)}


SLOW_JOB = """
    import os, sys, time
    import raypipe as rp

    HERE = os.getcwd()

    def check(row):
        if row["id"] < 641:
            raise ValueError(f"bad {row['id']}")
        time.sleep(0.01)
        return row

    rows = rp.range(10**6).map(check)
    rows.write_jsonl("out", max_failures=1000, run_dir="run", executor=sys.argv[1])
"""


@pytest.mark.parametrize("how", ["local", "ray"])
def test_the_record_is_current_and_ctrl_c_keeps_it(tmp_path, how):
    run_dir = tmp_path / "run"
    job = start_script(SLOW_JOB, tmp_path, how)
    try:
        wait_until(lambda: (run_dir / "report.json").exists() and stored(run_dir)["failures"], 120)
        wait_until(lambda: sum(group["count"] for group in stored(run_dir)["failures"]) == 641)
        live = stored(run_dir)
        assert (live["status"], live["rows_failed"]) == ("running", 641)
        assert 0 < live["progress"]["share"] < 0.1
        assert sorted(failed_lines(run_dir)) == list(range(1, 642))
        assert rp.read_failures(run_dir).count(executor="local") == 641
        assert "running for" in invoke("report", run_dir)
        assert 'http-equiv="refresh"' in (run_dir / "report.html").read_text()
        job.send_signal(signal.SIGINT)
        finish(job, check=False)
    finally:
        job.kill()
    last = stored(run_dir)
    assert (last["status"], last["rows_failed"]) == ("stopped", 641)
    assert last["rows_read"] >= live["rows_read"] > 641
    assert failed_lines(run_dir) == list(range(1, 642))
    assert "refresh" not in (run_dir / "report.html").read_text()
    assert rp.failed_rows(run_dir).collect() == [{"id": n} for n in range(641)]


@pytest.mark.parametrize("step", ["map", "flat_map"])
@pytest.mark.parametrize("limit", [None, 10**6])
def test_an_interrupt_in_process_loses_no_failure(step, limit):
    def check(row):
        if row["id"] == 6405:
            raise KeyboardInterrupt
        return [fail_tens(row)] if step == "flat_map" else fail_tens(row)

    rows = getattr(rp.range(10**6), step)(check)
    with pytest.raises(KeyboardInterrupt):
        (rows.limit(limit) if limit else rows).count(max_failures=1.0, executor="local")
    report = rp.last_report()
    assert (report.status, report.rows_failed) == ("stopped", 641) and report.rows_read > 6405
    assert failed_lines(report.run_dir) == list(range(1, 6402, 10))


@pytest.mark.slow
def test_rows_that_turn_slow_within_a_batch_do_not_hide_its_failures(executor, tmp_path):
    shown = tmp_path / "failures.jsonl"

    def check(row):
        time.sleep(0.02 * (row["id"] > 100 and not shown.stat().st_size))
        assert row["id"] != 50 and (row["id"] < 4000 or shown.stat().st_size)
        return row

    rows = rp.range(64_016).map(check)
    assert rows.count(max_failures=1, run_dir=tmp_path, block_rows=4001, workers=1) == 64_015


def test_a_retried_task_shows_no_failure_twice(on_ray, tmp_path):
    def check(row):
        time.sleep(0.01)
        if row["id"] == 300 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        if row["id"] == 599:
            (tmp_path / "seen").write_bytes((tmp_path / "run/failures.jsonl").read_bytes())
        return fail_tens(row)

    rp.range(600).map(check).count(max_failures=1.0, workers=1, run_dir=tmp_path / "run")
    seen = [json.loads(line)["line"] for line in (tmp_path / "seen").read_text().splitlines()]
    assert len(seen) == len(set(seen)) > 30
    assert failed_lines(tmp_path / "run") == list(range(1, 600, 10))


def test_a_stopped_run_does_not_read_a_huge_file_to_number_its_lines(tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n} for n in range(100)])
    seen = []
    monkeypatch.setattr(failure_file.FailureFile, "close", lambda self: seen.append(self))
    rp.read_jsonl(path).map(fail_tens).count(max_failures=1.0, split_bytes=500, executor="local")
    (file,) = seen
    batches = [batch for *_, offset in file._committed for batch in file.load(offset)]
    file._split_index.lines.clear()
    file._split_index._first_lines.clear()
    for counting_bytes, expected in (0, [1, 11, 21, 31] + [None] * 6), (2000, range(1, 100, 10)):
        groups = FailureGroups(file._plan, file._split_index, counting_bytes)
        found = [json.loads(line) for batch in batches for line in groups.add(batch).to_pylist()]
        assert [failure["line"] for failure in found] == list(expected)


class Broken:
    def __init__(self):
        raise OSError("no model")

    def __call__(self, row):
        return row


@pytest.mark.parametrize("run_dir", ["run", None])
@pytest.mark.slow
def test_a_rerun_that_fails_at_the_start_replaces_the_page(tmp_path, run_dir):
    options = {"run_dir": run_dir and tmp_path / run_dir, "max_failures": 5, "executor": "local"}
    for error, rerun in [
        (rp.SourceError, rp.read_jsonl(tmp_path / "gone.jsonl")),
        (rp.OutputError, rp.range(3)),
        (rp.InitError, rp.range(3).map(Broken)),
    ]:
        out = tmp_path / error.__name__
        good = rp.range(20).map(fail_tens).write_jsonl(out, **options)
        with pytest.raises(error):
            rerun.write_jsonl(out, "error" if error is rp.OutputError else "overwrite", **options)
        latest = Path(options["run_dir"] or rp.last_report().run_dir)
        assert stored(latest)["error"].startswith(error.__name__)
        assert 'class="failed"' in (latest / "report.html").read_text()
        assert rp.read_failures(latest).count() == 0
        assert stored(good.run_dir)["status"] == "succeeded"
        assert rp.read_failures(good.run_dir).count() == 2


def test_actions_that_share_a_folder_keep_their_failures_and_replays(executor, tmp_path):
    run_dir, rows = tmp_path / "run", rp.range(30)
    with rp.options(run_dir=run_dir, max_failures=10):
        first = rows.map(fail_tens).write_jsonl(tmp_path / "a")
        failures = rp.read_failures(run_dir)
        second = rows.filter(rp.col("id") > 5).map(fail_tens).write_jsonl(tmp_path / "b")
        assert failures.count() == len(failures.collect()) == 3
    assert rp.read_failures(second.run_dir).count() == 2
    assert first.failed_rows().collect() == [{"id": 0}, {"id": 10}, {"id": 20}]
    assert failed_lines(run_dir) == [1, 11, 21, 11, 21]
    assert "3 failed" in (run_dir / "report.html").read_text()
    assert first.run_dir in invoke("report", run_dir)
    assert rows.write_jsonl(tmp_path / "a", replay=run_dir).rows_written == 3
    again = rows.filter(rp.col("id") > 5).write_jsonl(tmp_path / "b", replay=second.run_dir)
    assert again.rows_written == 2


def test_a_rerun_lists_only_its_own_failures(tmp_path):
    for count in (30, 10):
        rp.range(count, name="rows").map(fail_tens).count(run_dir=tmp_path, max_failures=3)
    assert failed_lines(tmp_path) == [1]


def test_an_action_inside_another_gets_a_folder_of_its_own(tmp_path):
    with rp.options(run_dir=tmp_path, max_failures=10, executor="local"):
        outer = rp.range(30).map(fail_tens).iter_rows()
        reports = [rp.last_report()]
        next(outer)
        rp.range(10).map(fail_tens).count()
        reports.append(rp.last_report())
        list(outer)
    assert reports[0].run_dir == str(tmp_path)
    assert [rp.read_failures(report.run_dir).count() for report in reports] == [3, 1]


def test_a_killed_runs_record_is_kept_as_stopped(tmp_path, monkeypatch):
    run_dir = tmp_path / "run"
    job = start_script(SLOW_JOB, tmp_path, "local")
    try:
        wait_until(lambda: (run_dir / "report.json").exists() and stored(run_dir)["failures"])
    finally:
        job.kill()
        job.communicate()
    with monkeypatch.context() as later:
        now = time.time()
        later.setattr(time, "time", lambda: now + 600)
        assert "may have been killed" in invoke("report", run_dir)
    rp.range(1).count(run_dir=run_dir)
    (killed,) = (run_dir / "actions").iterdir()
    assert stored(killed)["status"] == "stopped" and failed_lines(killed)
    assert stored(run_dir)["status"] == "succeeded" and failed_lines(run_dir) == []


def test_a_record_on_s3_is_current_and_is_moved_aside(bucket):  # noqa: F811
    run_dir, seen = bucket.uri("run"), []

    def check(row):
        time.sleep(0.02 * (not seen))
        if not seen and row["id"] % 25 == 0 and failed_lines(run_dir):
            seen.append(invoke("report", run_dir))
        return fail_tens(row)

    with rp.options(run_dir=run_dir, max_failures=1.0, executor="local"):
        first = rp.range(2000).map(check).write_jsonl(bucket.uri("out"))
        rp.range(1).count()
    assert "running for" in seen[0]
    assert "/run/actions/" in first.run_dir and first.failed_rows().count() == 200
    assert len(failed_lines(run_dir)) == 200
    again = rp.range(2000).write_jsonl(bucket.uri("out"), replay=run_dir, executor="local")
    assert again.rows_written == 200


@pytest.mark.slow
def test_a_submitted_job_prints_its_status_even_while_one_call_holds_it_up(monkeypatch, capfd):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    printed = []

    def has_printed():
        printed.append(capfd.readouterr().err)
        return "raypipe: progress seconds=" in "".join(printed)

    rp.range(1).map(lambda row: wait_until(has_printed, 30) or row).count(executor="local")
    assert rp.last_report().status == "succeeded"


def test_quiet_logs_only_warnings_and_errors(executor, capfd):
    rp.range(5).count(quiet=True)
    assert "raypipe" not in capfd.readouterr().err
    rp.range(5).map(fail_tens).count(quiet=True, max_failures=1)
    (line,) = (line for line in capfd.readouterr().err.splitlines() if line.startswith("raypipe"))
    assert line.startswith("raypipe warning: rows failed")
    assert "run finished" in Path(rp.last_report().run_dir, "log.jsonl").read_text()
