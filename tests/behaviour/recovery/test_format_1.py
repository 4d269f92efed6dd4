"""Checkpoints and run folders that the first release stored. See format_1/make.py."""

import fcntl
import gzip
import io
import os
import shutil
import signal
import tarfile
from pathlib import Path

import pytest

import raypipe as rp
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.scheduling import shuffle
from raypipe.io.storage.files import Location
from tests.format_1 import jobs
from tests.support.jobs import bag
from tests.support.pickles import pickled_modules
from tests.support.processes import run_script

STORED = Path(jobs.__file__).with_name("stored.tar.gz")
UNORDERED = "mean reducer join distinct std whole_mean folded others groups"


@pytest.fixture(scope="module")
def stored():
    """Listing it takes longer than most tests, so that is done once."""
    with tarfile.open(fileobj=io.BytesIO(gzip.decompress(STORED.read_bytes()))) as archive:
        yield archive


@pytest.fixture
def unpack(stored, monkeypatch):
    """Call it with a stored folder's name. Other test runs on this machine wait for their turn."""

    def unpack(folder):
        wanted = ("in", "in.csv", "in.parquet", "in.parts", folder)
        members = [member for member in stored.getmembers() if member.name.split("/")[0] in wanted]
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
    read = {"csv": rp.read_csv, "map": rp.read_jsonl, "writer": rp.read_jsonl}.get(
        name, rp.read_parquet
    )
    rows = read(f"{folder}/rows").collect(executor="local")
    rows = [row | {"v": list(row["v"])} if "v" in row else row for row in rows]
    failures = rp.read_failures(f"{folder}/run").collect(executor="local")
    is_ordered = name not in UNORDERED.split()
    return rows if is_ordered else bag(rows), [(f["paths"], f["line"]) for f in failures]


def resume(name, folder, executor="local"):
    return jobs.write(name, folder, checkpoint=f"{folder}/checkpoint", executor=executor)


def unbroken(name):
    jobs.write(name, "unbroken", executor="local")
    return outcome(name, "unbroken")


@pytest.mark.parametrize("when", ["early", "late", "done", "installed"])
@pytest.mark.parametrize("name", jobs.KEPT)
@pytest.mark.slow
def test_a_checkpoint_resumes_with_its_saved_work(unpack, name, when):
    folder = unpack(f"{name}-{when}")
    early = jobs.ROWS if name == "others" else 80  # which began with its other sources
    for _ in range(2):
        assert resume(name, folder).rows_read >= jobs.ROWS
        assert "saved work is reused" in Path(folder, "run", "log.jsonl").read_text()
        assert calls() <= {"late": 40, "done": 0}.get(when, early)
    assert outcome(name, folder) == unbroken(name)


def migrate(name, folder, monkeypatch):
    """Begin to resume, and stop before any new work is saved."""

    def stop(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop)
        resume(name, folder)


@pytest.mark.parametrize("name", ["join", "tensors", "failures"])
def test_a_migrated_checkpoint_pickles_only_users_values(unpack, name, monkeypatch):
    folder = unpack(f"{name}-late")
    assert "raypipe" in pickled_modules(f"{folder}/checkpoint")
    migrate(name, folder, monkeypatch)
    assert pickled_modules(f"{folder}/checkpoint") == (
        {"fractions"} if name == "tensors" else set()
    )
    (action,) = Path(folder, "checkpoint").iterdir()
    assert os.listdir(action / "ranges")
    assert not {"segments", "parcels"} & set(os.listdir(action))


@pytest.mark.parametrize("name, when", [("join", "early"), ("shuffle", "early")])
@pytest.mark.slow
def test_a_migration_may_end_after_any_change_to_a_file(unpack, name, when, monkeypatch, tmp_path):
    folder, states = unpack(f"{name}-{when}"), []

    def copying(change):
        def changed(location, *arguments):
            change(location, *arguments)
            if "/checkpoint/" in location.path:
                states.append(shutil.copytree(folder, tmp_path / str(len(states))))

        return changed

    with monkeypatch.context() as patch:
        for method in ("write", "remove"):
            patch.setattr(Location, method, copying(getattr(Location, method)))
        migrate(name, folder, patch)
    expected = unbroken(name)
    assert len(states) >= 10
    for state in states:
        shutil.rmtree(folder)
        shutil.copytree(state, folder)
        Path("calls").write_text("")
        resume(name, folder)
        assert outcome(name, folder) == expected
        assert calls() <= 80 if name == "join" else calls() == jobs.ROWS
        assert not pickled_modules(f"{folder}/checkpoint")


KILLED = """
    import os, signal, sys
    sys.path.insert(0, os.environ["ROOT"])
    from raypipe.driver.recovery.format_1 import pickles
    from tests.format_1 import jobs

    os.chdir(jobs.FOLDER)
    pickles.convert_blocks = lambda _: os.kill(os.getpid(), signal.SIGKILL)
    jobs.write("sort", "sort-late", checkpoint="sort-late/checkpoint", executor="local")
"""


@pytest.mark.slow
def test_a_migration_that_is_killed_loses_no_work(unpack, tmp_path):
    folder = unpack("sort-late")
    killed = run_script(KILLED, tmp_path, env={"ROOT": str(STORED.parents[2])}, check=False)
    assert killed.returncode == -signal.SIGKILL
    resume("sort", folder)
    assert calls() == 0
    assert outcome("sort", folder) == unbroken("sort")


def test_a_large_range_goes_on_in_the_order_that_it_began_in(unpack, monkeypatch):
    monkeypatch.setattr(shuffle, "_HELD_RANGES", 1e-5)
    folder = unpack("folded-late")
    migrate("folded", folder, monkeypatch)
    resume("folded", folder)
    assert outcome("folded", folder) == unbroken("folded")


def test_work_whose_blocks_are_cut_short_is_done_again(unpack):
    folder = unpack("sort-late")
    os.truncate(next(Path(folder).glob("checkpoint/*/parcels/*")), 9)
    resume("sort", folder)
    assert 0 < calls() <= 40
    assert outcome("sort", folder) == unbroken("sort")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["failures", "mean"])
def test_a_checkpoint_resumes_on_ray(unpack, name, ray_session):
    resume(name, unpack(f"{name}-early"), "ray")
    assert 0 < calls() <= 80
    assert outcome(name, f"{name}-early") == unbroken(name)


@pytest.mark.parametrize("when", ["early", "late"])
@pytest.mark.parametrize("name", jobs.REDONE)
@pytest.mark.slow
def test_work_that_cannot_be_mixed_with_new_work_is_done_again(unpack, name, when):
    folder = unpack(f"{name}-{when}")
    resume(name, folder)
    had_none_to_redo = (name, when) == ("groups", "early")
    log = Path(folder, "run", "log.jsonl").read_text()
    assert ("saved work is done again" in log) != had_none_to_redo
    made = calls()
    resume(name, folder)
    assert calls() == made
    assert made < jobs.ROWS if name == "groups" else made >= jobs.ROWS  # what it was sent is kept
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
