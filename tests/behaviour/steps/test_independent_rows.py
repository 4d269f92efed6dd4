"""Rows are independent values, as they stood when given, whichever way they take."""

import asyncio
import functools
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe.functions.memory import has_memory
from tests.support.jobs import failures, write_jsonl

ROWS = [{"id": i, "meta": {"chunk": -1}, "tags": [i]} for i in range(40)]
WAYS = [{}, {"optimize": False}, {"block_rows": 1}, {"block_rows": 1000}]


@pytest.fixture(params=["items", "jsonl", "parquet"])
def source(request, tmp_path, executor):
    if request.param == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
        return rp.read_parquet(tmp_path / "a.parquet")
    if request.param == "jsonl":
        return rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", ROWS))
    return rp.from_items(ROWS)


def assert_every_way(dataset, expected):
    assert dataset.to_arrow().to_pylist() == expected
    for way in WAYS if rp.last_report().executor == "local" else WAYS[1:2]:
        assert dataset.collect(**way) == expected, way


def chunks(doc):
    for i in range(3):
        yield {**doc, "i": i}


def numbered(row):
    row["meta"]["chunk"] = row["i"]
    return row


def numbers_as_it_goes(doc):
    for i in range(3):
        doc["meta"]["chunk"] = i
        yield {**doc, "i": i}


async def numbers_as_it_waits(doc):
    for i in range(3):
        await asyncio.sleep(0)
        doc["i"] = doc["meta"]["chunk"] = i
        yield doc


def test_the_rows_of_one_call_share_nothing(source):
    expected = [{**row, "meta": {"chunk": i}, "i": i} for row in ROWS for i in range(3)]
    assert_every_way(source.flat_map(chunks).map(numbered), expected)
    assert_every_way(source.flat_map(lambda doc: list(chunks(doc))).map(numbered), expected)
    assert_every_way(source.flat_map(numbers_as_it_goes), expected)
    assert_every_way(source.flat_map(numbers_as_it_waits), expected)


def test_a_result_is_kept_as_it_stood(source):
    result, inner, buffers = {}, [None], []

    def reuses_its_dict(row):
        result["id"] = [row["id"]]
        return result

    def reuses_a_list(row):
        inner[0] = row["id"]
        return {"id": inner}

    async def reuses_it_awaited(row):
        await asyncio.sleep(0)
        return reuses_its_dict(row)

    def reuses_an_array(id):
        buffers[:] = buffers or [np.zeros(1)]
        buffers[0][0] = id
        return buffers[0]

    expected = [{"id": [row["id"]]} for row in ROWS]
    for fn in (reuses_its_dict, reuses_a_list, reuses_it_awaited):
        assert_every_way(source.map(fn), expected)
    assert_every_way(source.flat_map(lambda row: [reuses_a_list(row)]), expected)
    arrays = source.map(reuses_an_array, "id", "id").map(list, "id", "id")
    assert_every_way(arrays.select("id"), expected)
    batched = source.map_batches(lambda b: [reuses_a_list({"id": int(b["id"][0])})], batch_size=1)
    assert_every_way(batched, expected)
    keyed = source.group_by_reducer(lambda row: reuses_a_list(row)["id"], COUNT)
    assert sorted(row["key"] for row in keyed.collect()) == [row["id"] for row in expected]


COUNT = rp.Reducer(lambda key: 0, lambda count, row: count + 1)
DEFAULT = []


def test_a_shared_default_is_not_changed_by_later_steps_or_the_caller(source):
    def tagged(row):
        row["tags"].append(row["id"])
        return row

    rows = source.map(lambda row: {"id": row["id"], "tags": DEFAULT})
    assert_every_way(rows.map(tagged), [{"id": i, "tags": [i]} for i in range(40)])
    first, second = source.flat_map(lambda doc: [doc, doc]).take(2)
    first["tags"].append(1)
    assert (second, DEFAULT) == (ROWS[0], [])


def meddles(row):
    row["tags"].append(0)
    row["meta"]["chunk"] = row["id"]
    return True


def meddles_with_the_row(row):
    row["new"] = row.pop("id")
    return row["tags"].pop() >= 0


def test_edits_by_a_function_that_only_reads_are_not_seen(source):
    assert_every_way(source.filter(meddles).filter(meddles_with_the_row), ROWS)
    assert_every_way(source.filter(lambda tags: tags.pop() >= 0, inputs="tags"), ROWS)
    assert_every_way(source.map(list.pop, "tags", "id"), ROWS)
    gathers = rp.Reducer(lambda key: [], lambda rows, row: [*rows, row])
    for key in (meddles, meddles_with_the_row):
        assert_every_way(source.group_by_reducer(key, gathers), [{"key": True, "value": ROWS}])


def edits_and_fails(row):
    row["id"] = -1
    row["tags"].append(7)
    row["new"] = 1 // (row["tags"][0] - 5)
    return row


def test_a_failure_shows_the_row_as_the_step_was_given_it(source):
    steps = [
        source.map(edits_and_fails),
        source.map(edits_and_fails, retries=1),
        source.map(lambda row: edits_and_fails(row)),
        source.filter(edits_and_fails),
        source.flat_map(lambda row: [edits_and_fails(row)]),
        source.group_by_reducer(lambda row: edits_and_fails(row)["id"], COUNT),
    ]
    for step in steps:
        for way in WAYS[:2]:
            step.collect(max_failures=1, **way)
            assert [failure["row"] for failure in failures()] == [ROWS[5]]


def test_items_are_kept_as_they_were_given():
    def items():
        item = {"inner": [0]}
        for i in range(3):
            item["inner"][0] = i
            yield item

    assert rp.from_items(items()).collect() == [{"inner": [i]} for i in range(3)]


WORD = re.compile(r"\w+")


def words(row):
    return {"words": WORD.findall(row["text"]), "zeros": np.zeros(2)}


def test_only_a_function_that_can_reach_its_results_has_them_copied():
    def keeps_in_a_default(row, kept=[]):  # noqa: B006
        return kept

    assert not any(map(has_memory, [words, lambda row: words(row), chunks]))
    remembering = [keeps_in_a_default, lambda row: DEFAULT, functools.cache(words), DEFAULT.append]
    assert all(map(has_memory, [*remembering, functools.partial(chunks, doc={})]))


def test_a_copy_of_what_was_read_has_every_value_as_it_was(tmp_path):
    (tmp_path / "day=2024-02-29").mkdir()
    line = '{"a": [NaN, 1.0, 36893488147419103232, true, null, "\\ud800"], "b": {"1": {}}}\n'
    (tmp_path / "day=2024-02-29" / "a.jsonl").write_text(line)
    rows = rp.read_jsonl(tmp_path)
    assert repr(rows.map(dict).collect()) == repr(rows.collect())


def test_a_filter_on_dicts_sees_which_rows_lack_a_column():
    rows = rp.from_items([{"a": [1]}, {"a": [2], "b": 1}, {"a": [3], "b": 0}])
    kept = rows.filter(lambda row: row["a"].pop() and row.get("b", True))
    for way in WAYS:
        assert kept.collect(**way) == [{"a": [1]}, {"a": [2], "b": 1}]
