"""An incremental run: which inputs each output has taken, and so which are left to read.

An output stores a record, which maps the name of each input to its version. Sources say what is
new since a record, and sinks keep it as bytes, so nothing here knows of files or tables.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import pyarrow as pa

from raypipe.driver.recovery import fingerprint
from raypipe.driver.scheduling.split_index import SplitIndex
from raypipe.errors import GraphError, OutputError
from raypipe.io.sink import Sink, Taken
from raypipe.io.source import Source
from raypipe.plan import increments
from raypipe.plan.node import Dag, Node, annotate, main_path
from raypipe.plan.stages import Plan

VERSION = 1


class _Record(msgspec.Struct):
    version: int
    inputs: msgspec.Raw  # a map, which is decoded once the version is known


def _encode(inputs: dict[str, Any]) -> bytes:
    stored = pa.BufferOutputStream()
    with pa.CompressedOutputStream(stored, "zstd") as stream:
        record = _Record(VERSION, msgspec.Raw(msgspec.msgpack.encode(inputs)))
        stream.write(msgspec.msgpack.encode(record))
    return bytes(stored.getvalue().to_pybytes())


def _decode(stored: bytes, destination: str) -> dict[str, Any]:
    try:
        data = pa.input_stream(pa.py_buffer(stored), compression="zstd").read()
        record = msgspec.msgpack.decode(data, type=_Record)
        if record.version > VERSION:
            raise OutputError(
                f"{destination} was written by a newer raypipe. Upgrade to add to it."
            )
        return msgspec.msgpack.decode(record.inputs, type=dict[str, Any])
    except (OSError, msgspec.DecodeError) as error:
        raise OutputError(f"{destination} has a damaged record of its inputs: {error}") from None


def _sink(node: Node) -> Sink:
    assert isinstance(node.op, Sink)
    return node.op


@dataclass
class _Group:
    """Sinks that have taken the same inputs, and are fed by the same sources."""

    stored: bytes | None
    sinks: list[Node]
    added: dict[str, Any] = field(default_factory=dict)
    before: dict[str, Any] = field(default_factory=dict)

    def sources(self) -> Iterator[tuple[str, Source]]:
        return ((n.name, n.op) for n in main_path(self.sinks) if isinstance(n.op, Source))


class Increment:
    """`dag` is the whole job, in which each group of incremental sinks has its own sources.

    Make it before any snapshot is taken, so that no record is newer than a snapshot.
    """

    def __init__(self, dag: Dag) -> None:
        sinks: dict[tuple[bytes | None, frozenset[Node]], list[Node]] = {}
        for sink in filter(lambda node: node.incremental, dag.sinks):
            sources = frozenset(node for node in main_path([sink]) if not node.inputs)
            sinks.setdefault((_sink(sink).taken(), sources), []).append(sink)
        copies = increments.separated(list(sinks.values()))
        self.dag = annotate(Dag([copies.get(sink, sink) for sink in dag.sinks], dag.idle))
        named = dict(zip(dag.sinks, self.dag.sinks))
        self._groups = [
            _Group(stored, [named[sink] for sink in some]) for (stored, _), some in sinks.items()
        ]

    def narrow(self, snapshots: dict[str, Any], log: Callable[..., None]) -> Dag:
        """Leave only what is new in the snapshots. Gives the job without sinks that have it all."""
        done: list[Node] = []
        for group in self._groups:
            destinations = [_sink(sink).destination() for sink in group.sinks]
            if group.stored is not None:
                group.before = _decode(group.stored, destinations[0])
            for name, source in group.sources():
                new = source.since(snapshots[name], group.before)
                if new is None:
                    raise GraphError(
                        f"incremental=True cannot follow {name}, which cannot tell new input from "
                        "old. Read files or a table."
                    )
                snapshots[name] = new[0]
                group.added |= new[1]
            log("new inputs", count=len(group.added), outputs=destinations)
            if group.stored is not None and not group.added:
                done += group.sinks
        return Dag([sink for sink in self.dag.sinks if sink not in done], self.dag.idle)

    def digest(self) -> str:
        """Tells this increment from the others of its job, so that each has its own checkpoint."""
        parts = ((g.stored or b"", repr(sorted(g.added.items()))) for g in self._groups)
        return fingerprint.hashed(*(part for two in parts for part in two)).hex()

    def taken(
        self, plan: Plan, split_index: SplitIndex, unread: Collection[int]
    ) -> dict[str, Taken]:
        """What each sink is to record. An input whose splits are all `unread` is left out."""
        found: dict[str, Taken] = {}
        for group in self._groups:
            names = dict(group.sources())
            steps = (step.id for step in plan.steps if unread and step.name in names)
            splits = [split for step in steps for split in split_index.by_step[step]]
            waiting = {split.identity for split in splits if split.number in unread}
            waiting -= {split.identity for split in splits if split.number not in unread}
            if group.added or group.stored is None:
                added = {name: one for name, one in group.added.items() if name not in waiting}
                taken = Taken(group.stored, _encode(group.before | added))
                found |= {sink.name: taken for sink in group.sinks}
        return found
