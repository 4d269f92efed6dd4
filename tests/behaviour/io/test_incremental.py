"""`incremental=True`: each input file's rows reach an output once, or the run is refused."""

import gzip
import json
import os
import shutil
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.driver.outputs import Outputs
from raypipe.driver.recovery import increment
from raypipe.io.storage.commit import FileCommitter
from tests.support.jobs import failing
from tests.support.reading import in_process, saved  # noqa: F401


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def arrive(tmp_path):
    def put(name, *numbers):
        lines = "".join(json.dumps({"id": number}) + "\n" for number in numbers)
        return saved(tmp_path / "in" / f"{name}.jsonl", lines)

    return put


def ids(folder="out"):
    return sorted(row["id"] for row in rp.read_parquet(folder).collect(executor="local"))


def take(path="in", **options):
    return rp.read_jsonl(path).write_parquet("out", incremental=True, **options)


@pytest.mark.parametrize("name", ["jsonl", "csv", "parquet"])
def test_only_new_files_are_read(tmp_path, name, executor):
    source, out = tmp_path / "in", tmp_path / "out"
    read, counts = getattr(rp, f"read_{name}"), []
    for rows in ([1, 2], [], [3]):
        if rows:
            getattr(rp.from_numpy({"id": rows}), f"write_{name}")(source, "append")
        report = getattr(read(source), f"write_{name}")(out, incremental=True)
        counts.append((report.status, report.rows_read, report.rows_written))
    assert counts == [("succeeded", n, n) for n in (2, 0, 1)]
    assert read(out).collect() == [{"id": 1}, {"id": 2}, {"id": 3}]


def test_a_file_is_one_file_however_it_is_named(tmp_path, arrive):
    arrive("a/1", 1), arrive("b/2", 2), arrive("b/caf\udce9", 3)
    (tmp_path / "link").symlink_to("in")
    (tmp_path / "latest.jsonl").symlink_to("in/b/2.jsonl")
    take()
    before = (tmp_path / "out/_SUCCESS").read_bytes()
    for path in (tmp_path / "in", "link/", "*/*/*.jsonl", "in/b", "in/a/1.jsonl", "latest.jsonl"):
        assert take(path).rows_read == 0
    assert (tmp_path / "out/_SUCCESS").read_bytes() == before


def test_a_late_file_is_taken_and_one_that_is_gone_stays_taken(arrive):
    first = arrive("5", 5)
    take()
    os.utime(arrive("1", 1), (0, 0))
    os.rename(first, "archived")
    take()
    os.rename("archived", first)
    assert (take().rows_read, ids()) == (0, [1, 5])


@pytest.mark.parametrize("numbers", [[7], [1, 2], []])
def test_a_changed_file_is_refused_by_name(arrive, numbers):
    os.utime(arrive("old", 1), (5, 5))
    take()
    changed, _ = arrive("old", *numbers), arrive("new", 3)
    with pytest.raises(rp.SourceError, match=r"^in/old.jsonl changed"):
        take()
    assert ids() == [1]
    changed.unlink()
    assert (take().rows_read, ids()) == (1, [1, 3])


def test_a_moved_folder_is_not_taken_again_and_a_renamed_file_is_refused(arrive):
    os.utime(arrive("a", 1), (1.5, 1.5))
    take()
    arrive("b", 2)
    os.rename("in", "moved")
    assert (take("moved").rows_read, take("moved").rows_read) == (1, 0)
    os.rename("moved/b.jsonl", "moved/c.jsonl")
    with pytest.raises(rp.SourceError, match=r"moved/c.jsonl seems to be .*moved/b.jsonl"):
        take("moved")
    assert ids() == [1, 2]


@pytest.mark.parametrize("mode", ["overwrite", "overwrite_partitions"])
def test_an_input_that_was_overwritten_is_refused_and_one_that_was_pruned_is_not(mode):
    def write(day, mode="append"):
        rp.from_items([{"id": day, "day": day}]).write_jsonl("in", mode, partition_by="day")

    write(1), write(2), take()
    shutil.rmtree("in/day=1")
    rp.forget_missing("in")
    write(3), take()
    write(2, mode)
    with pytest.raises(rp.SourceError, match=r"overwritten since .* day=2/part"):
        take()
    assert ids() == [1, 2, 3]


@pytest.mark.slow
def test_a_bad_file_is_tried_again_unless_some_of_its_rows_were_written(tmp_path):
    def run():
        return rp.read_parquet("in").write_parquet("out", incremental=True, max_bad_files=1)

    saved(tmp_path / "in/a.parquet", "half an upload")
    assert len(run().bad_files) == 1
    pq.write_table(pa.table({"id": [1]}), "in/a.parquet")
    assert (run().rows_read, ids()) == (1, [1])
    whole = gzip.compress(b"".join(b'{"id": %d}\n' % i for i in range(600_000)), 1)
    saved(tmp_path / "cut/a.jsonl.gz", whole[:-100])
    assert take("cut", max_bad_files=1).rows_written > 0
    saved(tmp_path / "cut/a.jsonl.gz", whole)
    with pytest.raises(rp.SourceError, match="changed"):
        take("cut")


