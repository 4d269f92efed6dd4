"""The Arrow stream interface, in both directions, against DuckDB and Polars."""

import datetime as dt
import pickle
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.api import arrow_stream
from raypipe.io import spooled
from tests.support.jobs import failing
from tests.support.processes import wait_until
from tests.support.reading import in_process, outcome, saved  # noqa: F401

pytestmark = pytest.mark.slow

ROWS = [
    {
        "id": i,
        "price": Decimal(f"{i}.25") if i % 3 else None,
        "at": dt.datetime(2024, 1, 1, i % 24, tzinfo=dt.UTC),
        "tags": [{"name": "a long enough name" * (i % 3)}] * (i % 2),
    }
    for i in range(60)
]
TABLE = pa.Table.from_pylist(ROWS)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(spooled, "PIECE_BYTES", 500)
    monkeypatch.setattr(arrow_stream, "FIRST_ROWS", 20)


STREAMS = {
    "arrow": lambda: TABLE.to_reader(7),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "polars": lambda: pl.from_arrow(TABLE).lazy().collect_batches(chunk_size=9),
    "raypipe": lambda: rp.from_arrow(TABLE),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_is_a_dataset_that_runs_any_number_of_times(name, executor):
    rows = rp.from_arrow(STREAMS[name]())
    assert isinstance(rows._node.op, spooled.Spooled)
    assert rows.collect() == pickle.loads(pickle.dumps(rows)).collect() == ROWS
    assert outcome(rows.map(failing(41))).lines == [42]


def test_a_streams_failed_row_is_replayed_from_an_equal_stream(tmp_path):
    def write(table, fn, **options):
        rows = rp.from_arrow(table.to_reader(7)).map(fn, name="f")
        return rows.write_parquet(tmp_path, max_failures=1, **options)

    report = write(TABLE, failing(41))
    with pytest.raises(rp.CheckpointError, match="changed"):
        write(TABLE.sort_by([("id", "descending")]), dict, replay=report.run_dir)
    write(TABLE, dict, replay=report.run_dir)
    assert rp.read_parquet(tmp_path).sort("id").collect() == ROWS


def test_an_empty_stream_has_its_columns_and_a_broken_one_is_an_error():
    assert pa.table(rp.from_arrow(duckdb.sql("select 1::bigint a limit 0"))).schema.names == ["a"]

    def broken():
        yield from TABLE.to_batches(7)
        raise OSError("the line dropped")

    with pytest.raises(rp.SourceError, match="the line dropped"):
        rp.from_arrow(pa.RecordBatchReader.from_batches(TABLE.schema, broken()))


@pytest.mark.parametrize("step", [lambda rows: rows, lambda rows: rows.map(dict)])
def test_duckdb_and_polars_read_a_dataset(tmp_path, executor, step):
    pq.write_table(TABLE, tmp_path / "in.parquet", row_group_size=9)
    rows = step(rp.read_parquet(tmp_path))
    with rp.options(block_rows=8):
        assert pa.table(duckdb.sql("from rows")).to_pylist() == ROWS
        assert pl.DataFrame(rows).to_dicts() == ROWS


def test_a_query_calls_each_function_once_and_sees_the_files_as_they_are(tmp_path):
    calls = []
    rows = rp.read_jsonl(tmp_path).map(lambda row: calls.append(row) or row)  # noqa: F841
    saved(tmp_path / "a.jsonl", '{"id": 1}')
    for count in (1, 2):
        assert duckdb.sql("select sum(id) from rows").fetchall() == [(1,)]
        assert len(calls) == count
    duckdb.sql("from rows")
    saved(tmp_path / "b.jsonl", '{"id": 2}')
    assert duckdb.sql("select sum(id) from rows").fetchall() == [(3,)]


def test_a_reader_that_stops_ends_the_run(executor):
    rows = rp.range(10**8).map(dict)  # noqa: F841
    assert duckdb.connect().execute("from rows limit 2").fetchall() == [(0,), (1,)]
    wait_until(lambda: rp.last_report().status == "stopped")


@pytest.mark.parametrize(
    ("late", "declared"),
    [({"a": 0.5}, {"a": float}), ({"b": "x"}, {"b": str}), ({"c": 1}, {"c": int})],
)
def test_a_late_row_that_changes_the_schema_is_named(late, declared):
    rows = rp.from_items([{"a": 1, "b": None}] * 50).union(rp.from_items([{"a": 2}, late]))
    rows = rows.map(lambda row: row.copy())
    with pytest.raises(rp.SchemaError, match=r"(?s)row 2 .*to_arrow_reader\(schema="):
        rows.to_arrow_reader(block_rows=8).read_all()
    found = rows.to_arrow_reader(declared, block_rows=8).read_all()
    assert found.to_pylist() == rows.to_arrow().to_pylist()


def test_a_failure_reaches_the_reader_and_a_budget_sets_it_aside():
    rows = rp.range(90).map(failing(80))  # noqa: F841
    with rp.options(block_rows=8), pytest.raises(duckdb.Error, match="bad id 80"):
        duckdb.sql("select count(id) from rows").fetchall()
    with rp.options(max_failures=1):
        assert duckdb.sql("select count(id) from rows").fetchall() == [(89,)]
    mixed = rp.from_items([{"a": 1}, {"a": "x"}])
    assert mixed.to_arrow_reader({"a": int}, max_failures=1).read_all().to_pylist() == [{"a": 1}]
