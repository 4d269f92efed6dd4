"""Missing values, dtypes and pandas' own types mean the same on every path."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import bag, column, of
from tests.support.processes import run_script

FORMATS = ["numpy", "pandas", "arrow"]


def test_what_pandas_holds_as_missing_is_null(executor):
    frame = pd.DataFrame({"x": [1, None, 3], "o": pd.Series(["a", np.nan, 1], dtype=object)})
    rows = rp.from_pandas(frame)
    assert rows.aggregate(m=rp.mean("x"), n=rp.count("x"), o=rp.count("o")).collect() == [
        {"m": 2.0, "n": 2, "o": 2}
    ]
    assert sorted(column(rows.join(rows, "x"), "x")) == [1, 3]
    sparse = pd.DataFrame({"x": pd.arrays.SparseArray([1.0, np.nan])})
    assert column(rp.from_pandas(sparse), "x") == [1.0, None]


def test_what_pandas_makes_as_missing_is_null(executor):
    rows = rp.from_items([{"k": k, "x": x} for k, x in [(1, 1), (1, 2), (2, None), (2, 4), (3, 5)]])
    shifted = rows.group_by("k").map_groups(lambda g: g.assign(before=g.x.shift())).sort("k")
    assert list(map(repr, column(shifted, "before"))) == ["None", "1", "None", "None", "None"]
    spreads = rows.group_by("k").map_groups(lambda g: {"k": g.k[0], "s": g.x.astype(float).std()})
    assert column(spreads.sort("k"), "s") == [pytest.approx(0.5**0.5), None, None]
    halves = rows.map_batches(lambda k: k.where(k > 1), "pandas", inputs="k", outputs="big")
    assert column(halves, "big") == [None, None, 2, 2, 3]


DAY = datetime.date(2020, 1, 1)
TABLE = pa.table(
    {
        "id": range(6),
        "int": pa.array([1, 2, None, None, 5, None], pa.int32()),
        "float": [0.5, math.nan, None, None, math.nan, None],
        "nan": [0.5, math.nan, 1.0, 2.0, math.nan, math.nan],
        "bool": [True, False, None, None, True, None],
        "text": ["a", "b", None, None, "c", None],
        "date": [DAY, DAY, None, None, DAY, None],
        "time": pa.array([1, 2, None, None, 3, None], pa.timestamp("ms")),
        "money": pa.array([Decimal(1), 2, None, None, 3, None], pa.decimal128(9, 2)),
        "list": pa.array([[1], [], None, None, [2], None], pa.list_(pa.int8())),
    }
)


@pytest.fixture(params=["arrow", "parquet"])
def typed(request, tmp_path):
    if request.param == "arrow":
        return rp.from_arrow(TABLE)
    for start in (0, 2, 4):
        pq.write_table(TABLE.slice(start, 2), tmp_path / f"{start}.parquet")
    return rp.read_parquet(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_a_column_that_is_returned_unchanged_stays_as_it_was(format, typed, executor):
    expected = typed.to_arrow()
    steps = [typed.map_batches(lambda b: b, format, size) for size in (1, 2, None)]
    steps.append(typed.group_by("id").map_groups(lambda g: g, format).sort("id"))
    if format == "pandas":
        steps.append(typed.map_batches(lambda df: df[::-1].copy(), format).sort("id"))
    for step in steps:
        found = step.to_arrow()
        assert (found.schema, repr(found.to_pylist())) == (
            expected.schema,
            repr(expected.to_pylist()),
        )


def dtypes(batch):
    if isinstance(batch, pa.Table):
        return str(batch.schema.types)
    return str([batch[name].dtype for name in batch])


@pytest.mark.parametrize("format", FORMATS)
def test_dtypes_do_not_depend_on_the_batch(format, typed, executor):
    items = rp.from_items(TABLE.drop_columns(["list", "money"]).to_pylist())
    passed = typed.filter(rp.col("id") >= 0).with_column("twice", rp.col("int") * 2).sort("id")
    for rows in (typed, items, passed, typed.materialize()):
        found = {dtypes(b) for size in (1, 2, 6) for b in rows.iter_batches(size, format)}
        given = rows.map_batches(lambda b: [{"x": dtypes(b)}], format, batch_size=2)
        grouped = rows.group_by("id").map_groups(lambda g: {"x": dtypes(g)}, format)
        assert len(found | {*column(given, "x"), *column(grouped, "x")}) == 1


def test_a_csv_column_with_an_empty_cell_has_one_dtype(tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,1\n2,2\n3,\n4,4\n")
    batches = rp.read_csv(tmp_path / "a.csv").iter_batches(2, "pandas")
    assert {tuple(map(str, frame.dtypes)) for frame in batches} == {("int64", "Int64")}


def test_one_null_costs_a_numpy_function_one_row(executor):
    rows = rp.from_arrow(pa.table({"x": [4.0, 9.0, None, 16.0, 25.0]}))
    roots = rows.map_batches(np.sqrt, batch_size=2, inputs="x", outputs="x")
    assert column(roots, "x", max_failures=1) == [2, 3, 4, 5]
    (batch,) = rows.filter(rp.col("x").is_not_null()).iter_batches()
    assert batch["x"].dtype == np.float64


def test_an_empty_result_has_its_known_columns(typed):
    nothing = typed.filter(rp.col("id") < 0).select("id", "text")
    assert nothing.to_arrow().schema == nothing.schema() == TABLE.select(["id", "text"]).schema
    assert list(nothing.to_pandas()) == ["id", "text"]


LEVELS = ["low", "medium", "high"]
FRAME = pd.DataFrame(
    {
        "id": range(600),
        "level": pd.Categorical(["high", "low", None, "medium"] * 150, LEVELS, ordered=True),
        "month": pd.period_range("2020-01", periods=600, freq="M")[::-1],
        "span": pd.interval_range(0, 600)[::-1],
    }
)
IN_ORDER = [level for level in [*LEVELS, None] for _ in range(150)]


@pytest.fixture(params=["memory", "parquet", "written"])
def levels(request, tmp_path, executor):
    if request.param == "memory":
        return rp.from_pandas(FRAME)
    if request.param == "written":
        rp.from_pandas(FRAME).write_parquet(tmp_path / "out", rows_per_file=250)
        return rp.read_parquet(tmp_path / "out")
    FRAME.to_parquet(tmp_path / "a.parquet", row_group_size=7)
    return rp.read_parquet(tmp_path / "a.parquet")


@pytest.mark.slow
def test_ordered_categoricals_keep_their_order(levels, many_readers):
    many_readers(8000)
    steps = [
        levels,
        levels.map(lambda row: {**row, "y": 1}),
        levels.map(lambda row: dict(row)),
        levels.map_batches(lambda b: b),
        levels.map_batches(lambda df: df.sort_values("id"), "pandas"),
        levels.join(rp.range(600), "id"),
    ]
    steps.append(levels.group_by("id").map_groups(lambda g: {"level": g["level"][0]}, "numpy"))
    for step in steps:
        assert column(step.sort("level"), "level") == IN_ORDER
    assert column(levels.sort("level", descending=True).limit(151), "level")[-2:] == LEVELS[:0:-1]
    extremes = levels.aggregate(least=rp.min("level"), most=rp.max("level"))
    assert extremes.collect() == [{"least": "low", "most": "high"}]
    for test in (rp.col("level") > "low", (rp.col("level") > "low") & (rp.col("id") ** 2 >= 0)):
        assert set(column(levels.filter(test), "level")) == {"medium", "high"}
    with pytest.raises(rp.SchemaError, match="not one of its categories"):
        levels.filter(rp.col("level") > "Low").count()


def test_pandas_own_types_come_back(levels):
    pd.testing.assert_frame_equal(levels.to_pandas(), FRAME)
    assert levels.take(1)[0]["month"] == pd.Period("2069-12", "M")
    for name in ("month", "span"):
        assert column(levels.sort(name)) == list(range(600))[::-1]
    counts = levels.group_by("level").aggregate(n=rp.count()).join(of(LEVELS, "level"), "level")
    assert bag(counts.collect()) == bag({"level": level, "n": 150} for level in LEVELS)


def test_categories_that_disagree_sort_by_value():
    other = pd.DataFrame({"level": pd.Categorical(["a", "z"], ["z", "a"], ordered=True)})
    both = rp.from_pandas(FRAME[["level"]][:2]).union(rp.from_pandas(other))
    assert column(both.sort("level"), "level") == ["a", "high", "low", "z"]


def test_periods_are_read_before_pandas_is_imported(tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    source = "import raypipe as rp; print(rp.read_parquet('a.parquet').drop('id').take(1))"
    assert run_script(source, tmp_path).stdout.strip() == str(
        FRAME[:1].drop(columns="id").to_dict("records")
    )


@pytest.mark.parametrize("labels", [None, LEVELS])
def test_cut_gives_bins_that_group_sort_and_are_written(labels, executor, tmp_path):
    def binned(frame):
        return frame.assign(bin=pd.cut(frame["id"], [0, 2, 10, 100], labels=labels))

    bins = rp.range(30).map_batches(binned, "pandas", 8).group_by("bin").aggregate(n=rp.count())
    expected = binned(pd.DataFrame({"id": [1, 5, 50]}))["bin"].tolist()
    bins.write_parquet(tmp_path / "out")
    bins.write_jsonl(tmp_path / "lines")
    bins.write_csv(tmp_path / "cells")
    for rows in (bins, rp.read_parquet(tmp_path / "out")):
        found = [tuple(row.values()) for row in rows.sort("bin").collect()]
        assert found == list(zip([*expected, None], [2, 8, 19, 1]))


@pytest.mark.parametrize(
    "values",
    [
        pa.array([Decimal("1.5"), Decimal("2.5"), Decimal("1.5")], pa.decimal32(4, 1)),
        pa.array([Decimal("1.5"), Decimal("2.5"), Decimal("1.5")], pa.decimal64(12, 1)),
        pa.array([["a"], ["b", None], ["a"]], pa.list_(pa.string_view())),
        pa.array([{"a": b"x"}, None, {"a": b"x"}], pa.struct({"a": pa.binary_view()})),
        pa.array([[("a", "b")], [], [("a", "b")]], pa.map_(pa.string_view(), pa.string_view())),
        pa.array([[1], None, [1]], pa.list_view(pa.int8())),
        pa.array(["a", "b", "a"], pa.run_end_encoded(pa.int32(), pa.string())),
    ],
    ids=lambda values: str(values.type),
)
def test_unusual_arrow_layouts_go_through_shuffles(values, executor):
    rows = rp.from_arrow(pa.table({"id": range(3), "x": values}))
    assert column(rows.sort("id", descending=True), "x") == values.to_pylist()[::-1]
    assert sorted(column(rows.group_by("x").aggregate(n=rp.count()), "n")) == [1, 2]
    assert sorted(column(rows.distinct("x"))) == [0, 1]
