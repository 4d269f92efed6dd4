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

MOST_SETBACKS = 10


class Crashes:
    """A row is blamed when two workers die at it, or one passes its timeout there."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._strikes: Counter[tuple[int, int]] = Counter()
        self.poisoned: dict[tuple[int, int], PoisonRow] = {}
        self.track_each_row_stages: set[int] = set()

    def record(self, task: TaskState, death: Died) -> bool:
        """Gives whether a row was newly found to end its worker."""
        task.track_each_row = True
        if death.is_blameless:  # this cannot go on for ever, as the node's pools shrink each time
            return False
        note, reason, poison = death.note, death.reason, None
        task.setbacks += 1
        if note and note.rows and (poison := self._judge(note, reason)):
            is_news = self.poisoned.get((note.step, note.mark)) != poison
            self.poisoned[note.step, note.mark] = poison
            self.track_each_row_stages.add(task.unit.stage)
            task.setbacks *= not is_news
        if task.setbacks >= MOST_SETBACKS:
            paths = [split.file.location.shown for split in task.unit.splits if split.file]
            where = f" on {paths[min(task.start >> INDEX_BITS, len(paths) - 1)]}" if paths else ""
            raise ResourceError(
                f"{self._plan.stage_name(task.unit.stage)} lost its worker {task.setbacks} times "
                f"in a row{where}, and no one row was the cause.\n  The last time: {reason}"
            )
        return poison is not None and poison.error is WorkerCrash

    def _judge(self, note: MarkedCall, reason: str) -> PoisonRow | None:
        if note.rows > 1:
            return PoisonRow(None)
        options = self._plan.steps[note.step].options
        self._strikes[note.step, note.mark] += 1
        strikes = self._strikes[note.step, note.mark]
        if note.timed_out and options.timeout:
            if strikes <= options.retries and issubclass(TimeoutError, options.retry_on):
                return None
            message = f"the call took longer than timeout={options.timeout:g}"
            return PoisonRow(TimeoutError, message, note.frames)
        if strikes < 2:
            return None
        return PoisonRow(
            WorkerCrash, f"the row ended its worker twice: {note.signal or reason}", note.frames
        )
