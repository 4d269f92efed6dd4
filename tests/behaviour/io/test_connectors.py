"""What a source and a sink from outside the package are given."""

import json
import os
import random
import signal
from pathlib import Path

import pyarrow as pa
import pytest

import raypipe as rp
from tests.support import outside_connector
from tests.support.outside_connector import Table, run

GOOD = [n for n in range(200) if n != 57]


@pytest.fixture
def table(tmp_path):
    path = str(tmp_path / "data.db")
    for columns in ("input(id, text)", "staged(name, rows)", "output(row)", "commits(job)"):
        run(path, f"create table {columns}")
    rows = json.dumps(["x" * (n != 57) for n in range(200)])
    run(path, "insert into input select key, value from json_each(?)", rows)
    return Table(path)


def written(table):
    return [json.loads(row)["id"] for (row,) in run(table.path, "select row from output")]


def test_the_connector_is_short():
    assert len(Path(outside_connector.__file__).read_text().splitlines()) < 60


def test_failures_are_located(table, executor):
    def spoil(row):
        return row | {"share": 1 / (row["id"] - 3), "tags": {1} if row["id"] == 199 else None}

    report = rp.read_source(table).map(spoil).write_sink(table, max_failures=3)
    failures = rp.read_failures(report.run_dir).collect()
    assert sorted((f["paths"], f["line"], f["error"]) for f in failures) == [
        (["ids from 0"], 4, "ZeroDivisionError"),
        (["ids from 150"], 50, "TypeError"),
        (["ids from 50"], 8, "ValueError"),
    ]
    assert written(table) == [n for n in GOOD if n not in (3, 199)]
    assert report.outputs == {"Table": 197}
    assert [row["id"] for row in report.failed_rows().collect()] == [3, 199]


@pytest.mark.slow
def test_a_killed_actor_loses_and_doubles_nothing(table, tmp_path, executor):
    if executor == "local":
        pytest.skip("only an actor can be killed")
    marker = tmp_path / "killed"

    class DyingWriter(outside_connector.Staging):
        def finish(self):
            name = super().finish()
            if not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return name

    class Dying(Table):
        def writer(self, job):
            return DyingWriter(self.path, os.urandom(8).hex(), [])

    rp.read_source(table).write_sink(Dying(table.path), max_failures=1)
    assert marker.exists()
    assert written(table) == GOOD


def test_a_job_that_fails_commits_nothing(table, executor):
    with pytest.raises(rp.RowError, match="ids from 50:8"):
        rp.read_source(table).write_sink(table, max_failures=0)
    assert written(table) == run(table.path, "select * from staged") == []


class Flaky(Table):
    def read(self, split):
        run(self.path, "insert into commits values ('a read')")
        return super().read(split)

    def commit(self, job, messages):
        if os.path.exists(f"{self.path}.down"):
            raise ConnectionError("postgres://me:secret@host is down")
        super().commit(job, messages)


def test_a_checkpoint_resumes_and_commits_once(table, tmp_path, executor):
    def job():
        flaky, options = Flaky(table.path), {"checkpoint": tmp_path / "saved", "max_failures": 1}
        return rp.read_source(flaky).write_sink(flaky, **options)

    (down := Path(f"{table.path}.down")).touch()
    with pytest.raises(rp.OutputError, match=r"Flaky.commit\(\) raised") as raised:
        job()
    assert "secret" not in str(raised.value)
    assert written(table) == []
    reads = run(table.path, "select * from commits")
    down.unlink()
    assert [job().rows_written, job().rows_written] == [199, 199]
    assert written(table) == GOOD
    assert run(table.path, "select * from commits where job = 'a read'") == reads
    run(table.path, "insert into input values (200, 'new')")
    with pytest.raises(rp.CheckpointError, match="snapshot changed"):
        job()


def test_a_replay_needs_a_sink_that_can_append(table, tmp_path):
    class Appending(Table):
        def appending(self):
            return self

    rows = rp.read_source(table).filter(rp.col("id") >= 100)
    with rp.options(executor="local", max_failures=1):
        first = rows.map(lambda row: row | {"x": 1 / (row["id"] - 160)}).write_sink(table)
        with pytest.raises(rp.CheckpointError, match="appending"):
            rows.write_sink(table, replay=first.run_dir)

        class Same(Appending):
            def destination(self):
                return "Table"

        rows.write_sink(Same(table.path), replay=first.run_dir)
    assert written(table) == [n for n in range(100, 200) if n != 160] + [160]


class Recording(rp.Source):
    def __init__(self, ids=("a", "b")):
        self.ids, self.scans = ids, []

    def snapshot(self, log):
        return 1

    def splits(self, scan):
        self.scans.append((scan.columns, repr(scan.predicate), scan.limit))
        return [rp.InputSplit(id, ordered=False) for id in self.ids]

    def read(self, split):
        numbers = random.SystemRandom().sample(range(50), 50)
        rows = [{"n": n, "id": split.id} for n in numbers]
        return [pa.Table.from_pylist(rows)] if split.id == "a" else rows


def test_a_source_is_told_what_is_wanted():
    source = Recording()
    rows = rp.read_source(source)
    with rp.options(executor="local"):
        assert rows.filter(rp.col("n") > 1).filter(rp.col("n") < 4).select("n").count() == 4
        assert len(rows.limit(3).collect()) == 3
        rows.filter(rp.col("n") > 1).limit(3).collect(optimize=False)
    assert source.scans == [
        ({"n"}, "(n > 1) & (n < 4)", None),
        (None, "None", 3),
        (None, "None", None),
    ]


def test_draws_follow_a_splits_id_and_not_its_order():
    def drawn(*ids):
        return rp.read_source(Recording(ids)).sample(0.5, seed=1).collect(executor="local")

    assert drawn("a", "b") == drawn("a") + drawn("b") != []


def test_mistakes_are_named():
    with pytest.raises(rp.GraphError, match=r"Pass Recording\(\)"):
        rp.read_source(Recording)
    with pytest.raises(rp.GraphError, match="needs the method writer"):
        rp.range(1).write_sink(rp.Sink())
    with pytest.raises(rp.SourceError, match="'a' 2 times"):
        rp.read_source(Recording(["a", "a"])).count(executor="local")
