"""Random jobs, each built twice: with raypipe, and as lazy plain Python that is plainly right.

Every row has the columns k (a key), v (a number, or dirt) and tags (a list), and may have w.
"""

import copy
import datetime
import json
import random
from collections import Counter
from itertools import chain, islice
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import raypipe as rp
from tests.support import model_helper
from tests.support.jobs import write_jsonl

ANY = {"max_failures": 10**6}
UNTYPED_FORMATS = ["items", "jsonl", "pandas"]
FORMATS = [*UNTYPED_FORMATS, "parquet", "arrow", "csv"]
SHARED = [1]
REUSED = {"tags": []}


class Flow:
    """A dataset, and its model: pairs of a row and its place, made only when asked for."""

    def __init__(self, dataset, pairs, parents=(), ordered=True):
        self.dataset, self.parents, self.ordered = dataset, parents, ordered
        self._pairs, self._made = pairs, []

    def __iter__(self):
        for index in range(10**9):
            if index == len(self._made):
                self._made += islice(self._pairs, 1)
            if index == len(self._made):
                return
            yield copy.deepcopy(self._made[index])

    def rows(self):
        return [row for row, _ in self]


def bump(row):
    row["tags"].append(len(row["tags"]))
    row["v"] += 1
    return row


def is_odd(row):
    return row["v"] % 2 == 1 or row["k"] == 0


def repeat(row):
    yield {**row, "tags": []}
    for _ in range(int(row["v"]) % 3):
        yield {**row, "tags": list(row["tags"])}


def twins(row):
    yield {**row}
    yield {**row}


def with_shared_tags(row):
    return {**row, "tags": SHARED}


def reusing(row):
    REUSED["tags"][:] = row["tags"]
    REUSED.update(k=row["k"], v=row["v"])
    return REUSED


def meddles(row):
    row["tags"].append(row["k"])
    row["v"] = None
    return row["k"] != 3


def reordered(frame):
    return frame[~frame["k"].isin([1])].iloc[::-1].sort_values("k")


def instant(k, zone="Europe/Berlin"):
    """Keys 0 and 2 have the same time by Berlin's clock, as have 1 and 3."""
    start = datetime.datetime(2024, 10, 27, tzinfo=datetime.UTC)
    return null_or(
        lambda k: (start + k * datetime.timedelta(minutes=30)).astimezone(ZoneInfo(zone)), k
    )


def third(v):
    return 30 // (v - 3)


def is_small(row):
    """Whether adding it to a float is exact, so that the order of adding does not matter."""
    return type(row["v"]) is not int or row["v"] < 2**50


def count_in(row, others):
    return {**row, "w": sum(other["k"] == row["k"] for other in others)}


def tally(state, row):
    state["tags"].append(len(row["tags"]))
    state["v"] += row["v"]
    return state


def merge(a, b):
    return {"v": a["v"] + b["v"], "tags": a["tags"] + b["tags"]}


def start(key):
    return {"v": 0 // (key != 5), "tags": []}


def finish(state):
    return {"v": state["v"], "tags": sorted(state["tags"])[:3]}


def null_or(fn, value):
    return None if value is None else fn(value)


def stored(rows, kind, path):
    if kind == "items":
        return rp.from_items(rows)
    if kind == "pandas":
        return rp.from_pandas(pd.DataFrame(rows, dtype=object))
    if kind == "jsonl":
        return rp.read_jsonl(write_jsonl(path, rows))
    if kind == "arrow":
        return rp.from_arrow(pa.Table.from_pylist(rows))
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=5)
        return rp.read_parquet(path)
    pd.DataFrame(rows, dtype=object).to_csv(path, index=False)
    return rp.read_csv(path).map(json.loads, "tags", "tags")


