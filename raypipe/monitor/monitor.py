"""Everything that watches one run: its log, progress, metrics and final report."""

import os
import sys
from collections import Counter
from time import monotonic
from typing import TYPE_CHECKING, Any

from raypipe.core.failures import FailureGroup
from raypipe.io.files import Location
from raypipe.monitor.journal import Journal, as_ray_json
from raypipe.monitor.logs import clean, emit, is_terminal
from raypipe.monitor.page import report_page
from raypipe.monitor.progress import Pace, StageView
from raypipe.monitor.report import Report, Snapshot
from raypipe.monitor.units import duration

if TYPE_CHECKING:
    from raypipe.monitor.metrics import Metrics

QUIET_SECONDS = 0.5  # a run shorter than this pays for no progress at all
REDRAW_SECONDS = 0.2
UPDATE_SECONDS = 1.0
FIRST_LINE_SECONDS = 10.0
LONGEST_SILENCE_SECONDS = 60.0
MOST_LOGGED_GROUPS = 10


class Monitor:
    """The driver logs through it, hands it a snapshot when one is due, and finishes it once."""

    def __init__(self, report: Report, run_dir: Location, progress: bool | None) -> None:
        self._report = report
        self._run_dir = run_dir
        self._journal = Journal(report.run_id, run_dir)
        self._metrics: Metrics | None = None
        self._pace = Pace()
        self._live = progress is not False and _can_redraw()
        self._on_screen = False
        self._progress_level = "debug" if self._live or progress is False else "info"
        self._next_update = monotonic() + QUIET_SECONDS
        self._next_metrics = 0.0
        self._next_line = UPDATE_SECONDS if progress else FIRST_LINE_SECONDS
        self._announced: set[tuple[str, str]] = set()

    def log(self, event: str, level: str = "info", **fields: Any) -> None:
        """Log to the run's files and, unless the level is "debug", to the application."""
        fields = clean(fields)
        self._journal.add(event, level, fields)
        if level != "debug":
            emit(event, level, fields, run_id=self._report.run_id)

    def attach_ray(self) -> None:
        """Start the metrics, and the copy of the log that Ray's dashboard serves."""
        import ray

        from raypipe.monitor.metrics import Metrics

        # Ray has no public way to this node's logs folder. A Ray Client has no node at all.
        node = getattr(ray._private.worker, "_global_node", None)
        if node is None:
            return
        self._metrics = Metrics(self._report)
        name = f"raypipe-{ray.get_runtime_context().get_job_id()}.log"
        try:
            self._journal.copy_to(os.path.join(node.get_logs_dir_path(), name), as_ray_json)
        except OSError as error:
            self.log("no log in the Ray dashboard", "warning", reason=error)

    def due(self) -> bool:
        return monotonic() >= self._next_update

    def update(self, snapshot: Snapshot) -> None:
        began = monotonic()
        views = self._pace.measure(snapshot)
        self._announce_failures(snapshot)
        if snapshot.seconds >= self._next_line:
            self._next_line = snapshot.seconds + min(snapshot.seconds, LONGEST_SILENCE_SECONDS)
            self._log_progress(snapshot, views)
            self._journal.upload()
        if self._metrics and began >= self._next_metrics:
            self._next_metrics = began + UPDATE_SECONDS
            self._metrics.record(snapshot, running=True)
        if self._live:
            from raypipe.monitor.terminal import board, progress_table

            self._on_screen = True
            board.show(self, progress_table(self._report.name, snapshot, views))
        # However large the graph, watching it takes a small share of the driver's time.
        pause = REDRAW_SECONDS if self._live else UPDATE_SECONDS
        self._next_update = monotonic() + max(pause, min(5.0, 20 * (monotonic() - began)))

    def finish(self, snapshot: Snapshot | None) -> None:
        """Log the outcome and save the report, which the driver has filled in by now."""
        self._next_update = float("inf")
        if self._on_screen:
            from raypipe.monitor.terminal import board

            board.remove(self)
        try:
            if self._metrics:
                self._metrics.record(_final_snapshot(self._report, snapshot), running=False)
            self._log_failures()
            self._save_report()
            self._log_outcome()
        finally:
            self._journal.close()

    def _announce_failures(self, snapshot: Snapshot) -> None:
        """Tell the files of each kind of failure as it begins, long before the run's end."""
        groups = {(group.stage, group.error): group for group in snapshot.groups}
        for kind, count in snapshot.failures.items():
            group = groups.get(kind) or FailureGroup(*kind, count)
            if kind not in self._announced and len(self._announced) < MOST_LOGGED_GROUPS:
                self._announced.add(kind)
                self._journal.add("rows failing", "warning", clean(_group_fields(group)))

    def _log_progress(self, snapshot: Snapshot, views: list[StageView]) -> None:
        running = [view for view in views if view.stage.state == "running"]
        self.log(
            "progress",
            self._progress_level,
            seconds=round(snapshot.seconds),
            rows_read=snapshot.rows_read,
            rows_failed=snapshot.rows_failed,
            workers=snapshot.workers,
            stages=list(map(_stage_summary, running)),
        )

    def _log_failures(self) -> None:
        groups = self._report.failures
        for group in groups[:MOST_LOGGED_GROUPS]:
            self.log("rows failed", "warning", **_group_fields(group))
        if rest := groups[MOST_LOGGED_GROUPS:]:
            count = sum(group.count for group in rest)
            self.log("more rows failed", "warning", groups=len(rest), count=count)

    def _save_report(self) -> None:
        try:
            (self._run_dir / "report.html").write(report_page(self._report).encode())
            self._report.save(self._run_dir)
        except OSError as error:  # the outputs are committed, or a better error is on its way
            self.log("report not saved", "warning", run_dir=self._run_dir.shown, reason=error)

    def _log_outcome(self) -> None:
        report = self._report
        failed = report.status == "failed"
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
        self.log("run finished", "error" if failed else "info", **fields, run_dir=report.run_dir)


def _can_redraw() -> bool:
    return is_terminal(sys.stderr) and os.environ.get("TERM") not in ("dumb", "unknown")


def _group_fields(group: FailureGroup) -> dict[str, Any]:
    fields: dict[str, Any] = {"stage": group.stage, "error": group.error, "count": group.count}
    for example in group.examples[:1]:
        fields |= {"first": example.location, "reason": example.message}
    return fields | {"paths": group.paths, "nodes": group.nodes}


def _stage_summary(view: StageView) -> str:
    share, rate, left = view.stage.share, view.rows_per_second, view.seconds_left
    facts = [f"{view.rows:,} rows" if share is None else f"{int(share * 100)}%"]
    facts += [] if rate is None else [f"{rate:,.0f} rows/s"]
    facts += [] if left is None else [f"{duration(left)} left"]
    return f"{', '.join(facts)}: {view.stage.name}"


def _final_snapshot(report: Report, last: Snapshot | None) -> Snapshot:
    """The report's own counts, since a snapshot's may include work that was done twice."""
    failures: Counter[tuple[str, str]] = Counter()
    for group in report.failures:
        failures[group.stage, group.error] += group.rows
    return Snapshot(
        seconds=report.seconds,
        workers=report.workers,
        rows_read=report.rows_read,
        rows_failed=report.rows_failed,
        bytes_read=report.bytes_read,
        bytes_written=report.bytes_written,
        steps=report.stages,
        stages=last.stages if last else [],
        failures=failures,
    )
