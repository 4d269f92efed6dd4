"""Functions, failures, budgets and reports."""

import functools
import json
import threading
import time
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import column, failed, failing, failures, of, read_parts, write_jsonl

pytestmark = pytest.mark.usefixtures("executor")


def note(path, word):
    with open(path, "a") as file:
        file.write(f"{word}\n")


@pytest.mark.parametrize("block_rows", [1, 3, 10])
def test_one_bad_row_costs_one_row(block_rows):
    ids = column(rp.range(10).map(failing(3)), max_failures=1, block_rows=block_rows)
    assert ids == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert failed() == [(4, "ValueError")]


@pytest.mark.parametrize("error", [StopIteration, SystemExit])
@pytest.mark.parametrize("role", ["map", "filter", "flat_map", "key", "reduce"])
def test_errors_that_end_loops_are_ordinary_failures(role, error):
    rows, stop = rp.range(6), failing(2, error=error)
    last = rp.Reducer(lambda key: None, lambda _, row: row)
    dataset = {
        "map": rows.map(stop),
        "filter": rows.filter(stop),
        "flat_map": rows.flat_map(lambda row: [stop(row)]),
        "key": rows.group_by_reducer(lambda row: stop(row)["id"], last),
        "reduce": rows.group_by_reducer("id", rp.Reducer(last.init, lambda _, row: stop(row))),
    }[role]
    assert sorted(column(dataset, max_failures=1)) == [0, 1, 3, 4, 5]
    assert failed() == [(3, error.__name__)]


def test_a_failure_has_its_physical_line_behind_other_steps(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('id,text\n2,"a\nb"\n\n' + "".join(f"{n},x\n" for n in range(5, 1001)))
    rows = rp.read_csv(path).filter(lambda row: row["id"] % 2 == 0).flat_map(lambda row: [row])
    rows.map(failing(900)).collect(max_failures=1, split_bytes=path.stat().st_size // 4)
    assert [(f["paths"], f["line"]) for f in failures()] == [([str(path)], 900)]


def test_a_failure_after_a_join_has_both_paths_and_the_left_line(tmp_path):
    left = write_jsonl(tmp_path / "left.jsonl", [{"id": 5}, {"id": 6}, {"id": 7}])
    right = str(tmp_path / "right.parquet")
    pq.write_table(pa.table({"id": [7, 8]}), right)
    joined = rp.read_jsonl(left).join(rp.read_parquet(right), "id", "outer")
    joined.map(failing(6, 7, 8)).collect(max_failures=3)
    assert {f["row"]["id"]: (f["paths"], f["line"]) for f in failures()} == {
        6: ([left], 2),
        7: ([left, right], 3),
        8: ([right], 2),
    }


def test_path_column_adds_to_the_paths(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": 0, "url": "s3://me:secret@images/0.png"}])
    rp.read_jsonl(path).map(failing(0), path_column="url").collect(max_failures=1)
    assert failures()[0]["paths"] == [path, "s3://images/0.png"]


class Broken:
    def __init__(self):
        raise OSError("no model")

    def __call__(self, row): ...
    def init(self, key): ...
    def reduce(self, state, row): ...


def needs_two(row, other): ...


BADLY_SET_UP = {
    "constructor": lambda d: d.map(Broken),
    "batch constructor": lambda d: d.map_batches(Broken),
    "reducer class": lambda d: d.group_by_reducer("id", Broken),
    "finalize": lambda d: d.group_by_reducer("id", rp.Reducer(str, needs_two, Broken)),
    "after a shuffle": lambda d: d.sort("id").map(Broken),
    "too few arguments": lambda d: d.map(needs_two),
    "too many inputs": lambda d: d.map(needs_two, ["id"] * 3, ["x"]),
    "unknown captured name": lambda d: d.map(rp.capture(needs_two, other=1, more=2)),
    "with a captured dataset": lambda d: d.map(rp.capture(needs_two, wrong=d)),
    "merge": lambda d: d.group_by_reducer("id", rp.Reducer(str, needs_two, merge=lambda a: a)),
}


@pytest.mark.parametrize("case", BADLY_SET_UP)
def test_a_function_that_cannot_be_set_up_ends_the_run_before_any_row(case, tmp_path):
    log = tmp_path / "calls"
    rows = rp.range(5).map(lambda row: note(log, "row") or row)
    with pytest.raises(rp.InitError):
        BADLY_SET_UP[case](rows).collect(max_failures=1.0)
    assert not log.exists()
    assert rows.count() == 5


def test_a_class_is_built_once_per_worker_per_run_and_closed(tmp_path):
    class Counted:
        def __init__(self, log):
            self.log = log
            note(log, "built")

        def __call__(self, row):
            return row

        def close(self):
            note(self.log, "closed")

    rows = rp.range(100).map(rp.capture(Counted, log=tmp_path / "log"))
    assert rows.count(workers=1) == rows.count(workers=1) == 100
    assert (tmp_path / "log").read_text().split() == ["built", "closed"] * 2


def test_a_lock_in_a_closure_is_named_before_any_work(executor):
    lock = threading.Lock()
    rows = rp.range(3).map(lambda row: lock and row, name="guarded")
    if executor == "local":
        assert rows.count() == 3
        return
    with pytest.raises(rp.GraphError, match=r"(?s)guarded.*lock"):
        rows.count()


@pytest.mark.parametrize(("result", "said"), [(None, "None"), ([{"id": 1}], "a list")])
def test_a_result_that_is_not_a_row_is_a_failure_that_says_so(result, said):
    rows = rp.range(3).map(lambda row: result if row["id"] == 1 else row)
    assert column(rows, max_failures=1) == [0, 2]
    assert f"returned {said} where a row" in failures()[0]["message"]


def test_a_list_of_functions_names_the_one_that_failed():
    def double(row):
        return {"id": row["id"] * 2}

    assert column(rp.range(3).map([double, failing(2), double]), max_failures=1) == [0, 8]
    assert failures()[0]["stage"] == "map [check]"


def test_many_like_failures_are_one_group_and_a_few_clean_lines(capfd):
    def shout(row):
        raise ValueError(
            f"\x1b[31m{row['id']} at s3://me:password@bucket" + "!" * 9000 * (not row["id"])
        )

    rows = rp.range(10_000).with_column("private", rp.lit("hush")).map(shout)
    assert rows.count(max_failures=1.0) == 0
    report, log = rp.last_report(), capfd.readouterr().err
    (group,) = report.failures
    assert (group.count, len(failures())) == (10_000, 10_000)
    assert 1 <= len(group.examples) <= 10
    assert 0 < len(log.splitlines()) < 30
    for text in (log, Path(report.run_dir, "log.jsonl").read_text()):
        assert len(text) < 10_000
        assert not [secret for secret in ("\x1b", "hush", "password") if secret in text]


def test_the_report_counts_rows_and_groups_failures(tmp_path):
    def check(row):
        if row["id"] == 1:
            raise ValueError("first line")
        if row["id"] in (2, 3, 4):
            raise ValueError("second line")
        return {**row, "inverse": 1 / row["id"]}

    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n} for n in range(10)])
    rows = rp.read_jsonl(path, name="read").map(check).filter(rp.col("id") < 9, name="few")
    report = rows.write_jsonl(tmp_path / "out", name="w", max_failures=5, run_dir=tmp_path / "run")
    assert report is rp.last_report()
    assert (report.rows_read, report.rows_written, report.rows_failed) == (10, 4, 5)
    assert [(s.name, s.rows_in, s.rows_out, s.rows_failed) for s in report.stages] == [
        ("read", 10, 10, 0),
        ("map [check]", 10, 5, 5),
        ("few", 5, 4, 0),
        ("w", 4, 4, 0),
    ]
    assert [(g.error, g.count, g.paths) for g in report.failures] == [
        ("ValueError", 3, [path]),
        ("ZeroDivisionError", 1, [path]),
        ("ValueError", 1, [path]),
    ]
    assert 'raise ValueError("second line")' in report.failures[0].traceback
    written = failures()
    assert written[1] | {"node": ""} == {
        "stage": "map [check]",
        "error": "ValueError",
        "message": "first line",
        "paths": [path],
        "line": 2,
        "node": "",
        "row": {"id": 1},
    }
    assert rp.read_failures(tmp_path / "run").collect() == written
    assert rp.read_failures(rp.last_report().run_dir).collect() == []
    files = {"failures.jsonl", "report.json", "report.html", "log.jsonl"}
    assert files <= {file.name for file in (tmp_path / "run").iterdir()}


