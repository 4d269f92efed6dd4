"""Corners of Python in which compiled code could easily give something else."""

import collections
import datetime
import decimal
import itertools
import types
import urllib.parse

import pytest

from raypipe.compiler.wanted import Result
from tests.compiler.fuzz.functions import defined
from tests.support.compiled import agrees, compiled_results

NOON = datetime.datetime(2020, 1, 1, 12)
ROWS = [
    {"n": 1, "s": "a", "ns": [3, 1, 2], "t": NOON, "": 1, "last": 1},
    {"n": 0, "s": "b c", "ns": [5, 0], "t": NOON, "": 2},
    {"n": 2, "s": "é", "ns": None, "t": NOON, "": 3, "last": 3},
]
WHOLE, FRACTIONAL = frozenset([1]), frozenset([1.0])
PRICE = decimal.Decimal(2)
TALLY = collections.Counter("aab")
SPACE = types.SimpleNamespace(n=1)


def has_an_attribute():
    pass


has_an_attribute.size = 1


def changes_a_dict_from_an_earlier_loop(row):
    found, seen = next({"n": n} for n in row["ns"]), []
    for n in row["ns"]:
        found["n"] = n
        seen.append(found)
    return seen


def uses_up_a_generator_from_an_earlier_loop(row):
    def first():
        for _ in row["ns"]:
            return (n for n in (1, 2))

    numbers = first()
    return [sum(numbers) for _ in row["ns"]]


def keeps_a_new_dict_in_an_old_one(row):
    outer = {"inner": None}
    for n in row["ns"]:
        outer["inner"] = {"n": n}
    return outer


def chooses_a_generator(row):
    return list((n for n in row["s"].split()) if row["n"] else reversed(row["s"] + "x"))


def chooses_a_method(row):
    return ((row["s"] + "x").upper if row["n"] else (row["s"] + "y").lower)()


def chooses_a_function(row):
    return ((lambda x=row["n"] + 1: x) if row["n"] else (lambda x=row["n"] - 1: x))()


def chooses_a_tuple_to_loop_over(row):
    def pair():
        return zip((row["n"] + 1, 2), "ab") if row["n"] else enumerate(row["s"] * 2)

    return list(pair())


def makes_a_generator_of_none(row):
    numbers = (n for n in row["ns"])
    try:
        return sum(numbers)
    except TypeError:
        return 0


def adds_a_key_while_looping(row):
    for _ in row:
        row["last"] = 0
    return 1


def moves_a_key_while_looping(row):
    counts, turns = {"a": 1, "b": 2}, 0
    for _ in counts:
        counts["b"], turns = counts.pop("b"), turns + 1
    return turns


def adds_a_key_before_looping(row):
    counts = {"a": 1}
    keys = (key for key in counts)
    counts["b"] = row["n"]
    return list(keys)


def adds_a_word_before_looping(row):
    counts = {row["s"]: 1}
    keys = enumerate(counts)
    counts["z"] = row["n"]
    return list(keys)


def uses_the_exception_afterwards(row):
    error = None
    try:
        1 / row["n"]
    except ZeroDivisionError as error:  # noqa: F841
        row["n"] = None
    return error is None


