"""Choosing an executor, and starting it."""

import os
from collections.abc import Mapping, Sequence

from raypipe.driver import connection
from raypipe.driver.executor import Executor, LocalExecutor
from raypipe.driver.settings import Settings
from raypipe.io.files import File
from raypipe.io.source import Source
from raypipe.monitor.monitor import Monitor
from raypipe.monitor.report import Report
from raypipe.plan.node import Dag
from raypipe.plan.stages import Pool

MOST_LOCAL_BYTES = 64_000_000
MOST_LOCAL_FILES = 100
MOST_LOCAL_ROWS = 100_000


def choose(settings: Settings, dag: Dag, files: Mapping[str, Sequence[File]]) -> tuple[str, str]:
    """The executor's name, and why."""
    if settings.executor != "auto":
        return settings.executor, "it was asked for"
    sizes = [file.size for some in files.values() for file in some]
    rows = sum(node.op.rows_in_memory() for node in dag.nodes if isinstance(node.op, Source))
    asking = [n.name for n in dag.nodes if n.options.asks_for_resources or n.options.timeout]
    reasons = {
        "Ray is connected": connection.is_connected(),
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
    if report.executor == "local" or not pools:
        return LocalExecutor(pools)
    connection.connect(report.name, settings.dashboard, monitor.log)
    monitor.attach_ray()
    from raypipe.driver.ray_executor import RayExecutor

    return RayExecutor(report.run_id, pools, settings.workers, monitor.log)
