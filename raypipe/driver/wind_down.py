"""Bringing a run that ends early to account: its tasks have done work that they never flushed."""

import contextlib
from time import monotonic

from raypipe.driver.conductor import Conductor
from raypipe.driver.executor import Executor, Replied
from raypipe.driver.ledger import Ledger
from raypipe.driver.scheduler import Scheduler
from raypipe.driver.snapshot import unflushed

# Most calls report within a second, and `ray job stop` kills three seconds after it asks.
_LAST_REPORTS_SECONDS = 1.2


def account(conductor: Conductor, executor: Executor, error: BaseException) -> None:
    ledger = conductor.ledger
    if isinstance(error, KeyboardInterrupt):
        _hear_out(conductor.scheduler, executor, ledger, error)
    for task, tally in unflushed(conductor.flow).items():
        ledger.enter_unflushed(task, tally)
        task.live = None
    # A stopped run never learns which rows a limit would have needed.
    ledger.decide(all_needed=isinstance(error, KeyboardInterrupt | GeneratorExit))


def _hear_out(
    scheduler: Scheduler, executor: Executor, ledger: Ledger, interrupt: KeyboardInterrupt
) -> None:
    """Take a last report from the calls that a Ctrl-C found under way."""
    if executor.in_process:
        attempt, tally = vars(interrupt).pop("unreported", (None, None))
        for task in (task for task in scheduler.running.values() if task.id == attempt):
            ledger.glimpse(task, tally)
            task.live = tally
        return
    awaited, deadline = dict(scheduler.running), monotonic() + _LAST_REPORTS_SECONDS
    with contextlib.suppress(Exception, KeyboardInterrupt):  # Ray may have been told to stop too
        while awaited and monotonic() < deadline:
            for event in executor.events(scheduler):
                asked = awaited.pop(event.worker, None)
                if asked and isinstance(event, Replied) and not event.result.error:
                    ledger.glimpse(asked, event.result.tally, is_whole=event.result.flushed)
                    asked.live = asked.live if event.result.lost else event.result.tally
