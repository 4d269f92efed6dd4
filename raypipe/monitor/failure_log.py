"""Reading and searching a run's failures.jsonl, which may be far larger than memory."""

import fnmatch
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import msgspec

from raypipe.errors import SourceError
from raypipe.failures.records import FAILURES_FILE, Failure, printable
from raypipe.io.formats.jsonl import JsonlSource
from raypipe.io.storage.files import File, Location
from raypipe.monitor import run_folder
from raypipe.monitor.units import counted

MOST_TALLIES = 20


@dataclass(frozen=True, eq=False, kw_only=True)
class _FailuresSource(JsonlSource):
    """It follows its run's record, which a later action under the same `run_dir` moves."""

    run_id: str | None

    def list_files(self, log: Callable[..., None]) -> list[File]:
        (folder,) = self.locations
        folder = run_folder.folder_of(folder, self.run_id) if self.run_id else folder
        files = JsonlSource.list_files(replace(self, locations=(folder / FAILURES_FILE,)), log)
        report = run_folder.report_in(folder)
        # While its run goes on the file grows, which changes none of the lines that it had.
        is_growing = folder.is_local and report is not None and report.status == "running"
        return [replace(file, version=None) for file in files] if is_growing else files

    def label(self) -> str:
        return FAILURES_FILE


def failures_source(run_dir: Location) -> JsonlSource:
    report = run_folder.report_in(run_dir)
    return _FailuresSource(locations=(run_dir,), run_id=report.run_id if report else None)


def find_failures(
    run_dir: Location, step: str | None, error: str | None, path: str | None
) -> Iterator[tuple[Failure, bytes]]:
    """Each failure that passes the filters, with its line as stored."""
    file = run_dir / FAILURES_FILE
    if not file.exists():
        if not any((run_dir / name).exists() for name in ("report.json", "log.jsonl")):
            raise SourceError(f"{run_dir.shown} is not a run's folder: it has no failures.jsonl.")
        return
    decode = msgspec.json.Decoder(Failure).decode
    with file.filesystem.open_input_stream(file.path) as stream:
        for number, line in enumerate(io.BufferedReader(stream, 1 << 20), 1):
            try:
                failure = decode(line)
            except msgspec.DecodeError as reason:
                if not line.endswith(b"\n"):  # the run is still writing it, or was killed
                    return
                raise SourceError(f"{file.shown}:{number} is not a failure: {reason}") from None
            if (
                (step is None or step.lower() in failure.stage.lower())
                and (error is None or error.lower() == failure.error.lower())
                and (path is None or any(_matches(each, path) for each in failure.paths))
            ):
                yield failure, line


def _matches(path: str, pattern: str) -> bool:
    return pattern in path or fnmatch.fnmatchcase(f"/{path}", f"*/{pattern}")


def listing(failures: Iterable[Failure], limit: int, with_rows: bool) -> Iterator[str]:
    """Lines for the first `limit` failures, then counts of them all by step and error."""
    tallies: Counter[tuple[str, str]] = Counter()
    total = 0
    for total, failure in enumerate(failures, 1):
        tallies[failure.stage, failure.error] += 1
        if total <= limit:
            parts = (failure.location, failure.stage, f"{failure.error}: {failure.message}")
            yield "  ".join(map(printable, parts))
            if failure.cause:
                yield f"    caused by {printable(failure.cause)}"
            if with_rows:
                yield f"    {printable(msgspec.json.encode(failure.row).decode(), 10_000)}"
    if total > limit:
        yield f"... and {total - limit:,} more (see --limit and --json)"
    if total:
        yield ""
    yield counted(total, "failure")
    for (stage, error), count in tallies.most_common(MOST_TALLIES):
        yield f"  {count:>{len(f'{total:,}')},}  {printable(stage)}  {printable(error)}"
    if len(tallies) > MOST_TALLIES:
        yield f"  and {counted(len(tallies) - MOST_TALLIES, 'smaller group')}"
