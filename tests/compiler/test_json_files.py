"""The compiled JSONL reader and writer, against `json` and the plain ones."""

import datetime
import json
import math
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.compiler.readers import spans
from raypipe.compiler.readers.json_reader import JsonReader
from raypipe.data import origins
from raypipe.data.loose import block_of
from raypipe.io.formats import lines
from tests.support.compiled_files import (
    NOT_UTF8,
    both_ways,
    damaged,
    seeds,
    some_float,
    some_integer,
    some_text,
)
from tests.support.reading import in_process, outcome  # noqa: F401

pytestmark = pytest.mark.slow

KEYS = ["a", "id", "price", "sixsix", "a rather long name for a key", "clé", 'q"', "", "tags"]
PIECES = [
    *b'{ } [ ] , : " \\ 0 - . e E+ null true NaN -Infinity 1e999 \\ud83d \\u00e9 \\u12'.split(),
    *[b" ", b"\t", b"\r", b"\n", b"\0", b"9" * 19, b'"a":1,', b',"id":[]', b"[" * 70, *NOT_UTF8],
]


def maker(rng, depth):
    """A function that gives random values of some random shape."""
    scalars = [some_integer, some_float, some_text, lambda r: r.random() < 0.5, lambda r: None]
    kind = rng.choice(["scalar", "scalar", "either", "list", "object"]) if depth else "scalar"
    if kind == "scalar":
        return rng.choice(scalars)
    if kind == "object":
        return object_maker(rng, depth - 1)
    a, b = maker(rng, depth - 1), maker(rng, depth - 1)
    if kind == "either":
        return lambda r: r.choice([a, b])(r)
    return lambda r: [a(r) for _ in range(r.choice([0, 1, 2, 5]))]


def object_maker(rng, depth):
    fields = [(key, maker(rng, depth)) for key in rng.sample(KEYS, rng.randint(0, 5))]
    shares = [rng.choice([1, 1, 1, 0.5]) for _ in fields]
    return lambda r: {k: make(r) for (k, make), share in zip(fields, shares) if r.random() < share}


def some_lines(rng, odd_share):
    make, other = object_maker(rng, 3), object_maker(rng, 1)
    style = {"separators": rng.choice([(",", ":"), None]), "ensure_ascii": rng.random() < 0.5}
    end = rng.choice([b"\n", b"\n", b"\r\n"])
    found = []
    for _ in range(rng.choice([3, 80, 200])):
        row, oddness = make(rng), rng.randrange(5) if rng.random() < odd_share else None
        row = {0: dict(reversed(row.items())), 1: row | other(rng)}.get(oddness, row)
        line = json.dumps(row, **style).encode()
        found.append((damaged(rng, line, PIECES) if oddness in (2, 3, 4) else line) + end)
    return b"".join(found)


def read(data, wanted=None, reader=None):
    """The rows that the compiled reader took, by line."""
    ends = spans.line_ends(data)
    assert ends.tolist() == lines.Lines(data, 1).ends().tolist()
    found = (reader or JsonReader(wanted)).read(data, ends, keeps_order=True)
    if found is None:
        return {}
    columns, odd = found
    for column in columns.values():
        column.validate(full=True)
    rows = block_of(columns, origins.span(0, 0, len(ends)), {}).rows()
    return {line: row for line, row in enumerate(rows) if line not in odd}


def test_each_line_that_is_taken_is_what_json_loads_gives():
    taken = total = 0
    for seed in seeds(60):
        rng = random.Random(seed)
        data = some_lines(rng, 0.2)
        wanted = rng.choice([None, frozenset(rng.sample(KEYS, 4))])
        texts, rows = data.split(b"\n"), read(data, wanted)
        for line, row in rows.items():
            whole = json.loads(texts[line].decode())
            expected = {key: whole[key] for key in whole if wanted is None or key in wanted}
            assert repr(row) == repr(expected), (seed, texts[line])
        taken, total = taken + len(rows), total + len(texts)
    assert taken > 0.6 * total


