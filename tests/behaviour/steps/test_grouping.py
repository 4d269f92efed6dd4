"""Reducers, aggregates, and how keys match in every keyed step."""

import datetime
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import raypipe as rp
from tests.support.jobs import bag, column, failed, failures, of, write_jsonl
from tests.support.processes import run_script

pytestmark = pytest.mark.usefixtures("executor")

NAN = float("nan")
MERGES = pytest.mark.parametrize("merges", [False, True])


def counter(merges):
    return rp.Reducer(lambda key: 0, lambda n, row: n + 1, merge=int.__add__ if merges else None)


COUNTS = {
    "reducer": lambda d: d.group_by_reducer("x", counter(False)),
    "merging reducer": lambda d: d.group_by_reducer("x", counter(True)),
    "key function": lambda d: d.group_by_reducer(lambda row: row["x"], counter(True)),
    "aggregate": lambda d: d.group_by("x").aggregate(value=rp.count()),
    "map_groups": lambda d: d.group_by("x").map_groups(lambda group: {"value": len(group)}),
}
NOON = datetime.datetime(2020, 1, 1, 12, tzinfo=datetime.UTC)
EQUAL_KEYS = [
    [3.0],
    [NAN, float("nan"), np.float32("nan")],
    [None, None, pd.NaT, pd.NA],
    [5, 5.0, np.int64(5), Decimal(5), np.float32(5)],
    [0.0, -0.0, 0, False],
    [-1, -1.0],
    [2**60 + 1],
    [2**60, float(2**60)],
    [2**70, float(2**70)],
    ["5", np.str_("5")],
    ["é" * 99] * 2,
    [""],
    [b"5"] * 2,
    [("a", 1), ("a", 1.0)],
    [["a", 1], ["a", True]],
    [{"a": 1, "b": NAN}, {"b": NAN, "a": 1.0}],
    [NOON, pd.Timestamp(NOON).tz_convert("Asia/Tokyo")],
    [datetime.datetime(2020, 1, 1), np.datetime64("2020-01-01T00:00", "ns")],
]


@pytest.mark.parametrize("step", COUNTS)
def test_keys_match_by_python_equality(step, many_readers):
    many_readers(500)
    keys = [key for equal in EQUAL_KEYS for key in equal]
    # Apart, each key is an Arrow column if it can be. Together, they are a list.
    rows = of(keys).union(*(of([key]) for key in keys))
    assert sorted(column(COUNTS[step](rows), "value")) == sorted(2 * len(e) for e in EQUAL_KEYS)


class Opaque:
    def __init__(self, n):
        self.n = n

    def __eq__(self, other):
        return self.n == other.n

    def __hash__(self):
        return hash(str(self.n))


def test_objects_with_an_equality_of_their_own_are_keys(many_readers):
    many_readers(500)
    groups = rp.range(200).group_by_reducer(lambda row: Opaque(row["id"] % 100), counter(True))
    assert column(groups, "value") == [2] * 100
    assert 30 < groups.sample(0.5, seed=0).count() < 70


def test_columns_of_different_widths_share_their_keys(many_readers):
    many_readers(500)
    kinds = ["int32", "int64", "uint64", "float32"]
    first, *others = (rp.from_arrow(pa.table({"x": pa.array(range(20), k)})) for k in kinds)
    assert column(COUNTS["aggregate"](first.union(*others)), "value") == [4] * 20
    assert first.union(*others).distinct().count() == 20
    assert first.join(others[-1], "x").count() == 20


@pytest.mark.parametrize("step", COUNTS)
def test_a_key_that_cannot_be_compared_fails_its_row(step):
    assert column(COUNTS[step](of([1, bytearray(1), 1])), "value", max_failures=1) == [2]
    assert failed() == [(2, "TypeError")]


@MERGES
@pytest.mark.parametrize("block_rows", [1, 4, 12])
def test_rows_are_reduced_in_source_order_into_states_of_their_own(merges, block_rows):
    def add(ids, row):
        ids.append(row["id"])
        return ids

    reducer = rp.Reducer(lambda key: [], add, merge=list.__add__ if merges else None)
    rows = rp.range(12).union(rp.range(3)).group_by_reducer(lambda row: row["id"] % 2, reducer)
    assert bag(rows.collect(block_rows=block_rows)) == [
        {"key": 0, "value": [0, 2, 4, 6, 8, 10, 0, 2]},
        {"key": 1, "value": [1, 3, 5, 7, 9, 11, 1]},
    ]


