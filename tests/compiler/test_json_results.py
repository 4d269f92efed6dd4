"""Loaded JSON as a function's result."""

import contextlib
import json

import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.compiler.verification import are_identical
from raypipe.compiler.wanted import Result
from tests.support.compiled import agrees

EVEN = [{"n": n, "user": {"tags": ["a"] * n, "name": None}} for n in range(3)]
DOCUMENTS = {
    "even": EVEN,
    "reordered": [{"a": 1, "b": 2}, {"b": 3, "a": 4}],
    "uneven": [None, {}, {"b": [{"x": 1}, {"y": None}], "a": 1}, {"a": 2.5, "c": {}, "b": []}],
    "one too deep": [{"a": {"b": [{"c": 1}]}}, {"z": 1, "a": {"b": []}}],
}


def with_meta(row):
    row["meta"] = json.loads(row["raw"])
    return row


def test_three_levels_compile(runtime_only):
    documents = [*EVEN, [[[1, "a"], {"b": 2.0}], True], 7, {"a": {"b": {"c": {}}}}]
    assert agrees(with_meta, [{"raw": json.dumps(one)} for one in documents], Result.ROW) == 5 / 6


def merged(row):
    return {**row, **(json.loads(row["raw"]) or {})}


def updated(row):
    with contextlib.suppress(ValueError):
        row.update(json.loads(row.pop("raw")))
    return row


@pytest.mark.parametrize("fn", [merged, updated])
def test_rows_whose_keys_are_data(fn, runtime_only):
    documents = [{"a": 1, "c": "x"}, {"c": 1, "a": 2}, {"a": None, "b": [1], "c": 2.5}, {"n": "x"}]
    documents = [{"a": [[[[[1]]]]], "c": 0}, *documents, {"\x01": 1}]
    rows = [{"n": n, "raw": json.dumps(one)} for n, one in enumerate(documents)]
    assert agrees(fn, rows, Result.ROW) == 3 / 6


@pytest.mark.slow
@pytest.mark.parametrize("fn", [with_meta, merged])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_rows_and_files_are_the_interpreters(fn, name, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYPIPE_COMPILE", "always")
    job = rp.from_items([{"raw": json.dumps(one)} for one in DOCUMENTS[name]]).map(fn)
    assert are_identical(job.collect(optimize=False), job.collect())
    assert any(step.compiled_share for step in rp.last_report().stages)
    job.write_parquet(tmp_path / "a")
    job.write_parquet(tmp_path / "b", optimize=False)
    assert pq.read_table(tmp_path / "a").equals(pq.read_table(tmp_path / "b"))
