"""Row functions that are run on columns give just what they would on dicts."""

import copy
import datetime
import functools
import json
import linecache
import random
import re
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.data import origins
from raypipe.data.block import Block
from raypipe.functions.analysis import analyse
from raypipe.functions.row_syntax import Gives
from raypipe.functions.unpacked import Unpacker, unpacked_arguments

ROWS = [{"a": i, "b": i % 3 or None, "text": f"x{i},y", "items": [i]} for i in range(40)]


def sets_columns(row):
    row["c"] = row["a"] // row["b"]
    row["a"] += row["c"]
    row["first"], row["rest"] = re.split(",", row["text"])
    return row


def sets_on_every_way(row):
    if not row["b"]:
        row["c"] = None
    elif row["a"] == 7:
        raise ValueError(f"{row['a']=}")
    else:
        try:
            row["c"] = 1 / (row["a"] - 4)
        except ZeroDivisionError:
            row["c"] = -1.0
    return row


def changes_inside(row):
    row["items"].append(row.get("b", 0))
    return row


def asks_what_is_there(row):
    return {**row, "has": "a" in row, "lacks": "z" not in row, "z": row.get("z", [])}


def makes_a_new_row(row):
    return {"total": sum(item * row["a"] for item in row["items"]), "a": row["a"]}


def gives_other_shapes(row):
    return {"a": row["a"]} if row["b"] else None


def sets_on_some_rows(row):
    if row["b"]:
        row["c"] = 1
    return row


def sets_in_a_loop(row):
    for item in range(row["a"] % 2):
        row["c"] = item
    return row


def reads_a_missing_column(row):
    return {"c": row["nope"] if row["b"] else 0}


def hands_the_row_on(row):
    return {"json": json.dumps(row)}


def looks_at_its_variables(row):
    return {"a": row["a"], "size": len(locals()["row"])}


def deletes(row):
    del row["b"]
    return row


def may_forget_to_return(row):
    if row["b"]:
        return row


def changes_after_returning(row):
    try:
        return row
    finally:
        row["a"] = -1


def hides_the_name(row):
    return {"each": [row["a"] for row in [{"a": 0}]], "a": row["a"]}


class Scale:
    def __init__(self, by):
        self.__by = by

    def __call__(self, row):
        return row | {"a": row["a"] * self.__by}


def shifted(by):
    return lambda row, more=1, *, most=30: {"a": min(row["a"] + by + more, most)}


def add(row, amount):
    return {**row, "a": row["a"] + amount}


def yields_itself(row):
    for part in row["text"].split(","):
        row["part"] = part
        yield row
    if not row["b"]:
        raise ValueError


def appends(row):
    made = []
    for item in row["items"] * 2:
        made.append({"item": item})
    return made