@pytest.mark.parametrize("options", [{}, {"retries": 1}])
def test_a_first_state_that_init_still_holds_is_not_shared(options):
    init = rp.capture(lambda key, empty: empty, empty=[])
    reducer = rp.Reducer(init, lambda seen, row: seen.__iadd__([row["x"]]))
    groups = of([1, 2, 1]).group_by_reducer("x", reducer, **options)
    assert sorted(column(groups, "value")) == [[1, 1], [2]]


def test_merging_keeps_source_order_when_only_some_blocks_are_worth_combining():
    hot, sparse = rp.range(3).with_column("k", 7), rp.range(40_000).with_column("k", rp.col("id"))
    reducer = rp.Reducer(lambda key: (), lambda ids, row: (*ids, row["id"]), merge=tuple.__add__)
    groups = hot.union(sparse.repartition(1), hot).group_by_reducer("k", reducer).collect()
    assert len(groups) == 40_000
    assert {"k": 7, "value": (0, 1, 2, 7, 0, 1, 2)} in groups


@pytest.mark.parametrize(
    ("key", "finalize", "expected"),
    [
        ("a", None, {"a": 1, "value": 1}),
        (["a", "b"], None, {"a": 1, "b": None, "value": (1, None)}),
        (lambda row: (row["a"], "z"), None, {"key": (1, "z"), "value": (1, "z")}),
        ("a", lambda key: {"was": key, "n": 2}, {"a": 1, "was": 1, "n": 2}),
        ("a", lambda key: None, {"a": 1, "value": None}),
    ],
)
def test_a_group_gives_its_keys_and_then_its_result(key, finalize, expected):
    rows = rp.from_items([{"a": 1, "b": None}, {"a": 1}])
    reducer = rp.Reducer(lambda key: key, lambda state, row: state, finalize)
    (row,) = rows.group_by_reducer(key, reducer).collect()
    assert list(row.items()) == list(expected.items())


def test_a_reducer_class_captures_values_and_datasets():
    class Weighted:
        def __init__(self, weights, scale):
            self.weights, self.scale = column_of(weights), scale

        def init(self, key):
            return set()

        def reduce(self, seen, row):
            return seen | {self.weights[row["x"]]}

        def merge(self, a, b):
            return a | b

        async def finalize(self, seen):
            return sum(seen) * self.scale

    def column_of(rows):
        return [row["id"] for row in rows]

    reducer = rp.capture(Weighted, weights=rp.range(9).filter(rp.col("id") > 4), scale=10)
    groups = of([0, 1, 2, 3]).group_by_reducer(lambda row: row["x"] < 3, reducer)
    assert bag(groups.collect()) == [{"key": False, "value": 80}, {"key": True, "value": 180}]


@MERGES
@pytest.mark.parametrize("options", [{}, {"retries": 1, "retry_on": OSError}])
def test_a_row_that_raises_leaves_no_trace_in_the_state(merges, options):
    def add(state, row):
        state["n"] += 1
        state["sum"] += row.pop("v")
        return state

    def merge(a, b):
        return {name: a[name] + b[name] for name in a}

    reducer = rp.Reducer(lambda key: {"n": 0, "sum": 0}, add, merge=merge if merges else None)
    pairs = [("a", None), ("a", 1), ("b", None), ("a", None), ("a", 2), ("a", None), ("c", 4)]
    rows = rp.from_items([{"k": k, "v": v} for k, v in pairs]).repartition(1)
    groups = rows.group_by_reducer("k", reducer, **options).collect(max_failures=4)
    assert bag(groups) == [{"k": "a", "n": 2, "sum": 3}, {"k": "c", "n": 1, "sum": 4}]
    assert sorted(failed()) == [(line, "TypeError") for line in (1, 3, 4, 6)]
    assert {"k": "a", "v": None} in [failure["row"] for failure in failures()]


@pytest.mark.parametrize("role", ["init", "merge", "finalize", "map_groups"])
def test_a_group_that_raises_is_one_failure_that_weighs_all_its_rows(role, tmp_path):
    def checked(own, key):
        return 1 // key if own == role else key

    paths = [write_jsonl(tmp_path / f"{n}.jsonl", [{"k": 0}, {"k": 1}, {"k": 0}]) for n in "ab"]
    rows = rp.read_jsonl(paths[0]).union(rp.read_jsonl(paths[1]))
    reducer = rp.Reducer(
        lambda key: checked("init", key),
        lambda key, row: key,
        lambda key: checked("finalize", key),
        lambda a, b: checked("merge", a),
    )
    groups = rows.group_by_reducer("k", reducer)
    if role == "map_groups":
        groups = rows.group_by("k").map_groups(lambda g: {"k": checked(role, int(g["k"][0]))})
    assert column(groups, "k", max_failures=4) == [1]
    (failure,) = failures()
    assert (failure["row"], failure["line"], failure["paths"][0]) == ({"k": 0}, None, paths[0])
    with pytest.raises(rp.RowError):
        groups.collect(max_failures=3)


