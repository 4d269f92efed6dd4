"""Tables of rows, most of whose values are what the random functions expect."""

import collections
import copy
import datetime
import decimal
import enum
import functools
import math
import random

import numpy as np
import pyarrow as pa

TABLES, _ROWS = 24, 24
_INTS = [0, 1, 2, 3, -1, 5, 12, -7, 100, 2**31, 2**53 + 1, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -0.0, 1.0, 2.5, -7.25, 0.1, 2.675, 3.0, 1e16, 1e-7, 1e308, math.inf, math.nan]
_TEXTS = ["a", "12", "a b", "", "x", "y", " 7 ", "-3.5", "a,b,a", "Ab1 c", "2020-02-29", "[1, 2.5]"]
_TEXTS += ['{"x": 1}', "é", "ßİ ǅ", "٣", "a\u2003😀", "a/b.c\n", "the word " * 5]
_DAYS = [datetime.date(2020, 2, 29), datetime.date(1969, 12, 31), datetime.date(2021, 1, 3)]
_OF_ONE_TYPE = [_INTS[:6], _FLOATS, _TEXTS[:6], [True, False], [[1], []], [{"x": 1}]]
_OTHER_TYPES = [
    *[("j", kind) for kind in (pa.int8(), pa.int32(), pa.float32(), pa.decimal128(20, 1))],
    *[("s", kind) for kind in (pa.large_string(), pa.binary(), pa.dictionary(pa.int32(), "str"))],
    *[("t", pa.timestamp(*kind)) for kind in (["ms"], ["ns"], ["us", "UTC"], ["ms", "Asia/Tokyo"])],
    *[("l", pa.large_list(pa.int16())), ("f", pa.float32()), ("b", pa.uint64())],
    ("r", pa.struct({"x": pa.int16(), "y": pa.large_string()})),
]
_ODD_OBJECTS = [
    *[("j", one) for one in (np.int64(2), True, enum.IntEnum("Level", "LOW").LOW, 2.0)],
    *[("i", 2**64), ("i", decimal.Decimal(2)), ("f", np.float64(0.5)), ("f", np.float32(0.1))],
    *[("s", np.str_("a")), ("s", "\ud800"), ("s", b"a"), ("b", np.True_), ("a", {1: 2})],
    *[("l", (1, 2)), ("l", [1, 2.0, True]), ("w", {"a"}), ("q", [{}]), ("q", [{"y": "a", "x": 1}])],
    *[("r", collections.Counter(x=1)), ("r", {"y": "a", "x": 1}), ("r", {})],
    *[("d", datetime.datetime(2020, 1, 1)), ("t", datetime.datetime(2020, 1, 1, fold=1))],
    ("t", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)),
]


def _makers(rng, is_mixed):
    def among(values):
        return lambda: values[min(rng.randrange(len(values)), rng.randrange(len(values)))]

    def some(make):
        return lambda: [make() for _ in range(rng.choice([0, 1, 2, 2, 3, 3, 4, 9]))]

    number, small, text = among(_INTS), among(_INTS[:8]), among(_TEXTS)
    anything = [None, *(v for kind in rng.sample(_OF_ONE_TYPE, 1 + is_mixed) for v in kind)]

    def record():
        return {"x": small(), "y": text()}

    def time():
        return datetime.datetime.combine(rng.choice(_DAYS), datetime.time(rng.randrange(24), 30))

    return {
        **{"i": number, "j": small, "f": among(_FLOATS), "b": among([True, False])},
        **{"s": text, "u": among(_TEXTS[:9]), "a": lambda: copy.copy(rng.choice(anything))},
        **{"l": some(small), "w": some(text), "r": record, "q": some(record)},
        **{"d": among(_DAYS), "t": time},
    }


@functools.cache
def table(number):
    """An even-numbered table fits a Parquet file. The others have mixed types, and lack keys."""
    rng, is_mixed = random.Random(number), number % 2
    makers = _makers(rng, is_mixed)
    rows = [{name: make() for name, make in makers.items()} for _ in range(_ROWS)]
    for name in makers:
        rng.choice(rows)[name] = None
    rng.choice([row for row in rows if row["l"]])["l"][0] = None
    rng.choice([row for row in rows if row["r"]])["r"]["x"] = None
    if is_mixed:
        rng.choice(rows)[rng.choice("ifbs")] = rng.choice([1.0, True, "1", 1])
        rng.choice([row for row in rows if row["r"]])["r"].pop(rng.choice("xy"))
        for name in "aa" + rng.choice("ijslrt"):
            rng.choice(rows).pop(name, None)
    return rows


def with_other_types(rows, rng):
    """As an Arrow table, some of whose columns have types that Python's values would not get."""
    found = pa.Table.from_pylist(rows)
    for name, kind in dict(rng.sample(_OTHER_TYPES, 3)).items():
        found = found.set_column(found.column_names.index(name), name, found[name].cast(kind))
    return found


def with_odd_objects(rows, rng):
    rows = copy.deepcopy(rows)
    for name, value in rng.sample(_ODD_OBJECTS, 3):
        rng.choice(rows)[name] = copy.deepcopy(value)
    return rows
