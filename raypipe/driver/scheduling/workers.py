"""The workers that a run has, and what each is doing."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from raypipe.driver.scheduling.tasks import TaskState
from raypipe.plan.stages import Pool


@dataclass(eq=False, slots=True)
class WorkerState:
    pool: Pool
    node: str
    is_leaving: bool = False
    abandoned: list[int] = field(default_factory=list)  # attempts that it is still to forget


class Workers:
    """Each is either idle or running one task. It may keep any number of paused tasks."""

    def __init__(self, pools: Iterable[Pool]) -> None:
        self.by_id: dict[int, WorkerState] = {}
        self.idle: dict[Pool, dict[int, None]] = {pool: {} for pool in pools}
        self.running: dict[int, TaskState] = {}

    def add(self, worker: int, pool: Pool, node: str) -> None:
        if worker in self.by_id:  # it was about to leave, and now stays
            self.by_id[worker].is_leaving = False
        else:
            self.by_id[worker] = WorkerState(pool, node)
            self.idle[pool][worker] = None

    def remove(self, worker: int) -> None:
        self.idle[self.by_id.pop(worker).pool].pop(worker, None)
        self.running.pop(worker, None)

    def first_free(self, pool: Pool) -> int | None:
        """An idle worker that may be given a new task."""
        return next((w for w in self.idle[pool] if not self.by_id[w].is_leaving), None)

    def occupy(self, task: TaskState) -> list[int]:
        """Gives the attempts that the task's worker should now forget."""
        worker = self.by_id[task.worker]
        del self.idle[worker.pool][task.worker]
        self.running[task.worker] = task
        abandoned, worker.abandoned = worker.abandoned, []
        return abandoned

    def vacate(self, worker: int) -> TaskState:
        self.idle[self.by_id[worker].pool][worker] = None
        return self.running.pop(worker)

    def abandon(self, task: TaskState) -> None:
        if task.attempt:
            self.by_id[task.worker].abandoned.append(task.attempt.id)
