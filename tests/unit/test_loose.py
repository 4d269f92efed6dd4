"""A loose block behaves as the list of dicts with the same rows does."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from raypipe.data import columns as cols
from raypipe.data import loose, loose_arrays, origins, schema
from raypipe.data.block import Block, concat
from raypipe.data.loose import ABSENT, LooseBlock, block_of

SCALARS = [[1, -7, 2**60], [1, 2], [2.5, -0.0], ["", "é", "a"], [True, False], [None]]


def maker(rng, depth=2):
    """A function that gives random values of some random shape."""
    kinds = ["scalar"] * 3 + ["either"] * 3 + ["list", "dict", "dict", "tuple", "set", "table"]
    kind = rng.choice(kinds) if depth else "scalar"
    if kind == "scalar":
        some = rng.choice(SCALARS)
        return lambda: rng.choice(some)
    a, b = maker(rng, depth - 1), maker(rng, depth - 1)
    return {
        "either": lambda: rng.choice([a, b])(),
        "list": lambda: [a() for _ in range(rng.randrange(3))],
        "dict": record_maker(rng, depth - 1),
        "tuple": lambda: (a(), b()),
        "set": lambda: set(range(rng.randrange(3))),
        "table": lambda: {key: a() for key in range(1, rng.randrange(2, 4))},
    }[kind]


def record_maker(rng, depth):
    fields = {name: (maker(rng, depth), rng.choice([1, 1, 0.6])) for name in "abc"}
    return lambda: {name: make() for name, (make, share) in fields.items() if rng.random() < share}


def kind_of(value):
    is_table = type(value) is dict and 1 in value
    return "table" if is_table else type(value)


def array_of(values):
    kinds = list(dict.fromkeys(map(kind_of, values))) or [int]
    real = [kind for kind in kinds if kind not in (type(None), type(ABSENT))]
    if len(real) > 1 or type(ABSENT) in kinds:
        names = {type(None): loose.NONE_FIELD, type(ABSENT): loose.ABSENT_FIELD}
        children = [
            (str(kind), array_of([value if kind_of(value) == kind else None for value in values]))
            if kind in real
            else (names[kind], pa.nulls(len(values)))
            for kind in kinds
        ]
        codes = np.array([kinds.index(kind_of(value)) for value in values], np.int8)
        return loose_arrays.union_of(codes, children)
    kind = real[0] if real else int
    if kind in cols.EXACT_TYPES:
        return pa.array(values, cols.EXACT_TYPES[kind])
    mask = pa.array([value is None for value in values])
    values = [value or ((0, 0) if kind is tuple else {}) for value in values]
    if kind is list:
        ends = pa.array(np.cumsum([0, *map(len, values)]), pa.int32())
        return pa.ListArray.from_arrays(ends, array_of(cols.chained(values)), mask=mask)
    fields = {
        dict: lambda: {name: [value.get(name, ABSENT) for value in values] for name in "abc"},
        tuple: lambda: {f"{loose.TUPLE_PREFIX}{i}": [v[i] for v in values] for i in range(2)},
        set: lambda: {loose.SET_FIELD: list(map(list, values))},
        "table": lambda: {
            loose.KEYS_FIELD: list(map(list, values)),
            loose.VALUES_FIELD: [list(value.values()) for value in values],
        },
    }[kind]()
    return pa.StructArray.from_arrays(list(map(array_of, fields.values())), list(fields), mask=mask)


def pair(rng, make):
    rows = [make() for _ in range(rng.randint(1, 12))]
    columns = {name: array_of([row.get(name, ABSENT) for row in rows]) for name in "abc"}
    if rng.random() < 0.2 and all("b" in row for row in rows):
        columns["b"] = [row["b"] for row in rows]
    odd = {}
    for index in rng.sample(range(len(rows)), min(len(rows), rng.choice([0, 1, 3]))):
        others = [dict(reversed(make().items())), make(), {"z": 1, "a": 0.5}]
        rows[index] = odd[index] = rng.choice(others)
    places = origins.span(0, 0, len(rows))
    return block_of(columns, places, odd), Block(rows, places)


def stored(column):
    try:
        array = schema.infer(column)
    except (schema.Clash, TypeError):
        return "clash"
    return array.type, repr(array.to_pylist())


def assert_alike(block, expected):
    assert block.names() == expected.names()
    assert [block.has(name) for name in "abcz"] == [expected.has(name) for name in "abcz"]
    to_store = block.columns_to_store()
    for name, values in expected.columns().items():
        assert repr(cols.to_list(block.column(name))) == repr(values)
        assert stored(block.column(name)) == stored(to_store[name]) == stored(values)
    assert block.size() > 0
    compacted = block.compact()
    assert "data" not in getattr(block, "__dict__", ())
    assert repr(compacted.rows()) == repr(expected.compact().rows())
    assert repr(block.own_rows()) == repr(block.plain().rows()) == repr(expected.rows())
    assert (block.origins == expected.origins).all()


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_every_operation_gives_what_it_gives_on_dicts(seed):
    rng = random.Random(seed)
    for _ in range(100 if seed else 8):
        make = record_maker(rng, 2)
        block, dicts = pair(rng, make)
        other, other_dicts = pair(rng, rng.choice([make, record_maker(rng, 1)]))
        indexes = np.array(rng.choices(range(len(block)), k=5))
        added = {"z": pa.array(range(len(block)))}
        for change in (
            lambda b: b.copy(),
            lambda b: b.take(indexes),  # noqa: B023
            lambda b: b.slice(len(b) // 2, 20),
            lambda b: b.only(lambda name: name != "b"),
            lambda b: b.with_columns(added),  # noqa: B023
        ):
            assert_alike(change(block.copy()), change(dicts))
        joined = concat([block.copy(), other.copy(), dicts.slice(0, 1)])
        assert repr(joined.rows()) == repr(dicts.rows() + other_dicts.rows() + dicts.rows()[:1])
        assert joined.names() == concat([dicts, other_dicts]).names()
        replaced = {"a": list(range(len(block)))}
        assert repr(block.with_columns(replaced).rows()) == repr(
            dicts.with_columns(replaced).rows()
        )
        copy = pickle.loads(pickle.dumps(block))
        assert type(copy) is Block
        assert repr(copy.rows()) == repr(dicts.rows())


def test_usual_mixtures_are_stored_with_no_python_values():
    prices = array_of([1, 2.5, None, ABSENT, 0])
    nested = array_of([{"b": 1}, {"a": [1.5, 2], "b": 2}, None, {}, {}])
    block = block_of({"p": prices, "n": nested}, origins.span(0, 0, 5), {4: {"p": 3, "q": "x"}})
    assert isinstance(concat([block, block.slice(0, 2)]), LooseBlock)
    assert {name: column.type for name, column in block.columns_to_store().items()} == {
        "p": pa.float64(),
        "n": pa.struct({"b": pa.int64(), "a": pa.list_(pa.float64())}),
        "q": pa.string(),
    }
