"""A killed or stopped driver, and the same command finishing the job."""

import json
import os
import shutil
import signal

import pandas as pd
import pytest

import raypipe as rp
from tests.support.forks import forking
from tests.support.processes import finish, run_script, start_script, wait_until

# Kills itself at the nth durable step that the driver takes, when KILL_AT is set.
JOB = """
    import os, signal, time
    import raypipe as rp
    from raypipe.actors.task.runner import TaskRunner
    from raypipe.driver.recovery.checkpoint import Checkpoint
    from raypipe.io.storage import commit
    from raypipe.io.storage import files
    from raypipe.io.storage import manifest

    steps = 0

    def point(name):
        global steps
        steps += 1
        print("point", name, flush=True)
        if str(steps) == os.getenv("KILL_AT"):
            os.kill(os.getpid(), signal.SIGKILL)

    def watch(owner, name):
        original = getattr(owner, name)

        def watched(*arguments):
            point(f"before {name}")
            result = original(*arguments)
            point(f"after {name}")
            return result

        setattr(owner, name, watched)

    watch(Checkpoint, "save")
    for name in ("_move_all", "_replace_folder", "_publish"):
        watch(commit.FileCommitter, name)
    watch(manifest, "write")
    if not os.getenv("PAUSE"):  # On a busy machine a task would save midway, and move the points.
        TaskRunner._must_flush = lambda self: False

    def clean(row):
        with open("calls", "a") as calls:
            print(row["id"], os.getpid(), file=calls)
        time.sleep(float(os.getenv("PAUSE", 0)))
        return {"id": row["id"], "k": row["id"] % 7 // (row["id"] % 50 != 3)}

    rows = rp.read_jsonl("in").map(clean)
    totals = rows.group_by_reducer("k", rp.Reducer(lambda k: 0, lambda n, row: n + row["id"]))
    joined = rows.join(totals, on="k").sort("id")
    report = rp.run(
        rows.write_parquet("rows", mode="overwrite", rows_per_file=70, lazy=True),
        joined.write_parquet("joined", mode="append", lazy=True),
        checkpoint="checkpoint", run_dir="run", max_failures=10,
    )
    print(report.rows_read, report.rows_written, report.rows_failed)
"""
GOOD = [i for i in range(200) if i % 50 != 3]
OLD = [-1]


def prepare(folder):
    (folder / "in").mkdir(parents=True)
    for part in range(4):
        lines = (json.dumps({"id": i}) + "\n" for i in range(part * 50, part * 50 + 50))
        (folder / "in" / f"{part}.jsonl").write_text("".join(lines))
    for name in ("rows", "joined"):
        rp.from_items([{"id": -1}]).write_parquet(folder / name, executor="local")


def ids(folder):
    return [row["id"] for row in rp.read_parquet(folder).collect(executor="local")]


def assert_clean_result(folder, done):
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "200 392 4"
    assert ids(folder / "rows") == GOOD
    joined = rp.read_parquet(folder / "joined").collect(executor="local")[1:]
    assert [(row["id"], row["value"]) for row in joined] == [
        (i, sum(j for j in GOOD if j % 7 == i % 7)) for i in GOOD
    ]
    assert len(pd.read_parquet(folder / "joined")) == len(GOOD) + 1
    failures = rp.read_failures(folder / "run").collect(executor="local")
    assert [(f["paths"], f["line"]) for f in failures] == [([f"in/{n}.jsonl"], 4) for n in range(4)]
    assert not [name for name in os.listdir(folder) if name.startswith(".")]


def calls(folder):
    path = folder / "calls"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def run_forked():
    with forking() as run:
        yield run


