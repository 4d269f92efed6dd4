"""Values pass through steps, batches and writers unchanged."""

import datetime
import json
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.data import schema
from tests.support.jobs import column, failed, of, write_jsonl

pytestmark = pytest.mark.usefixtures("executor")

TOKYO = ZoneInfo("Asia/Tokyo")
NANOS = pd.Timestamp("2020-01-01 09:00:00.123456789", tz=TOKYO)
TYPED = {
    "id": [2**60 + 1, None, 7],
    "unsigned": [2**64 - 1, None, 0],
    "float": [float("nan"), None, -0.0],
    "bool": [True, None, False],
    "text": ["é\0\r\n", None, ""],
    "bytes": [b"\xff\0", None, b""],
    "nanos": [NANOS, None, NANOS],
    "naive": [datetime.datetime.min, datetime.datetime(2020, 1, 1), datetime.datetime.max],
    "date": [datetime.date(1, 1, 1), datetime.date.max, datetime.date(2020, 2, 29)],
    "time": [datetime.time(1, 2, 3, 4), None, datetime.time()],
    "span": [datetime.timedelta(1, 2, 3), None, datetime.timedelta()],
    "decimal": [Decimal("1.10"), None, Decimal("-" + "9" * 30 + ".99")],
    "nested": [{"a": [2**60 + 1, None]}, None, {"a": []}],
    "hollow": [{}, None, {}],
    "ragged": [np.full((2, n), 0.1, "float32") for n in (2, 3, 5)],
    "stacked": [np.full((2, 2), n, "uint8") for n in range(3)],
    "vector": [np.array([True]), None, np.array([], bool)],
}
UNTYPED = {
    "huge": [2**70, None, 1],
    "mixed": [1, "1", True],
    "wide": [2**60 + 1, 0.5, None],
    "zones": [datetime.datetime(2020, 1, 1, tzinfo=z) for z in (TOKYO, datetime.UTC, None)],
    "aware": [datetime.datetime(2020, 1, 1, tzinfo=z) for z in (TOKYO, datetime.UTC, TOKYO)],
    "objects": [(1, 2), {3}, 1j],
    "surrogate": ["\ud800", "a", None],
}


def rows_of(columns):
    return [dict(zip(columns, values)) for values in zip(*columns.values())]


def shown(rows):
    """Text that differs when a value's type, zone, dtype or shape does."""
    return [{name: repr(value) for name, value in row.items()} for row in rows]


def numbered(dataset):
    return dataset.with_column("k", 1)


KEEP = rp.Reducer(lambda key: [], lambda rows, row: [*rows, row], merge=list.__add__)
IDENTITIES = {
    "map": lambda d: d.map(lambda row: row),
    "own pool": lambda d: d.map(dict, workers=1),
    "flat_map": lambda d: d.flat_map(lambda row: [row]),
    "numpy": lambda d: d.map_batches(lambda batch: batch, "numpy"),
    "pandas": lambda d: d.map_batches(lambda batch: batch, "pandas"),
    "arrow": lambda d: d.map_batches(lambda batch: batch, "arrow"),
    "sort": lambda d: numbered(d).sort("k").drop("k"),
    "join": lambda d: of([1], "k").join(numbered(d), "k").drop("k"),
    "distinct": lambda d: d.union(d).distinct("id"),
    "reducer": lambda d: numbered(d).group_by_reducer("k", KEEP).flat_map(lambda g: g["value"]),
    "map_groups": lambda d: numbered(d).group_by("k").map_groups(lambda group: group),
    "materialize": lambda d: d.repartition(2).materialize(),
    "captured": lambda d: rp.range(1).flat_map(rp.capture(lambda _, d: d, d=d.map(dict))),
}


@pytest.mark.parametrize("step", IDENTITIES)
@pytest.mark.parametrize("source", ["items", "parquet"])
def test_values_pass_through_steps(step, source, tmp_path):
    rows = rows_of(TYPED if step == "arrow" or source == "parquet" else TYPED | UNTYPED)
    dataset = rp.from_items(rows)
    if source == "parquet":
        dataset.write_parquet(tmp_path / "out")
        dataset = rp.read_parquet(tmp_path / "out")
    found = [{n: row[n] for n in rows[0]} for row in IDENTITIES[step](dataset).collect()]
    assert shown(found) == shown(rows)


