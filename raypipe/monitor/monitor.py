"""Everything that watches one run: its log, progress, metrics and the record in its folder."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from time import monotonic
from typing import TYPE_CHECKING, Any

from raypipe.errors import OutputError
from raypipe.failures.records import FAILURES_FILE, FailureGroup
from raypipe.io.storage.files import Location
from raypipe.monitor import status
from raypipe.monitor.growing_file import GrowingFile
from raypipe.monitor.journal import Journal
from raypipe.monitor.logs import clean, emit, is_terminal
from raypipe.monitor.page import report_page
from raypipe.monitor.progress import Pace, StageView, overall
from raypipe.monitor.report import PAGE_FILE, Report, Snapshot

if TYPE_CHECKING:
    from raypipe.monitor.metrics import Metrics

QUIET_SECONDS = 0.5  # a run shorter than this pays for no progress at all
REDRAW_SECONDS = 0.2
UPDATE_SECONDS = 1.0
SAVE_SECONDS, REMOTE_SAVE_SECONDS = 1.5, 5.0
STATUS_SECONDS = 5.0
FIRST_STATUS_SECONDS = 2.0
FIRST_LINE_SECONDS = 10.0
LONGEST_SILENCE_SECONDS = 60.0
_STALLED_SECONDS = 3.0

# Gives the JSON of new failures to its argument, and returns the groups of all so far.
FailureNews = Callable[[Callable[[Any], None]], list[FailureGroup]]


class Monitor:
    """The driver logs through it, hands it a snapshot when one is due, and finishes it once.

    A thread saves the record, and repeats the last status while the driver is held up: by
    constructors, by one long call in-process, or by a caller that is slow to take rows.
    """

    def __init__(
        self,
        report: Report,
        run_dir: Location,
        progress: bool | None,
        quiet: bool = False,
        siblings: Sequence[Report] = (),
    ) -> None:
        self._report, self._run_dir, self._quiet, self._siblings = report, run_dir, quiet, siblings
        try:
            if run_dir.is_local:
                os.makedirs(run_dir.path, exist_ok=True)
            self._journal = Journal(report.run_id, run_dir)
            self._failures: GrowingFile | None = GrowingFile(run_dir / FAILURES_FILE)
        except OSError as error:
            raise OutputError(f"The run_dir {run_dir.shown} cannot be written: {error}") from None
        self._metrics: Metrics | None = None
        self._pace = Pace()
        wanted = not quiet if progress is None else progress
        self._live = wanted and _can_redraw()
        self._prints_status = wanted and not self._live
        # The output of a submitted job is what the dashboard shows as its log.
        is_submitted = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
        self._prints_every_status = self._prints_status and is_submitted
        self._on_screen = False
        self._updated = monotonic()
        self._next_update = self._updated + QUIET_SECONDS
        self._next_metrics = 0.0
        self._next_failures = UPDATE_SECONDS
        self._next_status = FIRST_STATUS_SECONDS
        self._next_line = UPDATE_SECONDS if progress else FIRST_LINE_SECONDS
        self._groups: list[FailureGroup] = []
        self._latest = Snapshot(0.0, 0, 0, 0, 0, 0, [], [], {}), list[StageView]()
        self._lock = threading.RLock()  # held while the record is saved
        self._warned: set[str] = set()
        self._ended = threading.Event()
        self._keeper = threading.Thread(target=self._keep_current, daemon=True)
        self._keeper.start()
        atexit.register(self._stop_keeper)  # an iterator that is never finished ends after this

    def log(self, event: str, level: str = "info", **fields: Any) -> None:
        """Log to the run's files and, unless the level is "debug", to the application."""
        self._log(event, level, fields, level != "debug" and not (self._quiet and level == "info"))

    def _log(self, event: str, level: str, fields: dict[str, Any], aloud: bool) -> None:
        fields = clean(fields)
        self._journal.add(event, level, fields)
        if aloud:
            emit(event, level, fields, run_id=self._report.run_id)

    def attach_ray(self) -> None:
        """Start the metrics, and the copy of the log that Ray's dashboard serves."""
        import ray

        from raypipe.monitor.metrics import Metrics
        from raypipe.support import ray_private

        self._metrics = Metrics(self._report)
        name = f"raypipe-{ray.get_runtime_context().get_job_id()}.log"
        try:
            self._journal.copy_to_ray(os.path.join(ray_private.logs_folder(), name))
        except OSError as error:
            self.log("no log in the Ray dashboard", "warning", reason=error)

    def due(self) -> bool:
        return monotonic() >= self._next_update

    def update(self, snapshot: Snapshot, failures: FailureNews | None = None) -> None:
        began = self._updated = monotonic()
        views = self._pace.measure(snapshot)
        if failures and self._failures and snapshot.seconds >= self._next_failures:
            self._next_failures = snapshot.seconds + UPDATE_SECONDS / 2
            with self._saving("failures"):
                self._groups = failures(self._failures.append)
        self._latest = snapshot, views
        self._log_status(snapshot, views, is_fresh=True)
        if self._metrics and began >= self._next_metrics:
            self._next_metrics = began + UPDATE_SECONDS
            self._metrics.record(snapshot, running=True)
        if self._live:
            from raypipe.monitor.terminal import board, progress_table

            self._on_screen = True
            board.show(self, progress_table(self._report.name, snapshot, views))
        # However large the graph, watching it takes a small share of the driver's time.
        pause = REDRAW_SECONDS if self._live else UPDATE_SECONDS
        self._next_update = monotonic() + max(pause, min(3.0, 20 * (monotonic() - began)))

    def forget_failures(self) -> None:
        """The run is starting over."""
        with self._lock, self._saving("failures"):
            self._close_failures()
            self._failures, self._groups = GrowingFile(self._run_dir / FAILURES_FILE), []

    def write_failures(self, chunks: Iterable[Any]) -> None:
        """Replace the failures so far with the final ones, so that no reader sees a part."""
        with self._lock:
            self._close_failures()
        target = self._run_dir / FAILURES_FILE
        draft = self._run_dir / f".{FAILURES_FILE}.tmp" if target.is_local else target
        with draft.create() as stream:
            for chunk in chunks:
                stream.write(chunk)
        if draft is not target:
            os.replace(draft.path, target.path)

    def _close_failures(self) -> None:
        if self._failures:
            self._failures.close()
            self._failures = None

    def _so_far(self, snapshot: Snapshot, views: list[StageView]) -> Report:
        report = replace(self._report, failures=self._groups, progress=overall(snapshot, views))
        report.status = "running"  # until `finish`, which has the last counts
        snapshot.count_into(report)
        return report

    def _log_status(self, snapshot: Snapshot, views: list[StageView], is_fresh: bool) -> None:
        seconds = snapshot.seconds
        aloud = self._prints_status and is_fresh and seconds >= self._next_line
        if aloud:
            self._next_line = seconds + min(seconds, LONGEST_SILENCE_SECONDS)
        if aloud or seconds >= self._next_status:
            self._next_status = seconds + STATUS_SECONDS
            for event in status.while_running(self._so_far(snapshot, views), views):
                self._log(*event, aloud or self._prints_every_status)

    def _keep_current(self) -> None:
        pause, next_save = UPDATE_SECONDS, 0.0
        while not self._ended.wait(pause):
            began, pause = monotonic(), UPDATE_SECONDS / 2
            if began - self._updated > _STALLED_SECONDS:
                self._log_status(*self._now(), is_fresh=False)
            if began >= next_save:
                self.save_so_far()
                usual = SAVE_SECONDS if self._run_dir.is_local else REMOTE_SAVE_SECONDS
                next_save = began + max(usual, min(30.0, 10 * (monotonic() - began)))

    def _now(self) -> tuple[Snapshot, list[StageView]]:
        snapshot, views = self._latest
        return replace(snapshot, seconds=snapshot.seconds + monotonic() - self._updated), views

    def save_so_far(self) -> None:
        with self._lock:
            with self._saving("failures"):
                if self._failures:
                    self._failures.upload()
            self._save(self._so_far(*self._now()))
            with self._saving("log"):
                self._journal.upload()

    def _save(self, report: Report) -> None:
        with self._saving("report"):
            report.save(self._run_dir)
            (self._run_dir / PAGE_FILE).write(report_page(report, self._siblings).encode())

    @contextlib.contextmanager
    def _saving(self, what: str) -> Iterator[None]:
        """The run matters more than its record, and may have committed its outputs by now."""
        try:
            yield
        except OSError as error:
            if what not in self._warned:
                self._warned.add(what)
                self.log(f"{what} not saved", "warning", run_dir=self._run_dir.shown, reason=error)

    def _stop_keeper(self) -> None:
        self._ended.set()
        if self._keeper is not threading.current_thread():
            self._keeper.join()

    def finish(self, snapshot: Snapshot | None) -> None:
        """Log the outcome and save the report, which the driver has filled in by now."""
        self._next_update, report = float("inf"), self._report
        self._stop_keeper()
        atexit.unregister(self._stop_keeper)
        if self._on_screen:
            from raypipe.monitor.terminal import board

            board.remove(self)
        self._warned.clear()
        try:
            if self._metrics:
                self._metrics.record(snapshot or self._latest[0], running=False)
            self._save(report)
            for event in status.time_by_step(report) if report.seconds > STATUS_SECONDS else ():
                self._log(*event, self._prints_every_status)
            for name, level, fields in status.at_the_end(report):
                self.log(name, level, **fields)
            with self._saving("log"):
                self._journal.upload()
        finally:
            self._close_failures()
            self._journal.close()


def _can_redraw() -> bool:
    return is_terminal(sys.stderr) and os.environ.get("TERM") not in ("dumb", "unknown")
