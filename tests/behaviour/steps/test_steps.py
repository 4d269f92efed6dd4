"""Row-wise steps, joins, ordering, sampling, and async and retried functions."""

import asyncio
import functools
import itertools
from collections import Counter
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import raypipe as rp
from tests.support.jobs import bag, column, failed, failing, of, read_parts, write_jsonl

pytestmark = pytest.mark.usefixtures("executor")

RAGGED = [{"a": 1, "b": 2}, {"a": 3}]
STEPS = {
    "map": (lambda d: d.map(lambda r: {"n": len(r)}), [{"n": 2}, {"n": 1}]),
    "one output": (
        lambda d: d.map(lambda a, b: (a, b), ["a", "b"], ["c"]),
        [{"a": 1, "b": 2, "c": (1, 2)}, {"a": 3, "c": (3, None)}],
    ),
    "two outputs": (
        lambda d: d.map(lambda a: (-a, a), "a", ["a", "c"]),
        [{"a": -1, "b": 2, "c": 1}, {"a": -3, "c": 3}],
    ),
    "a type as a function": (lambda d: d.map(str, "a", "a"), [{"a": "1", "b": 2}, {"a": "3"}]),
    "a list with outputs": (
        lambda d: d.map([str, lambda text: text * 2], "a", "c").select("c"),
        [{"c": "11"}, {"c": "33"}],
    ),
    "captured": (lambda d: d.map(rp.capture(lambda r, n: {"n": n}, n=[1])), [{"n": [1]}] * 2),
    "filter": (lambda d: d.filter(lambda r: r.get("b")), RAGGED[:1]),
    "filter inputs": (lambda d: d.filter(lambda b: b is None, inputs=["b"]), RAGGED[1:]),
    "flat_map": (lambda d: d.flat_map(lambda r: [r] * (r["a"] - 1)), RAGGED[1:] * 2),
    "select": (lambda d: d.select("b", "a"), [{"b": 2, "a": 1}, {"b": None, "a": 3}]),
    "drop": (lambda d: d.drop("a"), [{"b": 2}, {}]),
    "rename": (lambda d: d.rename({"a": "b", "b": "a"}), [{"b": 1, "a": 2}, {"b": 3}]),
    "union": (lambda d: d.union(d.drop("a"), d), [*RAGGED, {"b": 2}, {}, *RAGGED]),
    "limit": (lambda d: d.limit(1), RAGGED[:1]),
    "limit 0": (lambda d: d.limit(0), []),
    "sort": (lambda d: d.sort("a", descending=True), RAGGED[::-1]),
    "repartition": (lambda d: d.repartition(5), RAGGED),
}


@pytest.mark.parametrize("step", STEPS)
def test_steps(step):
    add, expected = STEPS[step]
    assert add(rp.from_items(RAGGED)).collect() == expected
    assert add(rp.from_items([])).collect() == []


NAMING = {
    "map": lambda d: d.map(abs, ["idd"], ["x"]),
    "map_batches": lambda d: d.map_batches(abs, inputs=["idd"], outputs=["x"]),
    "filter": lambda d: d.filter(rp.col("idd") > 0),
    "with_column": lambda d: d.with_column("x", rp.col("idd")),
    "select": lambda d: d.select("idd"),
    "drop": lambda d: d.drop("idd"),
    "rename": lambda d: d.rename({"idd": "x"}),
    "reducer": lambda d: d.group_by_reducer("idd", rp.Reducer(str, lambda state, row: state)),
    "aggregate": lambda d: d.aggregate(s=rp.sum("idd")),
    "join": lambda d: d.rename({"id": "idd"}).join(d, "idd"),
    "distinct": lambda d: d.distinct("idd"),
    "sort": lambda d: d.sort("idd"),
    "sample": lambda d: d.sample(0.5, seed=0, by="idd"),
}


@pytest.mark.parametrize("step", NAMING)
def test_a_column_that_no_row_has_is_a_schema_error(step):
    with pytest.raises(rp.SchemaError, match=r"'idd', which no row has\. Did you mean 'id'"):
        NAMING[step](rp.range(50)).collect()


def test_a_column_that_only_the_last_row_has_is_no_error():
    rows = rp.range(3000).map(lambda row: {"late": 1} if row["id"] == 2999 else row).select("late")
    assert rows.take(1) == [{"late": None}]
    assert column(rows, "late") == [None] * 2999 + [1]


def test_rename_refuses_to_overwrite_a_column():
    with pytest.raises(rp.SchemaError, match="overwrite the column 'b'"):
        rp.from_items(RAGGED).rename({"a": "b"}).collect()


