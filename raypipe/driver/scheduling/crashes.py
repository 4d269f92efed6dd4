"""Telling a row that kills workers from a worker that was just lost."""

from collections import Counter

from raypipe.actors.crash_marker import MarkedCall
from raypipe.actors.protocol import PoisonRow
from raypipe.data.origins import INDEX_BITS
from raypipe.driver.executors.base import Died
from raypipe.driver.scheduling.tasks import TaskState
from raypipe.errors import ResourceError
from raypipe.failures.records import WorkerCrash
from raypipe.plan.stages import Plan


class Crashes:
    """A row is blamed when two workers die at it, or one passes its timeout there."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._strikes: Counter[tuple[int, int]] = Counter()
        self.poisoned: dict[tuple[int, int], PoisonRow] = {}
        self.suspect_stages: set[int] = set()  # all of whose tasks track each row

    def record_death(self, task: TaskState, death: Died) -> bool:
        """Gives whether a row was found to end its worker. Raises if there is to be no retry."""
        task.track_each_row = True
        call, poison = death.last_call, None
        may_retry = task.setbacks.may_retry_after(death)
        is_traced = call and call.rows and not death.is_blameless
        if call and is_traced and (poison := self._judge(call, death.reason)):
            if self.poisoned.get((call.step, call.mark)) != poison:  # which is getting somewhere
                may_retry, task.setbacks.count = True, 0
            self.poisoned[call.step, call.mark] = poison
            self.suspect_stages.add(task.stage)
        if not may_retry:
            paths = [split.label for split in task.input.splits if split.label]
            where = f" on {paths[min(task.start >> INDEX_BITS, len(paths) - 1)]}" if paths else ""
            raise ResourceError(
                f"{self._plan.stage_name(task.stage)} lost its worker {task.setbacks.count} times "
                f"in a row{where}, and no one row was the cause.\n  The last time: {death.reason}"
            )
        return poison is not None and poison.error is WorkerCrash

    def record_lost_input(self, task: TaskState) -> None:
        if not task.setbacks.may_retry_after_lost_input():
            name = self._plan.stage_name(task.stage)
            raise ResourceError(f"The input of {name} keeps being lost.")

    def _judge(self, call: MarkedCall, reason: str) -> PoisonRow | None:
        if call.rows > 1:
            return PoisonRow(None)
        options = self._plan.steps[call.step].options
        self._strikes[call.step, call.mark] += 1
        strikes = self._strikes[call.step, call.mark]
        if call.timed_out and options.timeout:
            if strikes <= options.retries and issubclass(TimeoutError, options.retry_on):
                return None
            message = f"the call took longer than timeout={options.timeout:g}"
            return PoisonRow(TimeoutError, message, call.frames)
        if strikes < 2:
            return None
        return PoisonRow(
            WorkerCrash, f"the row ended its worker twice: {call.signal or reason}", call.frames
        )
