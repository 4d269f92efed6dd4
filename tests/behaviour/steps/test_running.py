"""Pools, resources, backpressure, and reading no more than is needed."""

import gzip
import json
import os
import time
import tracemalloc

import pytest
from fsspec.implementations.local import LocalFileSystem

import raypipe as rp
from raypipe.driver.executors.ray import sizing
from raypipe.plan.stages import DEFAULT_POOL, Pool
from tests.support.processes import run_script, wait_until

COUNT = rp.Reducer(lambda key: 0, lambda n, row: n + 1)


class AddOne:
    def __call__(self, row):
        return {**row, "n": row.get("n", 0) + 1}


def three_classes_and_a_group_by(**resources):
    dataset = rp.range(100)
    for _ in range(3):
        dataset = dataset.map(AddOne, **resources)
    return dataset.group_by_reducer("n", COUNT).collect()


@pytest.mark.parametrize("resources", [{}, {"workers": 2}])
def test_three_class_steps_and_a_group_by_finish_on_two_cpus(on_ray, resources):
    assert three_classes_and_a_group_by(**resources) == [{"n": 3, "value": 100}]


def test_they_finish_on_one_cpu(tmp_path):
    script = """
        import raypipe as rp
        from raypipe.driver.executors.ray.connection import connect

        class AddOne:
            def __call__(self, row):
                return {"n": row.get("n", 0) + 1}

        connect("one", False, lambda *a, **k: None, num_cpus=1)
        dataset = rp.range(100).map(AddOne).map(AddOne, workers=1).map(AddOne)
        print(dataset.group_by_reducer("n", rp.Reducer(lambda k: 0, lambda n, r: n + 1)).collect())
    """
    assert run_script(script, tmp_path).stdout.strip() == "[{'n': 3, 'value': 100}]"


@pytest.mark.parametrize("asked", [{"gpus": 2}, {"cpus": 64}, {"memory": 10**15}])
def test_resources_that_no_node_has_are_an_error(on_ray, asked):
    with pytest.raises(rp.ResourceError, match=r"map \[AddOne\] needs .* no node has"):
        rp.range(3).map(AddOne, **asked).collect()


def test_steps_share_a_gpu_by_fractions(on_ray):
    def device(row):
        return {**row, "gpu": os.environ["CUDA_VISIBLE_DEVICES"]}

    with pytest.raises(rp.ResourceError, match=r"gpus=0\.5"):
        rp.range(3).map(device, gpus=1).map(AddOne, gpus=1).collect()
    rows = rp.range(2).map(device, gpus=0.5).map(AddOne, gpus=0.5).collect()
    assert rows == [{"id": 0, "gpu": "0", "n": 1}, {"id": 1, "gpu": "0", "n": 1}]


def test_a_cpu_stage_streams_into_a_gpu_stage(on_ray, tmp_path):
    def prepare(row):
        time.sleep(0.01)
        if row["id"] % 50 == 49:  # the end of each worker's share waits for the GPU to have begun
            wait_until((tmp_path / "began").exists, 20)
        return row

    def infer(batch):
        (tmp_path / "began").touch()
        return batch

    dataset = rp.range(100).map(prepare).map_batches(infer, gpus=1, batch_size=8)
    assert dataset.collect() == [{"id": i} for i in range(100)]


def test_pools_leave_each_other_room():
    nodes = [{"CPU": 4, "GPU": 1}, {"CPU": 4}]
    gpu, fixed = Pool("gpu", 0, 0.3), Pool("fixed", 2, workers=2)
    assert sizing.sizes([DEFAULT_POOL, gpu, fixed], nodes, None) == {
        DEFAULT_POOL: 4,
        gpu: 3,
        fixed: 2,
    }
    assert sizing.sizes([DEFAULT_POOL], nodes, 3) == {DEFAULT_POOL: 3}


