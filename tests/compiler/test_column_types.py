"""Times with zones, and the columns whose values compiled code takes as Python's objects."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.compiler.verification import are_identical
from raypipe.data import columns as cols
from tests.support.compiled import agrees

MICROS = [1_700_000_000_123_456, -5, 1_698_541_200_000_000, None]
NEW_YEAR = datetime(2023, 1, 1, tzinfo=UTC)


def share(fn, array):
    return agrees(fn, [{"v": value} for value in cols.to_list(array)], columns={"v": array})


def reads_a_time(row):
    if (time := row["v"]) is None:
        return None
    return time.hour, f"{time:%F %z %Z}", time.tzinfo is None, time > NEW_YEAR, time - NEW_YEAR


def next_midnight(row):
    return row["v"] and row["v"].replace(hour=0, minute=0) + timedelta(days=1)


@pytest.mark.parametrize("zone", ["UTC", "+00:00", "-05:30"])
def test_fixed_zones_need_no_call_of_python(zone, runtime_only):
    times = pa.array(MICROS, pa.timestamp("us", zone))
    for fn in reads_a_time, next_midnight, lambda r: r["v"] and [r["v"].astimezone(UTC)]:
        assert share(fn, times) == 1


def test_a_library_is_given_the_zone_that_the_column_has():
    times = pa.array(MICROS[:3], pa.timestamp("us", "UTC"))
    assert share(lambda r: repr(r["v"] + timedelta(1)), times) == 1
    share(lambda r: (r["v"].tzinfo == UTC, r["v"].tzinfo is UTC, str(type(r["v"].tzinfo))), times)


@pytest.mark.parametrize(
    ("fn", "array"),
    [
        (next_midnight, pa.array(MICROS, pa.timestamp("us", "Europe/Berlin"))),
        (next_midnight, pa.array(MICROS, pa.timestamp("ns"))),
        (lambda r: r["v"].nanosecond, pa.array(MICROS[:3], pa.timestamp("ns", "UTC"))),
        (lambda r: r["v"] and r["v"] * 3, pa.array([Decimal("1.10"), None, Decimal(0)])),
        (lambda r: float(r["v"][-1] * 2), pa.array([[Decimal("1.10"), Decimal(2)], [Decimal(1)]])),
        (lambda r: (len(r["v"]), r["v"][1:].hex()), pa.array([b"\xff\x00a", b""])),
    ],
)
def test_other_columns_give_objects(fn, array):
    assert share(fn, array) == 1


def test_aware_results_are_stored_as_the_interpreter_stores_them(tmp_path, monkeypatch):
    def times(row):
        parsed = datetime.fromisoformat(row["text"])
        return {"a": next_midnight(row), "b": parsed, "c": parsed.astimezone(UTC)}

    monkeypatch.setenv("RAYPIPE_COMPILE", "always")
    texts = [f"2024-05-01T10:00:00{zone}" for zone in ("Z", "+02:00", "-01:30", "+00:00")]
    table = pa.table({"v": pa.array(MICROS, pa.timestamp("us", "UTC")), "text": texts})
    pq.write_table(table, tmp_path / "in.parquet")
    job = rp.read_parquet(tmp_path / "in.parquet").map(times)
    assert are_identical(job.collect(optimize=False), job.collect())
    assert any(step.compiled_share == 1 for step in rp.last_report().stages)
    job.write_parquet(tmp_path / "a")
    job.write_parquet(tmp_path / "b", optimize=False)
    assert pq.read_table(tmp_path / "a").equals(pq.read_table(tmp_path / "b"))
