"""Changes inside containers, `match`, `with`, `nonlocal`, and users' own classes."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import NamedTuple

import pytest

from raypipe.compiler.wanted import Result
from tests.support.compiled import agrees

pytestmark = pytest.mark.usefixtures("runtime_only")

ROWS = [
    {"a": " x ", "b": "12", "items": [{"n": 1, "price": 2.5}, {"n": 3, "price": 1.0}]},
    {"a": "go b c d e f g h i j k go", "b": "b", "items": [{"n": 0, "price": 4.0}]},
    {"a": "go", "b": "", "items": []},
]


def totals(row):
    for item in row["items"]:
        item["total"] = item["n"] * item["price"]
        item["tax"] = item.pop("price") / 4
        if item["n"] == 1:
            return row
    row["sum"] = sum(item["total"] for item in row["items"])
    return row


def numbered(row):
    for place, item in enumerate(row["items"]):
        item.update(place=place)
    return row


def stripped(row):
    keys = ["a", "b"]
    for key in keys:
        row[key] = row[key].strip()
    return row


def without_words(row):
    places, seen = {w: at for at, w in enumerate(row["a"].split())}, set(row["a"].split())
    found = places.pop(row["b"], None)
    seen.discard(row["b"])
    with contextlib.suppress(KeyError):
        del places["go"]
        seen.remove("x")
    places[row["b"]] = -1
    return {"found": found, "left": list(places.items()), "k": places.get("k"), "s": sorted(seen)}


def counted(row):
    count = 0

    def number(word):
        nonlocal count
        count += len(word)
        return count

    return {"ends": [number(word) for word in row["a"].split()], "count": count}


class Line(NamedTuple):
    n: int
    price: float = 1.5

    @property
    def total(self):
        return self.n * self.price


@dataclass(frozen=True)
class Name:
    text: str
    mark: str = "!"

    def shout(self):
        return self.text.upper() + self.mark


def with_classes(row):
    lines = [Line(item["n"], price=item["price"]) for item in row["items"]]
    n, price = Line(2)
    said = Name(text=row["a"]).shout()
    return {"x": [one.total + n * price for one in lines if isinstance(one, tuple)], "y": said}


@pytest.mark.parametrize("fn", [totals, numbered, stripped, without_words, counted, with_classes])
def test_it_compiles(fn):
    assert agrees(fn, ROWS, Result.ROW) == 1


def seen_through_another_name(row):
    first = row["items"][0]
    for item in row["items"]:
        item["n"] += 1
    return first["n"]


def seen_in_a_later_turn(row):
    for item in row["items"]:
        item["n"] += 1
        if item["n"] == 2:
            last = row["items"][-1]
    return last["n"]


def changed_after_the_loop(row):
    for item in row["items"]:
        item["n"] += 1
        break
    copies = list(row["items"])
    item["n"] = 9
    return copies


def swaps_keys_in_a_loop(row):
    places = dict.fromkeys(row["a"].split())
    for key in places:
        if key != "go":
            return key
        del places[key]
        places["new"] = None
    return None


def grows_its_keys(row):
    keys = ["a"]
    keys += ("b",)
    return [row[key] for key in keys], keys


@pytest.mark.parametrize(
    "fn",
    [
        seen_through_another_name,
        seen_in_a_later_turn,
        changed_after_the_loop,
        swaps_keys_in_a_loop,
        grows_its_keys,
        lambda r: str(Line(len(r["a"]))),
        lambda r: Line(len(r["a"])),
        lambda r: json.dumps(Name(r["a"])),
        lambda r: Line(len(r["a"])) == (2, 1.5),
    ],
)
def test_it_is_right_or_is_left_to_python(fn):
    agrees(fn, ROWS)


def described(row):
    found = "unset"
    match json.loads(row["v"]):
        case None | True:
            return "nothing"
        case 1 | "one":
            return "one"
        case int(n) | float(n) if n > 5:
            return n
        case [found, 0]:
            return "pair"
        case [_, *rest]:
            return len(rest), found
        case {"kind": "a", "n": int() as n}:
            return n + 1
        case str():
            return "text"
    return found


def test_match():
    values = [None, True, False, 1, 1.0, "one", 7, 7.5, 2, [1, 0], [1, 2], [], "ab", {"kind": "a"}]
    values += [{"kind": "a", "n": 1}, {"kind": "b", "n": 1}, {"kind": "a", "n": "1"}]
    assert agrees(described, [{"v": json.dumps(value)} for value in values]) == 1


def test_isinstance_with_abstract_classes():
    def kinds(row):
        return [isinstance(row["v"], cls) for cls in (Mapping, Sequence, Number)]

    assert agrees(kinds, [{"v": v} for v in (1, 2.5, "a", [1], {"a": 1}, None)]) == 1