def write_lines(path, count, opener=open):
    with opener(path, "wt") as file:
        file.writelines(json.dumps({"id": i}) + "\n" for i in range(count))


@pytest.mark.parametrize(("name", "opener"), [("a.jsonl", open), ("a.jsonl.gz", gzip.open)])
def test_one_small_or_compressed_file_is_shared_among_workers(on_ray, tmp_path, name, opener):
    def slow(row):
        time.sleep(0.01)
        return {"id": 1 // (row["id"] != 280) * row["id"], "pid": os.getpid()}

    write_lines(tmp_path / name, 300, opener)
    rows = rp.read_jsonl(tmp_path / name).map(slow).collect(max_failures=1)
    assert [row["id"] for row in rows] == [i for i in range(300) if i != 280]
    assert len({row["pid"] for row in rows}) == 2
    assert rp.last_report().failures[0].examples[0].line == 281


class Counting(LocalFileSystem):
    """Leaves a mark for each file that is opened, in whichever process."""

    cachable = False

    def __init__(self, marks):
        super().__init__()
        self.marks = marks

    def _open(self, path, *arguments, **options):
        with open(self.marks, "a") as marks:
            print(path, file=marks)
        return super()._open(path, *arguments, **options)


class Slow(Counting):
    def _open(self, *arguments, **options):
        time.sleep(0.02)
        return super()._open(*arguments, **options)


def test_a_limit_opens_few_files(executor, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(200):
        write_lines(tmp_path / "in" / f"{number:03}.jsonl", 10)
    source = rp.read_jsonl(tmp_path / "in", filesystem=Counting(str(tmp_path / "marks")))
    assert source.map(AddOne).limit(3).collect() == [{"id": i, "n": 1} for i in range(3)]
    assert len((tmp_path / "marks").read_text().split()) <= 4


def test_the_first_row_comes_before_most_parquet_files_are_opened(executor, tmp_path):
    rp.range(1).write_parquet(tmp_path / "one", executor="local")
    (part,) = (tmp_path / "one").glob("*.parquet")
    (tmp_path / "in").mkdir()
    for number in range(2000):
        os.link(part, tmp_path / "in" / f"{number}.parquet")
    rows = rp.read_parquet(tmp_path / "in", filesystem=Slow(str(tmp_path / "marks"))).iter_rows()
    assert next(rows) == {"id": 0}
    assert len((tmp_path / "marks").read_text().split()) < 1000
    rows.close()


def test_a_slow_consumer_holds_the_reader_back(executor, tmp_path):
    def inflate(row):
        (tmp_path / str(row["id"])).touch()
        return {"id": row["id"], "data": bytes(1 << 20)}

    rows = rp.range(2000).map(inflate).iter_rows()
    assert [next(rows)["id"] for _ in range(40)] == list(range(40))
    assert len(os.listdir(tmp_path)) < 600
    rows.close()


def test_a_large_generator_streams():
    def explode(row):
        return ({"i": i, "data": bytearray(1 << 20)} for i in range(400))

    tracemalloc.start()
    try:
        numbers = [row["i"] for row in rp.range(1).flat_map(explode).iter_rows(executor="local")]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert numbers == list(range(400))
    assert peak < 150 << 20


def test_an_action_inside_an_iteration_shares_the_workers(on_ray):
    counts = [rp.range(row["id"]).count() for row in rp.range(3).map(AddOne).iter_rows()]
    assert counts == [0, 1, 2]


@pytest.mark.slow
def test_a_slow_call_is_logged_with_its_step_and_row(executor, tmp_path):
    def dawdle(row):
        time.sleep(3.5 * (row["id"] == 70))
        return row

    rp.range(100).map(dawdle).collect(slow_call_seconds=2.2, run_dir=tmp_path)
    events = map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines())
    (slow,) = (event for event in events if event["event"] == "slow call")
    assert (slow["step"], slow["at"]) == ("map [dawdle]", "row 71")
