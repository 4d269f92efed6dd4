"""Control flow, numbers and containers, compiled, against the interpreter."""

import itertools
from collections import Counter, defaultdict

import pytest

from tests.support.compiled import agrees

NUMBERS = [
    0,
    1,
    -1,
    7,
    -7,
    2**31,
    2**53 + 1,
    2**63 - 1,
    -(2**63),
    True,
    0.0,
    -0.0,
    2.5,
    -7.25,
    1e308,
]
PAIRS = [{"a": a, "b": b} for a, b in itertools.product([*NUMBERS, float("nan"), None], repeat=2)]
ORDERS = [
    {
        "id": 1,
        "name": "ab",
        "tags": ["x", "y", "x"],
        "ns": [3, 1, 2],
        "to": {"city": "Ö", "zip": 1},
    },
    {"id": 2, "name": "", "tags": [], "ns": [5], "to": {"city": "b", "zip": None}},
    {"id": 3, "name": "é", "tags": ["z"], "ns": [2, 2, 9, -4, 0], "to": {"city": "c", "zip": 3}},
]
RATES = {"ab": 1.5, "é": 2, 3: "three", (1, "ab"): None}
STOP = frozenset({"x", "q"})
LEVELS = [(0, "low"), (2, "middle"), (3, "high")]
NESTED = {"ab": {"rate": 1, "tags": ["a"]}, "": {"rate": 2.5, "tags": []}}


@pytest.mark.parametrize(
    "fn",
    [
        lambda r: (r["a"] + r["b"], r["a"] - r["b"]),
        lambda r: r["a"] * r["b"],
        lambda r: r["a"] / r["b"],
        lambda r: (r["a"] // r["b"], r["a"] % r["b"]),
        lambda r: r["a"] ** r["b"],
        lambda r: (r["a"] < r["b"], r["a"] == r["b"], r["a"] >= r["b"], r["a"] != r["b"]),
        lambda r: (-r["a"], abs(r["b"]), not r["a"], r["a"] or r["b"], r["a"] and r["b"]),
        lambda r: (min(r["a"], r["b"]), max(r["a"], r["b"], 0), sum([r["a"], r["b"]])),
        lambda r: (r["a"] & r["b"], r["a"] ^ 5, r["a"] >> 2, r["b"] << 3),
    ],
)
def test_arithmetic_is_pythons(fn):
    assert agrees(fn, PAIRS) > 0.1


def edits_its_row(row):
    row["double"] = row["id"] * 2
    if row["id"] > 1:
        row["late"] = True
    row["to"]["city"] += "!"
    row["tags"].append(row.pop("name"))
    del row["ns"]
    return row


def helper(row, factor=2, *more, **named):
    row["id"] *= factor
    return len(more) + named["extra"]


def calls_a_helper(row):
    return helper(row, 3, 4, 5, extra=1), dict(row), {**row, "id": 0} | {"z": 1}


def loops(row):
    total, seen = 0, []
    for index, n in enumerate(row["ns"], 1):
        if n == 9:
            continue
        if n < 0:
            break
        total += n / index
        seen.append((n, total))
    else:
        total = -total
    while seen and seen[-1][0] > 1:
        last = seen.pop()
    return total, seen, last


def catches(row):
    try:
        share = 10 // (row["id"] - 2)
        tag = row["tags"][1]
    except ZeroDivisionError:
        return "zero"
    except (KeyError, IndexError):
        return share
    else:
        return tag


def counts(row):
    tally, groups = {}, defaultdict(list)
    for tag in row["tags"]:
        tally[tag] = tally.get(tag, 0) + 1
        groups[tag == "x"].append(tag)
    return tally, dict(groups), Counter(row["ns"]).most_common(2), sorted(set(row["ns"]))


def generates(row):
    def numbered(prefix):
        for n in row["ns"]:
            if n:
                yield {"key": prefix, "n": n}
        yield {"key": None, "n": 0}

    first, *rest = numbered(row["name"])
    return first, rest, max(rest, key=lambda one: one["n"])


def picks_a_level(row):
    for low, name in reversed(LEVELS):
        if row["id"] >= low:
            return name


class Scaler:
    limit = 2

    def __init__(self):
        self.factors = [1, 10, 100, 1000]

    @property
    def twice(self):
        return self.limit * 2

    def __call__(self, row):
        return self.factors[row["id"]] + self.twice


@pytest.mark.parametrize(
    "fn",
    [
        edits_its_row,
        calls_a_helper,
        catches,
        counts,
        generates,
        picks_a_level,
        Scaler(),
        lambda r: (RATES.get(r["name"]), RATES.get(r["id"], 0), (r["id"], r["name"]) in RATES),
        lambda r: NESTED.get(r["name"], {"rate": 0})["rate"],
        lambda r: [tag for tag in r["tags"] if tag not in STOP and tag in {"y", "z"}],
        lambda r: (sorted(r["ns"], key=lambda n: -abs(n)), sorted(r["tags"], reverse=True)),
        lambda r: (r["ns"][::-1], r["ns"][1:-1], r["ns"] + [None], list(zip(r["ns"], r["tags"]))),
        lambda r: {key: value for key, value in r.items() if isinstance(value, int | str)},
        lambda r: (len(r), "to" in r, r.get("other", 5), r["to"]["zip"] is None, list(r["to"])),
        lambda r: (any(n > 4 for n in r["ns"]), all(r["ns"]), next((n for n in r["ns"]), None)),
        lambda r: (
            sorted(set(r["tags"]) & STOP),
            len(set(r["ns"]) | {1}),
            list(dict.fromkeys(r["tags"])),
        ),
        lambda r: (1 < r["id"] <= 2, r["name"] < "b", (r["id"], r["name"]) > (2, "a")),
    ],
)
def test_everyday_constructs_compile(fn):
    assert agrees(fn, ORDERS) == 1


def test_a_variable_that_was_never_set_is_left_to_python():
    assert agrees(loops, [*ORDERS, ORDERS[0] | {"ns": [1]}]) == 3 / 4


def test_a_set_as_a_result_is_left_to_python():
    assert agrees(lambda row: {"ns": set(row["ns"])}, ORDERS) == 0
