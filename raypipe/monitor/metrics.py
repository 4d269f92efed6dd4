"""A run's counts as Ray metrics, which Prometheus scrapes as `ray_raypipe_*`."""

from collections import Counter
from collections.abc import Iterator

from ray.util.metrics import Gauge

from raypipe.failures.records import printable
from raypipe.monitor.report import Report, Snapshot, StepStats

# For each metric: its help text, and its labels besides `pipeline` and `run`.
METRICS: dict[str, tuple[str, tuple[str, ...]]] = {
    "running": ("1 while the run is under way, then 0", ()),
    "workers": ("Workers that the run holds", ()),
    "rows_read": ("Rows read from all sources", ()),
    "bytes_read": ("Bytes read from all sources", ()),
    "bytes_written": ("Bytes written to all outputs", ()),
    "rows_in": ("Rows that entered a step", ("step",)),
    "rows_out": ("Rows that left a step", ("step",)),
    "rows_failed": ("Rows that failed in a step", ("step", "error")),
    "busy_seconds": ("Time spent in a step, summed over the workers", ("step",)),
    "queued_bytes": ("Bytes waiting for a stage", ("stage",)),
    "progress_ratio": ("The share of its work that a stage has done", ("stage",)),
}


class Metrics:
    """Gauges, not counters: a retry can take a count back, and the last must equal the report's."""

    def __init__(self, report: Report) -> None:
        tags = {"pipeline": printable(report.name.rpartition("/")[2]), "run": report.run_id}
        self._gauges = {
            name: Gauge(f"raypipe_{name}", text, (*tags, *labels)).set_default_tags(tags)
            for name, (text, labels) in METRICS.items()
        }
        self._failing: set[tuple[str, str]] = set()

    def record(self, snapshot: Snapshot, running: bool) -> None:
        self._gauges["running"].set(int(running))
        # Failures past a limit turn out not to count, and then their gauge must return to 0.
        self._failing.update(snapshot.failures)
        label = step_labels(snapshot.steps)
        for name, value, labels in _samples(snapshot, label, self._failing):
            self._gauges[name].set(value, dict(zip(METRICS[name][1], map(printable, labels))))


def step_labels(steps: list[StepStats]) -> dict[str, str]:
    """Each step's name, less the path that a read's or write's default name holds."""
    labels, taken = {}, Counter[str]()
    for step in steps:
        labels[step.name] = step.name
        if step.kind.startswith(("read_", "write_")) and step.name.startswith(f"{step.kind} ["):
            taken[step.kind] += 1
            labels[step.name] = step.kind + f" #{taken[step.kind]}" * (taken[step.kind] > 1)
    return labels


def _samples(
    snapshot: Snapshot, label: dict[str, str], failing: set[tuple[str, str]]
) -> Iterator[tuple[str, float, tuple[str, ...]]]:
    for name in ("workers", "rows_read", "bytes_read", "bytes_written"):
        yield name, getattr(snapshot, name), ()
    for step in snapshot.steps:
        yield "rows_in", step.rows_in, (label[step.name],)
        yield "rows_out", step.rows_out, (label[step.name],)
        yield "busy_seconds", step.seconds, (label[step.name],)
    for name, error in failing:
        yield "rows_failed", snapshot.failures.get((name, error), 0), (label[name], error)
    for stage in snapshot.stages:
        name = " > ".join(label[step] for step in stage.steps)
        yield "queued_bytes", stage.queued_bytes, (name,)
        yield "progress_ratio", stage.share, (name,)
