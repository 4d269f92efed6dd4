"""Stored values come back with exactly their types."""

import datetime
import enum
from collections import Counter, OrderedDict
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raypipe.data import encoding, tensors
from tests.support.processes import run_script


class Colour(enum.IntEnum):
    RED = 1


VALUES = [
    *(None, True, 0, -0.0, float("nan"), 2**63, -(2**63) - 1, 2**64, -(2**200), "é", "\udcff", b""),
    *((), (1, [2, (3,)]), {1}, frozenset([(1, 2)]), Counter("aab"), {"b": 1, "a": 2}, [[], {}]),
    *({1: 2, None: 3, 1.5: 4, b"": 5, False: 6}, {(1, 2): 3}, {"\udcff": 1}, bytearray(b"a")),
    *(OrderedDict(a=1), Colour.RED, np.float64(1), np.int8(1), np.str_("a"), Decimal("1.50")),
    *(datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC), np.arange(6, dtype="u4").reshape(2, 3).T),
    *(np.zeros((0, 3), np.int64), np.array([None]), np.ma.array([1, 2], mask=[0, 1])),
]


def again(packed):
    return encoding.decode(encoding.encode(packed), Any)


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_value_is_unchanged(value):
    for copy in (again(encoding.pack(value)), again(encoding.pack_rows([{"a": value}]))[0]["a"]):
        assert (type(copy), repr(copy)) == (type(value), repr(value))


def test_rows_keep_what_they_share_and_their_cycles():
    shared = []
    shared += [shared] * 1000
    (row,) = again(encoding.pack_rows([{"a": shared, "b": shared}]))
    assert row["a"] is row["b"] is row["a"][999]


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a", None, "c"] * 1000).slice(1, 2),
        pa.DictionaryArray.from_arrays([1, 0], ["low", "high"], ordered=True),
        pa.array([{"a": [1]}, None]),
        pa.array([1], pa.timestamp("ns", "Europe/Paris")),
        pa.nulls(0),
        tensors.to_arrow([np.eye(2), None]),
    ],
    ids=lambda array: str(array.type),
)
def test_arrow_is_unchanged(array):
    schema = pa.schema({"a": array.type}, {"k": "v"})
    copy, kind, other = again(encoding.pack([array, array.type, schema]))
    assert copy.equals(array) and copy.type == kind == array.type
    assert other.equals(schema, check_metadata=True)
    assert copy.get_total_buffer_size() < 1000


@pytest.mark.slow
def test_a_new_process_knows_pandas_types(tmp_path):
    array = pa.array(pd.period_range("2020-01", periods=2, freq="M").array)
    (tmp_path / "stored").write_bytes(encoding.encode(encoding.pack([array, array.type])))
    script = """
        from raypipe.data import encoding
        array, kind = encoding.decode(open("stored", "rb").read(), list)
        print(array.type.extension_name, kind.extension_name)
    """
    assert run_script(script, tmp_path).stdout.split() == ["pandas.period"] * 2