ON_ONE_LINE = [lambda row: {"x": row["a"]}, lambda row: {"x": row["b"]}]
UNPACKED_MAPS = [
    sets_columns,
    sets_on_every_way,
    changes_inside,
    asks_what_is_there,
    makes_a_new_row,
    gives_other_shapes,
    Scale(3).__call__,
    shifted(2),
    functools.partial(add, amount=5),
    lambda row: row,
    lambda row: {},
    *ON_ONE_LINE,
]
PLAIN_MAPS = [
    sets_on_some_rows,
    sets_in_a_loop,
    reads_a_missing_column,
    hands_the_row_on,
    looks_at_its_variables,
    deletes,
    may_forget_to_return,
    changes_after_returning,
    hides_the_name,
    dict,
]
FLAT_MAPS = [
    yields_itself,
    appends,
    lambda row: [{**row, "n": n} for n in range(row["b"])],
    lambda row: ({"n": 6 // n} for n in range(row["a"] % 3, 3)),
    lambda row: [row, row] if row["b"] else [],
]


@pytest.fixture(params=["parquet", "jsonl"])
def source(request, tmp_path):
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "rows.parquet")
        return rp.read_parquet(tmp_path / "rows.parquet")
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return rp.read_jsonl(tmp_path / "rows.jsonl")


def outcome(dataset, **options):
    table = dataset.to_arrow(max_failures=1000, **options)
    failures = rp.read_failures(rp.last_report().run_dir).select("error", "message", "line")
    tracebacks = [group.traceback for group in rp.last_report().failures]
    return table.schema, table.to_pylist(), tracebacks, failures.collect(executor="local")


def unpack(fn, columns, gives=Gives.ROW):
    use = analyse(rp.capture(fn), "__call__", 0, gives)
    return use and Unpacker(fn, use.source, 0, gives).for_columns(columns)


def is_unpacked(fn, gives=Gives.ROW):
    return unpack(fn, ROWS[0], gives) is not None


def test_only_functions_that_name_their_columns_are_unpacked():
    assert [fn for fn in UNPACKED_MAPS if not is_unpacked(fn)] == []
    assert [fn for fn in FLAT_MAPS if not is_unpacked(fn, Gives.ROWS)] == []
    assert [fn for fn in PLAIN_MAPS if is_unpacked(fn)] == []


def test_maps_give_what_they_do_on_dicts(executor, source):
    for fn in UNPACKED_MAPS + PLAIN_MAPS:
        assert outcome(source.map(fn)) == outcome(source.map(fn), optimize=False), fn


def test_flat_maps_give_what_they_do_on_dicts(executor, source):
    for fn in FLAT_MAPS:
        made = source.flat_map(fn).sample(0.7, seed=1)
        assert outcome(made) == outcome(made, optimize=False), fn


def test_filters_keys_and_reducers_give_what_they_do_on_dicts(executor, source):
    def gather(state, row):
        state.append(row["a"])
        row["items"].append(0)
        return [*state, len(row["items"]) // row["b"]]

    kept = source.filter(lambda row: 10 // (row["a"] - 5))
    folded = kept.group_by_reducer(lambda row: row["a"] % 4, rp.Reducer(lambda key: [], gather))
    unpacked = outcome(folded.sort("key"))
    assert unpacked == outcome(folded.sort("key"), optimize=False)
    assert unpacked[1][0] == {"key": 0, "value": [4, 2, 8, 1]}


def test_a_failure_shows_the_whole_row(executor, source):
    source.map(sets_columns).count(max_failures=1000)
    assert rp.last_report().failures[0].examples[0].row == ROWS[0]


def test_columns_that_pass_through_are_written_as_they_would_be_from_dicts(executor):
    day = datetime.datetime(2020, 1, 1)
    table = pa.table(
        {
            "a": pa.array([1, 2], pa.int8()),
            "float": pa.array([0.1, None], pa.float32()),
            "large": pa.array(["x", "y"], pa.large_string()),
            "unsigned": pa.array([1, 2], pa.uint64()),
            "seconds": pa.array([day, day], pa.timestamp("s")),
            "utc": pa.array([day, day], pa.timestamp("us", "UTC")),
            "nanoseconds": pa.array([1, 2], pa.timestamp("ns")),
            "none": pa.array([None, None], pa.string()),
            "tokyo": pa.array([1, None], pa.timestamp("ms", "Asia/Tokyo")),
            "lists": pa.array([[1, None], None], pa.large_list(pa.int16())),
            "empty": pa.array([[], []], pa.list_(pa.string())),
            "structs": pa.array([None, {"x": [{"y": day}], "z": 1.5}]),
            "hollow": pa.array([{"x": None}, None], pa.struct({"x": pa.int8()})),
        }
    )
    for rows in table, table.append_column("far", pa.array([0, 10**8], pa.date32())):
        mapped = rp.from_arrow(rows).map(functools.partial(add, amount=1))
        assert outcome(mapped) == outcome(mapped, optimize=False)


def test_a_retry_keeps_what_changed_inside_a_value(executor, source):
    assert source.map(changes_inside, retries=1).to_arrow()["items"][1].as_py() == [1, 1]


def test_a_later_filter_adds_nothing_to_a_mapped_row(executor, source):
    def scores(row):
        row["score"] = row["a"] * 2
        return row["score"] > 70

    kept = source.map(shifted(0)).map(Scale(2).__call__).filter(scores).to_arrow()
    assert kept["a"][0].as_py() == 36
    assert "score" not in kept.column_names


def test_a_debugger_finds_the_row(source):
    seen = []

    def trace(frame, event, argument):
        if frame.f_code.co_name == "makes_a_new_row":
            seen.append(copy.copy(frame.f_locals.get("row")))

    sys.settrace(trace)
    try:
        source.map(makes_a_new_row).count(executor="local")
    finally:
        sys.settrace(None)
    assert seen == ROWS


def define(path, text):
    path.write_text(text)
    linecache.checkcache(str(path))
    exec(compile(text, str(path), "exec"), names := {})
    return names["fn"]


def test_a_file_that_changed_after_its_import_is_not_trusted(tmp_path):
    fn = define(tmp_path / "steps.py", 'def fn(row):\n    return {"a": row["a"] + 1}\n')
    (tmp_path / "steps.py").write_text('def fn(row):\n    return {"a": row["a"] + 2}\n')
    assert not is_unpacked(fn)


def random_function(rng):
    def cell():
        return f"row[{rng.choice('aaabbbcd')!r}]"

    def value():
        name = repr(rng.choice("abcd"))
        simple = [cell(), cell(), "1", f"row.get({name}, 2)", f"({name} in row)"]
        return rng.choice([*simple, f"{rng.choice(simple)} // {rng.choice(simple)}"])

    def block(depth):
        return [line for _ in range(rng.randint(1, 2)) for line in statement(depth)]

    def under(head, depth):
        return [head, *(f"    {line}" for line in block(depth + 1))]

    def statement(depth):
        kind = rng.randrange(10 if depth < 2 else 6)
        if kind < 5:
            return [f"{cell()} {'+=' if kind == 0 else '='} {value()}"]
        if kind == 5:
            return [rng.choice(["return row", "raise ValueError", "pass"])]
        if kind == 6:
            return under(f"for _ in range({value()}):", depth)
        if kind == 7:
            return under("try:", depth) + under("except (ZeroDivisionError, ValueError):", depth)
        return under(f"if {value()}:", depth) + under("else:", depth) * (kind == 8)

    ending = rng.choice(["row", "row", f"{{**row, 'e': {value()}}}", f"{{'e': {value()}}}"])
    return "\n    ".join(["def fn(row):", *block(0), f"return {ending}\n"])


@pytest.mark.slow
def test_random_functions_give_what_they_do_on_dicts(tmp_path):
    def result_of(call, argument):
        try:
            return call(argument)
        except Exception as error:
            return repr(error)

    rng, unpacked_count = random.Random(0), 0
    for number in range(1500):
        text = random_function(rng)
        fn = define(tmp_path / f"fn{number}.py", text)
        if not (unpacked := unpack(fn, "ab")):
            continue
        unpacked_count += 1
        for row in ({"a": a, "b": b} for a in range(3) for b in range(3)):
            (values,) = unpacked_arguments([[row[name]] for name in unpacked.inputs], 1)
            result = result_of(unpacked.fn, values)
            if unpacked.shape and not isinstance(result, str):
                parent = Block({name: [v] for name, v in row.items()}, origins.span(0, 0, 1))
                (result,) = unpacked.block_of([result], parent).rows()
            assert result == result_of(fn, row), text
    assert unpacked_count > 300
