"""The records of checkpoint format 2, and their conversion to and from the engine's classes.

The names of the records' fields are stored. Add a field only with a default, and rename none.
A field of type `Any` holds arrays, Arrow types or users' values, by way of `encoding.pack`.
"""

import pickle
from collections import Counter
from typing import Any

import msgspec

from raypipe.actors.compiled_rows import CompiledRows
from raypipe.actors.protocol import BlockMetadata, TaskMetrics
from raypipe.data.encoding import pack, pack_rows
from raypipe.driver.scheduling.tasks import CommittedRange
from raypipe.failures.records import Cause, FailureBatch
from raypipe.io.storage.files import Location
from raypipe.plan.node import Expectation
from raypipe.plan.stages import Plan
from raypipe.support import pickling

VERSION = 2


class JobRecord(msgspec.Struct):
    """The content of job.json."""

    version: int
    job: str  # its id, which names its parts
    facts: dict[str, Any]  # digests of all that its results depend on, by name
    workers: dict[str, int] = {}  # by pool; the input was cut for this many
    layouts: list[str] = []  # how its materialized inputs were cut
    has_split: bool = False  # whether it has a `split` step
    migrated: bool = False  # whether it began in format 1
    # Whether it was finished with format 1's work, which today's steps would do differently.
    has_outdated_work: bool = False


class OutputRecord(msgspec.Struct):
    file: str  # its name alone, so that the folder can be moved and holds no credentials
    slot: int
    skip: int
    rows: int
    size: int
    sample: Any = None
    ranks: Any = None


class FailuresRecord(msgspec.Struct):
    step: int
    error: Any
    raised_at: Any
    traceback: Any
    node: Any
    origins: Any
    weights: Any
    details: Any
    own_paths: Any
    ranked: bool
    columns: Any = None


class CompiledRecord(msgspec.Struct):
    step: int
    role: str
    tried: int
    accepted: int
    declined: Any
    obstacle: Any


class RangeRecord(msgspec.Struct, kw_only=True):
    """A finished range of one task's input. Its dicts are by step, but for `lines`."""

    stage: int
    input: tuple[int | float, ...]
    start: int
    stop: int
    weight: float
    cut_short: bool
    outputs: list[OutputRecord]
    rows_in: dict[int, int]
    rows_out: dict[int, int]
    seconds: dict[int, float]
    share: float
    seen_columns: list[tuple[Any, int, Any]]  # a step's name, which input, and a column
    column_names: dict[int, Any]
    failures: list[FailuresRecord]
    bad_files: Any
    lines: dict[int, int]  # by split
    commit_messages: dict[int, bytes]  # as each sink encoded its own
    left_out: Any = None
    compiled: list[CompiledRecord] = []


def _sink(plan: Plan, step: int) -> Any:
    return plan.steps[step].op


def to_record(done: CommittedRange, plan: Plan) -> RangeRecord:
    metrics = done.metrics
    return RangeRecord(
        stage=done.stage,
        input=done.key[:-1],
        start=done.start,
        stop=done.stop,
        weight=done.weight,
        cut_short=done.cut_short,
        outputs=list(map(_output_record, done.outputs)),
        rows_in=metrics.rows_in,
        rows_out=metrics.rows_out,
        seconds=metrics.seconds,
        share=metrics.share,
        seen_columns=[(pack(step), index, pack(column)) for step, index, column in metrics.seen],
        column_names={step: pack(names) for step, names in metrics.names.items()},
        failures=list(map(_failures_record, metrics.failures)),
        bad_files=pack(metrics.bad_files),
        lines=metrics.lines,
        commit_messages={s: _sink(plan, s).encode_message(m) for s, m in metrics.parts.items()},
        left_out=pack(metrics.left_out),
        compiled=[
            CompiledRecord(*key, c.tried, c.accepted, pack(dict(c.declined)), pack(c.obstacle))
            for key, c in metrics.compiled.items()
        ],
    )


def from_record(record: RangeRecord, plan: Plan, blocks: Location) -> CommittedRange:
    """`blocks` is the folder that holds its outputs."""
    metrics = TaskMetrics(
        rows_in=record.rows_in,
        rows_out=record.rows_out,
        seconds=record.seconds,
        share=record.share,
        seen={Expectation(*seen) for seen in record.seen_columns},
        names=record.column_names,
        failures=list(map(_failure_batch, record.failures)),
        bad_files=record.bad_files,
        lines=record.lines,
        parts={s: _sink(plan, s).decode_message(m) for s, m in record.commit_messages.items()},
        left_out=record.left_out,
        compiled={
            (c.step, c.role): CompiledRows(c.tried, c.accepted, Counter(c.declined), c.obstacle)
            for c in record.compiled
        },
    )
    outputs = [_block_metadata(output, blocks) for output in record.outputs]
    extent = record.stage, record.input, record.start, record.stop
    return CommittedRange(*extent, metrics, outputs, record.weight, record.cut_short)


def _output_record(output: BlockMetadata) -> OutputRecord:
    assert output.stored is not None
    sample = pickle.loads(output.sample) if output.sample else None
    counts = output.slot, output.skip, output.rows, output.size
    return OutputRecord(output.stored.name, *counts, pack(sample), pack(output.ranks))


def _block_metadata(record: OutputRecord, blocks: Location) -> BlockMetadata:
    sample = pickling.dumps(record.sample) if record.sample else b""
    counts = record.slot, record.skip, record.rows, record.size
    # A stored block is never lost, so it needs no checksum to tell a remade one by.
    return BlockMetadata(*counts, 0, sample=sample, ranks=record.ranks, stored=blocks / record.file)


def _failures_record(batch: FailureBatch) -> FailuresRecord:
    return FailuresRecord(
        step=batch.cause.step,
        error=pack(batch.cause.error),
        raised_at=pack(batch.cause.raised_at),
        traceback=pack(batch.traceback),
        node=pack(batch.node),
        origins=pack(batch.origins),
        weights=pack(batch.weights),
        details=pack(batch.details),
        own_paths=batch.own_paths and pack_rows(batch.own_paths),
        ranked=batch.ranked,
        columns=pack(batch.columns),
    )


def _failure_batch(record: FailuresRecord) -> FailureBatch:
    return FailureBatch(
        cause=Cause(record.step, record.error, record.raised_at),
        traceback=record.traceback,
        node=record.node,
        origins=record.origins,
        weights=record.weights,
        details=record.details,
        own_paths=record.own_paths,
        ranked=record.ranked,
        columns=record.columns or (),
    )
