"""Other projects' test files, read where they lie in ../shared/data."""

import csv
import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import raypipe as rp
from tests.support.reading import in_process, outcome  # noqa: F401

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
PARQUET = DATA / "parquet-testing" / "data"
SPECIAL = {"incorrect_map_schema", "nested_structs.rust", "int96_from_spark"}

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"The public files are not in {DATA}.")


def each(paths):
    return pytest.mark.parametrize("path", sorted(paths), ids=lambda path: path.name)


@each(DATA.glob("csv-spectrum/csvs/*.csv"))
@pytest.mark.parametrize("split_bytes", [None, 4])
def test_csv_spectrum(path, split_bytes):
    expected = json.loads((path.parent.parent / "json" / f"{path.stem}.json").read_bytes())
    with rp.options(split_bytes=split_bytes):
        assert rp.read_csv(path, schema=dict.fromkeys(expected[0], str)).collect() == expected


@each(DATA.glob("arrow-rs-jsonl/*.json*"))
def test_arrow_rs_jsonl(path):
    plain = path.with_name(path.name.removesuffix(".gz")).read_bytes()
    expected = [json.loads(line) for line in plain.splitlines() if line.strip()]
    assert repr(rp.read_jsonl(path).collect()) == repr(expected)


@each(path for path in PARQUET.glob("*.parquet") if path.stem not in SPECIAL)
def test_parquet_testing(path):
    expected = pq.ParquetFile(path, coerce_int96_timestamp_unit="us").read().to_pylist()
    rows = rp.read_parquet(path).collect()
    assert len(rows) == len(expected)
    # NaN is unequal to itself, but prints the same.
    assert rows == expected or repr(rows) == repr(expected)


@each(PARQUET.glob("*_expect.csv"))
def test_parquet_against_its_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        expected = list(csv.reader(file))[1:]
    parquet = rp.read_parquet(path.with_name(path.name.replace("_expect.csv", ".parquet")))
    for dataset in (parquet, rp.read_csv(path)):
        rows = dataset.collect()
        assert [["" if v is None else str(v) for v in row.values()] for row in rows] == expected


def test_far_off_times_from_spark():
    result = outcome(rp.read_parquet(PARQUET / "int96_from_spark.parquet"))
    assert [row["a"] and row["a"].year for row in result.rows] == [2024, 2024, 9999, 2024, None]
    assert result.lines == [6]  # the year 290,000


def test_a_footer_that_claims_no_rows():
    assert rp.read_parquet(PARQUET / "repeated_no_annotation.parquet").count() == 6


def test_a_file_that_arrow_rejects_is_a_bad_file():
    with pytest.raises(rp.SourceError, match="incorrect_map_schema"):
        rp.read_parquet(PARQUET / "incorrect_map_schema.parquet").collect()


def test_a_date_that_python_cannot_hold_fails_only_when_converted(tmp_path):
    source = rp.read_parquet(PARQUET / "nested_structs.rust.parquet")
    assert source.write_parquet(tmp_path / "copy").rows_written == 1
    result = outcome(source.map(lambda row: row))
    assert (result.rows, result.lines) == ([], [1])
