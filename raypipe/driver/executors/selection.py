"""Choosing an executor, and starting it."""

import os
from collections.abc import Mapping
from typing import Any

from raypipe.driver.executors.auto import AutoExecutor
from raypipe.driver.executors.base import Executor
from raypipe.driver.executors.local import LocalExecutor
from raypipe.driver.executors.ray import connection
from raypipe.driver.settings import Settings
from raypipe.io.source import Read
from raypipe.monitor.monitor import Monitor
from raypipe.monitor.report import Report
from raypipe.plan.node import Dag
from raypipe.plan.stages import Pool

MOST_LOCAL_BYTES = 64_000_000
MOST_LOCAL_FILES = 100
MOST_LOCAL_ROWS = 100_000


# The connection that a run made in moving to Ray. That it did must not change how later runs begin.
_made_by_a_move: object = None


def _was_connected_by_a_move() -> bool:
    return connection.identity() == _made_by_a_move


def choose(settings: Settings, dag: Dag, snapshots: Mapping[str, Any]) -> tuple[str, str]:
    """The executor's name, and why."""
    if settings.executor != "auto":
        return settings.executor, "it was asked for"
    reads = {node.name: node.op for node in dag.nodes if isinstance(node.op, Read)}
    sizes = [size for name, read in reads.items() for size in read.sizes(snapshots[name])]
    rows = sum(read.rows_in_memory() for read in reads.values())
    asking = [n.name for n in dag.nodes if n.options.asks_for_resources or n.options.timeout]
    reasons = {
        "Ray is connected": connection.is_connected() and not _was_connected_by_a_move(),
        "RAY_ADDRESS is set": os.getenv("RAY_ADDRESS"),
        "the dashboard was asked for": settings.dashboard,
        f"{''.join(asking[:1])} asks for resources or a timeout": asking,
        f"the input is {sum(sizes) / 1e6:,.0f} MB": sum(sizes) > MOST_LOCAL_BYTES,
        f"the input is {len(sizes):,} files": len(sizes) > MOST_LOCAL_FILES,
        f"the input is {rows:,} rows": rows > MOST_LOCAL_ROWS,
    }
    reason = next((reason for reason, holds in reasons.items() if holds), None)
    return ("ray", reason) if reason else ("local", "the input is small")


def start(report: Report, pools: list[Pool], settings: Settings, monitor: Monitor) -> Executor:
    def start_ray() -> Executor:
        global _made_by_a_move
        connection.connect(report.name, settings.dashboard, monitor.log)
        is_move = report.executor == "local"
        _made_by_a_move = connection.identity() if is_move else None
        monitor.attach_ray()
        from raypipe.driver.executors.ray.executor import RayExecutor

        return RayExecutor(report.run_id, pools, settings.workers, monitor.log, is_move)

    if not pools or settings.executor == "local":
        return LocalExecutor(pools)
    if report.executor == "local":
        return AutoExecutor(report, settings.workers, start_ray, monitor.log)
    return start_ray()