class RandomJob:
    def __init__(self, seed, folder, turn=0):
        """On each `turn` the same job has its sources in the next format."""
        self._draw, self._folder, self._turn = random.Random(seed), folder, turn
        model_helper.OFFSET, model_helper.SKIPPED = seed % 3, {seed % 5}
        self._story, self._failures, self._files = [], [], []
        self._flows, self._shuffles = [], []
        kinds = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        # Jobs that dwell on a few kinds of step find how those get on together.
        kinds += 8 * self._draw.sample([self.add_limit, self.add_union, *kinds[seed % 4 :: 4]], 3)
        for index in range(self._draw.randrange(4, 12)):
            self._name = f"n{index}"
            add = self._draw.choice(kinds) if index else self.add_source
            self._flows.append(add(self._pick() if index else None))
            self._story.append(f"{self._name} = {add.__name__}{self._inputs()}")
        self.ends = [self._flows[-1], *self._draw.sample(self._flows[:-1], self._draw.randrange(3))]
        self._story.append(f"sinks: {[self._flows.index(end) for end in self.ends]}")

    def _inputs(self):
        return [self._flows.index(p) for p in self._flows[-1].parents if p in self._flows]

    def __str__(self):
        return "\n".join(self._story)

    def failures(self):
        reached = list(self.ends)
        for flow in reached:
            reached += [parent for parent in flow.parents if parent not in reached]
            # A shuffle is given all its rows, even where a later limit needs none of its own.
            if flow in self.ends or flow in self._shuffles:
                flow.rows()
        return self._failures

    def _pick(self):
        return self._draw.choice(self._flows[-1:] * 3 + self._flows)

    def _fail(self, name, error, place):
        self._failures.append((name, type(error).__name__, *place))

    def _each(self, parent, dataset, fn, others=()):
        """A flow in which `fn` turns each row into a list of rows."""
        name = self._name

        def pairs():
            for row, place in parent:
                try:
                    made = list(fn(row))
                except Exception as error:
                    self._fail(name, error, place)
                else:
                    yield from ((one, place) for one in made)

        return Flow(dataset, pairs(), (parent, *others), parent.ordered)

    def _whole(self, parents, dataset, fn, ordered=False):
        """A flow in which `fn` is given all the pairs of each parent."""

        def pairs():
            yield from fn(*map(list, parents))

        self._shuffles.append(Flow(dataset, pairs(), parents, ordered))
        return self._shuffles[-1]

    def _dirty_rows(self, values):
        draw = self._draw
        keys = [0, 0, 0, 1, 2, 3, 4, 5, None]
        return [
            {"k": draw.choice(keys), "v": draw.choice(values), "tags": [7] * draw.randrange(3)}
            for _ in range(draw.randrange(8, 30))
        ]

    def add_source(self, _):
        dirt = self._draw.choice([[], ["x", 2.5, 2**70]])
        formats = UNTYPED_FORMATS if dirt else FORMATS
        kind = formats[(self._draw.randrange(6) + self._turn) % len(formats)]
        rows = self._dirty_rows([*range(12), None, *dirt])
        path = self._folder / f"{self._name}.{kind}"
        dataset = stored(rows, kind, path)
        paths, first = [str(path)] * path.exists(), 1 + (kind == "csv")
        return Flow(dataset, ((row, (paths, line)) for line, row in enumerate(rows, first)))

    def add_shared_values(self, p):
        if self._draw.random() < 0.5:
            return self._each(p, p.dataset.flat_map(twins), twins)
        fn = self._draw.choice([with_shared_tags, reusing])
        return self._each(p, p.dataset.map(fn), lambda r: [copy.deepcopy(fn(r))])

    def add_meddling_filter(self, p):
        return self._each(p, p.dataset.filter(meddles), lambda r: [r] * (r["k"] != 3))

    def add_helper_module(self, p):
        dataset = p.dataset.filter(model_helper.is_kept).map(
            model_helper.shift, name=self._name, **ANY
        )
        return self._each(
            p, dataset, lambda r: [model_helper.shift(r)] if model_helper.is_kept(r) else []
        )

    def add_pandas_batches(self, p):
        p = self.add_select(p)
        dataset = p.dataset.map_batches(reordered, "pandas", self._draw.choice([None, 4]))
        return self._whole([p], dataset, lambda pairs: (x for x in pairs if x[0]["k"] != 1))

    def add_zoned_times(self, p):
        timed = p.dataset.map(instant, "k", "t")
        if self._draw.random() < 0.5:
            return self.add_sort(p, timed.sort("t", descending=True).drop("t"))
        in_utc = rp.from_items([{"t": instant(k, "UTC")} for k in (0, 3, 4)])
        dataset = timed.join(in_utc, "t", "semi").drop("t")
        return self._whole([p], dataset, lambda pairs: (x for x in pairs if x[0]["k"] in (0, 3, 4)))

    def add_join_to_nothing(self, p):
        p, other = self.add_select(p), self._pick()
        nothing = other.dataset.select("k", "v").filter(rp.col("k") < 0)
        dataset = p.dataset.join(nothing, "k", self._draw.choice(["left", "outer"]))
        return self._whole(
            [p, other], dataset, lambda pairs, _: ((r | {"v_right": None}, at) for r, at in pairs)
        )

    def add_map(self, p):
        return self._each(p, p.dataset.map(bump, name=self._name, **ANY), lambda r: [bump(r)])

    def add_map_of_columns(self, p):
        dataset = p.dataset.map(third, ["v"], ["w"], name=self._name, **ANY)
        return self._each(p, dataset, lambda r: [r | {"w": third(r["v"])}])

    def add_map_batches(self, p):
        def batched(v):
            return [third(value) for value in v.tolist()]

        size = self._draw.choice([None, 4])
        dataset = p.dataset.map_batches(
            batched, "numpy", size, ["k"], ["v"], name=self._name, **ANY
        )
        return self._each(p, dataset, lambda r: [r | {"v": third(r["k"])}])

    def add_filter(self, p):
        dataset = p.dataset.filter(is_odd, name=self._name, **ANY)
        return self._each(p, dataset, lambda r: [r] * is_odd(r))

    def add_expression_filter(self, p):
        dataset = p.dataset.filter(rp.col("v") > 2, name=self._name, **ANY)
        return self._each(p, dataset, lambda r: [r] * bool(null_or(lambda v: v > 2, r["v"])))

    def add_with_column(self, p):
        dataset = p.dataset.with_column("v", 30 // (rp.col("v") - 3), name=self._name, **ANY)
        return self._each(p, dataset, lambda r: [r | {"v": null_or(third, r["v"])}])

    def add_flat_map(self, p):
        return self._each(p, p.dataset.flat_map(repeat, name=self._name, **ANY), repeat)

    def add_select(self, p):
        names = ["k", "v", "tags"]
        return self._each(p, p.dataset.select(names), lambda r: [{n: r[n] for n in names}])

    def add_capture(self, p):
        other = self._pick()
        dataset = p.dataset.map(rp.capture(count_in, others=other.dataset))

        def pairs():
            others = other.rows()
            yield from ((count_in(row, others), place) for row, place in p)

        return Flow(dataset, pairs(), (p, other), p.ordered)

    def add_union(self, p):
        other = self._pick()
        dataset = p.dataset.union(other.dataset)
        return Flow(dataset, chain(p, other), (p, other), p.ordered and other.ordered)

    def add_limit(self, p):
        count = self._draw.randrange(1, 15)
        if not p.ordered:
            return self.add_select(p)
        return Flow(p.dataset.limit(count), islice(p, count), (p,))

    def add_repartition(self, p):
        return self._whole([p], p.dataset.repartition(3), iter, p.ordered)

    def add_shuffle(self, p):
        return self._whole([p], p.dataset.shuffle(1), iter)

    def add_sort(self, p, dataset=None):
        def arrange(pairs):
            return sorted(pairs, key=lambda pair: (pair[0]["k"] is None, -(pair[0]["k"] or 0)))

        return self._whole([p], dataset or p.dataset.sort("k", descending=True), arrange, p.ordered)

    def add_distinct(self, p):
        def firsts(pairs):
            return {row["k"]: (row, place) for row, place in reversed(pairs)}.values()

        if not p.ordered:
            return self.add_select(p)
        return self._whole([p], p.dataset.distinct("k"), firsts)

    def add_join(self, p):
        other, how = self._pick(), self._draw.choice(["inner", "left", "semi", "anti"])
        right = other.dataset.group_by("k").aggregate(n=rp.count())
        dataset = p.dataset.select("k", "v", "tags").join(right, "k", how)

        def match(pairs, others):
            counts = Counter(row["k"] for row, _ in others if row["k"] is not None)
            for row, place in pairs:
                n = counts.get(row["k"])
                if how == "left" or (n is None) == (how == "anti"):
                    added = {"n": n} if how in ("inner", "left") else {}
                    yield {"k": row["k"], "v": row["v"], "tags": row["tags"], **added}, place

        return self._whole([p, other], dataset, match)

    def add_reducer(self, p):
        if not p.ordered:
            return self.add_select(p)
        name, reducer = (
            self._name,
            rp.Reducer(start, tally, finish, self._draw.choice([None, merge])),
        )
        small = p.dataset.filter(is_small)

        def fold(pairs):
            groups = {}
            for row, place in pairs:
                if is_small(row):
                    groups.setdefault(row["k"], []).append((row, place))
            for key, members in groups.items():
                try:
                    state, kept = start(key), []
                except ZeroDivisionError as error:
                    self._fail(name, error, (members[0][1][0], None))
                    continue
                for row, place in members:
                    try:
                        state = tally(copy.deepcopy(state), row)
                        kept.append(place)
                    except TypeError as error:
                        self._fail(name, error, place)
                if kept:
                    yield {"k": key, **finish(state)}, (kept[0][0], None)

        return self._whole([p], small.group_by_reducer("k", reducer, name=name, **ANY), fold)
