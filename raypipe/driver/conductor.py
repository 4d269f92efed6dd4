"""The driver's loop: it carries the scheduler's calls to the executor, and the answers back."""

import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic

import numpy as np

from raypipe.actors.protocol import Call
from raypipe.core import parcel as parcels
from raypipe.core.errors import ResourceError
from raypipe.driver import advice, preparing
from raypipe.driver.budget import Budget, Budgets
from raypipe.driver.catalog import Catalog
from raypipe.driver.checkpoint import Checkpoint
from raypipe.driver.crashes import MOST_SETBACKS, Crashes
from raypipe.driver.executor import Died, Event, Executor, Ready
from raypipe.driver.flow import Flow
from raypipe.driver.ledger import Ledger
from raypipe.driver.scheduler import Scheduler
from raypipe.driver.settings import Settings
from raypipe.driver.work import Held, Task
from raypipe.io.column_types import ColumnTypes
from raypipe.plan.stages import Plan

# When the budget is lost, earlier rows get this long, so that the first failure is the one shown.
_EARLIER_ROWS_SECONDS = 2.0


class OverBudget(Exception):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget


class Conductor:
    """One attempt at a whole run."""

    def __init__(
        self,
        plan: Plan,
        catalog: Catalog,
        executor: Executor,
        settings: Settings,
        types: Mapping[str, ColumnTypes],
        checkpoint: Checkpoint | None,
        log: Callable[..., None],
    ) -> None:
        self._plan, self._catalog, self._executor = plan, catalog, executor
        self._settings, self._checkpoint, self._log = settings, checkpoint, log
        workers = checkpoint.workers(executor.workers) if checkpoint else executor.workers
        restored = checkpoint.segments() if checkpoint else ()
        self._flow = Flow(plan, workers, catalog.units(plan, workers), restored)
        self._scheduler = Scheduler(self._flow)
        self._flow.may_cancel = self._awaits_no_column
        self.ledger = Ledger(plan, catalog, self._flow.gates, types)
        self._budgets = Budgets(plan, catalog, settings.max_failures)
        self._crashes = Crashes(plan)
        self._names = [plan.stage_name(stage.id) for stage in plan.stages]
        self._called_at: dict[int, tuple[float, int]] = {}  # by worker, with the stage
        self.most_workers = 0

    def results(
        self, tick: Callable[[], None], fetch: bool
    ) -> Iterator[tuple[Held, list[parcels.Parcel]]]:
        """Run to the end, giving what is for the caller in order."""
        flow = self._flow
        ended = threading.Event()
        threading.Thread(target=self._watch_slow_calls, args=[ended], daemon=True).start()
        try:
            while True:
                self._settle()
                self._submit_calls()
                if flow.results and (result := self._next_result(fetch)):
                    yield result
                    flow.take_result()
                elif flow.done:
                    break
                else:
                    self._handle_events()
                tick()
            self._settle()
            cut_short = {state.stage.id for state in flow.stages if state.cut_short}
            if error := self.ledger.missing_column(cut_short):
                raise error
            if budget := self._budgets.exceeded(self.ledger, finished=True):
                raise OverBudget(budget)
        finally:
            ended.set()

    def _next_result(self, fetch: bool) -> tuple[Held, list[parcels.Parcel]] | None:
        held = self._flow.results[0]
        if held.handle is None:
            self._flow.remake(held)
            return None
        try:
            return held, parcels.fetch(held.handle) if fetch else []
        except parcels.Lost:
            self._flow.lose(held)
            return None

    def _submit_calls(self) -> None:
        for worker, task, call in self._scheduler.next_calls():
            self._complete(task, call)
            stage, ranges = task.unit.stage, range(len(task.unit.bounds) - 1)
            slots = ranges if task.unit.regrouping else self._plan.stages[stage].outputs
            self._called_at[worker] = monotonic(), stage
            self._executor.submit(worker, call, list(slots), self._names[stage])

    def _complete(self, task: Task, call: Call) -> None:
        """Add to a call what the scheduler has no part in."""
        call.allowance = self._budgets.allowance(task.unit.stage, self.ledger)
        if order := call.order:
            preparing.complete(order, self._plan, self._catalog)
            order.budgets = self._budgets.most_failures(self.ledger)
            order.careful |= order.stage in self._crashes.careful_stages
            order.blamed = self._crashes.blamed

    def _handle_events(self) -> None:
        for event in self._executor.events(self._scheduler):
            self._handle(event)

    def _handle(self, event: Event) -> None:
        scheduler, task = self._scheduler, self._scheduler.running.get(event.worker)
        step = self._names[task.unit.stage] if task else None
        self._called_at.pop(event.worker, None)
        if isinstance(event, Ready):
            scheduler.add_worker(*event)
            self.most_workers = max(self.most_workers, scheduler.workers)
        elif isinstance(event, Died):
            self._log("worker lost", "warning", step=step, reason=event.reason)
            self.ledger.observe_death(event.note)
            if task and self._crashes.record(task, event):
                self._executor.forget_memory_limits()
            scheduler.lose_worker(event.worker)
        elif event.result.error:
            raise event.result.error
        else:
            if event.result.lost and task:
                self._log("blocks lost, to be made again", "warning", step=step)
                task.setbacks += 1
                if task.setbacks > 3 * MOST_SETBACKS:
                    raise ResourceError(f"The input of {step} keeps being lost.")
            if task:
                self.ledger.observe(task, event.result)
            scheduler.receive(*event)

    def _enter_segments(self) -> None:
        flow = self._flow
        while True:
            for segment, is_new in flow.settled:
                if is_new and self._checkpoint:
                    self._checkpoint.save(segment)
                self.ledger.enter(segment)
            flow.settled.clear()
            flow.update()
            if not flow.settled:  # else a checkpoint had the next stage's too
                break
        self.ledger.decide()

    def _settle(self) -> None:
        self._enter_segments()
        ledger = self.ledger
        if len(ledger.bad_files) > self._settings.max_bad_files:
            raise advice.bad_file_error(ledger)
        budget = self._budgets.exceeded(ledger, finished=False)
        # Rows that fail for want of a column that no row has are better reported as that.
        if budget and not any(e.step in ledger.failed for e in ledger.awaited()):
            if self._flow.done and ledger.missing_column(set()):
                return
            self._finish_earlier_rows()
            raise OverBudget(budget)

    def _finish_earlier_rows(self) -> None:
        flow, deadline = self._flow, monotonic() + _EARLIER_ROWS_SECONDS
        stage, key = self._scheduler.only_before = self.ledger.first_failing
        while flow.frontier(flow.stages[stage])[0] < key and monotonic() < deadline:
            self._submit_calls()
            if all(task.unit.stage != stage for task in self._scheduler.running.values()):
                break
            self._handle_events()
            self._enter_segments()

    def _awaits_no_column(self, stage: int) -> bool:
        return not any(
            step.stage == stage for steps in self.ledger.awaited().values() for step in steps
        )

    def _watch_slow_calls(self, ended: threading.Event) -> None:
        thresholds = [self._settings.slow_call_seconds] * len(self._names)
        while not ended.wait(min(1.0, self._settings.slow_call_seconds / 2)):
            for worker, (since, stage) in list(self._called_at.items()):
                seconds = monotonic() - since
                if seconds > thresholds[stage] and self._executor.is_busy(worker):
                    thresholds[stage] *= 4
                    note = self._executor.read_note(worker)
                    step = self._plan.steps[note.step].name if note else self._names[stage]
                    at = note and self._catalog.where(np.array([note.place, 0, 0]))
                    self._log("slow call", "warning", step=step, at=at, seconds=round(seconds))

    @property
    def flow(self) -> Flow:
        return self._flow

    @property
    def scheduler(self) -> Scheduler:
        return self._scheduler
