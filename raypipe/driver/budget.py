"""How many rows may fail, and whether that many have."""

import math
from dataclasses import dataclass

from raypipe.driver.catalog import Catalog
from raypipe.driver.ledger import Ledger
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

    def failed(self, ledger: Ledger) -> int:
        return sum(rows for step, rows in ledger.failed.items() if step in self.steps)


class Budgets:
    def __init__(self, plan: Plan, catalog: Catalog, max_failures: int | float) -> None:
        self._plan, self._catalog = plan, catalog
        self._records = {
            step: sum(piece.records or 0 for piece in pieces)
            for step, pieces in catalog.by_step.items()
            if all(piece.records is not None for piece in pieces)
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

    def _most_rows(self, ledger: Ledger) -> float:
        """More rows than the input can plausibly have."""
        most = 0.0
        for step in self._catalog.by_step:
            read, share = ledger.rows_loaded(step), ledger.passed[self._plan.steps[step].stage]
            reads = 1 + len(self._plan.sharers(step))
            if step in self._records or share > 1 - 1e-9:
                most += reads * self._records.get(step, read)
            elif read < _LEAST_EVIDENCE_ROWS or not share:
                return math.inf
            else:
                most += reads * (read + _ESTIMATE_MARGIN * read * (1 - share) / share)
        return most

    def exceeded(self, ledger: Ledger, finished: bool) -> Budget | None:
        if not ledger.failed:
            return None
        rows = ledger.rows_read.total() if finished else self._most_rows(ledger)
        return next((b for b in self._budgets if b.failed(ledger) > b.allowed(rows)), None)

    def most_failures(self, ledger: Ledger) -> dict[int, float]:
        """By step, how many of its rows may fail before the run is lost for certain."""
        is_counted = self._records.keys() == self._catalog.by_step.keys()
        rows = self._most_rows(ledger) if is_counted else math.inf
        allowed = {name: b.allowed(rows) for b in self._budgets for name in b.steps}
        return {step.id: allowed[step.name] for step in self._plan.steps if step.op.functions}

    def allowance(self, stage: int, ledger: Ledger) -> int:
        """How many more failures a task may see before it should report them."""
        left = [_MOST_UNREPORTED_FAILURES]
        for budget in self._by_stage[stage]:
            if isinstance(budget.limit, int) or not budget.limit:
                left.append(int(budget.limit) - budget.failed(ledger))
            elif budget.limit < 1:
                left.append(max(4 * _LEAST_EVIDENCE_ROWS, budget.failed(ledger)))
        return max(0, min(left))
