"""A row function is analysed on the driver, so that only the columns that it names are read."""

import linecache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import column, failures, write_jsonl

WIDE = [{f"c{i}": row + i for i in range(50)} for row in range(300)]


@pytest.fixture(params=["parquet", "jsonl", "csv"])
def wide(request, tmp_path):
    path = tmp_path / f"a.{request.param}"
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist(WIDE), path, row_group_size=70)
    elif request.param == "jsonl":
        write_jsonl(path, WIDE)
    else:
        lines = [WIDE[0], *(row.values() for row in WIDE)]
        path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return getattr(rp, f"read_{request.param}")(path)


def columns_read(dataset):
    return dataset.explain().splitlines()[1].partition("columns: ")[2].partition(")")[0]


class Summer:
    def init(self, key):
        return 0

    def reduce(self, total, row):
        return total + row["c2"]


class Replaced(Summer):
    def __init__(self):
        self.reduce = lambda total, row: total + row.get("c3", 0)


def with_total(row):
    row["total"] = row["c1"] + row.get("c2", 0) + ("c3" in row)
    return row


def test_only_named_columns_are_read(wide, executor):
    first = wide.map(lambda r: {"a": r["c0"]})
    chain = wide.filter(lambda r: r["c4"] > 5).map(with_total).select("total", "c9")
    summed = wide.group_by_reducer(lambda r: r["c1"] % 2, Summer).sort("key")
    many = wide.flat_map(lambda r: [{"a": r["c7"]}])
    expected = ["c0", "c1, c2, c3, c4, c9, total", "c1, c2", "c7"]
    for dataset, names in zip([first, chain, summed, many], expected):
        assert columns_read(dataset) == names or "read_csv" in repr(wide)
        assert dataset.collect() == dataset.collect(optimize=False)
    assert column(summed, "value") == [sum(range(3, 302, 2)), sum(range(2, 302, 2))]


def test_a_function_that_may_use_any_column_gets_them_all(wide):
    assert columns_read(wide.map(lambda r: {"n": len(r)})) == ""
    assert columns_read(wide.map(with_total)) == ""
    replaced = wide.with_column("k", 0).group_by_reducer("k", Replaced)
    assert column(replaced, "value") == [sum(range(3, 303))]


def test_parquet_decodes_one_column_of_fifty(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.Table.from_pylist(WIDE), path)
    group, data = pq.read_metadata(path).row_group(0), bytearray(path.read_bytes())
    for chunk in map(group.column, range(1, 50)):
        start = chunk.dictionary_page_offset
        data[start : start + chunk.total_compressed_size] = bytes(chunk.total_compressed_size)
    path.write_bytes(data)
    assert column(rp.read_parquet(path).map(lambda r: {"a": r["c0"]}), "a") == list(range(300))
    with pytest.raises(rp.SourceError):
        rp.read_parquet(path).collect()


def test_a_reducer_ships_only_what_it_names():
    plan = rp.from_items(WIDE).map(dict).group_by_reducer("c0", Summer).explain()
    assert "send; columns: c0, c2;" in plan


def test_a_failure_still_shows_the_whole_row(wide, executor):
    def inverse(row):
        return {"x": 1 / (row["c0"] % 100)}

    steps = wide.drop("c5").with_column("c6", 0).filter(lambda r: r["c1"]).map(inverse)
    expected = [{n: v for n, v in r.items() if n != "c5"} | {"c6": 0} for r in WIDE[::100]]
    for options in ({}, {"optimize": False}, {"block_rows": 7, "split_bytes": 9000}):
        steps.count(max_failures=3, **options)
        assert [failure["row"] for failure in failures()] == expected


def test_a_column_that_is_not_used_fails_no_row():
    table = pa.table({"a": [1], "far": pa.array([2**30], pa.date32())})
    for optimize in (True, False):
        assert rp.from_arrow(table).map(lambda r: {"b": r["a"]}).count(optimize=optimize) == 1


def test_a_cell_of_a_notebook_runs_on_columns_in_workers(executor, monkeypatch):
    first_variable = "__import__('sys')._getframe().f_code.co_varnames[0]"
    cell = f"def peek(row):\n    return {{'id': row['id'], 'x': {first_variable}}}\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, cell.splitlines(True), "<cell>"))
    exec(compile(cell, "<cell>", "exec"), names := {"__name__": "__main__"})
    assert column(rp.range(1).map(names["peek"]), "x") != ["row"]
    assert column(rp.range(1).map(names["peek"]), "x", optimize=False) == ["row"]
