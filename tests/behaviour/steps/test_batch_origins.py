"""After a batch function a row has its own line where that can be shown, and never a wrong one."""

import random

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import raypipe as rp
from tests.support.jobs import failures, read_parts, write_jsonl

BAD = (20, 55)


@pytest.fixture
def source(tmp_path):
    texts = random.Random(0).choices("abcdefg", k=100)
    rows = [{"id": line, "text": text} for line, text in enumerate(texts, 1)]
    return rp.read_jsonl(write_jsonl(tmp_path / "in.jsonl", rows))


def checked(row):
    if abs(row["id"]) in BAD:
        raise ValueError("bad")
    return row


def negated(frame):
    """No column is passed through."""
    return frame.assign(id=-frame["id"], text=frame["text"].str.upper())


def reset(frame):
    return frame.sort_values("text", ignore_index=True)


def shuffled_in_place(batch):
    np.random.default_rng(0).shuffle(batch["id"])
    return {"id": batch["id"]}


def yields_halves(batch):
    yield batch.slice(len(batch) // 2)
    yield batch.slice(0, len(batch) // 2)


LOOKUP = pd.DataFrame({"text": list("gfedcba"), "n": range(7)})
SHOWN = {
    "sorted": ("pandas", lambda df: df.sort_values("text")),
    "by the index alone": ("pandas", lambda df: negated(df).sort_values("text")),
    "dropped": ("pandas", lambda df: negated(df[df["id"] % 5 == 0]).iloc[::-1].copy()),
    "reset": ("pandas", lambda df: df.sort_values("text").reset_index(drop=True)),
    "reset and sorted": ("pandas", lambda df: reset(df).sort_values("id", ascending=False)),
    "merged": ("pandas", lambda df: LOOKUP.merge(df, on="text")),
    "records": ("pandas", lambda df: df.to_dict("records")[::-1]),
    "reversed": ("numpy", lambda b: {name: values[::-1] for name, values in b.items()}),
    "masked": ("numpy", lambda b: {"id": b["id"][b["id"] % 5 == 0]}),
    "in place": ("numpy", shuffled_in_place),
    "filtered": ("arrow", lambda t: t.filter(pc.field("id") > 9).sort_by("text")),
    "yielded": ("arrow", yields_halves),
}
HIDDEN = {
    "reset": ("pandas", lambda df: reset(negated(df))),
    "reset and sorted": ("pandas", lambda df: reset(negated(df)).sort_values("id")),
    "new columns": ("numpy", lambda b: {"id": -b["id"][::-1]}),
    "few values": ("numpy", lambda b: {"id": -b["id"][::-1], "text": b["text"][::-1]}),
}


@pytest.mark.parametrize("name", SHOWN)
def test_a_moved_row_keeps_its_line_and_is_replayed(name, executor, source, tmp_path):
    format, fn = SHOWN[name]
    moved = source.map_batches(fn, format)
    report = moved.map(checked).write_jsonl(tmp_path / "out", max_failures=2)
    assert [failure["line"] for failure in failures()] == list(BAD)
    moved.write_jsonl(tmp_path / "out", replay=report.run_dir)
    ids = [row["id"] for row in read_parts(tmp_path / "out")]
    assert sorted(ids) == sorted(row["id"] for row in moved.collect())


@pytest.mark.parametrize("name", HIDDEN)
def test_a_row_that_cannot_be_traced_has_its_batchs_lines(name, executor, source, tmp_path):
    format, fn = HIDDEN[name]
    moved = source.map_batches(fn, format, batch_size=40)
    report = moved.map(checked).write_jsonl(tmp_path / "out", max_failures=2, workers=1)
    assert [(f["line"], f["lines"]) for f in failures()] == [(None, [1, 40]), (None, [41, 80])]
    assert report.failures[0].examples[1].location.endswith("in.jsonl:41-80")
    with pytest.raises(rp.CheckpointError, match="batch function"):
        moved.write_jsonl(tmp_path / "out", replay=report.run_dir)


@pytest.mark.parametrize("lines", [1, 3])
def test_a_batch_of_several_files_names_them_all(lines, tmp_path):
    paths = [write_jsonl(tmp_path / f"{i}.jsonl", [{"id": 19 + i}] * lines) for i in range(3)]
    hidden = rp.read_jsonl(paths).map_batches(lambda b: {"id": -b["id"]})
    hidden.map_batches(lambda b: {"id": -b["id"]}).map(checked).count(
        max_failures=3, executor="local"
    )
    assert {(*f["paths"], f["line"], *f["lines"]) for f in failures()} == {(*paths, None, 1, lines)}


@pytest.mark.parametrize("format", ["pandas", "numpy"])
def test_a_row_that_was_multiplied_has_its_line_but_no_replay(format, executor, source, tmp_path):
    def doubled(batch):
        if format == "pandas":
            return negated(batch).assign(part=[[0, 1]] * len(batch)).explode("part")
        return {"id": np.repeat(batch["id"], 2), "part": np.tile([0, 1], len(batch["id"]))}

    rows = source.map_batches(doubled, format)
    half_checked = rows.map(lambda row: checked(row) if row["part"] else row)
    report = half_checked.write_jsonl(tmp_path / "out", max_failures=2)
    assert [failure["line"] for failure in failures()] == list(BAD)
    with pytest.raises(rp.CheckpointError, match="batch function"):
        rows.write_jsonl(tmp_path / "out", replay=report.run_dir)


def test_values_that_only_look_passed_through_give_no_line(tmp_path):
    source = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", [{"id": i} for i in range(100)]))
    source.map_batches(lambda b: {"id": b["id"] // 2}).map(checked).count(max_failures=2)
    assert [failure["line"] for failure in failures()] == [None, None]


def test_the_function_sees_an_ordinary_index(source):
    def check(frame):
        assert type(frame.index) is pd.RangeIndex and frame.index.name is None
        assert list(frame.sort_values("text").reset_index()) == ["index", "id", "text"]
        return frame.assign(position=pd.Series(range(len(frame))))

    rows = source.map_batches(check, "pandas", batch_size=10).collect()
    assert [row["position"] for row in rows] == list(range(10)) * 10
