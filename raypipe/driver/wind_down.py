"""Bringing a run that ends early to account: its tasks have done work that they never flushed."""

import contextlib
from time import monotonic

from raypipe.driver.accounting.run_metrics import RunMetrics
from raypipe.driver.executors.base import Executor, Replied
from raypipe.driver.loop import DriverLoop
from raypipe.driver.scheduling.scheduler import Scheduler

# Most calls report within a second, and `ray job stop` kills three seconds after it asks.
_LAST_REPORTS_SECONDS = 1.2


def account(driver_loop: DriverLoop, executor: Executor, error: BaseException) -> None:
    driver_loop.stop()
    run_metrics = driver_loop.run_metrics
    if isinstance(error, KeyboardInterrupt):
        _hear_out(driver_loop.scheduler, executor, run_metrics, error)
    for task, metrics in run_metrics.unflushed().items():
        run_metrics.enter_unflushed(task, metrics)
    # A stopped run never learns which rows a limit would have needed.
    run_metrics.decide(all_needed=isinstance(error, KeyboardInterrupt | GeneratorExit))


def _hear_out(
    scheduler: Scheduler, executor: Executor, run_metrics: RunMetrics, interrupt: KeyboardInterrupt
) -> None:
    """Take a last report from the calls that a Ctrl-C found under way."""
    if executor.in_process:
        attempt, metrics = vars(interrupt).pop("unreported", (None, None))
        for task in scheduler.running.values():
            if task.attempt and task.attempt.id == attempt:
                run_metrics.observe_unflushed(task, metrics)
        return
    awaited, deadline = dict(scheduler.running), monotonic() + _LAST_REPORTS_SECONDS
    with contextlib.suppress(Exception, KeyboardInterrupt):  # Ray may have been told to stop too
        while awaited and monotonic() < deadline:
            executor.wait()
            for event in executor.events(scheduler):
                asked = awaited.pop(event.worker, None)
                if asked and isinstance(event, Replied):
                    result = event.result
                    if result.lost is None and not result.error:
                        run_metrics.observe_unflushed(asked, result.metrics, result.flushed)
