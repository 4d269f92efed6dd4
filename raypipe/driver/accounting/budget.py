"""How many rows may fail, and whether that many have."""

import math
from dataclasses import dataclass

from raypipe.driver.accounting.run_metrics import RunMetrics
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.plan.stages import Plan

# A share is plainly lost when it would be even if the input had this many times the rows estimated.
_ESTIMATE_MARGIN = 4
_LEAST_EVIDENCE_ROWS = 1000
_MOST_UNREPORTED_FAILURES = 1 << 16


@dataclass
class Budget:
    limit: int | float
    steps: set[str]
    owner: str  # "run", "step" or "strict"

    def allowed(self, rows: float) -> float:
        if isinstance(self.limit, int):
            return self.limit
        return self.limit * rows + 1e-9 if self.limit else 0

    def failed(self, run_metrics: RunMetrics) -> int:
        return sum(rows for step, rows in run_metrics.failed.items() if step in self.steps)


class Budgets:
    def __init__(self, plan: Plan, split_index: SplitIndex, max_failures: int | float) -> None:
        self._plan, self._split_index = plan, split_index
        self._records = {
            step: sum(split.records or 0 for split in splits)
            for step, splits in split_index.by_step.items()
            if all(split.records is not None for split in splits)
        }
        run, strict = Budget(max_failures, set(), "run"), Budget(0, set(), "strict")
        own: dict[str, Budget] = {}
        for step in plan.steps:
            if step.options.max_failures is not None:
                own[step.name] = Budget(step.options.max_failures, {step.name}, "step")
            else:
                (strict if step.strict else run).steps.add(step.name)
        self._budgets = [budget for budget in (strict, *own.values(), run) if budget.steps]
        self._by_stage = [
            [b for b in self._budgets if any(plan.steps[s].name in b.steps for s in stage.steps)]
            for stage in plan.stages
        ]

    def _most_rows(self, run_metrics: RunMetrics) -> float:
        """More rows than the input can plausibly have."""
        most = 0.0
        for step in self._split_index.by_step:
            read, share = (
                run_metrics.rows_loaded(step),
                run_metrics.passed[self._plan.steps[step].stage],
            )
            reads = 1 + len(self._plan.sharers(step))
            if step in self._records or share > 1 - 1e-9:
                most += reads * self._records.get(step, read)
            elif read < _LEAST_EVIDENCE_ROWS or not share:
                return math.inf
            else:
                most += reads * (read + _ESTIMATE_MARGIN * read * (1 - share) / share)
        return most

    def exceeded(self, run_metrics: RunMetrics, finished: bool) -> Budget | None:
        if not run_metrics.failed:
            return None
        rows = run_metrics.rows_read.total() if finished else self._most_rows(run_metrics)
        return next((b for b in self._budgets if b.failed(run_metrics) > b.allowed(rows)), None)

    def most_failures(self, run_metrics: RunMetrics) -> dict[int, float]:
        """By step, how many of its rows may fail before the run is lost for certain."""
        is_counted = self._records.keys() == self._split_index.by_step.keys()
        rows = self._most_rows(run_metrics) if is_counted else math.inf
        allowed = {name: b.allowed(rows) for b in self._budgets for name in b.steps}
        return {step.id: allowed[step.name] for step in self._plan.steps if step.op.functions}

    def allowance(self, stage: int, run_metrics: RunMetrics) -> int:
        """How many more failures a task may see before it should report them."""
        left = [_MOST_UNREPORTED_FAILURES]
        for budget in self._by_stage[stage]:
            if isinstance(budget.limit, int) or not budget.limit:
                left.append(int(budget.limit) - budget.failed(run_metrics))
            elif budget.limit < 1:
                left.append(max(4 * _LEAST_EVIDENCE_ROWS, budget.failed(run_metrics)))
        return max(0, min(left))
