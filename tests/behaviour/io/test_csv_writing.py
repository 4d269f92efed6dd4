"""Writing CSV: how values are spelled, and that other tools read them."""

import csv
import datetime as dt
import decimal
import math
import threading

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import raypipe as rp
from tests.support.reading import in_process  # noqa: F401

TEXTS = ["a,b", 'say "hi"', "two\nlines", "cr\rlf\r\n", " padded ", "=1+1", "\ufeffé", "a;b", "#"]


def cells(folder):
    rows = []
    for part in sorted(folder.glob("*.csv")):
        with part.open(newline="", encoding="utf-8") as file:
            rows += csv.DictReader(file)
    return rows


@pytest.mark.parametrize(
    ("array", "texts"),
    [
        (pa.array([2**64 - 1, None], pa.uint64()), [str(2**64 - 1), ""]),
        (pa.array([2.0, 0.1, -0.0, 1e22, math.nan]), ["2.0", "0.1", "-0.0", "1e+22", "nan"]),
        (pa.array([0.1], pa.float32()), ["0.10000000149011612"]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([decimal.Decimal("0.00000010")]), ["0.00000010"]),
        (pa.array([dt.date(2024, 1, 2), dt.date(1, 1, 1)]), ["2024-01-02", "0001-01-01"]),
        (
            pa.array([0, 1000, 1], pa.timestamp("ns")),
            [f"1970-01-01 00:00:00{fraction}" for fraction in ("", ".000001", ".000000001")],
        ),
        (pa.array([1], pa.timestamp("ms", "UTC")), ["1970-01-01 00:00:00.001000+00:00"]),
        (pa.array([0], pa.timestamp("s", "Asia/Tokyo")), ["1970-01-01 09:00:00+09:00"]),
        (pa.array([{"a": [1, None], "b": "é"}]), ['{"a":[1,null],"b":"é"}']),
        (pa.array([b"\xff"]), ["/w=="]),
    ],
)
def test_a_value_is_spelled_the_same_from_arrow_and_from_python(tmp_path, array, texts):
    source = rp.from_arrow(pa.table({"n": range(len(array)), "x": array}))
    source.write_csv(tmp_path / "arrow")
    source.map(lambda row: row).write_csv(tmp_path / "python")
    for folder in ("arrow", "python"):
        assert [row["x"] for row in cells(tmp_path / folder)] == texts


def test_one_column_may_mix_any_values(tmp_path):
    values = [2**70, 1.0, "x", np.float32(0.5), np.eye(2, dtype=int), [math.nan], pd.NaT, True]
    rp.from_items([{"n": 1, "x": value} for value in values]).write_csv(tmp_path / "out")
    expected = [str(2**70), "1.0", "x", "0.5", "[[1,0],[0,1]]", "[NaN]", "", "true"]
    assert [row["x"] for row in cells(tmp_path / "out")] == expected


def test_a_value_that_cannot_be_written_fails_only_its_row(tmp_path, executor):
    def spoil(row):
        return {"x": {1: threading.Lock(), 3: "\ud800"}.get(row["id"], "ok"), **row}

    report = rp.range(5).map(spoil).write_csv(tmp_path / "out", max_failures=2)
    assert (report.rows_failed, report.rows_written) == (2, 3)
    assert [row["id"] for row in cells(tmp_path / "out")] == ["0", "2", "4"]


def test_other_tools_read_it_even_when_quotes_come_late(tmp_path):
    texts = ["plain"] * 30_000 + TEXTS
    table = pa.table({"n": range(len(texts)), "text": texts, "x": [1.0] * len(texts)})
    rp.from_arrow(table).write_csv(tmp_path / "out")
    parts = sorted(map(str, (tmp_path / "out").glob("*.csv")))
    options = pyarrow.csv.ParseOptions(newlines_in_values=True)
    assert pa.concat_tables(pyarrow.csv.read_csv(p, parse_options=options) for p in parts) == table
    assert pd.concat(map(pd.read_csv, parts)).to_dict("list") == table.to_pydict()
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        found = database.execute("select text from read_csv(?) order by n", [parts]).fetchall()
    assert [text for (text,) in found] == texts


@pytest.mark.parametrize(
    "rows",
    [
        [{"a": None, "b": None}, {"a": "", "b": 1}, {"a": "x", "b": None}],
        [{"only": 1}, {"only": None}, {"only": 3}],
        [{"a;b": text} for text in [*TEXTS, "  ", ""]],
    ],
)
def test_every_row_comes_back(tmp_path, rows):
    rp.from_items(rows).write_csv(tmp_path / "out")
    assert rp.read_csv(tmp_path / "out").collect() == rows


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_late_column_reaches_every_part(tmp_path, compression):
    rows = [{"a": None}, {}, {"a": 'x"\n'}, {"a": "", "b": 1}, {"c": 2.0}]
    with rp.options(block_rows=1):
        rp.from_items(rows).write_csv(tmp_path / "out", rows_per_file=1, compression=compression)
    expected = [dict.fromkeys("abc") | row for row in rows]
    assert rp.read_csv(tmp_path / "out").collect() == expected
    assert {tuple(pd.read_csv(part)) for part in (tmp_path / "out").glob("part*")} == {tuple("abc")}
