"""read_excel, on workbooks that openpyxl writes."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest

import raypipe as rp
from tests.support.reading import in_process, logged, outcome, saved  # noqa: F401
from tests.support.shards import workbook


def column(tmp_path, cells, **options):
    path = workbook(tmp_path / "a.xlsx", Data=[["id", "x"], *enumerate(cells)])
    return [row["x"] for row in rp.read_excel(path, **options).collect()]


@pytest.mark.parametrize(
    "cells",
    [
        [1, None, -(2**53)],
        [1.234, 2.0, 1e-7, 1e20],
        ["00501", "NA", " é\n"],
        [True, False],
        [date(2024, 1, 31), None],
        [datetime(2024, 1, 31), datetime(2024, 1, 31, 5, 6, 7, 250_000)],
        [time(5, 6), time(23, 59, 59)],
        [timedelta(hours=30), timedelta(minutes=1)],
    ],
    ids=repr,
)
@pytest.mark.slow
def test_cells_keep_their_values_and_types(tmp_path, cells):
    assert repr(column(tmp_path, cells)) == repr(cells)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([1, " 2", "n/a", "#N/A"], {}, [1, 2, None, None]),
        ([1.234, "1.234,5"], {}, [1.234, 1234.5]),
        ([1.234, "1.234"], {"decimal": ",", "schema": {"x": float}}, [1.234, 1234.0]),
        (["01/02/2024"], {"day_first": True}, [date(2024, 2, 1)]),
        ([10001, "00501"], {}, ["10001", "00501"]),
        ([12.1, 3], {"schema": {"x": Decimal}}, [Decimal("12.1"), Decimal(3)]),
        (["2024-01-31T05:00+02:00"], {}, [datetime.fromisoformat("2024-01-31T05:00+02:00")]),
        (['{"a": [1]}'], {"schema": {"x": {"a": list[int]}}}, [{"a": [1]}]),
    ],
)
def test_what_people_type_is_read_as_in_csv(tmp_path, cells, options, expected):
    assert column(tmp_path, cells, **options) == expected


def test_a_word_among_numbers_is_pointed_to(tmp_path):
    assert column(tmp_path, [1, 2, "about 3"]) == ["1", "2", "about 3"]
    assert [(w["column"], w["line"]) for w in logged("column left as text")] == [("x", 4)]


def test_a_bad_cell_costs_its_row_and_names_the_sheet(tmp_path, executor):
    rows = [
        [],
        [None, "Spring survey"],
        [],
        [None, "id", "x"],
        [None, 1, 2],
        [],
        [None, 2, "#REF!"],
    ]
    path = workbook(tmp_path / "a.xlsx", Notes=[["hi"]], Data=[*rows, [None, 3, "free"], [None, 4]])
    result = outcome(rp.read_excel(path, "Data", schema={"x": int}))
    assert result.rows == [{"id": 1, "x": 2}, {"id": 4, "x": None}]
    assert [(f["paths"], f["line"]) for f in result.failures] == [
        ([f"{path}#Data"], n) for n in (7, 8)
    ]
    assert "#REF!" in result.failures[0]["message"]


def test_a_formula_that_was_never_calculated_is_not_taken_for_a_blank(tmp_path):
    rows = [["id", "x"], [1, "=A2*2"], [2, 5]]
    path = workbook(tmp_path / "a.xlsx", Plain=[["id"], [1]], Sums=rows, Below=[*rows, ["=A3"]])
    assert rp.read_excel(path, "Plain").count() == 1
    result = outcome(rp.read_excel(path, "Sums"))
    assert (result.rows, result.lines) == ([{"id": 2, "x": 5}], [2])
    with pytest.raises(rp.RaypipeError, match="A4 holds a formula"):
        rp.read_excel(path, "Below").count(max_failures=9)


@pytest.mark.slow
def test_headers_are_found_as_in_csv(tmp_path):
    path = workbook(tmp_path / "a.xlsx", A=[["a ", "a", None, None, 2024], [1, 2, 3, None, 4]])
    assert rp.read_excel(path).collect() == [{"a": 1, "a_2": 2, "column_3": 3, "2024": 4}]
    path = workbook(tmp_path / "b.xlsx", A=[[1, 2.5], [3, 4.5]])
    with pytest.raises(rp.SourceError, match=r"b\.xlsx:1 looks like data"):
        rp.read_excel(path).count()
    assert rp.read_excel(path, header=False).take(1) == [{"column_1": 1, "column_2": 2.5}]
    assert rp.read_excel(path, header=["a", "b"]).count() == 2
    with pytest.raises(rp.RaypipeError, match="1 names for 2 columns"):
        rp.read_excel(path, header=["a"]).count()
    path = workbook(tmp_path / "c.xlsx", A=[["x", "y"], ["a", "b"], ["c", "d"]])
    assert rp.read_excel(path, header_line=2).collect() == [{"a": "c", "b": "d"}]


def test_a_folder_has_one_set_of_columns(tmp_path):
    workbook(tmp_path / "a.xlsx", A=[["id", "x"], [1, 2]])
    workbook(tmp_path / "b.xlsx", B=[["x", "note"], [2.5, "new"]])
    workbook(tmp_path / "c.xlsx", Empty=[])
    saved(tmp_path / "~$a.xlsx", "a lock")
    saved(tmp_path / "d.xlsx", (tmp_path / "a.xlsx").read_bytes()[:-200])
    assert repr(rp.read_excel(tmp_path).collect(max_bad_files=1)) == repr(
        [{"id": 1, "x": 2.0, "note": None}, {"id": None, "x": 2.5, "note": "new"}]
    )


@pytest.mark.slow
def test_choosing_a_sheet(tmp_path):
    sheets = {name: [["sheet"], [name]] for name in ("Lists", "Orders", "Returns")}
    path = workbook(tmp_path / "a.xlsx", hidden="Lists", **sheets)
    assert rp.read_excel(path).collect() == [{"sheet": "Orders"}]
    assert logged("only the first sheet is read. Pass sheet= to choose")[0]["others"] == ["Returns"]
    assert rp.read_excel(path, 2).collect() == [{"sheet": "Returns"}]
    with pytest.raises(rp.RaypipeError, match="Did you mean 'Orders'"):
        rp.read_excel(path, "order").count()
    with pytest.raises(rp.GraphError, match="sheet="):
        rp.read_excel(path, ["Orders"])
    with pytest.raises(rp.RaypipeError, match="use read_excel"):
        rp.read_csv(path).count()