def unpacks_too_many(row):
    try:
        (_,) = (1 // (n - 2) for n in row["ns"])
    except ValueError:
        return "too many"
    except ZeroDivisionError:
        return "zero"


def reads_a_functions_attribute(row):
    try:
        return has_an_attribute.size
    except AttributeError:
        return 0


def sums_decimals(row):
    try:
        return sum((PRICE, row["n"])) > 0
    except TypeError:
        return None


def counts_past_64_bits(row):
    counts = collections.Counter()
    counts["a"] = 2**63 - 1
    counts.update(row["s"])
    return counts["a"]


def grows_a_list_in_pairs(row):
    numbers = [1, 2]
    for _, n in itertools.pairwise(numbers):
        if n < 4:
            numbers.append(n + 1)
    return numbers


def changes_a_list_that_a_library_has(row):
    default = [1]
    found = urllib.parse.parse_qs(row["s"]).get("x", default)
    default.append(2)
    return len(found)


def changes_a_list_through_a_library(row):
    default = [1]
    urllib.parse.parse_qs(row["s"]).get("x", default).pop()
    return default


def changes_a_dict_that_a_library_has(row):
    default = {"n": 1}
    found = urllib.parse.parse_qs(row["s"]).get("x", default)
    default["n"] = 2
    return found["n"]


def sorts_by_the_list_itself(row):
    numbers = [3, 3, row["n"]]
    numbers.sort(key=lambda n: -n * len(numbers), reverse=True)
    return numbers


def reorders_the_row_in_a_loop(row):
    left = row["n"] + 0
    while (left := left - 1) >= 0:
        del row["n"]
        row["n"] = 1
    return left


def nests_deeper_with_each_turn(row):
    tree = None
    for n in row["ns"]:
        tree = (tree, n, tree, tree)
    return tree


def never_does_the_slow_part(row):
    return (sum(range(10**12)), pow(7, 10**10), "x" * 9999 * 9999 * 9999) if row["n"] > 5 else 0


@pytest.mark.parametrize(
    "fn",
    [
        changes_a_dict_from_an_earlier_loop,
        uses_up_a_generator_from_an_earlier_loop,
        makes_a_generator_of_none,
        adds_a_key_while_looping,
        moves_a_key_while_looping,
        adds_a_key_before_looping,
        adds_a_word_before_looping,
        uses_the_exception_afterwards,
        unpacks_too_many,
        reads_a_functions_attribute,
        sums_decimals,
        counts_past_64_bits,
        grows_a_list_in_pairs,
        nests_deeper_with_each_turn,
        reorders_the_row_in_a_loop,
        lambda row: decimal.Decimal(row["n"]) * decimal.Decimal("NaN"),
        changes_a_list_that_a_library_has,
        changes_a_list_through_a_library,
        changes_a_dict_that_a_library_has,
        lambda row: PRICE.is_finite() is True,
        lambda row: type(row["s"].expandtabs()) is str,
        lambda row: row["t"].now(),
        lambda row: {(1, row["n"])} & {(1.0, 1.0), 5, 6},
        lambda row: row["n"].__class__ is int,
        lambda row: isinstance(b"a" if row["n"] else b"b", bytes),
        lambda row: next({"a": row["n"]}.values()),
        lambda row: ([n for n in WHOLE], list(WHOLE.__iter__()), list(FRACTIONAL.__iter__())),  # noqa: C416
        lambda row: max({(2, "a"), (1, "b"), (1, None), (1, row["n"])}),
        lambda row: {"a": row["n"]} | TALLY,
        lambda row: (SPACE.n, len(TALLY), TALLY["a"]),
        lambda row: {"\ud800": 1}.get(row["s"]),
        lambda row: row["n"] < 10**1000 * 10**1000 * 10**1000 * 10**1000 * 10**1000,
    ],
)
def test_a_row_is_declined_or_has_pythons_result(fn):
    agrees(fn, ROWS)


@pytest.mark.parametrize(
    "fn",
    [
        keeps_a_new_dict_in_an_old_one,
        chooses_a_generator,
        chooses_a_method,
        sorts_by_the_list_itself,
        chooses_a_function,
        chooses_a_tuple_to_loop_over,
        never_does_the_slow_part,
        lambda row: sum(len(key) for key in urllib.parse.parse_qs("x=" + row["s"])),
    ],
)
def test_it_compiles_and_has_pythons_result(fn):
    assert agrees(fn, ROWS) > 0.6


def test_a_column_with_no_name_is_handed_on():
    assert agrees(lambda row: row, ROWS, Result.ROW) == 1


def test_helpers_that_would_inline_a_billion_times_are_refused(monkeypatch):
    monkeypatch.setattr("raypipe.compiler.kernel._MOST_INSTRUCTIONS", 1000)
    source = "f0 = lambda n: n + 1\n"
    source += "".join(f"f{n + 1} = lambda n: f{n}(f{n}(n))\n" for n in range(30))
    fn = defined(source + "fn = lambda row: f30(row['n'])\n", "<helpers>")["fn"]
    assert {reason.what for _, reason in compiled_results(fn, ROWS)} == {"so much code"}