def test_a_wrong_number_of_outputs_fails_the_row():
    rows = rp.range(3).map(lambda n: (n,) * (n + 1), "id", ["a", "b"])
    assert rows.collect(max_failures=2) == [{"id": 1, "a": 1, "b": 1}]
    assert failed() == [(1, "TypeError"), (3, "TypeError")]


@pytest.mark.parametrize(("count", "size"), [(3, 1), (40, 1 << 18)])
def test_a_flat_map_that_fails_midway_emits_nothing(count, size):
    def expand(row):
        row["pad"] = bytes(size)
        for row["n"] in range(count):
            yield row
        failing(1)(row)

    rows = rp.range(3).flat_map(expand).select("id", "n").collect(max_failures=1)
    assert rows == [{"id": i, "n": n} for i in (0, 2) for n in range(count)]


def grow(row):
    row["tags"].append(0)
    row["n"] += 1
    return row


@pytest.mark.parametrize("held", [lambda d: d, lambda d: d.materialize(), lambda d: d.sort("n")])
def test_no_branch_or_later_run_sees_a_change_in_place(held, tmp_path):
    items = [{"tags": [], "n": 0}, {"tags": [], "n": 0}]
    rows = held(rp.from_items(items))
    branches = [rows.map(grow), rows, rows.union(rows).map(grow), rows.map(grow, workers=1)]
    rp.run(*(b.write_jsonl(tmp_path / str(i), lazy=True) for i, b in enumerate(branches)))
    grown = [{"tags": [0], "n": 1}] * 2
    assert [read_parts(tmp_path / str(i)) for i in range(4)] == [grown, items, grown * 2, grown]
    assert rows.collect() == items == [{"tags": [], "n": 0}] * 2


def test_rows_that_a_function_looks_up_are_not_shared():
    table = [{"tags": [], "n": 0}]
    rows = rp.range(100).map(rp.capture(lambda row, table: table[0], table=table))
    assert column(rows.with_column("n", rp.col("n") + 1), "n") == [1] * 100
    assert rows.map(grow).collect() == [{"tags": [0], "n": 1}] * 100
    assert table == [{"tags": [], "n": 0}]


LEFT = [{"k": 1, "v": "a"}, {"k": None, "v": "b"}, {"k": 2, "v": "c"}]
RIGHT = [{"k": 1.0, "v": [1]}, {"k": 1, "v": [2]}, {"k": None, "v": [3]}, {"k": 3, "v": [4]}]
INNER = [(1, "a", [1]), (1, "a", [2])]
LONE_LEFT = [(None, "b", None), (2, "c", None)]


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("inner", INNER),
        ("left", INNER + LONE_LEFT),
        ("outer", [*INNER, *LONE_LEFT, (None, None, [3]), (3, None, [4])]),
        ("semi", [(1, "a")]),
        ("anti", [(None, "b"), (2, "c")]),
    ],
)
def test_joins(how, expected):
    left, right, nothing = map(rp.from_items, (LEFT, RIGHT, []))
    rows = left.join(right, on="k", how=how).collect()
    assert bag(rows) == bag(dict(zip(["k", "v", "v_right"], row)) for row in expected)
    assert left.join(nothing, "k", how).count() == 3 * (how in ("left", "outer", "anti"))
    assert nothing.join(right, "k", how).count() == 4 * (how == "outer")


def test_distinct_keeps_the_first_row():
    rows = rp.range(200).with_column("k", rp.col("id") % 3)
    assert sorted(column(rows.distinct("k"), block_rows=7)) == [0, 1, 2]
    alike = [{"a": [1]}, {"a": [1], "b": None}, {"a": [2]}, {"b": [1]}, {"a": [1.0]}]
    assert bag(rp.from_items(alike).distinct().collect()) == [alike[0], *alike[2:4]]


@pytest.mark.parametrize(
    ("descending", "order"), [(False, [4, 2, 5, 0, 3, 1]), (True, [0, 2, 5, 4, 3, 1])]
)
def test_sort_is_stable_with_nan_and_then_null_last(descending, order, many_readers):
    many_readers(100)
    values = [2**70, None, 1, float("nan"), -0.5, 1.0]
    rows = rp.from_items([{"id": i, "x": x} for i, x in enumerate(values)])
    assert column(rows.sort("x", descending=descending)) == order