@pytest.mark.parametrize("format", ["pandas", "numpy", "arrow"])
def test_map_groups_is_given_each_whole_group(format):
    def ends(group):
        ids = np.asarray(group["id"])
        return {"id": ids[[0, -1]], "n": [len(ids)] * 2}

    rows = rp.range(30).with_column("k", rp.col("id") % 2).group_by("k").map_groups(ends, format)
    assert bag(rows.collect(block_rows=4)) == [{"id": n, "n": 15} for n in (0, 1, 28, 29)]


def test_map_groups_may_give_one_of_its_rows():
    assert of([1, 1]).group_by("x").map_groups(lambda group: group.iloc[0]).collect() == [{"x": 1}]


ALL = {
    kind.__name__: kind("x")
    for kind in (rp.count, rp.sum, rp.mean, rp.min, rp.max, rp.std, rp.count_distinct)
}


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], (0, None, None, None, None, None, 0)),
        ([None, None], (0, None, None, None, None, None, 0)),
        ([4, None, pd.NA, pd.NaT], (1, 4, 4.0, 4, 4, None, 1)),
        ([1, None, 3.0, 3, np.int8(1)], (4, 8.0, 2.0, 1, 3.0, math.sqrt(4 / 3), 2)),
        ([2**63 - 1] * 4, (4, 2**65 - 4, 2.0**63, 2**63 - 1, 2**63 - 1, 0.0, 1)),
        ([np.uint8(200)] * 2, (2, 400, 200.0, 200, 200, 0.0, 1)),
        ([1e9 + 1, 1e9 + 2, 1e9 + 3], (3, 3e9 + 6, 1e9 + 2, 1e9 + 1, 1e9 + 3, 1.0, 3)),
        ([True, False, True], (3, 2, 2 / 3, False, True, math.sqrt(1 / 3), 2)),
        ([Decimal("0.1")] * 2, (2, Decimal("0.2"), 0.1, Decimal("0.1"), Decimal("0.1"), 0.0, 1)),
    ],
)
def test_aggregates(values, expected):
    (row,) = of(values).aggregate(**ALL).collect()
    close = [pytest.approx(v, rel=1e-9) if isinstance(v, float) else v for v in expected]
    assert list(row.values()) == close


@pytest.mark.parametrize("dirt", ["n/a", [1], 10**400])
def test_a_value_that_is_no_usable_number_fails_its_row(dirt):
    rows = of([1, dirt, 3]).aggregate(n=rp.count(), m=rp.mean("x"))
    assert rows.collect(max_failures=1) == [{"n": 2, "m": 2.0}]
    assert [line for line, _ in failed()] == [2]


def test_the_least_of_text_and_numbers_fails_that_group_alone():
    rows = rp.from_items([{"k": k, "x": x} for k, x in [(0, "a"), (0, 1), (1, "b"), (2, 5)]])
    least = rows.group_by("k").aggregate(m=rp.min("x")).collect(max_failures=2)
    assert bag(least) == [{"k": 1, "m": "b"}, {"k": 2, "m": 5}]
    assert [failure["row"] for failure in failures()] == [{"k": 0}]


@pytest.mark.slow
def test_plain_keys_and_numbers_do_not_import_pandas(tmp_path):
    job = """
        import sys
        import raypipe as rp

        rows = rp.range(1000).map(lambda row: {"k": row["id"] % 7, "x": 1 / (row["id"] - 5)})
        rows = rows.map_batches(lambda x: x * 2, inputs=["x"], outputs=["x"])
        means = rows.group_by("k").aggregate(mean=rp.mean("x"))
        counts = rows.group_by_reducer("k", rp.Reducer(lambda k: 0, lambda n, row: n + 1))
        joined = means.join(counts, "k").sort("k").collect(max_failures=1)
        print(len(joined), "pandas" in sys.modules)
    """
    assert run_script(job, tmp_path).stdout == "7 False\n"
