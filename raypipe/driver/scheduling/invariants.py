"""What holds of the scheduler's state after every event.

Checking takes time in proportion to the state, so it is done only if RAYPIPE_CHECK_INVARIANTS is
set, as it is for the tests.
"""

import os
from collections import Counter, defaultdict
from itertools import pairwise

from raypipe.driver.scheduling.state import ExecutionState
from raypipe.driver.scheduling.tasks import BlockStatus, TaskInput, TaskState, TaskStatus
from raypipe.driver.scheduling.workers import Workers

_ON_A_WORKER = TaskStatus.RUNNING, TaskStatus.PAUSED


class BrokenInvariant(AssertionError):
    pass


def are_checked() -> bool:
    return bool(os.environ.get("RAYPIPE_CHECK_INVARIANTS"))


def check(execution: ExecutionState, workers: Workers, event: object) -> None:
    tasks = [task for state in execution.stages for task in state.tasks()]
    by_input: defaultdict[TaskInput, list[TaskState]] = defaultdict(list)
    for task in tasks:
        if not (task.recomputes or execution.stages[task.stage].cancelled):
            by_input[task.input].append(task)
    invariants = {
        "each task is in one place, which its status names": _are_filed(execution, tasks),
        "each worker is idle or runs one task": _are_busy_or_idle(workers, tasks),
        "an input's tasks cover all that is not committed, once": _are_covered(by_input),
        "a finished stage only recomputes": _stay_finished(execution),
        "a block has a handle just while it is available": _have_handles(execution),
        "a block is not freed while a task or consumer needs it": _are_kept(execution, by_input),
        "what is being recomputed has one task, and blocked tasks wait for it": _are_awaited(tasks),
        "an edge's queued bytes are those of its unread blocks": _add_up(execution, by_input),
    }
    if broken := [statement for statement, holds in invariants.items() if not holds]:
        raise BrokenInvariant(f"After {type(event).__name__}, it is untrue that {broken[0]}.")


def _are_filed(execution: ExecutionState, tasks: list[TaskState]) -> bool:
    for state in execution.stages:
        paused = {task for task in state.started if task.status is TaskStatus.PAUSED}
        if not (
            all(task.status is TaskStatus.READY for task in (*state.ready, *state.recomputes))
            and all(task.status in (*_ON_A_WORKER, TaskStatus.BLOCKED) for task in state.started)
            and paused == state.paused.keys()
        ):
            return False
    has_attempts = all(bool(task.attempt) == (task.status in _ON_A_WORKER) for task in tasks)
    return has_attempts and len(set(tasks)) == len(tasks)


def _are_busy_or_idle(workers: Workers, tasks: list[TaskState]) -> bool:
    idle = [worker for pool in workers.idle.values() for worker in pool]
    unanswered = {w: t for w, t in workers.running.items() if t.status is not TaskStatus.CANCELLED}
    running = [task for task in tasks if task.status is TaskStatus.RUNNING]
    return (
        sorted([*idle, *workers.running]) == sorted(workers.by_id)
        and all(task.worker in workers.by_id for task in tasks if task.attempt)
        and len(running) == len(unanswered)
        and all(task.attempt and unanswered.get(task.worker) is task for task in running)
    )


def _are_covered(by_input: dict[TaskInput, list[TaskState]]) -> bool:
    for task_input, tasks in by_input.items():
        ranges = sorted((task.start, task.stop) for task in tasks if task.length)
        if (
            len(tasks) != task_input.open_tasks
            or sum(stop - start for start, stop in ranges) != task_input.uncommitted
            or any(first[1] > second[0] for first, second in pairwise(ranges))
        ):
            return False
    return True


def _stay_finished(execution: ExecutionState) -> bool:
    return all(task.recomputes for s in execution.stages if s.done for task in s.tasks())


def _have_handles(execution: ExecutionState) -> bool:
    return all(
        (block.handle is not None) == (block.status is BlockStatus.AVAILABLE)
        for block in execution.awaited_blocks()
    )


def _are_kept(execution: ExecutionState, by_input: dict[TaskInput, list[TaskState]]) -> bool:
    readers = Counter(block for task_input in by_input for block in task_input.blocks())
    queued = (block for queue in execution.consumers.values() for block in queue.blocks)
    return all(block.readers >= count for block, count in readers.items()) and not any(
        block.status is BlockStatus.FREED for block in (*readers, *queued)
    )


def _are_awaited(tasks: list[TaskState]) -> bool:
    blocks = [task.recomputes for task in tasks if task.recomputes]
    waiters = {waiter for block in blocks for waiter in block.waiters}
    return (
        len(set(blocks)) == len(blocks)
        and all(block.status is BlockStatus.RECOMPUTING for block in blocks)
        and all(task in waiters for task in tasks if task.status is TaskStatus.BLOCKED)
    )


def _add_up(execution: ExecutionState, by_input: dict[TaskInput, list[TaskState]]) -> bool:
    """Once a limit is full or a stage cancelled, their edges' bytes no longer matter."""
    unread: Counter[int] = Counter()
    for task_input in by_input:
        if task_input.queued_on is not None:
            unread[task_input.queued_on] += task_input.inputs[0][0].output.size
    for edge, output in execution.ordered_outputs.items():
        unread[edge] += sum(block.output.size for _, block in output.waiting)
    for edge, queue in execution.consumers.items():
        unread[edge] += sum(block.output.size for block in queue.blocks)
    full = {edge for edge, output in execution.ordered_outputs.items() if output.is_full}
    full.update(edge.id for state in execution.stages if state.cancelled for edge in state.inputs)
    return all(size == unread[e] for e, size in enumerate(execution.queued) if e not in full)