def test_the_copy_of_a_failed_row_is_bounded():
    row = {"id": 0, "text": "x" * 10**6, "list": list(range(10**5)), "bytes": bytes(10**6)}
    rp.from_items([row]).map(failing(0)).collect(max_failures=1)
    assert failures()[0]["row"]["id"] == 0
    assert len(json.dumps(failures())) < 10_000


def test_a_row_error_shows_the_first_failure_and_the_users_frames(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n} for n in range(9)])
    with pytest.raises(rp.RowError) as caught:
        rp.read_jsonl(path).map(failing(4, 7)).write_parquet(tmp_path / "out")
    lines = str(caught.value).splitlines()
    assert lines[:2] == [f"map [check] failed on {path}:5", "  ValueError: bad id 4"]
    assert lines[2].startswith("    jobs.py:")
    assert lines[3:] == [
        "  Nothing was written. To set failing rows aside and go on, pass max_failures=."
    ]
    assert (caught.value.failure.line, caught.value.report) == (5, rp.last_report())
    assert not list(tmp_path.glob("out/*.parquet"))


@pytest.mark.parametrize(
    ("of_the_run", "of_the_first_step", "passes"),
    [
        (7, None, True),
        (6, None, False),
        (0.07, None, True),
        (0.069, None, False),
        (1, None, False),
        (1.0, None, True),
        (2, 5, True),
        (2, 0.05, True),
        (1, 5, False),
        (100, 4, False),
        (100, 0, False),
    ],
)
def test_budgets(of_the_run, of_the_first_step, passes):
    first = rp.range(100).map(failing(*range(5)), max_failures=of_the_first_step)
    count = functools.partial(first.map(failing(50, 99)).count, max_failures=of_the_run)
    if passes:
        assert (count(), rp.last_report().rows_failed) == (93, 7)
    else:
        with pytest.raises(rp.RowError):
            count()


