"""A user's source or sink as a node of the graph. What it raises becomes one clear error."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumns
from raypipe.errors import GraphError, OutputError, RaypipeError, SourceError
from raypipe.failures.records import message_of, redact
from raypipe.io.sink import Sink, SinkWriter, WriteJob
from raypipe.io.source import WHOLE_SNAPSHOT, InputSplit, Planner, Read, Scan, Source
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Operation


def check_instance(given: object, base: type, argument: str, required: Sequence[str] = ()) -> None:
    if not isinstance(given, base):
        is_class = isinstance(given, type) and issubclass(given, base)
        fix = f" Pass {given.__name__}()." if is_class else ""  # type: ignore[attr-defined]
        raise GraphError(
            f"{argument} must be an instance of a subclass of rp.{base.__name__}, "
            f"not {given!r:.80}.{fix}"
        )
    for name in required:
        if not _overrides(given, base, name):
            raise GraphError(
                f"{type(given).__name__} needs the method {name}() of rp.{base.__name__}."
            )


def _overrides(given: object, base: type, name: str) -> bool:
    return getattr(type(given), name) is not getattr(base, name)


@contextlib.contextmanager
def _calling(owner: object, method: str, kind: type[RaypipeError]) -> Iterator[None]:
    try:
        yield
    except RaypipeError:
        raise
    except Exception as error:
        what = f"{type(error).__name__}: {redact(message_of(error))}"
        raise kind(f"{type(owner).__name__}.{method}() raised {what}") from error


@dataclass(frozen=True, eq=False, kw_only=True)
class ReadSource(Read):
    kind = "read_source"
    projects = True
    prunes = True
    types_only_wanted = True

    source: Source

    def __post_init__(self) -> None:
        has_chunks = isinstance(self.source, Source) and _overrides(self.source, Source, "chunks")
        required = "snapshot", "splits", "chunks" if has_chunks else "read"
        check_instance(self.source, Source, "source", required)

    def label(self) -> str:
        return type(self.source).__name__

    def limited_to(self, rows: int) -> Operation:
        return self if rows == self.first_rows else replace(self, first_rows=rows)

    def snapshot(self, log: Callable[..., None]) -> Any:
        with _calling(self.source, "snapshot", SourceError):
            return self.source.snapshot(log)

    def _version(self, snapshot: Any) -> int:
        """A digest, so that nothing of the snapshot is stored."""
        try:
            data = msgspec.json.encode(snapshot, order="deterministic")
        except TypeError as error:
            raise SourceError(f"{self.label()}.snapshot() must give plain data: {error}") from None
        return int.from_bytes(hashlib.blake2b(data, digest_size=6).digest())

    def versions(self, snapshot: Any) -> dict[str, Any]:
        _, inputs = self.since(snapshot, {}) or (None, {})
        each = {name: self._version(version) for name, version in inputs.items()}
        return each | {WHOLE_SNAPSHOT: self._version(snapshot)}

    def since(self, snapshot: Any, taken: Mapping[str, Any]) -> tuple[Any, dict[str, Any]] | None:
        with _calling(self.source, "since", SourceError):
            return self.source.since(snapshot, taken)

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        with _calling(self.source, "splits", SourceError):
            splits = list(self.source.splits(scan))
        for split in splits:
            if not (isinstance(split, InputSplit) and isinstance(split.id, str) and split.id):
                raise SourceError(
                    f"{self.label()}.splits() must give an rp.InputSplit with an id for each "
                    f"split, not a {type(split).__name__} without one."
                )
        for name, count in Counter(split.id for split in splits).most_common(1):
            if count > 1:
                raise SourceError(f"{self.label()}.splits() gave the id {name!r} {count} times.")
        version = self._version(scan.snapshot)
        return [replace(split, version=version) for split in splits]

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        return self.source.chunks(split, context)

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        with _calling(self.source, "known_columns", SourceError):
            return self.source.known_columns(splits, planner)


class _Writer(SinkWriter):
    def __init__(self, writer: SinkWriter) -> None:
        self._writer = writer
        self.is_reusable = writer.is_reusable  # type: ignore[misc]

    def write_block(self, block: Block, context: OperatorContext) -> int:
        with _calling(self._writer, "write_block", OutputError):
            return self._writer.write_block(block, context)

    def finish(self) -> Any:
        with _calling(self._writer, "finish", OutputError):
            return self._writer.finish()

    def abandon(self) -> None:
        with contextlib.suppress(Exception):  # whatever ended the task matters more
            self._writer.abandon()


def _forwarded(method: str) -> Any:
    def call(self: "WriteSink", *arguments: Any) -> Any:
        with _calling(self.sink, method, OutputError):
            return getattr(self.sink, method)(*arguments)

    return call


def _forwarded_property(name: str) -> Any:
    return property(lambda self: getattr(self.sink, name))


@dataclass(frozen=True, eq=False, kw_only=True)
class WriteSink(Operation, Sink):
    kind = "write_sink"

    sink: Sink

    def __post_init__(self) -> None:
        check_instance(self.sink, Sink, "sink", ("writer", "commit", "is_committed"))

    def label(self) -> str:
        return str(self.destination())

    def writer(self, job: WriteJob) -> SinkWriter:
        with _calling(self.sink, "writer", OutputError):
            writer = self.sink.writer(job)
        name = f"What {type(self.sink).__name__}.writer() gives"
        has_blocks = isinstance(writer, SinkWriter) and _overrides(
            writer, SinkWriter, "write_block"
        )
        check_instance(writer, SinkWriter, name, ["finish"] if has_blocks else ["write", "finish"])
        return _Writer(writer)

    def appending(self) -> Sink | None:
        sink = self.sink.appending()
        return None if sink is None else replace(self, sink=sink)

    destination = _forwarded("destination")
    begin = _forwarded("begin")
    commit = _forwarded("commit")
    abort = _forwarded("abort")
    is_committed = _forwarded("is_committed")
    taken = _forwarded("taken")
    local_paths = _forwarded("local_paths")
    staged = _forwarded("staged")
    reset = _forwarded("reset")
    receive = _forwarded("receive")
    prepare = _forwarded("prepare")
    committed_by = _forwarded("committed_by")
    encode_message = _forwarded("encode_message")
    decode_message = _forwarded("decode_message")
    replaces_rows = _forwarded_property("replaces_rows")
    records_jobs = _forwarded_property("records_jobs")
    takes_columns = _forwarded_property("takes_columns")
    groups_rows = _forwarded_property("groups_rows")
    only_reads_rows = _forwarded_property("only_reads_rows")
    identity = _forwarded_property("identity")