@pytest.mark.parametrize("format", ["parquet", "jsonl", "csv"])
def test_large_ids_are_exact_in_every_writer(format, tmp_path):
    rows = rows_of({name: TYPED[name] for name in ("id", "unsigned")})
    getattr(rp.from_items(rows), f"write_{format}")(tmp_path / "out")
    assert shown(getattr(rp, f"read_{format}")(tmp_path / "out").collect()) == shown(rows)


def test_an_integer_beyond_64_bits_is_exact_in_jsonl_and_fails_in_parquet(tmp_path):
    rows = of([2**64 - 1, 2**70])
    rows.write_jsonl(tmp_path / "j")
    assert column(rp.read_jsonl(tmp_path / "j"), "x") == [2**64 - 1, 2**70]
    rows.write_parquet(tmp_path / "p", max_failures=1)
    assert failed() == [(2, "OverflowError")]
    assert pq.read_table(tmp_path / "p") == pa.table({"x": pa.array([2**64 - 1], "uint64")})


def test_a_value_that_parquet_would_change_fails_its_row(tmp_path):
    rows = [{"t": datetime.time(1, tzinfo=datetime.UTC)}, {"a": np.ma.masked_equal([0, 1], 0)}]
    rp.from_items([*rows, {"id": 1}]).write_parquet(tmp_path / "out", max_failures=2)
    assert failed() == [(1, "TypeError"), (2, "TypeError")]


def written(folder):
    """The one schema of a folder's parts, and its rows."""
    parts = [pq.read_table(part) for part in sorted(folder.glob("*.parquet"))]
    (schema,) = {part.schema for part in parts}
    return schema, pa.concat_tables(parts).to_pylist()


@pytest.mark.parametrize("order", [1, -1])
def test_every_part_has_one_schema(order, tmp_path):
    rows = [{"tags": [], "note": None}, {"tags": ["x"], "note": "y"}][::order]
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", [row]) for n, row in enumerate(rows)]
    rp.read_jsonl(paths).write_parquet(tmp_path / "out", rows_per_file=1)
    schema = pa.schema({"tags": pa.list_(pa.string()), "note": pa.string()})
    assert written(tmp_path / "out") == (schema, rows)


def test_the_last_row_can_add_keys_and_widen_a_type(tmp_path):
    last = {"w": 2.5, "in": {"a": 1, "late": "x"}, "late": 1}
    path = write_jsonl(
        tmp_path / "a.jsonl", [json.dumps({"w": 2, "in": {"a": 1}})] * 50_000 + [last]
    )
    rp.read_jsonl(path).write_parquet(tmp_path / "out", split_bytes=1 << 19)
    schema, rows = written(tmp_path / "out")
    assert schema.field("w").type == pa.float64()
    assert rows == [{"w": 2, "in": {"a": 1, "late": None}, "late": None}] * 50_000 + [last]


def test_clashing_types_are_an_error_or_with_a_schema_a_failure(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"price": p, "n": 1} for p in (None, 2, "n/a", 3.5)])
    with pytest.raises(rp.SchemaError) as caught:
        rp.read_jsonl(path).write_parquet(tmp_path / "out")
    for part in ("'price'", f"{path}:2", f"{path}:3", "schema="):
        assert part in str(caught.value)
    rp.read_jsonl(path).write_parquet(tmp_path / "out", schema={"price": float}, max_failures=1)
    assert failed() == [(3, "TypeError")]
    assert written(tmp_path / "out")[1] == [{"price": price, "n": 1} for price in (None, 2, 3.5)]


@pytest.mark.parametrize(
    ("kind", "fits", "misfits"),
    [
        (int, [1, 2.0, np.int8(3), None], [1.5, True, "1", 2**63, float("nan")]),
        (float, [1, 0.5], [2**60 + 1, "1"]),
        ("float32", [0.5, float("inf")], [1e300]),
        (str, ["é"], [1, b"x", "\ud800"]),
        (bool, [True], [1]),
        (datetime.datetime, [datetime.datetime(2020, 1, 1)], [NANOS.tz_localize(None), "2020"]),
        (datetime.date, [datetime.date(2020, 1, 1)], [datetime.datetime(2020, 1, 1, 12)]),
        (Decimal, [Decimal("0.5"), 3], [Decimal("1e-20"), 0.1]),
        (list[int], [[1], []], [[1.5], "", {}]),
        ({"a": int}, [{"a": 1}], [{"a": 1, "b": 2}]),
        (dict[str, int], [[("a", 1)]], [{1: 1}, ""]),
        (list[rp.Tensor("int8", (None,))], [[np.ones(1, "int8")], None], [[np.ones(1)]]),
        (rp.Tensor("int8", (1,)), [np.ones(1, "int8")], [np.ones(1), np.ones((1, 1), "int8")]),
    ],
)
def test_a_value_fits_a_given_type_whole_or_fails(kind, fits, misfits, tmp_path):
    of(fits + misfits).write_parquet(tmp_path / "out", schema={"x": kind}, max_failures=1.0)
    assert [line - len(fits) for line, _ in failed()] == list(range(1, len(misfits) + 1))
    assert column(rp.read_parquet(tmp_path / "out"), "x") == fits


