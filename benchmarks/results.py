"""Results by job and engine, kept in a JSON file so that any one job can be run again."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Result:
    times: list[float] = field(default_factory=list)  # One for each round.
    busy: float | None = None
    peak_memory: int | None = None
    rows: int | None = None
    digest: str | None = None
    error: str | None = None
    in_functions: float | None = None
    compiled_share: float | None = None

    @property
    def seconds(self) -> float | None:
        return statistics.median(self.times) if self.times else None


Results = dict[str, dict[str, Result]]


def load(path: Path) -> Results:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {job: {engine: Result(**saved[job][engine]) for engine in saved[job]} for job in saved}


def save(path: Path, results: Results) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, default=asdict, indent=1))
    partial.replace(path)