def test_lines_that_are_not_utf8_are_marked_and_few_others():
    rng = random.Random(0)
    valid = [text.encode() for text in ["a", "b" * 13, "é", "\u0800", "\ud7ff", "😀", "\U0010ffff"]]
    texts = [b"".join(rng.choices(valid * 200 + NOT_UTF8, k=12)) + b"\n" for _ in seeds(3000)]
    data = b"".join(texts)
    marks = spans.maybe_undecodable(spans.padded(data), spans.line_ends(data)).astype(bool)
    is_bad = np.array([text.decode(errors="ignore").encode() != text for text in texts])
    assert not (is_bad & ~marks).any()
    assert 0 < marks.sum() < 3 * is_bad.sum()


def test_the_plan_follows_the_input():
    def taken(*rows):
        data = b"".join(json.dumps(row).encode() + b"\n" for row in rows)
        return len(read(data, reader=reader))

    reader = JsonReader(None)
    assert taken(*[{"a": 1, "b": [1]}] * 199, {"a": "x", "b": [1]}) == 199
    assert taken({"a": 1, "b": list(range(5000))}) == 1
    wider = [{"a": 1, "b": [1]}] * 90 + [{"a": 1.5, "new": True, "b": []}] * 10
    assert [taken(*wider), taken(*wider)] == [90, 100]
    assert [taken(*[{"other": {"x": None}}] * 50) for _ in range(3)] == [0, 0, 50]


def pick(row):
    return {"a": row.get("a"), "id": row["id"]}


def test_jobs_give_the_same_rows_failures_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", 5000)
    path, out = tmp_path / "in.jsonl", tmp_path / "out"

    def written(dataset, format):
        try:
            getattr(dataset, f"write_{format}")(out, mode="overwrite", max_failures=1000)
        except (rp.RaypipeError, UnicodeEncodeError) as error:
            return type(error)
        if format == "parquet":
            return str(table := pq.read_table(out)), repr(table.to_pylist())
        return [part.read_bytes() for part in sorted(out.glob(f"*.{format}"))]

    def job():
        rows = rp.read_jsonl(path)
        return [
            *(repr(outcome(dataset)) for dataset in (rows, rows.map(pick))),
            *(written(rows, format) for format in ("jsonl", "parquet", "csv")),
        ]

    for seed in seeds(6):
        path.write_bytes(b'{"a":0,"id":0}\n' * (seed % 2) + some_lines(random.Random(seed), 0.05))
        plain, compiled = both_ways(job)
        assert compiled == plain, seed


@pytest.mark.parametrize("nan", ["keep", "null"])
def test_arrow_columns_are_written_byte_for_byte(tmp_path, nan):
    def job():
        rp.from_arrow(table).write_jsonl(tmp_path, mode="overwrite", nan=nan)
        return b"".join(part.read_bytes() for part in sorted(tmp_path.glob("*.jsonl")))

    for seed in seeds(4):
        rng = random.Random(seed)
        floats = [
            0.0,
            -0.0,
            5e-324,
            1e-4,
            2.0**53,
            2.0**50 + 0.25,
            *[math.nan, math.inf][: seed % 3],
        ]

        def column(make, kind=None, rng=rng):
            return pa.array([None if rng.random() < 0.1 else make(rng) for _ in range(900)], kind)

        table = pa.table(
            {
                "float": column(some_float),
                "edges": column(lambda r, floats=floats: r.choice(floats)),
                "single": column(some_float, pa.float32()),
                "int": column(lambda r: r.choice([some_integer(r), 2**63 - 1, -(2**63)])),
                "small": column(lambda r: r.randrange(-128, 128), pa.int8()),
                'te"xt\n': column(some_text, pa.large_string()),
                "day": column(lambda r: datetime.date(r.randint(1, 9999), 1, 2)),
                "nested": column(
                    lambda r: {"b": r.random() < 0.5, "l": [[some_text(r), None], []]}
                ),
                "none": pa.nulls(900),
            }
        )
        plain, compiled = both_ways(job)
        assert compiled.split(b"\n") == plain.split(b"\n"), seed


def inverse(row):
    return {"inverse": 1 / row["n"]}


def test_a_failed_row_is_shown_whole_however_many_fail(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", 5000)
    rows = [{"n": 0 if line > 2500 else line % 397, "unread": [line]} for line in range(3000)]
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    for found in both_ways(lambda: outcome(rp.read_jsonl(tmp_path / "in.jsonl").map(inverse))):
        assert [failure["row"] for failure in found.failures] == [r for r in rows if not r["n"]]
