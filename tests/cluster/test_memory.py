"""Workers that are killed for their node's memory. A row is blamed only if it dies alone."""

import os
import signal
import time
from collections import Counter

import psutil
import pytest

import raypipe as rp
from raypipe.driver.executors.ray.memory_pressure import MemoryPressure
from raypipe.plan.stages import Pool
from tests.support.processes import run_script

GB = 1 << 30


@pytest.mark.alone
@pytest.mark.skipif(psutil.virtual_memory().available < 10 * GB, reason="It needs 10 GB free.")
def test_rays_memory_monitor_costs_only_the_row_that_is_too_large_by_itself(tmp_path):
    script = """
        import time
        import numpy as np
        import raypipe as rp
        from raypipe.driver.executors.ray.connection import connect

        def hold(row):
            held = [np.ones(1 << 27) for _ in range(row["gb"])]
            time.sleep(1)
            return {"id": row["id"], "gb": len(held)}

        connect("memory", False, lambda *_, **__: None, num_cpus=2)
        rows = [{"id": i, "gb": 5 if i == 5 else 2} for i in range(6)]
        rows = rp.from_items(rows).repartition(6).map(hold).collect(max_failures=6)
        [group] = rp.last_report().failures
        print([row["id"] for row in rows], group.count, group.error, group.examples[0].message)
    """
    memory = psutil.virtual_memory()
    # Ray itself takes about 0.6 GB. That leaves room for one row of 2 GB, and not for two.
    threshold = (memory.total - memory.available + 3.6 * GB) / memory.total
    monitor = {"RAY_memory_usage_threshold": str(threshold), "RAY_memory_monitor_refresh_ms": "100"}
    result = run_script(script, tmp_path, env=monitor, timeout=170)

    assert result.stdout.startswith("[0, 1, 2, 3, 4] 1 WorkerCrash"), result.stderr
    assert "ran out of memory" in result.stdout
    assert "will run fewer workers" in result.stderr


@pytest.mark.parametrize("second_pool", [False, True])
def test_the_kernels_kills_are_told_from_crashes(on_ray, tmp_path, monkeypatch, second_pool):
    """A file stands in for Linux's counts, and calls that overlap for a lack of memory."""
    from raypipe.driver.executors.ray import pool as actor_cache

    counts = tmp_path / "vmstat"
    counts.write_text("oom_kill 0\n")
    monkeypatch.setattr("raypipe.driver.executors.ray.memory_pressure.KERNEL_COUNTS", str(counts))
    actor_cache.end_idle()

    def hungry(row):
        mark = tmp_path / f"busy-{os.getpid()}"
        mark.touch()
        time.sleep(0.1)
        is_crowded = len(list(tmp_path.glob("busy-*"))) > 1
        mark.unlink()
        if is_crowded:
            counts.write_text(f"oom_kill {time.time_ns()}\n")
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    rows = rp.range(40).repartition(20).map(hungry)
    rows = rows.map(hungry, workers=1) if second_pool else rows
    assert rows.collect() == [{"id": i} for i in range(40)]
    assert counts.read_text() != "oom_kill 0\n"


def test_one_shortage_that_kills_many_workers_is_one_cut():
    memory, pool = MemoryPressure(), Pool()
    memory.workers["node"] = Counter({pool: 9})
    before = memory.company("node")
    for _ in range(9):
        assert memory.relieve("node", before)
        memory.workers["node"] -= Counter([pool])
    assert (memory.room("node", pool), memory.room("other", pool)) == (6, 1)
