"""`rp.failed_rows`: the source rows that failed in an earlier run."""

from typing import Any

from raypipe.api import arguments, in_memory
from raypipe.api.actions import brief_errors
from raypipe.api.dataset import Dataset
from raypipe.driver.recovery import failed_sources
from raypipe.driver.settings import PathLike
from raypipe.io.storage.files import locate
from raypipe.monitor import run_folder
from raypipe.monitor.report import Report


@brief_errors
def failed_rows(
    run_dir: PathLike | Report, step: str | None = None, filesystem: Any = None
) -> Dataset:
    """The whole source rows that failed in a run, each once, read again from their files.

    After a join they are the left side's rows.

    Args:
        run_dir: The run's folder, or its report.
        step: Keep only the rows that failed in steps whose name contains this.
        filesystem: A pyarrow or fsspec file system.

    Returns:
        A dataset of those rows.

    Example:
        >>> _ = Path("a.jsonl").write_text('{"x": 0}')
        >>> inverses = rp.read_jsonl("a.jsonl").map(lambda row: {"y": 1 / row["x"]})
        >>> _ = inverses.count(max_failures=1, run_dir="run")
        >>> rp.failed_rows("run").collect()
        [{'x': 0}]
    """
    if isinstance(run_dir, Report):
        report, kept = run_dir, failed_sources.kept.get(run_dir.run_id)
        folder = kept.run_dir if kept else locate(report.run_dir, filesystem)
        folder = run_folder.folder_of(folder, report.run_id)
    else:
        folder = locate(run_dir, filesystem)
        report = Report.load(folder)
    chosen = failed_sources.sources_of(folder, report, step, filesystem)
    first, *others = [Dataset(arguments.node(op)) for op in chosen] or [in_memory.from_items([])]
    return first.union(*others) if others else first
