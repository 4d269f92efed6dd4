"""Reads format 1's pickles into format 2's records, with stand-ins for the classes that they name.

Nothing here may change with the engine: each stand-in is the class as the first release had it.
"""

import io
import pickle
from types import SimpleNamespace
from typing import Any, NamedTuple

import pyarrow as pa

from raypipe.data import block_file
from raypipe.data.encoding import pack
from raypipe.data.tensors import TensorType
from raypipe.driver.recovery.checkpoint_records import FailuresRecord, OutputRecord, RangeRecord
from raypipe.io.column_types import ColumnTypes, Witness
from raypipe.io.storage import parts


class _Segment(NamedTuple):
    stage: int
    unit: tuple[float, ...]
    start: int
    stop: int
    tally: Any
    outputs: list["_Output"]
    weight: float
    cut_short: bool


class _Output(NamedTuple):
    slot: int
    skip: int
    rows: int
    size: int
    fingerprint: int
    sample: bytes
    ranks: Any
    stored: str


class _Triple(NamedTuple):
    first: Any
    second: Any
    third: Any


def _parcel(
    packed: Any, objects: bytes, origins: Any, buckets: Any, whole: dict[str, Any] | None = None
) -> tuple[Any, Any, Any]:
    data = _load(objects)
    if isinstance(data, dict):
        cut = iter(pa.ipc.open_stream(pa.py_buffer(packed)).read_next_batch().columns)
        data = {name: next(cut) if c is None else c for name, c in (data | (whole or {})).items()}
    return data, origins, buckets


_STAND_INS: dict[str, Any] = {
    "raypipe.driver.work.Segment": _Segment,
    "raypipe.actors.protocol.Output": _Output,
    "raypipe.actors.protocol.Tally": SimpleNamespace,
    "raypipe.actors.protocol.Sighting": _Triple,
    "raypipe.plan.node.Expectation": _Triple,  # a step, a side and a column
    "raypipe.core.failures.Cause": _Triple,  # a step, an error and where it was raised
    "raypipe.core.failures.FailureBatch": SimpleNamespace,
    "raypipe.io.sink.Part": SimpleNamespace,
    "raypipe.io.column_types.ColumnTypes": SimpleNamespace,
    "raypipe.io.column_types.Witness": _Triple,  # a type, an origin and a value
    "raypipe.core.parcel.unpack_v1": _parcel,
    "raypipe.core.tensors.TensorType": TensorType,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _STAND_INS.get(f"{module}.{name}") or super().find_class(module, name)


def _load(data: bytes) -> Any:
    return _Unpickler(io.BytesIO(data)).load()


def convert_blocks(parcels: bytes) -> bytes:
    return block_file.encode(_load(parcels))


def convert_range(data: bytes) -> RangeRecord:
    segment: _Segment = _load(data)
    tally = segment.tally
    return RangeRecord(
        stage=segment.stage,
        input=segment.unit,
        start=segment.start,
        stop=segment.stop,
        weight=segment.weight,
        cut_short=segment.cut_short,
        outputs=list(map(_output, segment.outputs)),
        rows_in=tally.rows_in,
        rows_out=tally.rows_out,
        seconds=tally.seconds,
        share=tally.share,
        seen_columns=[(pack(step), side, pack(column)) for step, side, column in tally.seen],
        column_names={step: pack(names) for step, names in tally.names.items()},
        failures=list(map(_failures, tally.failures)),
        bad_files=pack(tally.bad_files),
        lines=tally.lines,
        commit_messages={step: _commit_message(*written) for step, written in tally.parts.items()},
    )


def _output(output: _Output) -> OutputRecord:
    samples = output.sample and [(_sample(sample), rows) for sample, rows in _load(output.sample)]
    counts = output.slot, output.skip, output.rows, output.size
    return OutputRecord(output.stored, *counts, pack(samples or None), pack(output.ranks))


def _sample(sample: Any) -> tuple[Any, ...]:
    if isinstance(sample, list):  # a join's, which had the columns' names but not the keys' kinds
        return sample, []
    keys, kinds = sample  # a sort's, which had no categories
    return keys, kinds, [None] * len(kinds)


def _failures(batch: Any) -> FailuresRecord:
    step, error, raised_at = batch.cause
    return FailuresRecord(
        step=step,
        error=pack(error),
        raised_at=pack(raised_at),
        traceback=pack(batch.traceback),
        node=pack(batch.node),
        origins=pack(batch.origins),
        weights=pack(batch.weights),
        details=pack(batch.details),
        own_paths=pack(batch.own_paths),
        ranked=batch.ranked,
    )


def _commit_message(old_parts: list[Any], old_types: Any) -> bytes:
    files = [parts.Part(p.name, p.partition, p.rows, p.size, p.schema) for p in old_parts]
    shown = {name: [Witness(*one) for one in some] for name, some in old_types.witnesses.items()}
    return parts.encode((files, ColumnTypes(old_types.types, shown)))
