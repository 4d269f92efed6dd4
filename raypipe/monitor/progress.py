"""Rates and time left, worked out from a run's snapshots."""

from collections import deque
from dataclasses import dataclass

from raypipe.monitor.report import Progress, Snapshot, StageProgress

WINDOW_SECONDS = 20.0


@dataclass
class StageView:
    stage: StageProgress
    rows: int
    rows_failed: int
    rows_per_second: float | None
    seconds_left: float | None


class Pace:
    """Measures over a recent window, so that start-up and waiting do not skew the estimates."""

    def __init__(self) -> None:
        # For each stage by position: (seconds, rows, share), the oldest first.
        self._samples: dict[int, deque[tuple[float, int, float]]] = {}

    def measure(self, snapshot: Snapshot) -> list[StageView]:
        by_name = {step.name: step for step in snapshot.steps}
        views = []
        earlier: set[str] = set()
        for index, stage in enumerate(snapshot.stages):
            steps = [by_name[name] for name in stage.steps if name in by_name]
            rows = 0
            for first in steps[:1]:
                # A shuffle's step spans stages: an earlier one takes its rows in.
                rows = first.rows_out if first.name in earlier else first.rows_in or first.rows_out
            earlier.update(stage.steps)
            view = StageView(stage, rows, sum(step.rows_failed for step in steps), None, None)
            if stage.state == "running":
                self._estimate(view, self._samples.setdefault(index, deque()), snapshot.seconds)
            views.append(view)
        return views

    @staticmethod
    def _estimate(view: StageView, samples: deque[tuple[float, int, float]], now: float) -> None:
        share = view.stage.share
        if not view.rows and not share:
            samples.clear()
        samples.append((now, view.rows, share))
        while len(samples) > 2 and now - samples[1][0] >= WINDOW_SECONDS:
            samples.popleft()
        then, rows_then, share_then = samples[0]
        if now > then:
            view.rows_per_second = max(0, view.rows - rows_then) / (now - then)
            if share > share_then:
                view.seconds_left = max(0.0, 1 - share) * (now - then) / (share - share_then)


def overall(snapshot: Snapshot, views: list[StageView]) -> Progress:
    """Stages that run at once end with the slowest."""
    estimates = [view.seconds_left for view in views if view.seconds_left is not None]
    return Progress(snapshot.share, max(estimates, default=None), snapshot.stages)
