"""What earlier runs of a job left with its sinks."""

from raypipe.driver.scheduling.tasks import CommittedRange
from raypipe.io.sink import Sink, WriteJob
from raypipe.plan.stages import Plan


class SavedParts:
    def __init__(self, plan: Plan, job: str) -> None:
        write = WriteJob(job, has_checkpoint=True)
        sinks = {step.id: step.op for step in plan.steps if isinstance(step.op, Sink)}
        self.committed = [sink.is_committed(write) for sink in sinks.values()]
        staged = {step: sink.staged(write) for step, sink in sinks.items()}
        # A commit begins only after all the work.
        self.has_begun_commit = any(self.committed) or any(
            one.has_begun_commit for one in staged.values()
        )
        self._waiting = {
            step: one for (step, one), done in zip(staged.items(), self.committed) if not done
        }

    def lacks_any_of(self, committed_range: CommittedRange) -> bool:
        return any(
            step in self._waiting and not self._waiting[step].holds(message)
            for step, message in committed_range.metrics.parts.items()
        )
