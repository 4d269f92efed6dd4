"""Times that have a zone compare by instant, through the hour that a clock repeats."""

import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pytest

import raypipe as rp
from tests.support.jobs import column

BERLIN = ZoneInfo("Europe/Berlin")
START = datetime.datetime(2024, 10, 26, 23, tzinfo=datetime.UTC)
UTC = [START + datetime.timedelta(minutes=30 * i) for i in range(8)]
LOCAL = [time.astimezone(BERLIN) for time in UTC]
ROWS = [{"id": i, "t": time} for i, time in enumerate(LOCAL)][::-1]
FORMS = {
    "arrow": lambda: rp.from_arrow(pa.Table.from_pylist(ROWS)),
    "items": lambda: rp.from_items(ROWS),
    "mapped": lambda: rp.from_arrow(pa.Table.from_pylist(ROWS)).map(dict),
    "pandas": lambda: rp.from_items(ROWS).map(pd.Timestamp, "t", "t"),
}


@pytest.fixture(params=FORMS)
def times(request, executor, many_readers):
    many_readers(200)
    return FORMS[request.param]()


def test_keys_match_and_sort_by_instant(times):
    others = [{"j": i, "t": time} for i, time in enumerate(UTC)]
    for other in (rp.from_items(others), rp.from_arrow(pa.Table.from_pylist(others))):
        pairs = times.join(other, "t").collect()
        assert sorted((row["id"], row["j"]) for row in pairs) == [(i, i) for i in range(8)]
        assert column(times.union(other).group_by("t").aggregate(n=rp.count()), "n") == [2] * 8
    assert (
        times.distinct("t").count() == times.map(lambda t: [t], "t", "t").distinct("t").count() == 8
    )
    assert column(times.sort("t")) == list(range(8))
    repeated = times.filter(rp.col("id").is_in([3, 4]))  # 02:30 in summer, then 02:00 in winter
    (row,) = repeated.aggregate(first=rp.min("t"), last=rp.max("t")).collect()
    assert [time.timestamp() for time in row.values()] == [time.timestamp() for time in UTC[3:5]]


def test_expressions_compare_by_instant(times):
    t = rp.col("t")
    for edge in (UTC[4], LOCAL[4]):
        assert column(times.filter(t == edge)) == column(times.filter(t.is_in([edge]))) == [4]
        assert column(times.filter(t < edge)) == [3, 2, 1, 0]
