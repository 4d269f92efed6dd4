"""An incremental run: which inputs each output has taken, and so which are left to read.

An output stores a record, which maps the name of each input to its version. Sources say what is
new since a record, and sinks keep it as bytes, so nothing here knows of files or tables.
"""

from collections.abc import Callable, Collection, Mapping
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


class _Version(msgspec.Struct):
    version: int


class _Record(msgspec.Struct):
    version: int = VERSION
    # A map of names to versions. It is large, so it is kept encoded.
    inputs: msgspec.Raw = msgspec.Raw(msgspec.msgpack.encode({}))
    notes: dict[str, dict[str, Any]] = {}  # by source

    def decoded_inputs(self) -> dict[str, Any]:
        return msgspec.msgpack.decode(self.inputs, type=dict[str, Any])


def _encode(inputs: bytes, notes: dict[str, dict[str, Any]]) -> bytes:
    stored = pa.BufferOutputStream()
    with pa.CompressedOutputStream(stored, "zstd") as stream:
        stream.write(msgspec.msgpack.encode(_Record(VERSION, msgspec.Raw(inputs), notes)))
    return bytes(stored.getvalue().to_pybytes())


def _decode(stored: bytes, destination: str) -> _Record:
    try:
        data = pa.input_stream(pa.py_buffer(stored), compression="zstd").read()
        if msgspec.msgpack.decode(data, type=_Version).version <= VERSION:
            return msgspec.msgpack.decode(data, type=_Record)
    except (OSError, msgspec.DecodeError) as error:
        raise OutputError(f"{destination} has a damaged record of its inputs: {error}") from None
    raise OutputError(f"{destination} was written by a newer raypipe. Upgrade to add to it.")


def _sink(node: Node) -> Sink:
    assert isinstance(node.op, Sink)
    return node.op


class _Group:
    """Sinks that have taken the same inputs, and are fed by the same sources."""

    def __init__(self, stored: bytes | None, sinks: list[Node]) -> None:
        self.stored, self.sinks = stored, sinks
        self.destinations = [_sink(sink).destination() for sink in sinks]
        self.sources = {n.name: n.op for n in main_path(sinks) if isinstance(n.op, Source)}
        self.record = _Record() if stored is None else _decode(stored, self.destinations[0])
        self.added: dict[str, Any] = {}
        self.inputs_after: bytes | None = None  # unless there is nothing to do

    def notes_of(self, source: str) -> dict[str, Any]:
        """A source's name shows its paths, which may differ each day, so a lone one has none."""
        return self.record.notes.setdefault(source if len(self.sources) > 1 else "", {})

    def narrow(self, snapshots: dict[str, Any]) -> None:
        taken = self.record.decoded_inputs()
        for name, source in self.sources.items():
            new = source.since(snapshots[name], taken)
            if new is None:
                raise GraphError(
                    f"incremental=True cannot follow {name}, which cannot tell new input from "
                    "old. Read files or a table."
                )
            snapshots[name] = new[0]
            self.added |= new[1]
        if self.added or self.stored is None:
            taken |= self.added
            self.inputs_after = msgspec.msgpack.encode(taken)

    def taken(self, left_out: Collection[str | None]) -> Taken:
        inputs = self.inputs_after
        if left_out or inputs is None:
            added = {name: one for name, one in self.added.items() if name not in left_out}
            inputs = msgspec.msgpack.encode(self.record.decoded_inputs() | added)
        return Taken(self.stored, _encode(inputs, self.record.notes))


class Increment:
    """`dag` is the whole job, in which each group of incremental sinks has its own sources.

    Make it before any snapshot is taken, so that no record is newer than a snapshot.
    """

    def __init__(self, dag: Dag, replayed_groups: Mapping[str, int]) -> None:
        stored = {sink: _sink(sink).taken() for sink in dag.sinks if sink.incremental}
        sinks: dict[object, list[Node]] = {}
        for sink, record in stored.items():
            sources = frozenset(node for node in main_path([sink]) if not node.inputs)
            group = replayed_groups.get(_sink(sink).identity, record)
            sinks.setdefault((group, sources), []).append(sink)
        copies = increments.separated(list(sinks.values()))
        self.dag = annotate(Dag([copies.get(sink, sink) for sink in dag.sinks], dag.idle))
        named = dict(zip(dag.sinks, self.dag.sinks))
        self._groups = [
            _Group(stored[some[0]], [named[sink] for sink in some]) for some in sinks.values()
        ]
        self.notes = {name: g.notes_of(name) for g in self._groups for name in g.sources}

    def narrow(self, snapshots: dict[str, Any], log: Callable[..., None]) -> Dag:
        """Leave only what is new in the snapshots. Gives the job without sinks that have it all."""
        for group in self._groups:
            group.narrow(snapshots)
            log("new inputs", count=len(group.added), outputs=group.destinations)
        done = [sink for g in self._groups if g.inputs_after is None for sink in g.sinks]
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
        for group in filter(lambda one: one.inputs_after, self._groups):
            steps = (step.id for step in plan.steps if unread and step.name in group.sources)
            splits = [split for step in steps for split in split_index.by_step[step]]
            left_out = {split.identity for split in splits if split.number in unread}
            left_out -= {split.identity for split in splits if split.number not in unread}
            found |= dict.fromkeys([sink.name for sink in group.sinks], group.taken(left_out))
        return found