@pytest.mark.parametrize(
    "ordered",
    [
        [Decimal(0), Decimal(1), Decimal("NaN")],
        [pd.Timestamp(0, tz="UTC"), pd.Timestamp(1, tz="Asia/Tokyo"), pd.NaT],
        [np.float64(2**53), np.int64(2**53 + 1), pd.NA],
        [[1], (1, 0), [2]],
        np.array([1, 2, np.nan], "float16"),
    ],
)
def test_sort_orders_values_of_every_kind(ordered):
    is_array = isinstance(ordered, np.ndarray)
    values = ordered[::-1] if is_array else np.fromiter(reversed(ordered), object)
    assert column(rp.from_numpy({"id": [2, 1, 0], "x": values}).sort("x")) == [0, 1, 2]


@pytest.mark.parametrize("optimize", [False, True])
def test_a_sort_key_of_another_kind_than_most_fails_its_row(optimize, many_readers):
    texts = [of(letters, "id").repartition(1) for letters in ("abcd", "e", "f")]
    rows = rp.range(50).repartition(1).union(*texts)
    many_readers(200)
    for dataset, expected in [
        (rows.sort("id"), list(range(50))),
        (rows.sort("id").limit(2), [0, 1]),
        (rows.sort("id", descending=True).limit(2), [49, 48]),
    ]:
        assert column(dataset, optimize=optimize, max_failures=6) == expected
        assert rp.last_report().rows_failed == 6


def test_repartition_makes_even_files(tmp_path):
    rp.range(10).repartition(3).write_jsonl(tmp_path / "out")
    parts = sorted(tmp_path.glob("out/*.jsonl"))
    assert [len(part.read_text().splitlines()) for part in parts] == [3, 3, 4]


def regrouped(dataset):
    """Groups whose first row depends on how the join was cut."""
    return dataset.join(dataset, "id").with_column("k", rp.col("id") % 20).group_by("k")


def first_key(group):
    return {"k": [int(group["k"][0])] * 2, "n": [0, 1]}


SEEDED = {
    "sample": lambda d, seed: d.sample(0.3, seed=seed),
    "split": lambda d, seed: d.split([0.8, 0.2], seed=seed)[1],
    "by": lambda d, seed: d.sample(0.3, seed=seed, by="id"),
    "shuffle": lambda d, seed: d.shuffle(seed=seed),
    "after a flat_map": lambda d, seed: d.flat_map(lambda r: [r] * 3).sample(0.3, seed=seed),
    "after a union": lambda d, seed: d.union(d.with_column("id", -1)).shuffle(seed=seed),
    "after a join": lambda d, seed: d.join(d, "id").sample(0.3, seed=seed).sort("id"),
    "after aggregate": lambda d, seed: regrouped(d).aggregate(n=rp.count()).shuffle(seed=seed),
    "after map_groups": lambda d, seed: regrouped(d).map_groups(first_key).shuffle(seed=seed),
}


@pytest.mark.parametrize("step", SEEDED)
def test_a_seed_gives_the_same_rows_on_any_cutting(step, tmp_path, many_readers):
    paths = [write_jsonl(tmp_path / f"{n}.jsonl", [{"id": i} for i in range(150)]) for n in "ab"]
    rows, add = rp.read_jsonl(paths).union(rp.range(100)), SEEDED[step]
    expected = add(rows, 1).collect(executor="local")
    assert add(rows, 2).collect() != expected
    assert add(rows, 1).collect(workers=1, block_rows=7, optimize=False) == expected
    many_readers(4000)
    assert add(rows, 1).collect(block_rows=1000) == expected
    with pytest.raises(rp.GraphError, match="seed= is required"):
        add(rows, None)


def test_a_split_puts_each_row_or_key_in_one_part():
    rows = rp.range(4000).with_column("k", rp.col("id") % 100)
    large, small = map(column, rows.split([0.8, 0.2], seed=0))
    assert sorted(large + small) == list(range(4000))
    assert 700 < len(small) < 900
    for part in rows.split([0.5, 0.5], seed=0, by="k"):
        assert set(Counter(column(part, "k")).values()) == {40}


@pytest.mark.parametrize("same_source", [False, True])
def test_the_sides_of_a_union_are_drawn_independently(same_source):
    first = rp.range(500)
    rows = first.union(first if same_source else rp.range(500))
    assert sum(a == b for a, b in itertools.pairwise(column(rows.shuffle(seed=0)))) < 10
    assert 200 < list(Counter(column(rows.sample(0.5, seed=0))).values()).count(1) < 300


def test_async_calls_overlap_up_to_concurrency_and_keep_their_order():
    class Fetch:
        def __init__(self):
            self.loop, self.running = asyncio.get_running_loop(), 0

        async def __call__(self, row):
            assert self.loop is asyncio.get_running_loop()
            self.running += 1
            row["running"] = self.running
            await asyncio.sleep(0.002 * (row["id"] % 3))
            self.running -= 1
            return failing(7)(row)

    rows = rp.range(200).map(Fetch, concurrency=5).collect(max_failures=1)
    assert [row["id"] for row in rows] == [n for n in range(200) if n != 7]
    assert max(row["running"] for row in rows) == 5
    assert failed() == [(8, "ValueError")]


