"""The driver's loop: it carries the scheduler's calls to the executor, and the answers back."""

import threading
from collections.abc import Callable, Iterator, Mapping
from time import monotonic

import numpy as np

from raypipe.actors.protocol import AdvanceRequest
from raypipe.data import shuffle_block as shuffle_blocks
from raypipe.driver.accounting import advice
from raypipe.driver.accounting.budget import Budget, Budgets
from raypipe.driver.accounting.run_metrics import RunMetrics
from raypipe.driver.executors.base import Died, Event, Executor, Ready
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.scheduling import preparing
from raypipe.driver.scheduling.crashes import MOST_SETBACKS, Crashes
from raypipe.driver.scheduling.scheduler import Scheduler
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.driver.scheduling.state import ExecutionState
from raypipe.driver.scheduling.tasks import BlockRef, TaskState
from raypipe.driver.settings import Settings
from raypipe.errors import ResourceError
from raypipe.io.column_types import ColumnTypes
from raypipe.plan.stages import Plan

# When the budget is lost, earlier rows get this long, so that the first failure is the one shown.
_EARLIER_ROWS_SECONDS = 2.0


class OverBudget(Exception):
    def __init__(self, budget: Budget) -> None:
        self.budget = budget


class DriverLoop:
    """One attempt at a whole run."""

    def __init__(
        self,
        plan: Plan,
        split_index: SplitIndex,
        executor: Executor,
        settings: Settings,
        types: Mapping[str, ColumnTypes],
        checkpoint: Checkpoint | None,
        log: Callable[..., None],
    ) -> None:
        self._plan, self._split_index, self._executor = plan, split_index, executor
        self._settings, self._checkpoint, self._log = settings, checkpoint, log
        workers = checkpoint.workers(executor.workers) if checkpoint else executor.workers
        restored = checkpoint.committed_ranges() if checkpoint else ()
        self._execution = ExecutionState(plan, workers, split_index.units(plan, workers), restored)
        self._scheduler = Scheduler(self._execution)
        self._execution.may_cancel = self._awaits_no_column
        self.run_metrics = RunMetrics(plan, split_index, self._execution.ordered_outputs, types)
        self._budgets = Budgets(plan, split_index, settings.max_failures)
        self._crashes = Crashes(plan)
        self._names = [plan.stage_name(stage.id) for stage in plan.stages]
        self._called_at: dict[int, tuple[float, int]] = {}  # by worker, with the stage
        self.most_workers = 0

    def results(
        self, tick: Callable[[], None], fetch: bool
    ) -> Iterator[tuple[BlockRef, list[shuffle_blocks.ShuffleBlock]]]:
        """Run to the end, giving what is for the caller in order."""
        execution = self._execution
        ended = threading.Event()
        threading.Thread(target=self._watch_slow_calls, args=[ended], daemon=True).start()
        try:
            while True:
                self._settle()
                self._submit_calls()
                if execution.results and (result := self._next_result(fetch)):
                    yield result
                    execution.take_result()
                elif execution.done:
                    break
                else:
                    self._handle_events()
                tick()
            self._settle()
            cut_short = {state.stage.id for state in execution.stages if state.cut_short}
            if error := self.run_metrics.missing_column(cut_short):
                raise error
            if budget := self._budgets.exceeded(self.run_metrics, finished=True):
                raise OverBudget(budget)
        finally:
            ended.set()

    def _next_result(
        self, fetch: bool
    ) -> tuple[BlockRef, list[shuffle_blocks.ShuffleBlock]] | None:
        held = self._execution.results[0]
        if held.handle is None:
            self._execution.remake(held)
            return None
        try:
            return held, shuffle_blocks.fetch(held.handle) if fetch else []
        except shuffle_blocks.BlockLost:
            self._execution.lose(held)
            return None

    def _submit_calls(self) -> None:
        for worker, task, call in self._scheduler.next_calls():
            self._complete(task, call)
            stage, ranges = task.unit.stage, range(len(task.unit.bounds) - 1)
            slots = ranges if task.unit.regrouping else self._plan.stages[stage].outputs
            self._called_at[worker] = monotonic(), stage
            self._executor.submit(worker, call, list(slots), self._names[stage])

    def _complete(self, task: TaskState, call: AdvanceRequest) -> None:
        """Add to a call what the scheduler has no part in."""
        call.allowance = self._budgets.allowance(task.unit.stage, self.run_metrics)
        if order := call.spec:
            preparing.complete(order, self._plan, self._split_index)
            order.budgets = self._budgets.most_failures(self.run_metrics)
            order.track_each_row |= order.stage in self._crashes.track_each_row_stages
            order.poisoned = self._crashes.poisoned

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
            self.run_metrics.observe_death(event.note)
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
                self.run_metrics.observe(task, event.result)
            scheduler.receive(*event)

    def _enter_committed_ranges(self) -> None:
        execution = self._execution
        while True:
            for committed_range, is_new in execution.settled:
                if is_new and self._checkpoint:
                    self._checkpoint.save(committed_range)
                self.run_metrics.enter(committed_range)
            execution.settled.clear()
            execution.update()
            if not execution.settled:  # else a checkpoint had the next stage's too
                break
        self.run_metrics.decide()

    def _settle(self) -> None:
        self._enter_committed_ranges()
        run_metrics = self.run_metrics
        if len(run_metrics.bad_files) > self._settings.max_bad_files:
            raise advice.bad_file_error(run_metrics)
        budget = self._budgets.exceeded(run_metrics, finished=False)
        # Rows that fail for want of a column that no row has are better reported as that.
        if budget and not any(e.step in run_metrics.failed for e in run_metrics.awaited()):
            if self._execution.done and run_metrics.missing_column(set()):
                return
            self._finish_earlier_rows()
            raise OverBudget(budget)

    def _finish_earlier_rows(self) -> None:
        execution, deadline = self._execution, monotonic() + _EARLIER_ROWS_SECONDS
        stage, key = self._scheduler.only_before = self.run_metrics.first_failing
        while execution.frontier(execution.stages[stage])[0] < key and monotonic() < deadline:
            self._submit_calls()
            if all(task.unit.stage != stage for task in self._scheduler.running.values()):
                break
            self._handle_events()
            self._enter_committed_ranges()

    def _awaits_no_column(self, stage: int) -> bool:
        return not any(
            step.stage == stage for steps in self.run_metrics.awaited().values() for step in steps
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
                    at = note and self._split_index.where(np.array([note.place, 0, 0]))
                    self._log("slow call", "warning", step=step, at=at, seconds=round(seconds))

    @property
    def execution(self) -> ExecutionState:
        return self._execution

    @property
    def scheduler(self) -> Scheduler:
        return self._scheduler
