"""Compiled `json.loads` and `json.dumps` against the real ones."""

import json
import random

import pytest

from tests.support.compiled import agrees
from tests.support.random_dates import damaged

pytestmark = pytest.mark.slow

SCALARS = [None, True, False, 0, -17, 2**62, 1.5, -0.0, 1e-7, 1e22, float("inf"), float("nan")]
TEXTS = ["", "a", "b", "é中😀", 'say "\\/"', "\t\n\0\x1f\x7f", "a long line of plain text " * 3]


def random_value(chance, depth=3):
    roll, count = chance.random() if depth else 1, chance.randrange(4)
    if roll < 0.4:
        return {chance.choice(TEXTS): random_value(chance, depth - 1) for _ in range(count)}
    if roll < 0.6:
        return [random_value(chance, depth - 1) for _ in range(count)]
    return chance.choice(SCALARS + TEXTS)


def random_json(chance):
    style = {"ensure_ascii": chance.random() < 0.5, "indent": chance.choice([None, None, 1])}
    return json.dumps(random_value(chance), **style)


def test_whole_and_damaged_text_goes_there_and_back():
    def again(row):
        try:
            value = json.loads(row["text"])
        except json.JSONDecodeError:
            return {"plain": None, "tight": None}
        tight = json.dumps(value, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
        return {"plain": json.dumps(value), "tight": tight}

    chance = random.Random(0)
    texts = [damaged(chance, random_json(chance), '{}[],:"\\ 01.e-un\n\ufeff') for _ in range(5000)]
    texts += ['{"a": 1, "b": 2, "a": 3}', "[" * 200 + "]" * 200, "1" * 30]
    assert agrees(again, [{"text": text} for text in texts]) > 0.95


def test_fields_are_read_from_what_was_loaded():
    def read(row):
        try:
            event = json.loads(row["text"])
        except (ValueError, TypeError):
            return {"name": "bad", "total": 0}
        total = sum(item["price"] for item in event.get("items", []))
        return {"name": event["user"]["name"].upper(), "total": total}

    events = [
        {"user": {"name": "zoë"}, "items": [{"price": 2}, {"price": 0.5}]},
        {"user": {"name": "a\nb"}},
    ]
    rows = [{"text": text} for text in [*map(json.dumps, events), "{", "", None]]
    assert agrees(read, rows) == 1


@pytest.mark.parametrize(
    ("key", "make", "share"),
    [
        ("n", lambda number: number, 1),
        ("n", lambda number: {"more": [number]}, 0),
        ("n", lambda number: [(number, 1)], 0),
        (7, lambda number: number, 0),
    ],
)
def test_loaded_json_is_written_only_while_it_is_held_as_json(key, make, share):
    def change(row):
        event = json.loads(row["text"])
        event["inner"][key] = make(row["number"])
        return {"text": json.dumps(event)}

    assert agrees(change, [{"text": '{"inner": {"a": [1]}}', "number": 5}]) == share


def test_values_made_by_the_function_are_written():
    def write(row):
        made = {"id": row["id"], "tags": row["tags"], "pair": (row["score"], None), "row": row}
        return {"text": json.dumps(made), "keys": json.dumps({row["id"]: 1, None: True})}

    rows = [{"id": at, "tags": TEXTS[:at], "score": at / 3} for at in range(1, len(TEXTS) + 1)]
    assert agrees(write, rows) == 1
