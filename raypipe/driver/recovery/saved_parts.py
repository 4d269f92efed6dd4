"""What an earlier attempt of a job left of its outputs."""

from raypipe.driver.scheduling.tasks import CommittedRange
from raypipe.errors import CheckpointError, shortlist
from raypipe.io.storage import manifest
from raypipe.io.storage.commit import FileCommitter
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.files import writing
from raypipe.plan.stages import Plan


class SavedParts:
    def __init__(self, plan: Plan, job: str) -> None:
        self._job = job
        self._staged: dict[int, dict[str, int]] = {}  # by step, the size of each file that waits
        self.committed: list[bool] = []  # for each output
        self.has_begun_commit = False  # which it does only after all the work
        for step in plan.steps:
            if isinstance(step.op, FileSink):
                with writing(step.op.folder):
                    self._look_at(step.id, FileCommitter(step.op, job))

    def _is_ours(self, name: str) -> bool:
        return bool((part := manifest.PART.search(name)) and part["job"] == self._job)

    def _look_at(self, step: int, output: FileCommitter) -> None:
        self.committed.append(output.is_committed())
        staged = output.staging.files()
        present = output.folder.files() if staged or self.committed[-1] else {}
        if self.committed[-1]:
            listed = manifest.read(output.folder)
            own = filter(self._is_ours, listed.files if listed else ())
            if missing := [name for name in own if name not in present]:
                raise CheckpointError(
                    f"This job has finished, but parts that it wrote to {output.folder.shown} are "
                    f"gone: {shortlist(missing, 3)}.\n  Remove that folder to write it again."
                )
        # A commit that was cut off has moved some parts, and checks the rest itself.
        if self.committed[-1] or any(map(self._is_ours, [*staged, *present])):
            self.has_begun_commit = True
        else:
            self._staged[step] = {name: entry.size for name, entry in staged.items()}

    def lacks_any_of(self, committed_range: CommittedRange) -> bool:
        return any(
            step in self._staged and self._staged[step].get(part.name) != part.size
            for step, (parts, _) in committed_range.metrics.parts.items()
            for part in parts
        )
