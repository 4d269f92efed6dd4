"""The events that say how a run stands: how far it is, what is slow, and what fails."""

from collections.abc import Iterator
from typing import Any

from raypipe.failures.records import FailureGroup
from raypipe.monitor.progress import StageView
from raypipe.monitor.report import Report
from raypipe.monitor.units import duration, percent

MOST_LIVE_GROUPS = 5
MOST_FINAL_GROUPS = 10

Event = tuple[str, str, dict[str, Any]]  # its name, level and fields


def while_running(report: Report, views: list[StageView]) -> Iterator[Event]:
    progress = report.progress
    assert progress is not None
    fields = {
        "seconds": round(report.seconds),
        "done": percent(progress.share),
        "left": progress.left,
        "rows_read": report.rows_read,
        "rows_failed": report.rows_failed,
        "workers": report.workers,
        "stages": [_stage_summary(view) for view in views if view.stage.state == "running"],
    }
    yield "progress", "info", fields
    yield from time_by_step(report)
    yield from _failures(report, "rows failing", MOST_LIVE_GROUPS)
    if worst := report.worst_files(MOST_LIVE_GROUPS):
        yield "worst files", "warning", {"files": [f"{path} ({n:,})" for path, n in worst]}
    if report.bad_files:
        paths = [bad.path for bad in report.bad_files]
        yield "files unreadable", "warning", {"count": len(paths), "paths": paths}


def time_by_step(report: Report) -> Iterator[Event]:
    if slowest := report.bottleneck:
        total = sum(step.seconds for step in report.stages)
        ranked = sorted(report.stages, key=lambda step: -step.seconds)
        shares = [f"{step.seconds / total:.0%} {step.name}" for step in ranked]
        yield "time by step", "info", {"steps": shares}
        if lines := [f"{line.share:.0%} {line}" for line in slowest.hot_lines[:3]]:
            yield "hottest lines", "info", {"step": slowest.name, "lines": lines}
        if outcomes := [f"{name}: {text}" for s in ranked for name, text in s.compiling.items()]:
            yield "machine code", "info", {"functions": outcomes}


def at_the_end(report: Report) -> Iterator[Event]:
    yield from _failures(report, "rows failed", MOST_FINAL_GROUPS)
    fields: dict[str, Any] = {
        "status": report.status,
        "seconds": report.seconds,
        "rows_read": report.rows_read,
        "rows_written": report.rows_written,
        "rows_failed": report.rows_failed,
    }
    if report.bad_files:
        fields["bad_files"] = len(report.bad_files)
    if report.error:
        fields["error"] = report.error.partition("\n")[0]
    level = "error" if report.status == "failed" else "info"
    yield "run finished", level, fields | {"run_dir": report.run_dir}


def _failures(report: Report, event: str, most: int) -> Iterator[Event]:
    for group in report.failures[:most]:
        yield event, "warning", _group_fields(group)
    if rest := report.failures[most:]:
        fields = {"groups": len(rest), "count": sum(group.count for group in rest)}
        yield f"more {event}", "warning", fields


def _group_fields(group: FailureGroup) -> dict[str, Any]:
    fields: dict[str, Any] = {"stage": group.stage, "error": group.error, "count": group.count}
    if group.rows > group.count:
        fields["rows"] = group.rows
    for example in group.examples[:1]:
        fields |= {"first": example.location, "reason": example.message}
        fields |= {"cause": example.cause} if example.cause else {}
    return fields | {"paths": group.paths, "nodes": group.nodes}


def _stage_summary(view: StageView) -> str:
    rate, left = view.rows_per_second, view.seconds_left
    facts = [percent(view.stage.share)]
    facts += [] if rate is None else [f"{rate:,.0f} rows/s"]
    facts += [] if left is None else [f"{duration(left)} left"]
    return f"{', '.join(facts)}: {view.stage.name}"
