"""A filter spares Parquet's row groups and partitions, and changes nothing else."""

import math
from datetime import UTC, date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe import col
from raypipe.io.formats import parquet

N = range(40)


@pytest.fixture
def folder(tmp_path):
    table = pa.table(
        {
            "n": list(N),
            "x": [math.nan if n == 15 else 1.0 for n in N],
            "gaps": [None if n < 10 or n == 25 else n for n in N],
            "s": [f"é{n:02}" for n in N],
            "day": [date(2024, 1, 1 + n // 10) for n in N],
            "at": pa.array([n * 10**9 + 1 for n in N], pa.timestamp("ns", "Asia/Tokyo")),
        }
    )
    # The last file has a column of its own that contradicts its folder.
    for key, rows in enumerate([table, table, table.append_column("key", pa.array([0] * 40))]):
        (tmp_path / f"in/key={key}").mkdir(parents=True)
        pq.write_table(rows, tmp_path / f"in/key={key}/a.parquet", row_group_size=10)
    return tmp_path / "in"


CASES = [  # with how many of the 12 row groups are decoded
    (col("n") >= 30, 3),
    (col("n") > 39, 0),
    ((col("n") < 10) | (col("n") == 35.0), 6),
    (~(col("n") < 30), 3),
    (col("n").is_in([5, 7]), 3),
    (col("s") == "é12", 3),
    (col("day") > date(2024, 1, 3), 3),
    (col("at") > datetime(1970, 1, 1, 0, 0, 29, tzinfo=UTC), 6),
    (col("key") == 1, 4),
    (col("key") == 0, 8),
    (col("x") != 1.0, 12),
    (~(col("x") <= 1), 12),
    (col("x") > 1, 0),
    (col("gaps").is_null(), 6),
    (col("gaps") < 20, 3),
    ((col("n") > 99) & (col("s") > 1), 12),
    ((col("n") > 99) & (1 / col("n") > 0), 12),
    (col("at") > datetime(2000, 1, 1), 12),
]


@pytest.mark.parametrize(("condition", "groups"), CASES, ids=repr)
def test_pruning_changes_no_row_draw_count_or_failure(folder, monkeypatch, condition, groups):
    opened, row_group = [], parquet.RowGroup
    monkeypatch.setattr(parquet, "RowGroup", lambda *a: opened.append(a) or row_group(*a))
    rows = rp.read_parquet(folder).filter(condition).sample(0.7, seed=1)

    def outcome(optimize):
        opened.clear()
        found = rows.collect(executor="local", optimize=optimize, max_failures=1.0)
        report = rp.last_report()
        counts = [(s.rows_in, s.rows_out, s.rows_dropped, s.rows_failed) for s in report.stages]
        return len(opened), repr(found), report.rows_read, counts

    pruned, whole = outcome(True), outcome(False)
    assert (pruned[0], whole[0]) == (groups, 12)
    assert pruned[1:] == whole[1:]


def test_a_failure_after_pruning_has_its_line_and_whole_row(folder, executor):
    rows = rp.read_parquet(folder).filter((col("key") == 1) & (col("n") >= 30))
    assert rows.map(lambda row: {"y": 1 / (row["n"] - 33)}).count(max_failures=0.01) == 9
    (failure,) = rp.read_failures(rp.last_report().run_dir).collect()
    assert (failure["paths"], failure["line"]) == ([f"{folder}/key=1/a.parquet"], 34)
    assert "é33" in str(failure["row"])


def test_a_misspelt_column_is_still_refused(folder):
    with pytest.raises(rp.SchemaError, match="'sx', which no row has"):
        rp.read_parquet(folder).filter((col("n") > 99) & (col("sx") == "")).count(executor="local")
