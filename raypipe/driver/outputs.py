"""All of a run's sinks: each is committed on its own, once every one is staged and prepared."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from raypipe.data.known import KnownColumns
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.scheduling.tasks import Key
from raypipe.errors import OutputError
from raypipe.io.sink import JobInput, Sink, Taken, WriteJob
from raypipe.io.source import Planner, Source
from raypipe.plan.node import Dag


class Outputs:
    def __init__(self, dag: Dag) -> None:
        self.sinks = {node.name: node.op for node in dag.sinks if isinstance(node.op, Sink)}
        self._sources = [node.op for node in dag.nodes if isinstance(node.op, Source)]
        self._jobs: dict[str, WriteJob] = {}  # of the sinks that have begun
        self._committed_earlier: set[str] = set()  # by a run that a checkpoint resumes
        self._committed: set[str] = set()
        self._received: dict[str, list[tuple[Key, Any]]] = {}
        self._prepared: dict[str, Sequence[Any]] = {}

    def begin(
        self, job_id: str, run_dir: str, checkpoint: Checkpoint | None, replays: str | None
    ) -> None:
        is_kept = True
        for name, sink in self.sinks.items():
            job = WriteJob(job_id, None, name, run_dir, checkpoint is not None, self._sources)
            job.replays = replays
            if checkpoint and sink.is_committed(job):
                self._committed_earlier.add(name)
            elif checkpoint:
                is_kept &= sink.staged(job).is_kept
            job.state = sink.begin(job)
            self._jobs[name] = job
        if checkpoint and not is_kept:
            checkpoint.forget()

    def for_workers(self) -> dict[str, WriteJob]:
        return {name: job.for_workers() for name, job in self._jobs.items()}

    def local_paths(self) -> dict[str, str]:
        found = (self.sinks[name].local_paths(job) for name, job in self._jobs.items())
        return {path: shown for some in found for path, shown in some.items()}

    def reset(self) -> None:
        for name, job in self._jobs.items():
            self._received[name] = []
            self.sinks[name].reset(job)

    def receive(self, name: str, key: Key, message: Any) -> int:
        """Take the commit message of the rows at `key`. Gives the bytes that it stands for."""
        self._received[name].append((key, message))
        return self.sinks[name].receive(self._jobs[name], message)

    def prepare(
        self,
        planner: Planner,
        columns_into: Callable[[str], KnownColumns],
        taken: Mapping[str, Taken],
        inputs: Sequence[JobInput],
    ) -> None:
        for name, job in self._jobs.items():
            job.taken, job.inputs = taken.get(name), inputs
            if name not in self._committed_earlier:
                messages = [m for _, m in sorted(self._received[name], key=lambda pair: pair[0])]
                columns = partial(columns_into, name)
                self._prepared[name] = self.sinks[name].prepare(job, messages, planner, columns)

    def commit(self) -> None:
        # Any of the incremental ones may have the run start again, which would double the others.
        for name, messages in sorted(self._prepared.items(), key=self._is_plain):
            self.sinks[name].commit(self._jobs[name], messages)
            self._committed.add(name)

    def _is_plain(self, prepared: tuple[str, Any]) -> bool:
        return self._jobs[prepared[0]].taken is None

    def abort(self, log: Callable[..., None]) -> None:
        """Throw away what is staged for the sinks that this run has not committed."""
        for name, job in self._jobs.items():
            try:
                if name not in self._committed:
                    self.sinks[name].abort(job)
            except OutputError as error:
                log("staged rows not removed", "warning", reason=str(error))
