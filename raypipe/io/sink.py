"""The ends of a graph: a sink, whose rows are staged by tasks and committed once, or the caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from raypipe.data import encoding
from raypipe.data.block import Block, Row
from raypipe.data.known import KnownColumns
from raypipe.errors import GraphError, OutputError
from raypipe.io.source import Planner, Source
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Operation


class Overtaken(OutputError):
    """Another incremental run has committed first. This one starts again with what is left."""


@dataclass(frozen=True)
class Taken:
    """An output's record of the inputs that it has taken. To a sink it is only bytes."""

    before: bytes | None  # what `Sink.taken` gave when this run began
    after: bytes  # what it must give once this run has committed

    def check(self, present: bytes | None) -> None:
        """Raise Overtaken unless the output's record is still the one that the run began with."""
        if present != self.before:
            raise Overtaken("Another run has written to this output since this one began.")


class JobInput(NamedTuple):
    """One of a job's sources, once all its rows have been run."""

    source: Source
    snapshot: Any
    rows_failed: int  # in it, or in the steps that it feeds


@dataclass
class WriteJob:
    """One job's write to one sink.

    Attributes:
        id: Twelve hex digits. A run that resumes from a checkpoint has the same id.
        state: What the sink's `begin` returned. Workers get this and the id, and nothing else.
        step: The name of the write step.
        run_dir: Where the run's report is.
        has_checkpoint: Whether what is staged must outlive this process.
        sources: What the job reads.
        driver_state: For the sink's own use on the driver.
        taken: In `prepare` and `commit` of an incremental write, the record to store.
        replays: In a replay, the id of the job whose failed rows these are.
        inputs: In `prepare` and `commit`, each source with its snapshot and how many rows failed.

    Example:
        >>> rp.WriteJob("0123456789ab").state is None
        True
    """

    id: str
    state: Any = None
    step: str = ""
    run_dir: str = ""
    has_checkpoint: bool = False
    sources: Sequence[Source] = ()
    driver_state: Any = None
    taken: Taken | None = None
    replays: str | None = None
    inputs: Sequence[JobInput] = ()

    def for_workers(self) -> "WriteJob":
        return WriteJob(self.id, self.state)


class SinkWriter:
    """Stages some rows of one task, where no reader sees them yet.

    A task may be run again, so what a writer staged counts only if its message reaches `commit`.

    Example:
        >>> class InMessage(rp.SinkWriter):
        ...     def __init__(self):
        ...         self.rows = []
        ...     def write(self, row):
        ...         self.rows.append(row)
        ...     def finish(self):
        ...         return self.rows
    """

    # Whether it goes on taking rows after `finish`. If not, the task gets a new writer.
    is_reusable: ClassVar[bool] = False

    def write(self, row: Row) -> None:
        """Stage one row. Raising fails that row and no other, and must leave it out."""
        raise NotImplementedError(f"{type(self).__name__} has no write()")

    def write_block(self, block: Block, context: OperatorContext) -> int:
        """What the engine calls. Override it to take columns. Gives the number of rows staged."""
        (rows,), block = context.values(block, None)
        return len(context.call(self.write, block, rows)[1])

    def finish(self) -> Any:
        """Make the staged rows durable, and give a small commit message that names them."""
        raise NotImplementedError(f"{type(self).__name__} has no finish()")

    def abandon(self) -> None:
        """Let go of whatever is open, as `finish` will not be called."""


@dataclass
class Staged:
    """What earlier runs of a job left with a sink, which its checkpoint counts on."""

    is_kept: bool = True  # False if all of it is gone
    has_begun_commit: bool = False
    holds: Callable[[Any], bool] = lambda message: True  # what a commit message stands for


