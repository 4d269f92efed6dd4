"""What a run did: the report at its end, and snapshots while it runs."""

import importlib
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from raypipe.errors import SourceError
from raypipe.failures.records import FailureGroup, printable
from raypipe.io.files import Location
from raypipe.monitor.units import counted, duration, percent

VERSION = 2  # version 1 had fewer fields, which take their defaults
REPORT_FILE, PAGE_FILE = "report.json", "report.html"
_SILENT_SECONDS = 60


@dataclass
class HotLine:
    file: str
    line: int
    function: str
    source: str
    share: float  # of its step's time

    def __str__(self) -> str:
        return f"{self.file}:{self.line} in {self.function}: {self.source}".rstrip(": ")


@dataclass
class StepStats:
    """One step's counts. `seconds` is busy time, summed over the workers."""

    name: str
    kind: str
    inputs: list[str]  # the names of the steps that feed it
    pool: str
    rows_in: int = 0
    rows_out: int = 0
    rows_failed: int = 0
    seconds: float = 0.0
    rows_dropped: int = 0  # left out without failing
    rows_in_right: int | None = None  # of a join: the part of `rows_in` from its right side
    setup_seconds: float = 0.0  # the part of `seconds` that went on constructors
    hot_lines: list[HotLine] = field(default_factory=list)  # the hottest first

    @property
    def rows_in_text(self) -> str:
        if self.rows_in_right is None:
            return f"{self.rows_in:,}"
        return f"{self.rows_in - self.rows_in_right:,} left + {self.rows_in_right:,} right"


@dataclass
class StageProgress:
    """A stage is a run of steps that one task carries out together."""

    name: str
    steps: list[str]
    state: str  # "waiting", "running" or "done"
    share: float  # how much of its work it has done
    queued_bytes: int  # waiting for it, from other stages


@dataclass
class Progress:
    """How far a run is. Both figures are estimates."""

    share: float
    seconds_left: float | None  # for the stages that have begun
    stages: list[StageProgress]

    @property
    def left(self) -> str | None:
        if self.seconds_left is None:
            return None
        waiting = sum(stage.state == "waiting" for stage in self.stages)
        then = f", then {counted(waiting, 'more stage')}" if waiting else ""
        return duration(max(1.0, self.seconds_left)) + then

    def __str__(self) -> str:
        return f"{percent(self.share)} done" + (f"; time left: {self.left}" if self.left else "")


@dataclass
class BadFile:
    path: str
    error: str
    message: str


@dataclass(repr=False)
class Report:
    """The outcome of one action."""

    run_id: str
    run_dir: str
    name: str  # of the job: its script or pipeline file
    executor: str
    status: str  # "running", and then "succeeded", "failed" or "stopped"
    started: float  # seconds since 1970
    seconds: float = 0.0
    workers: int = 0
    rows_read: int = 0
    rows_written: int = 0
    rows_failed: int = 0
    bytes_read: int = 0
    bytes_written: int = 0
    bad_files: list[BadFile] = field(default_factory=list)
    stages: list[StepStats] = field(default_factory=list)  # in the graph's order
    failures: list[FailureGroup] = field(default_factory=list)  # the largest first
    outputs: dict[str, int] = field(default_factory=dict)  # rows written, by folder
    error: str | None = None
    version: int = VERSION
    progress: Progress | None = None  # unless it succeeded
    process: str = ""  # the same for the actions of one Python process

    @property
    def bottleneck(self) -> StepStats | None:
        """The step that kept the workers busy for longest."""
        busy = (step for step in self.stages if step.seconds > 0)
        return max(busy, key=lambda step: step.seconds, default=None)

    @property
    def headline(self) -> str:
        outcome = "running for" if self.status == "running" else f"{self.status} in"
        return printable(
            f"{self.name} {outcome} {duration(self.seconds)}: "
            f"{counted(self.rows_read, 'row')} read, {self.rows_written:,} written, "
            f"{self.rows_failed:,} failed"
        )

    @property
    def silent_seconds(self) -> float | None:
        """How long a run that never said that it had ended has been silent, if that is too long."""
        silence = time.time() - self.started - self.seconds
        return silence if self.status == "running" and silence > _SILENT_SECONDS else None

    def worst_files(self, most: int) -> list[tuple[str, int]]:
        """The files with the most failures, each with how many."""
        counts: Counter[str] = Counter()
        for group in self.failures:
            counts.update(group.path_counts)
        return counts.most_common(most)

    def repeats(self, other: "Report") -> bool:
        return [step.name for step in self.stages] == [step.name for step in other.stages]

    def failed_rows(self, step: str | None = None) -> Any:
        """A Dataset of the whole source rows that failed. See `rp.failed_rows`."""
        # By name, since datasets are built on reports and cannot be imported from here.
        return importlib.import_module("raypipe").failed_rows(self, step)

    def show(self) -> None:
        """Print the results, and the failure groups with their files and lines."""
        print(self)

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"

    def __str__(self) -> str:
        from raypipe.monitor.display import report_text

        return report_text(self)

    def _repr_html_(self) -> str:
        from raypipe.monitor.page import report_fragment

        return report_fragment(self)

    def save(self, run_dir: Location) -> None:
        try:
            encoded = msgspec.json.encode(self, enc_hook=_plain)
        except UnicodeEncodeError:  # a file name or a message may hold a lone surrogate
            import json

            encoded = json.dumps(asdict(self), default=_plain, ensure_ascii=False).encode(
                errors="replace"
            )
        (run_dir / REPORT_FILE).write(msgspec.json.format(encoded))

    @classmethod
    def load(cls, run_dir: Location) -> "Report":
        if not (run_dir / REPORT_FILE).exists():
            raise SourceError(f"{run_dir.shown} is not a run's folder: it has no report.json.")
        try:
            return msgspec.json.decode((run_dir / REPORT_FILE).read(), type=cls)
        except msgspec.DecodeError as error:
            raise SourceError(f"The report in {run_dir.shown} cannot be read: {error}") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@dataclass
class Snapshot:
    """A run so far. Counts may include work that a retry does again."""

    seconds: float
    workers: int
    rows_read: int
    rows_failed: int
    bytes_read: int
    bytes_written: int
    steps: list[StepStats]
    stages: list[StageProgress]
    failures: dict[tuple[str, str], int]  # rows by step name and error type
    share: float = 0.0  # of all the work
    bad_files: list[BadFile] = field(default_factory=list)

    def count_into(self, report: Report) -> None:
        report.seconds, report.stages, report.bad_files = self.seconds, self.steps, self.bad_files
        report.rows_read, report.rows_failed = self.rows_read, self.rows_failed
        report.bytes_read, report.bytes_written = self.bytes_read, self.bytes_written
        report.workers = self.workers
