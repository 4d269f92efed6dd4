"""Results by job and engine, kept in a JSON file so that any one of them can be run again."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path


@dataclass(frozen=True)
class Result:
    seconds: float | None = None  # The best of the timed runs.
    runs: int = 0
    busy: float | None = None
    peak_memory: int | None = None
    rows: int | None = None
    digest: str | None = None
    error: str | None = None
    in_functions: float | None = None


Results = dict[str, dict[str, Result]]


def combined(earlier: Result | None, later: Result) -> Result:
    """The better of two passes, unless either went wrong."""
    if earlier is None:
        return later
    if earlier.seconds is None or later.seconds is None:
        return earlier if earlier.error else later
    if earlier.digest != later.digest:
        return Result(error="its output differs between passes")
    best = earlier if earlier.seconds <= later.seconds else later
    return replace(best, runs=earlier.runs + later.runs)


def load(path: Path) -> Results:
    saved = json.loads(path.read_text()) if path.exists() else {}
    return {job: {engine: Result(**saved[job][engine]) for engine in saved[job]} for job in saved}


def save(path: Path, results: Results) -> None:
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(results, default=asdict, indent=1))
    partial.replace(path)
