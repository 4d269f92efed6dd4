"""Incremental writes and overwrites of partitions give each row once, whatever is killed."""

import os
import sys

import pytest

import raypipe as rp
from tests.support.processes import REPOSITORY, run_command
from tests.support.reading import in_process, saved  # noqa: F401
from tests.support.servers import Bucket, s3_server


@pytest.fixture(scope="module")
def server():
    with s3_server() as address:
        yield address


def steps_survived(case, uri, folder):
    command = sys.executable, "-m", "tests.support.killed_commits", case, uri
    return int(run_command(*command, cwd=folder, env={"PYTHONPATH": str(REPOSITORY)}).stdout)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["first", "later", "checkpoint", "overwrite_partitions"])
def test_the_driver_is_killed_at_each_step(tmp_path, case):
    assert steps_survived(case, "out-{}", tmp_path) >= 6


@pytest.mark.parametrize("case", ["later", "overwrite_partitions"])
def test_the_driver_is_killed_at_each_step_on_s3(tmp_path, server, case):
    assert steps_survived(case, Bucket(server).uri("out-{}"), tmp_path) >= 8


def test_an_object_that_is_replaced_within_its_second_is_refused(server, monkeypatch):
    bucket = Bucket(server)

    def take():
        return rp.read_jsonl(bucket.uri("in")).write_parquet(bucket.uri("out"), incremental=True)

    bucket.put("in/a.jsonl", b'{"id": 1}')
    take()
    bucket.put("in/b.jsonl", b'{"id": 2}')
    assert [take().rows_read for _ in "ab"] == [1, 0]
    bucket.put("in/b.jsonl", b'{"id": 3}')
    with pytest.raises(rp.SourceError, match=r"in/b\.jsonl changed"):
        take()
    monkeypatch.setattr("raypipe.io.storage.stores._FRESH_NANOSECONDS", 10**7)  # as on a later day
    with pytest.raises(rp.SourceError, match=r"in/b\.jsonl changed"):
        take()
    bucket.put("in/b.jsonl", b'{"id": 2}')
    assert (take().rows_read, take().rows_read, bucket.ids("out")) == (0, 0, [1, 2])


@pytest.mark.parametrize("options", [{"incremental": True}, {"mode": "overwrite_partitions"}])
def test_an_actor_is_killed(tmp_path, on_ray, options):
    def die_once(row):
        if row["id"] == 150 and not os.path.exists(tmp_path / "died"):
            (tmp_path / "died").touch()
            os._exit(1)
        return row | {"day": row["id"] // 100}

    for day in range(2):
        lines = "".join(f'{{"id": {day * 100 + i}}}\n' for i in range(100))
        saved(tmp_path / f"in/{day}.jsonl", lines)
        rows = rp.read_jsonl(tmp_path / "in").map(die_once)
        rows.write_parquet(tmp_path / "out", partition_by="day", block_rows=10, **options)
    assert (tmp_path / "died").exists()
    assert sorted(row["id"] for row in rp.read_parquet(tmp_path / "out").collect()) == [*range(200)]
