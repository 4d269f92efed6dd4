"""Any callable is a function, and an option that a step would ignore is refused."""

import asyncio
import copy
import pickle
from unittest.mock import MagicMock

import pytest

import raypipe as rp
from tests.support.jobs import column, failed, write_jsonl


class Anything:
    """Like a proxy for a service, it has every attribute."""

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __call__(self, given):
        return given


def test_a_mock_is_called_like_any_function():
    fn = MagicMock(side_effect=lambda row: {"id": row["id"] * 2})
    assert column(rp.range(3).map(fn), executor="local") == [0, 2, 4]
    assert fn.call_count == 3
    assert rp.range(3).flat_map(MagicMock(return_value=[{}, {}])).count(executor="local") == 6
    assert rp.range(3).filter(MagicMock(return_value=True)).count(executor="local") == 3


def test_a_proxy_is_called_like_any_function(executor):
    assert column(rp.range(3).map(Anything()).map_batches(Anything())) == [0, 1, 2]


def in_twos(batch):
    for start in range(0, len(batch["id"]), 2):
        yield {"id": batch["id"][start : start + 2]}


async def in_twos_awaited(batch):
    for part in in_twos(batch):
        await asyncio.sleep(0)
        yield part


@pytest.mark.parametrize("fn", [in_twos, in_twos_awaited])
def test_a_batch_function_may_yield_batches(fn, executor):
    assert column(rp.range(50).map_batches(fn, batch_size=5)) == list(range(50))
    grouped = rp.range(50).with_column("k", rp.col("id") % 2).group_by("k")
    assert sorted(column(grouped.map_groups(fn, "numpy"))) == list(range(50))


def test_a_generator_is_no_verdict(executor):
    def verdicts(row):
        yield False

    async def awaited_verdicts(row):
        yield False

    assert rp.range(2).filter(verdicts).count(max_failures=2) == 0
    assert failed() == [(1, "TypeError"), (2, "TypeError")]
    with pytest.raises(rp.GraphError, match="generator"):
        rp.range(2).filter(awaited_verdicts)


async def awaited(row):
    return row


class Lines(rp.Reader):
    def read(self, stream, path):
        return ({"text": line} for line in stream)


IGNORED = {
    "retries": lambda: rp.read_with(Lines(), "a", retries=3),
    "timeout": lambda: rp.range(1).select("id", timeout=1),
    "version": lambda: rp.range(1).sort("id", version=2),
    "path_column": lambda: rp.read_jsonl("a", path_column="url"),
    "concurrency": lambda: rp.range(1).map(dict, concurrency=4),
    "retry_on": lambda: rp.range(1).map(dict, retry_on=OSError),
    "inputs": lambda: rp.range(1).filter(rp.col("id") > 0, inputs="id"),
}


@pytest.mark.parametrize("option", IGNORED)
def test_an_option_that_would_be_ignored_is_refused(option):
    with pytest.raises(rp.GraphError, match=f"would ignore {option}="):
        IGNORED[option]()


def test_options_that_take_effect_are_accepted():
    assert rp.range(2).map([dict, awaited], concurrency=4, retries=1, retry_on=OSError).count() == 2


def test_an_unknown_option_is_answered_with_the_calls_own():
    with pytest.raises(rp.GraphError, match="Did you mean 'delimiter'"):
        rp.read_csv("a", delimeter=";")
    with pytest.raises(rp.GraphError, match="encoding") as raised:
        rp.read_jsonl("a", zzz=1)
    assert "retries" not in str(raised.value)


def test_a_dataset_can_be_pickled(executor, tmp_path):
    rows = rp.read_jsonl(write_jsonl(tmp_path / "a.jsonl", [{"id": 1}]))
    others = rp.range(3).materialize()
    rows = rows.map(rp.capture(lambda row, others: {"id": len(others)}, others=others))
    for _ in range(1500):
        rows = rows.with_column("id", rp.col("id") + 1)
    assert column(pickle.loads(pickle.dumps(rows))) == column(copy.deepcopy(rows)) == [1503]
    sink = others.map(lambda row: row).write_jsonl(tmp_path / "out", lazy=True)
    assert rp.run(pickle.loads(pickle.dumps(sink))).rows_written == 3