def test_a_run_that_fails_takes_nothing_and_one_with_no_rows_takes_its_files(arrive):
    arrive("a", 1)
    with pytest.raises(rp.RowError):
        rp.read_jsonl("in").map(failing(1)).write_parquet("out", incremental=True)
    nothing = rp.read_jsonl("in").filter(rp.col("id") > 1)
    assert [nothing.write_parquet("out", incremental=True).rows_read for _ in "ab"] == [1, 0]


@pytest.mark.parametrize(
    "step",
    [
        lambda rows: rows.group_by("id").aggregate(n=rp.count()),
        lambda rows: rows.sort("id"),
        lambda rows: rows.distinct("id").map(dict),
        lambda rows: rows.union(rows.limit(1)),
        lambda rows: rows.join(rp.range(2), on="id", how="outer"),
        lambda rows: rows.union(rp.range(2)),
    ],
)
def test_a_job_that_needs_all_its_input_is_refused(arrive, step):
    arrive("a", 1)
    with pytest.raises(rp.GraphError, match="incremental=True cannot follow"):
        step(rp.read_jsonl("in")).write_parquet("out", incremental=True)
    assert not os.path.exists("out")


def test_an_output_whose_inputs_are_not_known_is_refused(tmp_path, arrive):
    arrive("a", 1)
    with pytest.raises(rp.GraphError, match="mode="):
        take(mode="overwrite")
    take()
    rp.from_items([{"id": 9}]).write_parquet("out", "append")
    assert (take().rows_read, ids()) == (0, [1, 9])
    rp.read_jsonl("in").write_parquet("out", "overwrite")
    saved(tmp_path / "theirs/data.parquet", "")
    for folder in ("out", "theirs"):
        with pytest.raises(rp.OutputError, match="no incremental run wrote"):
            rp.read_jsonl("in").write_parquet(folder, "append", incremental=True)


def test_a_record_from_a_newer_release_is_refused(arrive, monkeypatch):
    arrive("a", 1)
    with monkeypatch.context() as patch:
        patch.setattr(increment, "VERSION", increment.VERSION + 1)
        take()
    with pytest.raises(rp.OutputError, match="newer raypipe"):
        take()


@pytest.mark.parametrize("optimize", [True, False])
def test_other_uses_of_the_same_files_get_them_all(arrive, optimize):
    def count_in(row, everything):
        return row | {"seen": len(everything)}

    rows = rp.read_jsonl("in")
    before = rp.read_jsonl("in").map(lambda row: {"id": row["id"] + 1, "before": row["id"]})
    job = rows.map(rp.capture(count_in, everything=rows)).join(before, on="id", how="left")
    for number in (1, 2):
        arrive(str(number), number)
        new = job.write_parquet("out", incremental=True, lazy=True)
        rp.run(new, rows.write_parquet("all", "overwrite", lazy=True), optimize=optimize)
    assert rp.read_parquet("out").collect() == [
        {"id": 1, "seen": 1, "before": None},
        {"id": 2, "seen": 2, "before": 1},
    ]
    assert ids("all") == [1, 2]


def test_each_output_and_each_source_keeps_its_own_place(tmp_path, arrive):
    def run(paths, folders):
        rows = rp.read_jsonl(paths[0]).union(rp.read_jsonl(paths[1]))
        return rp.run([rows.write_parquet(f, incremental=True, lazy=True) for f in folders])

    arrive("x/1", 1), arrive("y/1", 2)
    run(["in/x", "in/y"], ["a"])
    arrive("y/2", 3)
    assert run(["in/y", "in/x"], ["a", "b"]).rows_written == 1 + 3
    arrive("x/2", 4)
    run(["in/x", "in/y"], ["a", "b"])
    assert ids("a") == ids("b") == [1, 2, 3, 4]


def test_rows_that_failed_while_an_output_caught_up_are_replayed_into_it_alone(arrive):
    def run(fn, folders, **options):
        rows = rp.read_jsonl("in").map(fn, name="f")
        writes = [rows.write_parquet(f, incremental=True, lazy=True) for f in folders]
        return rp.run(writes, max_failures=1, **options)

    arrive("1", 1, 2), run(dict, "a"), arrive("2", 3)
    run(dict, "ab", replay=run(failing(1), "ab").run_dir)
    assert ids("a") == ids("b") == [1, 2, 3]


def test_a_sample_is_that_of_one_run_over_everything(arrive):
    rows = rp.read_jsonl("in").sample(0.5, seed=1)
    for day in range(3):
        arrive(f"{day}/part", *range(day * 20, day * 20 + 20))
        rows.write_parquet("out", incremental=True)
    assert rp.read_parquet("out").collect() == rows.collect()


