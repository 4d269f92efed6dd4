"""`rp.col` means what Python means, on Arrow columns and on mixed ones."""

import datetime
import operator
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import raypipe as rp
from raypipe import col, lit
from tests.support.jobs import column, failed, of

pytestmark = pytest.mark.usefixtures("executor")

INF = float("inf")
KINDS = [
    [0, 1, -1, 7, -7, 2**53 + 1, 2**63 - 1, -(2**63), None],
    [0.0, -0.0, 2.5, -2.5, 2.0**53, 1e308, INF, INF - INF, None],
    [True, False],
    ["", "é"],
]
OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_give_pythons_results_and_errors(name):
    python = getattr(operator, name)
    pairs = [pair for kinds in product(KINDS, KINDS) for pair in product(*kinds)]
    # Text times a large number would fill the memory.
    pairs = [pair for pair in pairs if name != "mul" or str not in map(type, pair)]
    results, errors = [], []
    for line, (a, b) in enumerate(pairs, 1):
        try:
            results.append(None if a is None or b is None else python(a, b))
        except Exception as error:
            errors.append((line, type(error).__name__))
    rows = rp.from_items([{"a": a, "b": b} for a, b in pairs])
    rows = rows.with_column("c", python(col("a"), col("b")))
    for block_rows in (1, 50):  # alone, a row goes to Arrow whenever Arrow will take it
        found = column(rows, "c", max_failures=1.0, block_rows=block_rows)
        assert list(map(repr, found)) == list(map(repr, results))
        assert failed() == errors


X = col("x")
DAY = datetime.date(2020, 1, 1)


@pytest.mark.parametrize(
    ("expression", "values", "expected"),
    [
        (2 * X, [3, None], [6, None]),
        (np.float64(1) - X, [3], [-2.0]),
        (7 / X + 7 // X + 7 % X, [2], [7.5]),
        (2**X, [70, -1], [2**70, 0.5]),
        (-X, [-(2**63)], [2**63]),
        (abs(X), [-(2**63), None], [2**63, None]),
        (X * X, [np.uint8(200), np.int64(2**62)], [40_000, 2**124]),
        (X + "!", ["a"], ["a!"]),
        (X * Decimal("0.1"), [3], [Decimal("0.3")]),
        (X + datetime.timedelta(1) > DAY, [DAY], [True]),
        (X & (lit(1) > 2), [True, False, None], [False] * 3),
        (X | False, [True, False, None], [True, False, None]),
        (~X, [True, None], [False, None]),
        (X.is_null(), [None, INF - INF, [None], pd.NaT], [True, False, False, True]),
        (X.is_not_null(), [None, 0], [False, True]),
        (X.fill_null(0), [None, 5, None, 2.5], [0, 5, 0, 2.5]),
        (X.is_in([1, 2]), [1, 3, None, 2.0, "1"], [True, False, None, True, False]),
        (lit(None), [1], [None]),
        (lit([1]), [1, 2], [[1], [1]]),
        (sum([X] * 1500, lit(0)), [2**63], [1500 * 2**63]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_expressions(expression, values, expected):
    assert repr(column(of(values).with_column("y", expression), "y")) == repr(expected)


@pytest.mark.parametrize(("kind", "most"), [("int8", 127), ("uint8", 255), ("uint64", 2**64 - 1)])
def test_narrow_and_unsigned_columns_never_wrap(kind, most):
    rows = rp.from_arrow(pa.table({"x": pa.array([most], kind)}))
    assert column(rows.with_column("x", -(X + X)), "x") == [-2 * most]


def test_a_filter_keeps_what_is_true_and_drops_null():
    rows = of([1, None, 5, "n/a", 0])
    assert column(rows.filter(X > 0), "x", max_failures=1) == [1, 5]
    assert failed() == [(4, "TypeError")]
    assert column(rows.filter(X), "x") == [1, 5, "n/a"]


def test_a_copied_column_is_a_copy():
    rows = of([[1]]).with_column("y", X).with_column("z", X.fill_null(0))
    (row,) = rows.map(lambda row: row["x"].append(2) or row).collect()
    assert row == {"x": [1, 2], "y": [1], "z": [1]}
