"""`Report`: a run's figures, with the ways in which users look at them."""

import importlib
from typing import TYPE_CHECKING

from raypipe.monitor.report_data import (
    PAGE_FILE,
    REPORT_FILE,
    VERSION,
    BadFile,
    HotLine,
    Progress,
    ReportData,
    Snapshot,
    StageProgress,
    StepStats,
)

if TYPE_CHECKING:
    from raypipe.api.dataset import Dataset

# The renderers import report_data.py, and everything else imports this module.
__all__ = [
    "PAGE_FILE",
    "REPORT_FILE",
    "VERSION",
    "BadFile",
    "HotLine",
    "Progress",
    "Report",
    "Snapshot",
    "StageProgress",
    "StepStats",
]


class Report(ReportData):
    """The outcome of one action. A write gives its own, and `rp.last_report()` any action's.

    `stages` has each step's counts, and `failures` the failed rows, in groups.

    Example:
        >>> inverses = rp.range(3).map(lambda row: {"x": 1 / row["id"]})
        >>> report = inverses.write_jsonl("out", max_failures=1)
        >>> report.status, report.rows_written, report.rows_failed
        ('succeeded', 2, 1)
    """

    def failed_rows(self, step: str | None = None) -> "Dataset":
        """Read the whole source rows that failed again, as `rp.failed_rows` does.

        Args:
            step: Keep only the rows that failed in steps whose name contains this.

        Returns:
            A dataset of those rows.

        Example:
            >>> inverses = rp.range(3).map(lambda row: {"x": 1 / row["id"]})
            >>> inverses.write_jsonl("out", max_failures=1).failed_rows().collect()
            [{'id': 0}]
        """
        # By name, since datasets are built on reports and cannot be imported from here.
        rows: Dataset = importlib.import_module("raypipe").failed_rows(self, step)
        return rows

    def show(self) -> None:
        """Print the results, and the failure groups with their files and lines.

        Example:
            >>> print("Report:"); rp.range(3).write_jsonl("out").show()
            Report:
            ... 3 rows read, 3 written, 0 failed
            ...
        """
        print(self)

    def __repr__(self) -> str:
        return f"<Report: {self.headline}>"

    def __str__(self) -> str:
        from raypipe.monitor.display import report_text

        return report_text(self)

    def _repr_html_(self) -> str:
        from raypipe.monitor.page import report_fragment

        return report_fragment(self)
