"""A job does, and holds, no more than it needs to. The figures are in benchmarks/limits.py."""

import weakref
from pathlib import Path

import pytest

import raypipe as rp
from raypipe.actors.task import batch_sizing
from raypipe.actors.task.batch_sizing import BatchSize
from tests.support.jobs import column, failed, failing, read_parts, write_jsonl


def refusing(log, below=10**9):
    def refuse(batch):
        with open(log, "a") as file:
            file.write(f"{len(batch['id'])}\n")
        if batch["id"].min() < below:
            raise ConnectionError("the table is gone")
        return batch

    return refuse


@pytest.mark.parametrize(("budget", "most_calls"), [(0, 30), (5, 60), (0.01, 130)])
def test_halving_stops_once_the_budget_is_lost(budget, most_calls, executor, tmp_path):
    rows = rp.range(2000).map_batches(refusing(tmp_path / "log"))
    with pytest.raises(rp.RowError, match="row 1\n"):
        rows.count(max_failures=budget)
    sizes = list(map(int, Path(tmp_path, "log").read_text().split()))
    assert len(sizes) <= most_calls and sum(sizes) < 4500


def test_rows_that_were_given_up_are_not_lost_to_a_checkpoint(executor, tmp_path):
    rows = rp.range(200).map_batches(refusing(tmp_path / "log", below=3), "numpy", 50)
    with pytest.raises(rp.RowError):
        rows.sort("id").write_jsonl(tmp_path / "out", checkpoint=tmp_path / "saved")
    rows.sort("id").write_jsonl(tmp_path / "out", checkpoint=tmp_path / "saved", max_failures=3)
    assert [row["id"] for row in read_parts(tmp_path / "out")] == list(range(3, 200))


def test_giving_up_past_a_limit_loses_no_row(executor):
    rows = rp.range(2000).map_batches(lambda b: {"id": b["id"] + 0 // int(b["id"].max() < 50)})
    assert [row["id"] for row in rows.take(50)] == list(range(50))
    with pytest.raises(rp.RowError, match="row 51\n"):
        rows.take(51)


def test_a_replay_needs_only_the_failed_rows_files_unchanged(executor, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()
    for name, text in {"b": "1\n2", "c": "3", "d": "4"}.items():
        (folder / f"{name}.csv").write_text(f"id,x\n{text.replace(chr(10), ',0' + chr(10))},0\n")
    report = rp.read_csv(folder).map(failing(2)).write_jsonl(tmp_path / "out", max_failures=1)
    (folder / "a.csv").write_text("id,x\nX9,0\n")  # which would make the column text
    (folder / "c.csv").write_text("id,x\n30,0\n")
    (folder / "d.csv").unlink()
    rp.read_csv(folder).write_jsonl(tmp_path / "out", replay=report.run_dir)
    assert sorted(row["id"] for row in read_parts(tmp_path / "out")) == [1, 2, 3, 4]


class Large:
    """It claims a megabyte, and counts how many of its kind there are at once."""

    nbytes = 1 << 20
    alive = weakref.WeakSet()  # noqa: RUF012

    def __init__(self):
        Large.alive.add(self)
        self.among = len(Large.alive)


@pytest.mark.parametrize("way", ["map", "columns", "flat_map"])
def test_large_results_after_small_ones_come_few_at_a_time(way):
    def made(id):
        return Large() if id >= 50_000 else None

    rows = rp.range(53_000)
    rows = {
        "map": rows.map(lambda row: {"x": made(row["id"])}),
        "columns": rows.map(made, "id", "x"),
        "flat_map": rows.flat_map(lambda row: [{"x": made(row["id"])}]),
    }[way]
    counts = rows.map(lambda x: x.among if x else 0, "x", "x").aggregate(x=rp.max("x"))
    assert 0 < column(counts, "x", executor="local", block_rows=4096)[0] < 150


class Counted(list):
    copies = 0
    alive = weakref.WeakValueDictionary()  # noqa: RUF012

    def __deepcopy__(self, memo):
        Counted.copies += 1
        copy = Counted(self)
        Counted.alive[Counted.copies] = copy
        return copy


def checks_first(state, row):
    if row["v"] in state["seen"] or len(state["seen"]) < 0:
        raise ValueError("seen before")
    state["seen"].append(row["v"])
    return state


def adds_first(state, row):
    state["seen"].append(row["v"])
    if state["seen"].count(row["v"]) > 1:
        raise ValueError(len(Counted.alive))
    return state


def in_a_loop(state, row):
    for _ in range(2):
        if row["v"] in state["seen"] and row["id"] % 10 == 9:
            raise ValueError(len(Counted.alive))
        state["seen"][:] = dict.fromkeys(
            [*state["seen"], row["v"], -row["id"] * (row["id"] % 10 == 9)]
        )
    return state


@pytest.mark.parametrize("reduce", [checks_first, adds_first, in_a_loop])
def test_refused_rows_hold_no_copies_of_the_state(reduce, tmp_path):
    rows = [{"k": 0, "id": i, "v": i - (i % 10 == 9)} for i in range(500)]
    reducer = rp.Reducer(lambda k: {"seen": Counted()}, reduce, lambda state: sorted(state["seen"]))
    Counted.copies = 0
    source = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", rows))
    (seen,) = column(source.group_by_reducer("k", reducer), "value", max_failures=50)
    assert seen == [i for i in range(500) if i % 10 != 9]
    assert failed() == [(line, "ValueError") for line in range(10, 501, 10)]
    if reduce is checks_first:
        assert Counted.copies < 3
    else:
        messages = rp.read_failures(rp.last_report().run_dir).collect()
        assert max(int(failure["message"]) for failure in messages) < 10


def test_a_spoiled_state_is_let_go_before_the_next_is_folded():
    states = weakref.WeakSet()

    class Seen:
        def __init__(self, key):
            self.ids = []
            states.add(self)

    def add(seen, row):
        seen.ids.append(row["id"])
        if row["id"] % 10 == 9:
            raise ValueError("refused")
        seen.large_ones = sum(len(state.ids) > 50 for state in states)
        return seen

    rows = rp.range(101).with_column("k", 0)
    folded = rows.group_by_reducer("k", rp.Reducer(Seen, add, lambda seen: seen.large_ones))
    assert column(folded, "value", max_failures=10, executor="local") == [1]


def sizes(seconds_for, in_functions=0.0):
    size, found = BatchSize(None), []
    while sum(found) < 2000:
        found.append(size.rows)
        seconds = seconds_for(size.rows, len(found))
        size.record(seconds, seconds * in_functions, True)
    return found


@pytest.mark.parametrize("fixed", [0.015, 0.05, 0.5])
def test_a_fixed_cost_does_not_keep_batches_small(fixed):
    def loaded(rows, count):
        return (fixed + rows * fixed / 100) * (1 + count % 3)

    assert len(sizes(loaded)) < 20


def test_slow_functions_keep_batches_small():
    found = sizes(lambda rows, count: rows * 0.05, in_functions=0.999)
    assert max(found) == 1
    assert max(sizes(lambda rows, count: rows * batch_sizing.BATCH_SECONDS / 100, 1.0)) <= 200