def test_dict_keys_that_are_data_never_become_fields(tmp_path):
    rows = rp.range(10**6).map(lambda row: {"counts": {f"word{row['id']}": 1}})
    with pytest.raises(rp.SchemaError, match=r"(?s)counts.*dict\[str"):
        rows.write_parquet(tmp_path / "out")
    rows.limit(3000).write_parquet(tmp_path / "out", schema={"counts": dict[str, int]})
    assert written(tmp_path / "out")[0].field("counts").type == pa.map_(pa.string(), pa.int64())


def test_arrays_from_parquet_can_be_changed_in_place(tmp_path):
    of(TYPED["ragged"]).write_parquet(tmp_path / "a")
    rows = rp.read_parquet(tmp_path / "a").map(lambda x: x.__imul__(2), "x", "x")
    rows.write_parquet(tmp_path / "b")
    found = column(rp.read_parquet(tmp_path / "b"), "x")
    assert repr(found) == repr([array * 2 for array in TYPED["ragged"]])


FAR = pa.table({"id": [0, 1, 2], "t": pa.array([0, 2**31 - 1, 0], pa.date32())})


@pytest.mark.parametrize(
    "step",
    [
        lambda d: d,
        lambda d: d.map(dict).drop("t"),
        lambda d: d.map_batches(lambda batch: batch, "pandas").drop("t"),
        lambda d: d.group_by_reducer("id", KEEP).drop("value"),
        lambda d: d.group_by("t", "id").aggregate(n=rp.count()).drop("t"),
        lambda d: d.sort("t").drop("t"),
    ],
)
def test_a_date_that_python_cannot_hold_fails_its_row(step):
    assert sorted(column(step(rp.from_arrow(FAR)), max_failures=1)) == [0, 2]
    assert [line for line, _ in failed()] == [2]


@pytest.mark.parametrize("zone", [None, "UTC", "+02:00", "America/New_York"])
@pytest.mark.parametrize("unit", ["s", "ms", "us"])
def test_timestamps_reach_a_function_as_arrow_gives_them(unit, zone):
    per_second = {"s": 1, "ms": 10**3, "us": 10**6}[unit]
    # The first two are both half past one in New York, on the night that its clocks went back.
    seconds = [1604208600, 1604212200, -(10**10), 0, 10**11]
    times = pa.array([None, *(s * per_second + 1 for s in seconds)], pa.timestamp(unit, zone))
    table = pa.table({"at": times, "day": pa.array([-1, None, 0, 1, 10**6, 7], pa.date32())})
    rows = rp.from_arrow(table).collect(executor="local")
    assert repr(rows) == repr(table.to_pylist())


def test_items_keep_their_types_and_order_of_keys(executor):
    rows = [{"a": n if n % 3 else n / 2, "b": [n]} for n in range(100)]
    rows += [{"b": None, "a": True}, {"a": 2**70, "b": "x"}] * 50
    shown = rp.from_items(rows).map(lambda row: {"text": repr(row)}).collect()
    assert [row["text"] for row in shown] == list(map(repr, rows))


@pytest.mark.parametrize("count", [3, 16, 1 << 16])
def test_a_stranger_among_floats_is_not_taken_for_one(count):
    floats = [n / 2 for n in range(count)]
    assert schema.infer(floats).to_pylist() == floats
    for stranger in ("8 bytes.", True, 2**53 + 1):  # the text is as long as a float when packed
        with pytest.raises(schema.Clash):
            schema.infer([*floats[1:], stranger])


def test_items_from_a_generator_that_reuses_its_dict():
    def items():
        row = {}
        for row["n"] in range(3):
            yield row

    assert rp.from_items(items()).collect(executor="local") == [{"n": 0}, {"n": 1}, {"n": 2}]
