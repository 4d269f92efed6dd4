"""Errors name the call's own options, and give advice that fits their cause."""

import gzip
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.jobs import of

ROWS = rp.range(3)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: ROWS.write_parquet("o", partitionby="id"), "write_parquet .* mean 'partition_by'"),
        (lambda: ROWS.write_csv("o", lazy=True, compresion="xz"), "write_csv .* 'compression'"),
        (lambda: ROWS.write_jsonl("o", zzz=1), r"own are: mode, .*rows_per_file.*\n.*max_failures"),
        (lambda: ROWS.iter_batches(batchsize=1), "iter_batches has no .* mean 'batch_size'"),
        (lambda: ROWS.show(rows=1), r"show has no option 'rows'.*\n  Its own are: n\."),
        (lambda: ROWS.collect(retries=1), "It is an option of a step"),
        (lambda: ROWS.write_csv("o", lazy=True, workers=1), "Options go to rp.run"),
        (lambda: rp.options(quite=True).__enter__(), "rp.options has no .* mean 'quiet'"),
    ],
)
def test_an_unknown_option(call, expected):
    with pytest.raises(rp.GraphError, match=expected) as raised:
        call()
    assert "explain_only" not in str(raised.value)


def undefined(row):
    return missing(row)  # noqa: F821


@pytest.mark.parametrize(
    ("values", "test", "budget", "expected"),
    [
        (["1"] * 50, rp.col("x") > 1, 0, "No row has passed this step"),
        (["1"] * 50, lambda row: row["x"] > 1, 0, "No row has passed this step"),
        (["a"] * 50, lambda row: int(row["x"]), 0.5, "All 50 rows that reached this step"),
        ([1] * 50, undefined, 0, "a fault in the code"),
        ([0, 0, "1"], rp.col("x") > 1, 0, "pass max_failures="),
        ([None, 2], lambda row: row["x"] > 1, 0, "pass max_failures="),
        (["a", "2"], lambda row: int(row["x"]), 0, "pass max_failures="),
    ],
)
def test_a_budget_is_advised_only_where_it_would_help(executor, values, test, budget, expected):
    with pytest.raises(rp.RowError, match=expected) as raised:
        of(values).filter(test).count(max_failures=budget, workers=1)
    assert ("max_failures" in str(raised.value)) == ("max_failures" in expected)


@pytest.mark.parametrize(
    ("reader", "name", "expected"),
    [
        (rp.read_csv, "x.xlsx", "an Excel workbook"),
        (rp.read_jsonl, "x.xlsx", "an Excel workbook"),
        (rp.read_csv, "x.parquet", "Parquet.*use read_parquet"),
        (rp.read_parquet, "x.csv", "CSV.*use read_csv"),
        (rp.read_csv, "zipped.csv", r"gzip.*end its name in \.gz"),
    ],
)
def test_a_file_of_another_format_is_named(tmp_path, reader, name, expected):
    with zipfile.ZipFile(tmp_path / "x.xlsx", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("[Content_Types].xml", "".join(map(str, range(5000))))
        workbook.writestr("xl/workbook.xml", "<workbook/>")
    pq.write_table(pa.table({"a": range(1000)}), tmp_path / "x.parquet")
    (tmp_path / "x.csv").write_text("a,b\n1,2\n")
    (tmp_path / "zipped.csv").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    with pytest.raises(rp.RaypipeError, match=expected) as raised:
        reader(tmp_path / name).collect(executor="local")
    assert "pass max_" not in str(raised.value) and "encoding" not in str(raised.value)
