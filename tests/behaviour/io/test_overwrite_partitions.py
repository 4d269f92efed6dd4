"""`mode="overwrite_partitions"` replaces the partitions that get rows, and no others."""

import duckdb
import pytest

import raypipe as rp
from tests.support.jobs import failing
from tests.support.reading import in_process  # noqa: F401

MODE = "overwrite_partitions"


def rows(**days):
    return rp.from_items([{"id": i, "day": day} for day, some in days.items() for i in some])


def ids(folder, read=rp.read_parquet):
    return sorted(row["id"] for row in read(folder).collect())


@pytest.mark.parametrize("name", ["parquet", "jsonl", "csv"])
def test_other_partitions_stay(tmp_path, name, executor):
    for new in (rows(a=[1], ab=[2, 3]), rows(a=[4], c=[5]), rows(a=[6]), rows()):
        getattr(new, f"write_{name}")(tmp_path, MODE, partition_by="day", rows_per_file=1)
    assert ids(tmp_path, getattr(rp, f"read_{name}")) == [2, 3, 5, 6]
    assert sorted(duckdb.sql(f"select id from '{tmp_path}/*/*.{name}'").fetchall()) == [
        (i,) for i in (2, 3, 5, 6)
    ]


def test_a_partition_is_a_value_of_every_key(tmp_path):
    def write(first, *keys):
        new = [{"id": i, "a": a, "b": b} for i, (a, b) in enumerate(keys, first)]
        rp.from_items(new).write_parquet(tmp_path, MODE, partition_by=["a", "b"])

    write(0, ("x", "1"), ("x", "2"), ("x", None), ("x", ""))
    write(10, ("x", "1"), ("x", ""))
    assert ids(tmp_path) == [1, 2, 10, 11]


def test_a_wider_type_replaces_no_other_partition(tmp_path):
    for new in (rows(a=[1], b=[2]), rows(b=[2.5])):
        new.write_parquet(tmp_path, MODE, partition_by="day")
    assert ids(tmp_path) == [1, 2.5]


def test_what_would_lose_rows_is_refused(tmp_path):
    with pytest.raises(rp.GraphError, match="needs partition_by"):
        rows(a=[1]).write_parquet(tmp_path, MODE)
    rows(a=[1, 2]).write_parquet(tmp_path, partition_by="day")
    with pytest.raises(rp.OutputError, match="must be the same"):
        rows(a=[3]).write_parquet(tmp_path, MODE, partition_by="id")
    with pytest.raises(rp.OutputError, match="only copy"):
        again = rp.read_parquet(tmp_path).map(failing(1))
        again.write_parquet(tmp_path, MODE, partition_by="day", max_failures=1)
    (tmp_path / "day=a/theirs.txt").write_text("")
    with pytest.raises(rp.OutputError, match=r"theirs\.txt"):
        rows(a=[3]).write_parquet(tmp_path, MODE, partition_by="day")
    assert ids(tmp_path) == [1, 2]


def test_a_replay_gives_what_the_run_would_have_given(tmp_path):
    def write(new, fn=dict, mode=MODE, **options):
        return new.map(fn, name="f").write_parquet(
            tmp_path, mode, partition_by="day", max_failures=9, **options
        )

    write(rows(a=[1], b=[2], c=[3]))
    new = rows(a=[4, 5], b=[6, 7])
    report = write(new, failing(5, 6, 7))
    write(rows(b=[8]), mode="append")
    report = write(new, failing(7), replay=report.run_dir)
    assert ids(tmp_path) == [3, 4, 5, 6, 8]
    write(rows(b=[9]))
    with pytest.raises(rp.CheckpointError, match="day=b has been overwritten"):
        write(new, replay=report.run_dir)
    assert ids(tmp_path) == [3, 4, 5, 9]
