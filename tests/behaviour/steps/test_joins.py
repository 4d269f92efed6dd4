"""A join's names and matches do not depend on which rows arrive."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import bag, failing, of, read_parts, write_jsonl

NOON = datetime.datetime(2024, 1, 1, 12)
LEFT, RIGHT = [{"k": 1, "a": "l"}], [{"k": 1, "a": "r", "b": 2}]


@pytest.mark.parametrize("how", ["inner", "left", "outer", "semi", "anti"])
def test_keys_that_can_never_be_equal_are_refused(how, executor, tmp_path):
    (tmp_path / "a.csv").write_text("id,x\n1,a\n2,b\nX9,c\n")
    (tmp_path / "b.csv").write_text("id,y\n1,a\n2,b\n")
    with pytest.raises(rp.SchemaError, match=r"'id'.*str on the left and number on the right"):
        rp.read_csv(tmp_path / "a.csv").join(rp.read_csv(tmp_path / "b.csv"), "id", how).count()
    for other, shown in [(NOON.replace(tzinfo=datetime.UTC), "time zone"), (NOON.date(), "date")]:
        with pytest.raises(rp.SchemaError, match=f"datetime on the left and .*{shown} on the"):
            of([NOON, None]).join(of([other]), "x", how).count()


def test_keys_that_may_be_equal_are_matched(executor):
    assert of([1, "x", 2.0]).join(of([1.0, 2, True]), "x").count() == 3
    assert of([None]).join(of(["a"]), "x", "left").count() == 1


@pytest.fixture(params=["items", "jsonl", "parquet", "csv"])
def make(request, tmp_path):
    def make(name, rows):
        path = tmp_path / f"{name}.{request.param}"
        if request.param == "items":
            return rp.from_items(rows)
        if request.param == "jsonl":
            write_jsonl(path, rows)
        elif request.param == "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        else:
            path.write_text("\n".join(",".join(map(str, r)) for r in [rows[0], rows[0].values()]))
        return getattr(rp, f"read_{request.param}")(path)

    return make


def with_a(row):
    return {**row, "a": row["k"]}


EMPTIED = {
    "expression": lambda rows: rows.filter(rp.col("k") < 0),
    "function": lambda rows: rows.map(dict).filter(lambda row: False).sort("k"),
    "then a map": lambda rows: rows.filter(lambda row: False).map(with_a),
}


@pytest.mark.parametrize("way", EMPTIED)
def test_an_empty_side_keeps_its_columns(way, make, executor):
    left, right = make("left", LEFT), make("right", RIGHT)
    for optimize in (True, False):
        joined = left.join(EMPTIED[way](right), "k", "left")
        assert joined.collect(optimize=optimize) == [{"k": 1, "a": "l", "a_right": None, "b": None}]
        assert joined.select("b").collect(optimize=optimize) == [{"b": None}]
        outer = EMPTIED[way](left).join(right, "k", "outer")
        assert outer.collect(optimize=optimize) == [{"k": 1, "a": None, "a_right": "r", "b": 2}]
        assert outer.select("a").collect(optimize=optimize) == [{"a": None}]


def test_a_side_that_never_had_rows_keeps_its_columns(executor, tmp_path):
    empty = pa.Table.from_pylist(RIGHT).slice(0, 0)
    pq.write_table(empty, tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text("k,a,b\n")
    sides = [rp.read_parquet(tmp_path / "a.parquet"), rp.read_csv(tmp_path / "a.csv")]
    totals = rp.from_items(RIGHT).limit(0).group_by("k").aggregate(a=rp.count(), b=rp.sum("b"))
    for right in [*sides, rp.from_arrow(empty), totals]:
        joined = rp.from_items(LEFT).join(right, "k", "left")
        assert joined.collect() == [{"k": 1, "a": "l", "a_right": None, "b": None}]


def test_a_side_of_which_nothing_is_known_has_what_later_steps_name(executor, tmp_path):
    right = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", []))
    joined = rp.from_items(LEFT).join(right, "k", "left")
    assert joined.select("a", "b").collect() == [{"a": "l", "b": None}]


def test_a_name_is_taken_by_rows_that_are_dropped_or_not_replayed(executor, tmp_path):
    left = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", [{"id": 0, "x": "l"}, {"id": 1}]))
    right = rp.from_items([{"id": i, "x": "r"} for i in range(2)])
    expected = [{"id": 0, "x": "l", "x_right": "r"}, {"id": 1, "x": None, "x_right": "r"}]
    assert left.filter(rp.col("id") == 1).join(right, "id").collect() == expected[1:]
    report = left.map(failing(1)).join(right, "id").write_jsonl(tmp_path / "out", max_failures=1)
    for fn in (failing(1), failing()):
        again = left.map(fn).join(right, "id")
        report = again.write_jsonl(tmp_path / "out", replay=report.run_dir, max_failures=1)
    assert bag(read_parts(tmp_path / "out")) == expected


@pytest.mark.parametrize(("how", "side"), [("left", 1), ("outer", 0), ("outer", 1), ("anti", 1)])
def test_a_lost_row_may_not_change_good_ones(how, side, executor, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ['{"id": 0', {"id": 1}])

    def joined(dirty):
        return (
            dirty.join(rp.range(2), "id", how) if side == 0 else rp.range(2).join(dirty, "id", how)
        )

    dirty = rp.read_jsonl(path)
    with pytest.raises(rp.RowError, match="would change others"):
        joined(dirty).count(max_failures=1)
    assert joined(rp.read_jsonl(path, max_failures=1)).count() == 2 - (how == "anti")
    (tmp_path / "b.jsonl.gz").write_text("not gzip")
    with pytest.raises(rp.SourceError, match="would change others"):
        joined(rp.read_jsonl(tmp_path / "b.jsonl.gz")).count(max_bad_files=1)


def test_a_row_that_both_sides_lose_is_only_one_failure(executor, tmp_path):
    dirty = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", ['{"id": 0', {"id": 1}]))
    counts = dirty.group_by("id").aggregate(n=rp.count())
    assert dirty.join(counts, "id", "outer").collect(max_failures=1) == [{"id": 1, "n": 1}]
    assert dirty.join(rp.range(2), "id", "left").count(max_failures=1) == 1
