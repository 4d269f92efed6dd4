"""What a run did: the report at its end, and snapshots while it runs."""

from dataclasses import asdict, dataclass, field
from typing import Any

import msgspec

from raypipe.core.errors import SourceError
from raypipe.core.failures import FailureGroup, printable
from raypipe.io.files import Location
from raypipe.monitor.units import counted, duration

VERSION = 1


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
    status: str  # "succeeded", "failed" or "stopped"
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

    @property
    def bottleneck(self) -> StepStats | None:
        """The step that kept the workers busy for longest."""
        busy = (step for step in self.stages if step.seconds > 0)
        return max(busy, key=lambda step: step.seconds, default=None)

    @property
    def headline(self) -> str:
        return printable(
            f"{self.name} {self.status} in {duration(self.seconds)}: "
            f"{counted(self.rows_read, 'row')} read, {self.rows_written:,} written, "
            f"{self.rows_failed:,} failed"
        )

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
        (run_dir / "report.json").write(msgspec.json.format(encoded))

    @classmethod
    def load(cls, run_dir: Location) -> "Report":
        if not (run_dir / "report.json").exists():
            raise SourceError(f"{run_dir.shown} is not a run's folder: it has no report.json.")
        try:
            return msgspec.json.decode((run_dir / "report.json").read(), type=cls)
        except msgspec.DecodeError as error:
            raise SourceError(f"The report in {run_dir.shown} cannot be read: {error}") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@dataclass
class StageProgress:
    """A stage is a run of steps that one task carries out together."""

    name: str
    steps: list[str]
    state: str  # "waiting", "running" or "done"
    share: float | None  # how much of its input it has passed, when that is known
    queued_bytes: int  # waiting for it, from other stages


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
    groups: list[FailureGroup] = field(default_factory=list)  # with the first paths and node seen