@pytest.fixture
def resume():
    """From another parent, so that its hashes and addresses are not those of the killed run."""
    with forking() as run:
        yield run


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_kill_at_any_point_resumes_to_the_clean_result(tmp_path, run_forked, resume):
    prepare(tmp_path / "clean")
    clean = run_forked(JOB, tmp_path / "clean")
    assert_clean_result(tmp_path / "clean", clean)
    points = [line for line in clean.stdout.splitlines() if line.startswith("point")]
    assert len(points) >= 20
    for number, point in enumerate(points, 1):
        folder = tmp_path / str(number)
        prepare(folder)
        killed = run_forked(JOB, folder, env={"KILL_AT": str(number)})
        assert killed.returncode == -signal.SIGKILL, point
        assert ids(folder / "rows") == list(pd.read_parquet(folder / "rows")["id"])
        assert ids(folder / "rows") in (OLD, GOOD)
        assert ids(folder / "joined") in (OLD, OLD + GOOD)
        assert_clean_result(folder, resume(JOB, folder))
        if number > 1:
            assert len(calls(folder)) == 200, point
    assert_clean_result(folder, run_script(JOB, folder))


def is_running(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().split()[2] != "Z"
    except FileNotFoundError:
        return False


@pytest.mark.slow
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_on_ray_leaves_no_actor_and_a_checkpoint_that_resumes(tmp_path, sent):
    prepare(tmp_path)
    job = start_script(JOB, tmp_path, env={"PAUSE": "0.05", "RAYPIPE_EXECUTOR": "ray"})
    wait_until(lambda: len(calls(tmp_path)) > 80)
    job.send_signal(sent)
    assert finish(job, check=False, timeout=30).returncode in (-sent, 128 + sent)
    wait_until(lambda: not any(is_running(pid) for _, pid in calls(tmp_path)), 20)
    assert ids(tmp_path / "rows") == ids(tmp_path / "joined") == OLD
    before = len(calls(tmp_path))
    assert before < 200
    assert_clean_result(tmp_path, run_script(JOB, tmp_path))
    assert len(calls(tmp_path)) - before < 170


def scale(row, by):
    return {"id": row["id"] * by}


def test_a_changed_job_is_refused_saying_what_changed(tmp_path):
    def job(fn=scale, by=2, **options):
        dataset = rp.read_jsonl(tmp_path / "in").map(rp.capture(fn, by=by), name="s", **options)
        return dataset.write_jsonl(tmp_path / "out", checkpoint=tmp_path / "c", executor="local")

    prepare(tmp_path)
    assert job().rows_written == job().rows_written == 200
    with pytest.raises(rp.CheckpointError, match="s: the captured value 'by' changed"):
        job(by=3)
    with pytest.raises(rp.CheckpointError, match="s: the code of its fn changed"):
        job(lambda row, by: row)
    shutil.rmtree(tmp_path / "out")
    assert job().rows_written == rp.read_jsonl(tmp_path / "out").count(executor="local") == 200
    (tmp_path / "in" / "1.jsonl").write_text("{}\n")
    with pytest.raises(rp.CheckpointError, match=r"1\.jsonl changed"):
        job()


def test_a_version_lets_a_late_bug_be_fixed(executor, tmp_path):
    def job(fn):
        dataset = rp.range(300).map(fn, version=1).map(lambda row: row)
        return dataset.write_jsonl(tmp_path / "out", checkpoint=tmp_path / "c")

    with pytest.raises(rp.RowError):
        job(lambda row: {"id": row["id"] // (row["id"] != 250)})
    assert job(lambda row: row).rows_failed == 0
    assert rp.read_jsonl(tmp_path / "out").collect() == [{"id": i} for i in range(300)]


def test_actions_share_a_checkpoint(executor, tmp_path):
    def noted(row):
        with open(tmp_path / "calls", "a") as file:
            print(row["id"], file=file)
        return row

    dataset = rp.range(20).map(noted)
    for _ in range(2):
        with rp.options(checkpoint=tmp_path / "c"):
            assert dataset.count() == 20
            assert dataset.sort("id", descending=True).take(2) == [{"id": 19}, {"id": 18}]
            assert dataset.write_jsonl(tmp_path / "out").rows_written == 20
    assert len(calls(tmp_path)) == 60
