"""Running only the failed rows again."""

import json

import pytest

import raypipe as rp


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    for name, ids in (("a", range(60)), ("b", range(60, 100))):
        lines = "".join(json.dumps({"id": i}) + "\n" for i in ids)
        (tmp_path / "in" / f"{name}.jsonl").write_text(lines)
    with rp.options(split_bytes=100, max_failures=1.0):
        yield rp.read_jsonl(tmp_path / "in")


def failing_on(*ids):
    return lambda row: {"id": row["id"] // (row["id"] not in ids)}


def ids(folder):
    return sorted(row["id"] for row in rp.read_parquet(folder).collect())


def test_only_failed_rows_run_again_and_twice_doubles_nothing(executor, source, tmp_path):
    out = tmp_path / "out"
    first = source.map(failing_on(5, 55, 70)).write_parquet(out)
    second = source.map(failing_on(55)).write_parquet(out, "overwrite", replay=first.run_dir)
    assert (second.rows_read, second.rows_written, second.rows_failed) == (3, 2, 1)
    assert source.write_parquet(out, replay=first.run_dir).rows_written == 0
    assert source.write_parquet(out, replay=second.run_dir).rows_written == 1
    assert ids(out) == list(range(100))


def test_rows_go_only_to_the_sinks_that_they_missed(executor, source, tmp_path):
    def job(shared, left, right, **options):
        rows = source.map(failing_on(*shared))
        return rp.run(
            rows.map(failing_on(*left)).write_parquet(tmp_path / "left", lazy=True),
            rows.map(failing_on(*right)).write_parquet(tmp_path / "right", lazy=True),
            source.distinct("id").write_parquet(tmp_path / "whole", lazy=True),
            **options,
        )

    job([], [], [], replay=job([1], [2], [3, 4]).run_dir)
    assert [ids(tmp_path / name) for name in ("left", "right", "whole")] == [list(range(100))] * 3


def test_a_second_replay_adds_nothing_to_an_output_that_was_whole(source, tmp_path):
    def job(shared, left, **options):
        rows = source.map(failing_on(*shared))
        return rp.run(
            rows.map(failing_on(*left)).write_parquet(tmp_path / "left", lazy=True),
            rows.write_parquet(tmp_path / "right", lazy=True),
            executor="local",
            **options,
        )

    again = job([2], [], replay=job([], [2]).run_dir)
    job([], [], replay=again.run_dir)
    assert ids(tmp_path / "left") == ids(tmp_path / "right") == list(range(100))


def test_two_reports_of_one_checkpointed_job_are_replayed_once(source, tmp_path):
    with rp.options(executor="local"):
        failing, out = source.map(failing_on(5)), tmp_path / "out"
        for report in [failing.write_parquet(out, checkpoint=tmp_path / "c") for _ in range(2)]:
            source.write_parquet(out, replay=report.run_dir)
        assert ids(out) == list(range(100))


def test_a_join_and_a_captured_dataset_are_read_whole(executor, source, tmp_path):
    def job(bad, **options):
        known = rp.capture(lambda row, rows: len(rows) == 100, rows=source)
        joined = source.map(failing_on(*bad)).filter(known).join(source, on="id")
        return joined.write_parquet(tmp_path / "out", **options)

    assert job([], replay=job([7]).run_dir).rows_written == 1
    assert ids(tmp_path / "out") == list(range(100))


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (lambda ds, fn: ds.map(fn).group_by("id").aggregate(n=rp.count()), "feed aggregate"),
        (lambda ds, fn: ds.map(fn).limit(50), "feed limit"),
        (lambda ds, fn: ds.flat_map(lambda row: [row, row]).map(fn), "after flat_map"),
        (lambda ds, fn: ds.map(fn).union(ds), "more than one way"),
    ],
)
def test_a_replay_that_would_not_be_exact_is_refused(source, tmp_path, job, reason):
    with rp.options(executor="local"):
        first = job(source, failing_on(5)).write_parquet(tmp_path / "out")
        before = ids(tmp_path / "out")
        with pytest.raises(rp.CheckpointError, match=reason):
            job(source, failing_on()).write_parquet(tmp_path / "out", replay=first.run_dir)
        assert ids(tmp_path / "out") == before


def test_changed_inputs_and_replaced_outputs_are_refused(source, tmp_path):
    with rp.options(executor="local"):
        first = source.map(failing_on(5)).write_parquet(tmp_path / "out")
        source.write_parquet(tmp_path / "out", mode="overwrite")
        with pytest.raises(rp.CheckpointError, match="no longer holds"):
            source.write_parquet(tmp_path / "out", replay=first.run_dir)
        (tmp_path / "in" / "a.jsonl").write_text("{}\n")
        with pytest.raises(rp.CheckpointError, match=r"a\.jsonl changed"):
            source.write_parquet(tmp_path / "out", replay=first.run_dir)


def test_csv_and_parquet_rows_are_found_again(executor, tmp_path):
    (tmp_path / "a.csv").write_text("id,t\n" + "".join(f'{i},"two\nlines"\n' for i in range(50)))
    rp.range(50).write_parquet(tmp_path / "p", rows_per_file=20)
    sources = [rp.read_csv(tmp_path / "a.csv"), rp.read_parquet(tmp_path / "p"), rp.range(50)]
    for index, dataset in enumerate(sources):
        out = tmp_path / f"out{index}"
        with rp.options(split_bytes=128, max_failures=3):
            first = dataset.map(failing_on(0, 23, 49)).write_parquet(out)
            dataset.select("id").write_parquet(out, replay=first.run_dir)
        assert ids(out) == list(range(50))