def as_async(fn):
    async def call(*arguments):
        await asyncio.sleep(0)
        return fn(*arguments)

    return call


# Each gives ids 0 to 3, calling `check` on the way.
WITH_A_FUNCTION = {
    "map": lambda d, wrap, check, **o: d.map(wrap(check), **o),
    "filter": lambda d, wrap, check, **o: d.filter(wrap(check), **o),
    "flat_map": lambda d, wrap, check, **o: d.flat_map(wrap(lambda r: [check(r)]), **o),
    "map_batches": lambda d, wrap, check, **o: d.map_batches(
        wrap(lambda b: [check({"id": int(n)}) for n in b["id"]]), **o
    ),
    "map_groups": lambda d, wrap, check, **o: d.group_by("id").map_groups(
        wrap(lambda g: check({"id": int(g["id"][0])})), **o
    ),
    "reduce": lambda d, wrap, check, **o: d.group_by_reducer(
        "id", rp.Reducer(wrap(lambda key: []), wrap(lambda state, r: check(r))), **o
    ),
    "init": lambda d, wrap, check, **o: d.group_by_reducer(
        "id", rp.Reducer(wrap(lambda key: check({"id": key})), lambda state, r: state), **o
    ),
}


@pytest.mark.parametrize("wrap", [lambda fn: fn, as_async], ids=["plain", "async"])
@pytest.mark.parametrize("step", WITH_A_FUNCTION)
def test_retries_are_for_the_errors_in_retry_on(step, wrap, tmp_path):
    def check(row):
        with open(tmp_path / str(row["id"]), "a") as calls:
            is_first = calls.tell() == 0
            calls.write(".")
        if row["id"] == 1 and is_first:
            raise ConnectionError
        return failing(2)(row)

    rows = WITH_A_FUNCTION[step](rp.range(4), wrap, check, retries=1, retry_on=OSError)
    assert sorted(column(rows, max_failures=1, workers=1)) == [0, 1, 3]
    assert [error for _, error in failed()] == ["ValueError"]
    assert step == "map_batches" or (tmp_path / "2").read_text() == "."


@pytest.mark.parametrize("wrap", [lambda fn: fn, as_async], ids=["plain", "async"])
def test_each_retry_has_the_row_as_it_was(wrap, tmp_path):
    def spoil(row):
        with open(tmp_path / "calls", "a") as calls:
            print(grow(row)["tags"], file=calls)
        raise OSError

    rp.from_items([{"tags": [], "n": 0}]).map(wrap(spoil), retries=2).collect(max_failures=1)
    assert (tmp_path / "calls").read_text().split() == ["[0]"] * 3
    assert failed() == [(1, "OSError")]


def test_async_generators_timeouts_and_captured_objects():
    class Above:
        async def __call__(self, row, least):
            return row["id"] > least

    async def twice(row):
        await asyncio.sleep(60 * (row["id"] == 2))
        yield row
        yield row

    rows = rp.range(4).filter(rp.capture(Above(), least=0)).flat_map(twice, timeout=0.3)
    assert column(rows, max_failures=1) == [1, 1, 3, 3]
    assert failed() == [(3, "TimeoutError")]


@pytest.mark.filterwarnings("ignore:coroutine")
@pytest.mark.parametrize("step", ["filter", "map"])
def test_a_coroutine_from_a_plain_function_is_not_taken_for_a_result(step):
    def hidden(n):
        return as_async(bool)(n)

    outputs = {"outputs": "x"} if step == "map" else {}
    add = functools.partial(getattr(rp.range(2), step), hidden, inputs="id", **outputs)
    with pytest.raises(rp.RowError, match="async def"):
        add().collect()


def test_a_split_after_batches_that_drop_rows_is_the_same_on_any_cutting(executor):
    def drop_some(batch):
        kept = batch["id"][batch["id"] % 97 != 0]
        return {"id": kept, "x": kept[:, None] * [1.0, 2.0]}

    parts = rp.range(3000).map_batches(drop_some, batch_size=50).split([0.8, 0.2], seed=3)
    train = [row["id"] for row in parts[0].collect(workers=1)]
    test = [row["id"] for row in parts[1].collect(split_bytes=1000)]
    assert sorted(train + test) == [i for i in range(3000) if i % 97]
    assert 500 < len(test) < 700
