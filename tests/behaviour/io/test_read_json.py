"""read_json."""

import gzip
import json
import random

import pytest

import raypipe as rp
from raypipe.io.formats import lines
from tests.support.reading import in_process, outcome, saved  # noqa: F401

AWKWARD = ['"},{"id', "],[", "\\", '\\"', 'a", "b', "é\n\u2028😀", "", '{"id']


def value(rng, depth=0):
    kind = rng.randrange(5 if depth < 3 else 3)
    if kind < 3:
        return rng.choice([*AWKWARD, None, True, 2**70, -1.5, float("inf")])
    items = [value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return items if kind == 3 else [{"id": item} for item in items]


@pytest.fixture(params=[7, 300, 128 << 10])
def any_read_size(request, monkeypatch):
    monkeypatch.setattr(lines, "READ_BYTES", request.param)


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": ",:", "ensure_ascii": False}])
@pytest.mark.slow
def test_items_are_what_json_loads_gives(tmp_path, any_read_size, layout):
    rng = random.Random(1)
    rows = [{"id": n, rng.choice(AWKWARD): value(rng)} for n in range(100)]
    assert rp.read_json(saved(tmp_path / "a.json", json.dumps(rows, **layout))).collect() == rows


def test_a_folder_of_arrays_and_objects(tmp_path, executor):
    saved(tmp_path / "day=1/a.json", b'\xef\xbb\xbf {\r\n "id": 1,\r\n "x": [{"y": null}]\r\n}\r\n')
    saved(tmp_path / "day=2/b.json.gz", gzip.compress(b'[{"id": 2} {"id": 3},\n]'))
    saved(tmp_path / "day=2/empty.json", "")
    saved(tmp_path / "day=2/none.json", " [ ] ")
    assert rp.read_json(tmp_path).collect() == [
        {"id": 1, "x": [{"y": None}], "day": 1},
        {"id": 2, "day": 2},
        {"id": 3, "day": 2},
    ]


@pytest.mark.slow
def test_a_malformed_item_costs_one_row(tmp_path, any_read_size):
    bad = [
        b'{"id": tru}',
        b'{"id": 1, "kids": [{"id": 2}, {"id": }, {"id": 4}]}',
        b'{"size": "5" nail", "b": [1]}',
        b'{"id": "no end, "b": 1}',
        b'{"id": "two\nlines"}',
        b'{"id": "\xff"}',
        b"{'id': 1}",
        b"7",
        b'"a, b"',
        b'[{"id": 1}]',
        b'{"id": %b}' % (b"[" * 3000 + b"]" * 3000),
    ]
    items = [item for n, one in enumerate(bad) for item in (one, b'{"id": %d}' % n)]
    result = outcome(rp.read_json(saved(tmp_path / "a.json", b"[%b]" % b",\n".join(items))))
    assert result.rows == [{"id": n} for n in range(len(bad))]
    assert result.lines == list(range(1, len(items), 2))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"id": 1}, {"id": 2', "item 2 has no end"),
        ('[{"id": 1},', "item 2 has no end"),
        ('[{"id": 1, {"id": 2}, {"id": 3}}]', "item 1 has no end"),
        ('[{"id": "a}, {"id": 2}, {"id": b"}]', "item 1 has no end"),
        ('[{"id": 1}][{"id": 2}]', "goes on after its JSON array"),
        ('{"id": 1}\n{"id": 2}\n', "use read_jsonl"),
        ("// note\n[]", "not a JSON array or object"),
        ('[{"id": 1}]'.encode("utf-16"), "encoding="),
        ('[{"id": "' + "x" * 2**21 + '"}]', "over the limit of 1 MB"),
    ],
    ids=lambda given: repr(given[:20]),
)
def test_what_may_hide_rows_is_a_bad_file(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(lines, "MOST_RECORD_BYTES", 1 << 20)
    with pytest.raises(rp.RaypipeError, match=message):
        rp.read_json(saved(tmp_path / "a.json", text)).count(max_failures=100)


def test_another_encoding_can_be_named(tmp_path):
    path = saved(tmp_path / "a.json", '[{"a": "é"}]'.encode("utf-16"))
    assert rp.read_json(path, encoding="utf-16").collect() == [{"a": "é"}]
