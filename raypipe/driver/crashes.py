"""Telling a row that kills workers from a worker that was just lost."""

from collections import Counter

from raypipe.actors.note import Reading
from raypipe.actors.protocol import Blame
from raypipe.core.errors import ResourceError
from raypipe.core.failures import WorkerCrash
from raypipe.core.origins import INDEX_BITS
from raypipe.driver.executor import Died
from raypipe.driver.work import Task
from raypipe.plan.stages import Plan

MOST_SETBACKS = 10


class Crashes:
    """A row is blamed when two workers die at it, or one passes its timeout there."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._strikes: Counter[tuple[int, int]] = Counter()
        self.blamed: dict[tuple[int, int], Blame] = {}
        self.careful_stages: set[int] = set()

    def record(self, task: Task, death: Died) -> bool:
        """Gives whether a row was newly found to end its worker."""
        task.careful = True
        if death.is_blameless:  # this cannot go on for ever, as the node's pools shrink each time
            return False
        note, reason, blame = death.note, death.reason, None
        task.setbacks += 1
        if note and note.rows and (blame := self._judge(note, reason)):
            is_news = self.blamed.get((note.step, note.mark)) != blame
            self.blamed[note.step, note.mark] = blame
            self.careful_stages.add(task.unit.stage)
            task.setbacks *= not is_news
        if task.setbacks >= MOST_SETBACKS:
            paths = [piece.file.location.shown for piece in task.unit.pieces if piece.file]
            where = f" on {paths[min(task.start >> INDEX_BITS, len(paths) - 1)]}" if paths else ""
            raise ResourceError(
                f"{self._plan.stage_name(task.unit.stage)} lost its worker {task.setbacks} times "
                f"in a row{where}, and no one row was the cause.\n  The last time: {reason}"
            )
        return blame is not None and blame.error is WorkerCrash

    def _judge(self, note: Reading, reason: str) -> Blame | None:
        if note.rows > 1:
            return Blame(None)
        options = self._plan.steps[note.step].options
        self._strikes[note.step, note.mark] += 1
        strikes = self._strikes[note.step, note.mark]
        if note.timed_out and options.timeout:
            if strikes <= options.retries and issubclass(TimeoutError, options.retry_on):
                return None
            message = f"the call took longer than timeout={options.timeout:g}"
            return Blame(TimeoutError, message, note.frames)
        if strikes < 2:
            return None
        return Blame(
            WorkerCrash, f"the row ended its worker twice: {note.signal or reason}", note.frames
        )