@pytest.mark.parametrize("schema", [None, {"day": "date"}])
def test_a_csv_file_is_typed_as_it_is_among_the_earlier_ones(tmp_path, schema):
    for day, line in enumerate(["13/01/2024,02134,1.5", "01/02/2024,10001,2", "02/02/2024,3,3"]):
        saved(tmp_path / f"in/{day}.csv", f"day,zip,price\n{line}\n")
        rows = rp.read_csv(f"in/{day}.csv", schema=schema).map(lambda row: {"row": repr(row)})
        rows.write_parquet("out", incremental=True)
    whole = rp.read_csv("in", schema=schema).collect()
    assert [row["row"] for row in rp.read_parquet("out").collect()] == list(map(repr, whole))


def test_one_checkpoint_serves_every_day_and_a_failed_row_is_replayed_later(arrive):
    def run(fn, **options):
        rows = rp.read_jsonl("in").map(fn)
        return rows.write_parquet("out", incremental=True, max_failures=1, **options)

    reports = []
    for day in range(3):
        arrive(str(day), day, day + 10)
        reports.append(run(failing(1), checkpoint="saved"))
        assert run(failing(1), checkpoint="saved").rows_read == 0
    arrive("3", 3)
    assert [run(dict, replay=reports[1].run_dir).rows_written for _ in "ab"] == [1, 0]
    assert (run(dict).rows_read, ids()) == (1, [0, 1, 2, 3, 10, 11, 12])


def test_failed_rows_are_replayed_after_a_bad_file_and_a_crash_past_the_commit(arrive, monkeypatch):
    def run(fn, **options):
        rows = rp.read_jsonl("in").map(fn, name="f")
        return rows.write_parquet("out", incremental=True, max_bad_files=1, **options)

    saved(arrive("a", 1, 2).with_name("b.jsonl.gz"), "not gzip")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(FileCommitter, "remove_staging", lambda _: 1 / 0)
        patch.setattr(Outputs, "abort", lambda *_: None)
        run(failing(2), max_failures=1, run_dir="run")
    os.remove("in/b.jsonl.gz")
    assert run(failing(2), run_dir="run").rows_read == 0
    assert (run(dict, replay="run").rows_written, ids()) == (1, [1, 2])


@pytest.mark.parametrize("is_first", [True, False])
def test_two_runs_that_start_together_take_each_file_once(arrive, monkeypatch, is_first):
    arrive("a", 1)
    if not is_first:
        take()
    arrive("b", 2)
    both_staged, commit, written = threading.Barrier(2), FileCommitter.commit, []

    def commit_together(*arguments):
        both_staged.wait(30)
        commit(*arguments)

    def run(name):
        rows = rp.read_jsonl("in")
        plain = rows.write_parquet(name, "append", lazy=True)
        new = rows.write_parquet("out", incremental=True, lazy=True)
        written.append(rp.run(plain, new, executor="local").outputs.get("out", 0))

    monkeypatch.setattr(FileCommitter, "commit", commit_together)
    threads = [threading.Thread(target=run, args=[name]) for name in "xy"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(written) == [0, 1 + is_first]
    assert ids() == ids("x") == ids("y") == [1, 2]


def test_in_a_pipeline_file(arrive):
    out = {"op": "write_parquet", "input": "rows", "folder": "out", "incremental": True}
    graph = rp.Graph({"rows": {"op": "read_jsonl", "paths": "in"}, "out": out})
    for number in (1, 2):
        arrive(str(number), number)
        assert graph.run().rows_read == 1


class Pages(rp.Source):
    count = 0

    def snapshot(self, log):
        return list(range(Pages.count))

    def since(self, snapshot, taken):
        new = [page for page in snapshot if f"page {page}" not in taken]
        return new, {f"page {page}": 1 for page in new}

    def splits(self, scan):
        return [rp.InputSplit(f"page {page}", start=page) for page in scan.snapshot]

    def read(self, split):
        return [{"id": split.start}]


class Ids(list, rp.SinkWriter):
    def write(self, row):
        self.append(row["id"])

    def finish(self):
        return list(self)


class Ledger(rp.Sink):
    def __init__(self):
        self.jobs, self.record = {}, None

    def writer(self, job):
        return Ids()

    def commit(self, job, messages):
        if job.taken:
            job.taken.check(self.record)
            self.record = job.taken.after
        self.jobs[job.id] = [number for message in messages for number in message]

    def is_committed(self, job):
        return job.id in self.jobs

    def appending(self):
        return self

    def taken(self):
        return self.record


def test_a_source_and_a_sink_of_ones_own(monkeypatch):
    ledger, reports = Ledger(), []
    for count in (2, 2, 3):
        monkeypatch.setattr(Pages, "count", count)
        rows = rp.read_source(Pages()).map(failing(1))
        reports.append(rows.write_sink(ledger, incremental=True, max_failures=1))
    fixed = rp.read_source(Pages()).map(dict, name=reports[0].stages[1].name)
    fixed.write_sink(ledger, incremental=True, replay=reports[0].run_dir)
    assert list(ledger.jobs.values()) == [[0], [2], [1]]
