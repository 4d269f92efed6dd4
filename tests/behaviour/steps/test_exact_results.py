"""Aggregates and reducers give one result, however their rows are shared out."""

import statistics
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import raypipe as rp
from tests.support.jobs import column, of


@pytest.mark.parametrize(
    "values",
    [
        [1_700_000_000_000_000_000 + i for i in range(9)],
        [-(2**63) + i for i in range(9)],
        [2**80 + i for i in range(9)],
        [Decimal("1e20") + Decimal(i) / 100 for i in range(9)],
        [1e15 + i / 8 for i in range(9)],
    ],
    ids=lambda values: str(values[0]),
)
def test_std_keeps_the_spread_of_large_values(values, executor):
    rows = of([*values, None])
    for block_rows in (None, 2):
        found = column(rows.aggregate(s=rp.std("x")), "s", block_rows=block_rows)
        assert found == [pytest.approx(float(statistics.stdev(values)), rel=1e-12)]


def test_a_mean_of_integers_is_rounded_only_at_the_end(executor):
    rows = of([2**62 + i for i in range(5)] + [-(2**62)] * 5)
    assert column(rows.aggregate(m=rp.mean("x")), "m", block_rows=3) == [1.0]


def test_std_of_unsigned_integers():
    rows = rp.from_arrow(pa.table({"x": pa.array([2**64 - 1, 2**64 - 3], pa.uint64())}))
    assert column(rows.aggregate(s=rp.std("x")), "s") == [pytest.approx(2**0.5)]


def test_an_aggregate_with_no_keys_is_one_row(executor, many_readers):
    many_readers(100_000)
    totals = {"n": rp.count(), "d": rp.count_distinct("id")}
    assert rp.range(400_000).aggregate(**totals).collect() == [{"n": 400_000, "d": 400_000}]
    assert rp.range(0).aggregate(**totals).collect() == [{"n": 0, "d": 0}]


class Total:
    """A state with no equality of its own."""

    def __init__(self, value):
        self.value = value

    def __add__(self, other):
        return Total(self.value + getattr(other, "value", other))


@pytest.mark.parametrize("state", [int, Total, lambda start: np.array([start, start])])
def test_init_counts_once_even_if_it_is_not_neutral(state, executor, many_readers):
    many_readers(20_000)
    rows = rp.range(3000).with_column("k", rp.col("id") % 4)
    reducer = rp.Reducer(
        init=lambda k: state(100 * (k % 2)),
        reduce=lambda total, row: total + row["id"],
        merge=lambda a, b: a + b,
        finalize=lambda total: int(np.max(getattr(total, "value", total))),
    )
    totals = rows.union(rows).group_by_reducer("k", reducer).sort("k")
    assert column(totals, "value") == [100 * (k % 2) + 2 * sum(range(k, 3000, 4)) for k in range(4)]


def test_a_neutral_state_with_no_equality_is_still_merged():
    merged = rp.Reducer(
        lambda k: Total(0),
        lambda t, row: t + 1,
        lambda t: t.value,
        lambda a, b: Total(a.value and -1),
    )
    assert column(of([1]).union(of([1])).group_by_reducer("x", merged), "value") == [-1]