def test_a_reader_takes_a_budget_of_its_own(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": 0}, "{", {"id": 1}])
    assert column(rp.read_jsonl(path, max_failures=1)) == [0, 1]


@pytest.mark.parametrize("use", ["captured", "anti"])
def test_the_runs_budget_does_not_cover_rows_whose_loss_changes_others(use, tmp_path):
    def without(banned):
        if use == "anti":
            return rp.range(4).join(banned, "id", "anti")
        return rp.range(4).filter(rp.capture(lambda row, banned: row not in banned, banned=banned))

    banned = rp.range(2).map(failing(1))
    with pytest.raises(rp.RowError, match="captured dataset or an anti join"):
        without(banned.select("id")).collect(max_failures=1.0)
    assert sorted(column(without(rp.range(2).map(failing(1), max_failures=1)))) == [1, 2, 3]
    # A step that also feeds a sink is covered.
    sinks = [
        d.write_jsonl(tmp_path / str(i), lazy=True) for i, d in enumerate([banned, without(banned)])
    ]
    assert rp.run(*sinks, max_failures=1).rows_failed == 1
    assert read_parts(tmp_path / "0") == [{"id": 0}]


@pytest.mark.parametrize("budget", [0, 100, 0.0001])
def test_a_hopeless_job_stops_early(budget):
    with pytest.raises(rp.RowError) as caught:
        rp.range(10**8).map(lambda row: row["missing"]).count(max_failures=budget)
    assert caught.value.report.rows_read < 10**7


def test_a_bad_start_does_not_stop_a_job_that_ends_within_its_share(tmp_path):
    # The long bad lines make the file look as if it had few rows.
    rows = [{"id": 0, "pad": "x" * 2000}] * 1500 + [{"id": 1}] * 30_000
    dataset = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", rows)).map(failing(0))
    assert dataset.count(max_failures=0.05, split_bytes=1 << 18) == 30_000


def test_a_share_is_not_lost_while_a_limit_has_yet_to_say_how_many_rows_were_read(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n} for n in range(3000)])

    def slow(row):
        time.sleep(0.1 * (row["id"] % 1000 == 1))
        return failing(0)(row)

    assert rp.read_jsonl(path).map(slow, workers=1).limit(2500).count(max_failures=0.5) == 2500


def twice(row):
    return [{"id": row["id"] * 2}, {"id": row["id"] * 2 + 1}]


# Each has a bad row just after the first five good ones.
PAST_A_LIMIT = {
    "map": lambda: rp.range(99).map(failing(5)),
    "filter": lambda: rp.range(99).filter(lambda row: row["id"] % 2).map(failing(11)),
    "batches": lambda: rp.range(99).map_batches(lambda b: [failing(5)({"id": i}) for i in b["id"]]),
    "expression": lambda: rp.range(99).with_column("x", 1 / (rp.col("id") - 5)),
    "union": lambda: rp.range(2).union(rp.range(99).map(failing(3))),
    "after a union": lambda: rp.range(2).union(rp.range(99)).map(failing(3)),
    "after a limit": lambda: rp.range(99).limit(50).map(failing(5)),
    "after a sort": lambda: rp.range(99).sort("id", descending=True).map(failing(93)),
    "after a flat_map": lambda: rp.range(99).flat_map(twice).map(failing(5)),
    "two limits": lambda: (rows := rp.range(99).map(failing(4))).limit(1).union(rows.limit(9)),
    "own pool": lambda: rp.range(99).map(failing(5), workers=1).map(failing()),
    "source": lambda: rp.from_items([{"id": 0}] * 5 + [None] + [{"id": 0}] * 93),
}


@pytest.mark.parametrize("block_rows", [None, 50])
@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_only_failures_before_the_last_row_of_a_limit_count(case, block_rows):
    dataset = PAST_A_LIMIT[case]()
    with rp.options(block_rows=block_rows):
        assert len(dataset.take(5)) == 5
        assert dataset.limit(6).count(max_failures=1) == 6
        assert len(failures()) == 1


def test_failures_past_a_limit_do_not_count_beside_a_branch_that_reads_on(tmp_path):
    rows = rp.range(999)
    first = rows.map(failing(1, 5)).limit(3).write_jsonl(tmp_path / "first", lazy=True)
    rp.run(first, rows.write_jsonl(tmp_path / "all", lazy=True), max_failures=1, block_rows=50)
    assert failed() == [(2, "ValueError")]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_filter_past_a_limit_on_shuffled_rows_fails_none(optimize):
    values = [*range(99), "text"]
    assert column(of(values).shuffle(1), "x")[0] != "text"
    assert len(of(values).shuffle(1).filter(rp.col("x") >= 0).take(1, optimize=optimize)) == 1
