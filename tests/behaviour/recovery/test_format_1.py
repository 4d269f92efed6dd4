"""Checkpoints and run folders that the first release stored. See format_1/make.py."""

import fcntl
import os
import shutil
import tarfile
from pathlib import Path

import pytest

import raypipe as rp
from tests.format_1 import jobs
from tests.support.jobs import bag

STORED = Path(jobs.__file__).with_name("stored.tar.gz")


@pytest.fixture
def unpack(monkeypatch):
    """Call it with a stored folder's name. Other test runs on this machine wait for their turn."""

    def unpack(folder):
        with tarfile.open(STORED) as stored:
            wanted = ("in", "in.csv", "in.parquet", folder)
            members = [member for member in stored if member.name.split("/")[0] in wanted]
            stored.extractall(members=members, filter="data")
        Path("calls").touch()
        return folder

    def empty():
        for path in jobs.FOLDER.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    jobs.FOLDER.mkdir(exist_ok=True)
    with open(f"{jobs.FOLDER}.lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        empty()
        monkeypatch.chdir(jobs.FOLDER)
        yield unpack
        empty()


def calls():
    return len(Path("calls").read_text().split())


def outcome(name, folder):
    read = {"csv": rp.read_csv, "map": rp.read_jsonl}.get(name, rp.read_parquet)
    rows = read(f"{folder}/rows").collect(executor="local")
    failures = rp.read_failures(f"{folder}/run").collect(executor="local")
    is_ordered = name not in ("mean", "reducer", "join", "distinct", "std")
    return rows if is_ordered else bag(rows), [(f["paths"], f["line"]) for f in failures]


def resume(name, folder, executor="local"):
    return jobs.write(name, folder, checkpoint=f"{folder}/checkpoint", executor=executor)


def unbroken(name):
    jobs.write(name, "unbroken", executor="local")
    return outcome(name, "unbroken")


@pytest.mark.parametrize("when", ["early", "late", "done", "installed"])
@pytest.mark.parametrize("name", jobs.KEPT)
def test_a_checkpoint_resumes_with_its_saved_work(unpack, name, when):
    folder = unpack(f"{name}-{when}")
    for _ in range(2):
        assert resume(name, folder).rows_read >= jobs.ROWS
        assert calls() <= {"late": 40, "done": 0}.get(when, 80)
    assert outcome(name, folder) == unbroken(name)


@pytest.mark.parametrize("name", ["failures", "mean"])
def test_a_checkpoint_resumes_on_ray(unpack, name, ray_session):
    resume(name, unpack(f"{name}-early"), "ray")
    assert 0 < calls() <= 80
    assert outcome(name, f"{name}-early") == unbroken(name)


@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize("name", jobs.REDONE)
def test_work_that_cannot_be_mixed_with_new_work_is_done_again(unpack, name, when):
    folder = unpack(f"{name}-{when}")
    resume(name, folder)
    assert "saved work is done again" in Path(folder, "run", "log.jsonl").read_text()
    made = calls()
    resume(name, folder)
    assert calls() == made >= jobs.ROWS
    assert outcome(name, folder) == unbroken(name)


@pytest.mark.parametrize("name", jobs.REDONE)
def test_a_committed_output_is_not_written_again(unpack, name):
    folder = unpack(f"{name}-done")
    before = sorted(os.listdir(f"{folder}/rows"))
    for _ in range(2):
        written = resume(name, folder).rows_written
    assert written == rp.read_parquet(f"{folder}/rows").count(executor="local")
    assert sorted(os.listdir(f"{folder}/rows")) == before
    assert calls() == (jobs.ROWS if name == "held" else 0)  # whose cutting was not recorded


def test_a_split_with_one_part_committed_is_finished_with_the_same_draws(unpack):
    folder = unpack("halves-together")
    jobs.write_halves(folder, True, checkpoint=f"{folder}/checkpoint", executor="local")
    rows = rp.read_parquet([f"{folder}/0", f"{folder}/1"]).collect(executor="local")
    assert sorted(row["id"] for row in rows) == list(range(jobs.ROWS))


def test_a_split_whose_other_part_would_be_drawn_anew_is_refused(unpack):
    folder = unpack("halves-apart")
    with pytest.raises(rp.CheckpointError, match="would overlap"):
        jobs.write_halves(folder, False, checkpoint=f"{folder}/checkpoint", executor="local")
    assert not os.path.exists(f"{folder}/1")


def test_a_changed_job_is_still_refused(unpack):
    folder = unpack("mean-early")
    grouped = jobs.files(jobs.checked).group_by("k")
    changed = {
        "its arguments changed": grouped.aggregate(n=rp.count(), mean=rp.sum("x")),
        "the code of its fn changed": jobs.files().group_by("k").aggregate(n=rp.count()),
    }
    for message, dataset in changed.items():
        with pytest.raises(rp.CheckpointError, match=message):
            dataset.write_parquet(f"{folder}/rows", "append", checkpoint=f"{folder}/checkpoint")


@pytest.mark.parametrize("name", jobs.REPLAYED)
def test_a_run_is_replayed(unpack, name):
    folder = unpack(f"replay-{name}")
    report = jobs.write_checked(name, jobs.noted, replay=f"{folder}/run", executor="local")
    assert report.rows_read == calls() == 3
    rows = rp.read_parquet(f"{folder}/rows").collect(executor="local")
    assert sorted(row["id"] for row in rows) == list(range(jobs.ROWS))
