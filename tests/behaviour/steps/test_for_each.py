"""`for_each` calls a function with every row, and a row for which it raises is one failure."""

import asyncio
import os

import pytest

import raypipe as rp
from tests.support.jobs import failing
from tests.support.reading import in_process, saved  # noqa: F401


def note(given, folder, bad=None):
    """Leave a line in a file for each row, unless the bad one is among them."""
    rows = given if isinstance(given, list) else [given]
    if bad in [row["id"] for row in rows]:
        raise ValueError("refused")
    for row in rows:
        with open(f"{folder}/{row['id']}", "a") as file:
            file.write(f"{len(rows)}\n")


async def note_later(given, folder, bad=None):
    await asyncio.sleep(0)
    note(given, folder, bad)


def noted(folder):
    return {int(file.name): list(map(int, file.read_text().split())) for file in folder.iterdir()}


@pytest.mark.parametrize("fn", [note, note_later])
@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_bad_row_costs_one_and_is_replayed(tmp_path, executor, fn, batch_size):
    rows = rp.read_csv(saved(tmp_path / "in.csv", "id\n" + "".join(f"{i}\n" for i in range(8))))
    (folder := tmp_path / "noted").mkdir()
    report = rows.for_each(rp.capture(fn, folder=folder, bad=4), batch_size, max_failures=1)
    assert (report.rows_written, sorted(noted(folder))) == (7, [0, 1, 2, 3, 5, 6, 7])
    assert [failure["line"] for failure in rp.read_failures(report.run_dir).collect()] == [6]
    rows.for_each(rp.capture(fn, folder=folder), batch_size, replay=report.run_dir)
    assert [len(noted(folder)[i]) for i in range(8)] == [1] * 8
    assert max(size for (size,) in noted(folder).values()) <= (batch_size or 1)


def test_lists_are_full_and_rows_are_copies(tmp_path):
    sizes, rows = [], rp.from_items([{"id": i, "tags": []} for i in range(100)])

    def spoil(some):
        sizes.append(len(some))
        some[0]["tags"].append("x")

    rp.run(rows.for_each(spoil, 25, lazy=True), rows.write_jsonl(tmp_path, lazy=True))
    assert sizes == [25] * 4
    assert rp.read_jsonl(tmp_path).collect() == [{"id": i, "tags": []} for i in range(100)]


def test_it_takes_a_steps_options_and_captured_datasets():
    seen = []

    class Flaky:
        def __init__(self, offsets):
            self.offset = offsets[0]["id"]

        def __call__(self, row):
            seen.append(row["id"] + self.offset)
            if seen.count(seen[-1]) == 1:
                raise ConnectionError

    flaky = rp.capture(Flaky, offsets=rp.range(11).filter(rp.col("id") == 10))
    report = rp.range(2).for_each(flaky, retries=1, retry_on=ConnectionError, name="send")
    assert (seen, report.outputs) == ([10, 10, 11, 11], {"send": 2})
    with pytest.raises(rp.RowError, match="bad id 1"):
        rp.range(2).for_each(failing(1))
    with pytest.raises(rp.GraphError, match="Did you mean 'retries'"):
        rp.range(2).for_each(print, retrys=1)


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("fn", [lambda row: (yield), lambda row: asyncio.sleep(0)])
def test_a_function_whose_body_would_not_run_fails(fn, batch_size):
    with pytest.raises(rp.RowError, match="nothing would run"):
        rp.range(2).for_each(fn, batch_size)


def test_a_checkpoint_does_not_call_it_again(tmp_path):
    (folder := tmp_path / "noted").mkdir()
    for rows in [rp.range(3).sort("id"), rp.from_items([{"id": 3}])] * 2:
        rows.for_each(rp.capture(note, folder=str(folder)), checkpoint=tmp_path / "saved")
    assert noted(folder) == {i: [1] for i in range(4)}


def test_in_a_pipeline_file(capsys):
    each = {"op": "for_each", "input": "ids", "fn": "print", "batch_size": 2, "retries": 1}
    rp.Graph({"ids": {"op": "range", "n": 1}, "each": each}).run()
    assert capsys.readouterr().out == "[{'id': 0}]\n"


def test_a_killed_actor_loses_no_row(tmp_path, on_ray):
    (folder := tmp_path / "noted").mkdir()

    def die_once(row):
        if row["id"] == 5 and not os.path.exists(tmp_path / "died"):
            (tmp_path / "died").touch()
            os._exit(1)
        note(row, folder)

    assert rp.range(20).for_each(die_once).rows_written == 20
    assert sorted(noted(folder)) == list(range(20))
