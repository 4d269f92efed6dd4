"""The errors that end a run over its failed rows or files, with advice that fits their cause."""

from raypipe.data import origins as orig
from raypipe.driver.accounting.budget import Budget
from raypipe.driver.accounting.run_metrics import RunMetrics
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.errors import RowError, SourceError
from raypipe.failures import post_mortem
from raypipe.failures.records import Failure, printable
from raypipe.io.source import WRONG_FORMAT
from raypipe.monitor.report import Report, StepStats

# When these are raised before any row has passed, the step is likelier at fault than the row.
_MISTAKES = frozenset(["TypeError", "AttributeError"])
_BUGS = frozenset(
    ["NameError", "UnboundLocalError", "ImportError", "ModuleNotFoundError", "MissingExtraError"]
)
_ENOUGH_TO_TELL_ROWS = 20


def row_error(
    budget: Budget, run_metrics: RunMetrics, split_index: SplitIndex, report: Report, writes: bool
) -> RowError:
    group, place, raised = run_metrics.failures.first_of(budget.steps)
    failure = group.examples[0]
    step = next(step for step in report.stages if step.name == failure.stage)
    lines = [
        f"{printable(failure.stage)} failed on {printable(failure.location)}",
        f"  {failure.error}: {printable(failure.message, 600)}",
        *(f"    {frame}" for frame in group.traceback.splitlines()),
    ]
    lines += [
        f"  No row so far has had the column {c!r}." for c in run_metrics.unseen_by(failure.stage)
    ]
    split = split_index.splits[orig.split_of(place)] if not step.inputs else None
    if split and (diagnosis := split.diagnose(step.kind)):
        lines[1], advice = f"  The file cannot be read: {diagnosis}.", ""
    else:
        advice = _against_the_step(step, failure) or _about_the_budget(budget, run_metrics)
    lines.append(f"  {'Nothing was written. ' * writes}{advice}")
    error = RowError("\n".join(lines).rstrip(), failure, report)
    if raised:
        post_mortem.carry(error, raised.error.with_traceback(raised.traceback), raised.row)
    return error


def _against_the_step(step: StepStats, failure: Failure) -> str | None:
    """Setting rows aside is no remedy where every row would fail."""
    if failure.error in _BUGS:
        return "That is a fault in the code or its environment, and not in the row."
    if step.rows_out or step.rows_dropped or not step.inputs:
        return None
    if failure.error in _MISTAKES and "None" not in failure.message:
        return "No row has passed this step. Check that it fits the types of its columns."
    if step.rows_failed >= max(_ENOUGH_TO_TELL_ROWS, step.rows_in):
        return f"All {step.rows_failed:,} rows that reached this step have failed."
    return None


def _about_the_budget(budget: Budget, run_metrics: RunMetrics) -> str:
    if budget.owner == "strict":
        return (
            "This step feeds a captured dataset or an anti join, or a left or outer join, where a "
            "lost row would change others.\n  To allow that, pass max_failures= to the step itself."
        )
    if not budget.limit:
        return "To set failing rows aside and go on, pass max_failures=."
    whose = "the step's " * (budget.owner == "step")
    return (
        f"{budget.failed(run_metrics):,} of the {run_metrics.rows_read.total():,} "
        "rows read had failed, "
        f"which is over {whose}max_failures={budget.limit}."
    )


def bad_file_error(run_metrics: RunMetrics) -> SourceError:
    bad = list(run_metrics.bad_files.values())[-1]
    text = f"{printable(bad.path)} cannot be read: {printable(bad.message, 600)}"
    if bad.error != WRONG_FORMAT:
        count = len(run_metrics.bad_files)
        text += (
            f"\n  That is bad file {count}. To set such files aside and go on, pass max_bad_files=."
        )
    return SourceError(text)
