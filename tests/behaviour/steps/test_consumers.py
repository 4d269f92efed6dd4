"""A run goes on while its consumer is busy, and can feed several that each have a queue."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import raypipe as rp
from raypipe.api import actions
from raypipe.data import shuffle_block
from raypipe.driver.loop import DriverLoop
from raypipe.driver.scheduling import scheduler
from raypipe.io.sink import Collect
from raypipe.plan.node import Dag, Node
from tests.support.processes import wait_until

ROWS = 200


def slowly_touching(folder):
    def touch(row):
        time.sleep(0.004)
        (folder / str(row["id"])).touch()
        return row

    folder.mkdir()
    return rp.range(ROWS).map(touch), lambda: len(list(folder.iterdir()))


def driver_threads():
    return [thread for thread in threading.enumerate() if thread.name == "raypipe-driver"]


def test_workers_go_on_while_the_consumer_is_busy(on_ray, tmp_path):
    dataset, touched = slowly_touching(tmp_path / "rows")
    rows = dataset.iter_rows(workers=1)
    assert next(rows) == {"id": 0}
    wait_until(lambda: touched() == ROWS, 30)
    assert [row["id"] for row in rows] == list(range(1, ROWS))


def test_a_failure_found_meanwhile_is_raised_in_the_consumer(on_ray, tmp_path):
    dataset, _ = slowly_touching(tmp_path / "rows")
    rows = dataset.map(lambda row: {"x": 1 / (row["id"] - 150)}).iter_rows(workers=1)
    next(rows)
    wait_until(lambda: not driver_threads(), 30)
    with pytest.raises(rp.RowError, match="ZeroDivisionError"):
        list(rows)


def test_a_consumer_that_leaves_ends_the_run(on_ray, tmp_path):
    rows = rp.range(10**6).map(lambda row: time.sleep(0.002) or row).iter_rows()
    next(rows)
    assert driver_threads()
    rows.close()
    assert rp.last_report().status == "stopped"
    wait_until(lambda: not driver_threads(), 5)


def test_in_process_functions_run_only_in_the_callers_thread():
    threads = set()
    dataset = rp.range(100).map(
        lambda r: threads.add(threading.get_ident()) or time.sleep(0.002) or r
    )
    for _ in dataset.iter_rows(executor="local"):
        assert not driver_threads()
    assert threads == {threading.get_ident()}


def ids(blocks):
    found = (sent.block for ref, _ in blocks for sent in shuffle_block.fetch(ref.handle))
    return [row["id"] for block in found for row in block.rows()]


@pytest.mark.parametrize("threads", [1, 3])
def test_each_consumer_has_a_queue_of_its_own(executor, monkeypatch, tmp_path, threads):
    """With one thread, the other consumers' queues are full for as long as the first is read."""
    received = []

    def results(loop, tick, fetch):
        with loop.running(tick), ThreadPoolExecutor(threads) as pool:
            queues = [loop.blocks_for(edge, fetch=False) for edge in loop.execution.consumers]
            received.extend(pool.map(ids, queues))
        yield from ()

    monkeypatch.setattr(DriverLoop, "results", results)
    monkeypatch.setattr(scheduler, "STREAM_BYTES", 1)
    dataset, _ = slowly_touching(tmp_path / "rows")
    parts = [dataset.filter(rp.col("id") % 3 == part) for part in range(3)]
    sinks = [Node(Collect(streams=True), (part._node,)) for part in parts]
    report = actions.run_to_end(Dag(sinks), {})
    assert sorted(received) == [list(range(part, ROWS, 3)) for part in range(3)]
    assert report.rows_read == ROWS


def test_in_process_a_queue_that_waits_for_another_goes_to_disk(monkeypatch, tmp_path):
    held = []

    def results(loop, tick, fetch):
        with loop.running(tick):
            first, second = loop.execution.consumers
            assert ids(loop.blocks_for(first, fetch=False)) == list(range(ROWS))
            held.extend(type(ref.handle) is list for ref in loop.execution.consumers[second].blocks)
            assert ids(loop.blocks_for(second, fetch=False)) == list(range(ROWS))
        yield from ()

    monkeypatch.setattr(DriverLoop, "results", results)
    monkeypatch.setattr(scheduler, "STREAM_BYTES", 1)
    dataset, _ = slowly_touching(tmp_path / "rows")
    sinks = [Node(Collect(streams=True), (dataset._node,)) for _ in range(2)]
    actions.run_to_end(Dag(sinks), {"executor": "local"})
    assert held[:2] == [True, False] and not any(held[2:])