class Sink:
    """Subclass this to write anywhere, and pass an instance to `Dataset.write_sink`.

    `writer` runs in the workers, on copies of the instance, and all else on the driver. A sink
    needs `writer`, `commit` and `is_committed`.

    Example:
        >>> class Total(rp.Sink):
        ...     totals = {}
        ...     def writer(self, job):
        ...         return Adding()
        ...     def commit(self, job, messages):
        ...         self.totals[job.id] = sum(messages)
        ...     def is_committed(self, job):
        ...         return job.id in self.totals
        >>> class Adding(rp.SinkWriter):
        ...     total = 0
        ...     def write(self, row):
        ...         self.total += row["id"]
        ...     def finish(self):
        ...         return self.total
        >>> report = rp.range(5).write_sink(Total())
        >>> list(Total.totals.values())
        [10]
    """

    def destination(self) -> str:
        """What it writes to, for reports. It must hold no secret."""
        return type(self).__name__

    def begin(self, job: WriteJob) -> Any:
        """Check that the job may write, and get ready. The result becomes `job.state`.

        A run that resumes calls it again, and what was staged before must then stay.
        """

    def writer(self, job: WriteJob) -> SinkWriter:
        """A new writer. There are many at once, so each must stage under a name of its own."""
        raise NotImplementedError(f"{type(self).__name__} has no writer()")

    def commit(self, job: WriteJob, messages: Sequence[Any]) -> None:
        """In one step, publish what these messages name, and record `job.id`.

        The messages are in the order of their rows. Anything else that was staged is from a task
        that was lost, and is to be thrown away.
        """
        raise NotImplementedError(f"{type(self).__name__} has no commit()")

    def abort(self, job: WriteJob) -> None:
        """Throw away what the job staged, but nothing that it committed.

        It is not called while a checkpoint may still resume the job.
        """

    def is_committed(self, job: WriteJob) -> bool:
        """Whether some run has committed `job.id`. It may be asked before `begin`."""
        raise NotImplementedError(f"{type(self).__name__} has no is_committed()")

    def appending(self) -> "Sink | None":
        """A sink whose commit adds to this one's rows, for `replay=` and `incremental=True`.

        None refuses both.
        """
        return None

    def taken(self) -> bytes | None:
        """The record that the latest incremental commit stored, or None if the output is empty.

        A sink that has this and `appending` can be written with `incremental=True`. Its `commit`
        then finds `job.taken` set. In the one step that publishes the rows, and only if no other
        commit comes between, it must call `job.taken.check(self.taken())` and store
        `job.taken.after`. There may be no messages. The record takes about 10 bytes for each file.

        A commit without `job.taken` keeps the record if it adds rows, and drops it if it replaces
        them all. For an output that has rows and no record, raise `untracked(destination)`.
        """
        raise GraphError(f"incremental=True needs a sink with taken(): {type(self).__name__}.")

    # The rest is for sinks that have to do more, as that of files does.

    @property
    def replaces_rows(self) -> bool:
        """Whether it was asked to overwrite, which `incremental=True` contradicts."""
        return False

    @property
    def records_jobs(self) -> bool:
        """False if it keeps nothing, so that `is_committed` cannot tell."""
        return True

    @property
    def is_exclusive(self) -> bool:
        """Whether a job may have only one sink of this `identity`, which records its id once."""
        return False

    @property
    def takes_columns(self) -> bool:
        """Whether its writers take columns, so that no row has an order of keys of its own."""
        return False

    @property
    def groups_rows(self) -> bool:
        """Whether its writers cut each block into groups, and so want large blocks."""
        return False

    @property
    def only_reads_rows(self) -> bool:
        """Whether its writers neither change a row nor keep one."""
        return False

    @property
    def identity(self) -> str:
        """Its destination in a form that does not depend on how that was named."""
        return self.destination()

    def local_paths(self, job: WriteJob) -> dict[str, str]:
        """The paths that every worker must be able to see, and how each is shown."""
        return {}

    def staged(self, job: WriteJob) -> Staged:
        """Asked before `begin`, when there is a checkpoint. What is gone is made again."""
        return Staged()

    def reset(self, job: WriteJob) -> None:
        """Forget the messages received so far, since the run is starting, or starting over."""

    def receive(self, job: WriteJob, message: Any) -> int:
        """See a message as it arrives, to fail early. Gives the bytes that it stands for."""
        return 0

    def prepare(
        self,
        job: WriteJob,
        messages: Sequence[Any],
        planner: Planner,
        columns: Callable[[], KnownColumns],
    ) -> Sequence[Any]:
        """Do what may still fail, before any sink commits. Gives the messages to commit."""
        return messages

    def committed_by(self, job: WriteJob) -> str | None:
        """The folder of the run that committed this job, if the sink keeps that."""
        return None

    def encode_message(self, message: Any) -> bytes:
        """A commit message as a checkpoint stores it. Only what is not plain data is pickled."""
        return encoding.encode(encoding.pack([message]))

    def decode_message(self, data: bytes) -> Any:
        return encoding.decode(data, list[Any])[0]


def untracked(destination: str) -> OutputError:
    return OutputError(
        f"{destination} holds rows that no incremental run wrote, so it is not known which inputs "
        "they came from, and they could be doubled.\n  Write to a new output, or remove this one."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Collect(Operation):
    """Rows go to the caller, in order."""

    kind = "result"

    streams: bool = False  # whether the caller takes them at its own pace
    as_python: bool = True  # whether the caller will turn the values into Python's


@dataclass(frozen=True, eq=False, kw_only=True)
class CountRows(Operation):
    kind = "count"

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str]:
        return frozenset()
