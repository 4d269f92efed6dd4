"""Random graphs over dirty rows, against the plain-Python model in `tests/support/model.py`.

RAYPIPE_TEST_SEEDS=100:2000 runs other seeds.
"""

import json
import os
import random

import duckdb
import pyarrow as pa
import pytest

import raypipe as rp
from tests.support.jobs import bag, failures, read_parts
from tests.support.model import RandomJob

SEEDS = range(*map(int, os.getenv("RAYPIPE_TEST_SEEDS", "0:18").split(":")))
CUTTINGS = [
    {},
    {"optimize": False},
    {"block_rows": 1, "split_bytes": 200},
    {"block_rows": 7, "split_bytes": 900, "optimize": False},
    {"block_rows": 3, "workers": 1},
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_agrees_with_plain_python(seed, executor, tmp_path, many_readers):
    if seed % 3 == 0:
        many_readers(1000)
    for index, cutting in enumerate(random.Random(seed).sample(CUTTINGS, 3 - (executor == "ray"))):
        job = RandomJob(seed, tmp_path, index + 3 * (executor == "ray"))
        folders = [tmp_path / f"out{index}.{number}" for number in range(len(job.ends))]
        sinks = [end.dataset.write_jsonl(f, lazy=True) for end, f in zip(job.ends, folders)]
        rp.run(*sinks, max_failures=10**6, **cutting)
        story = f"{cutting}\n{job}"
        found = [(f["stage"], f["error"], f["paths"][:1], f["line"]) for f in failures()]
        assert sorted(found, key=repr) == sorted(job.failures(), key=repr), story
        for end, folder in zip(job.ends, folders):
            written = [json.dumps(row, sort_keys=True) for row in read_parts(folder)]
            expected = [json.dumps(row, sort_keys=True) for row in end.rows()]
            arrange = list if end.ordered else sorted
            assert arrange(written) == arrange(expected), story


def skewed(seed, count, name):
    draw = random.Random(seed)

    def nullable(values):
        return [None if draw.random() < 0.1 else value for value in values]

    return pa.table(
        {
            "k": nullable(int(draw.paretovariate(0.4)) % 500 for _ in range(count)),
            "s": nullable(draw.choice(["", "a", "b", "é", "z" * 70]) for _ in range(count)),
            "x": nullable(draw.randrange(-400, 400) / 4 for _ in range(count)),
            "big": nullable(2**62 + draw.randrange(9) for _ in range(count)),
            name: range(count),
        }
    )


AGGREGATES = {
    "count(*)": rp.count(),
    "count(x)": rp.count("x"),
    "sum(x)": rp.sum("x"),
    "sum(big)": rp.sum("big"),
    "avg(x)": rp.mean("x"),
    "stddev_samp(x)": rp.std("x"),
    "min(x)": rp.min("x"),
    "max(s)": rp.max("s"),
    "max(big)": rp.max("big"),
    "count(distinct big)": rp.count_distinct("big"),
}
ALL = ", ".join(AGGREGATES)
PAIRS = "k, s, i, a.x, j, b.x"


def pairs(how):
    return lambda a, b: a.join(b, ["k", "s"], how).select("k", "s", "i", "x", "j", "x_right")


QUERIES = {
    f"select {ALL} from a": lambda a, b: a.aggregate(**AGGREGATES),
    f"select k, {ALL} from a group by k": lambda a, b: a.group_by("k").aggregate(**AGGREGATES),
    f"select s, x, {ALL} from a group by s, x": lambda a, b: a.group_by("s", "x").aggregate(
        **AGGREGATES
    ),
    f"select {PAIRS} from a join b using (k, s)": pairs("inner"),
    f"select {PAIRS} from a left join b using (k, s)": pairs("left"),
    f"select {PAIRS} from a full join b using (k, s)": pairs("outer"),
    "select j, i from b join a using (x)": lambda a, b: b.join(a, "x").select("j", "i"),
    "select * from a semi join b using (k)": lambda a, b: a.join(b, "k", "semi"),
    "select * from a anti join b using (k)": lambda a, b: a.join(b, "k", "anti"),
    "select distinct k, s from a": lambda a, b: a.select("k", "s").distinct(),
    "select * from a where i in (select min(i) from a group by k, s)": lambda a, b: a.distinct(
        "k", "s"
    ),
    "select * from a order by k nulls last, i": lambda a, b: a.sort("k"),
    "select * from a order by s desc nulls last, x nulls last, i": lambda a, b: a.sort(
        "s", "x", descending=[True, False]
    ),
    "select * from a order by x desc nulls last, i limit 50": lambda a, b: a.sort(
        "x", descending=True
    ).limit(50),
}


@pytest.mark.parametrize("range_bytes", [None, 20_000])
@pytest.mark.parametrize("query", QUERIES, ids=lambda query: query.replace(ALL, "..."))
def test_keyed_steps_agree_with_duckdb(query, range_bytes, executor, many_readers):
    a, b = skewed(SEEDS.start, 2000, "i"), skewed(SEEDS.start + 1, 100, "j")
    if range_bytes:
        many_readers(range_bytes)
    # Some blocks are Arrow columns, and some are dicts.
    left = rp.from_arrow(a[:1200]).union(rp.from_items(a[1200:].to_pylist()))
    found = [tuple(row.values()) for row in QUERIES[query](left, rp.from_arrow(b)).collect()]
    with duckdb.connect(config={"threads": 1}) as database:
        database.register("a", a).register("b", b)
        expected = database.sql(query).fetchall()

    def rounded(rows):
        return [[float(f"{v:.9g}") + 0 if isinstance(v, float) else v for v in r] for r in rows]

    arrange = list if "order by" in query else bag
    assert arrange(rounded(found)) == arrange(rounded(expected))
