"""What a format 1 checkpoint says of a job, worked out from today's steps."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from raypipe.driver.recovery.fingerprint import (
    Digester,
    describe_inputs,
    earlier_forms,
    hashed,
    with_earlier_digest,
)
from raypipe.driver.recovery.value_digest import fields_in_use
from raypipe.io.files import File
from raypipe.io.memory import Frame, Materialized
from raypipe.io.source import Source
from raypipe.operator.operation import Operation
from raypipe.plan.node import Dag, Node, in_order
from raypipe.transforms.keyed.aggregate import AggregateByKey
from raypipe.transforms.keyed.aggregates import Std
from raypipe.transforms.routing.sampling import Sample, Shuffle
from raypipe.transforms.rows.map_batches import MapBatches

# The fields that format 1 digested, by the class that declares them.
_FIELDS = {
    "Source": "wanted",
    "FileSource": "locations path_column",
    "LineSource": "encoding",
    "CsvSource": "types delimiter encoding decimal day_first header_line",
    "ParquetSource": "columns",
    "CustomSource": "reader",
    "MemorySource": "count",
    "Materialized": "pieces",
    "Deliver": "as_python",
    "Write": "format folder types partition_by rows_per_file",
    "Format": "compression",
    "CustomFormat": "writer",
    "ColumnStep": "inputs outputs",
    "MapBatches": "format batch_size",
    "Where": "condition",
    "WithColumn": "column value",
    "Projection": "names",
    "Rename": "new_names",
    "Limit": "count",
    "Repartition": "count",
    "Sample": "low high seed by",
    "Shuffle": "seed",
    "Keyed": "keys",
    "AggregateByKey": "aggregates",
    "Aggregate": "column",
    "GroupByReducer": "merges tuple_key",
    "MapGroups": "format",
    "Join": "how",
    "Sort": "descending first",
    "Expression": "program",
    "Tensor": "dtype shape",
    "Reducer": "init reduce finalize merge",
    "Captured": "target values",
    "Piece": "file size start stop first_line records detail only number",
    "File": "location size modified below",
}
_PASSED_OVER = ("functions", "data", "mode", "held", "streams", "by_content")
# Run from a checkout, format 1 digested raypipe's own source as if it were the user's.
_FROM_CHECKOUT = {
    "CsvFormat": "cd4d7ed349ff7cb8a9e93d73",
    "JsonlFormat": "ec9f64de6872b57eb46a48fa",
    "ParquetFormat": "caa1dcde2c1a73bccff7fab5",
    "CustomFormat": "455a00fb1c3991382cb0bdc7",
    "Reader": "4f13174c45df32dc8da81d7a",
    "Writer": "e55eb0981e71af90d8b43ed3",
    "Count": "e896ab9360c1253c46247903",
    "Sum": "45924222b1ef64d1e7b60727",
    "Mean": "2d4a828b5d9b74a477194043",
    "Std": "fdd28bbe692c262efdebdcd5",
    "Min": "5a6b2fb0b53f0db3431227d6",
    "Max": "2cf6f29634e6f18d028e9b6d",
    "CountDistinct": "6dff601875846de2435af846",
    "Expression": "3ef8b1adf3d9b72903dc3e8a",
    "_Choices": "631d18d75a5f6e5aa87bbcf7",
    "Tensor": "ba53bdebe0c7ecc184fdde54",
    "Reducer": "f1890635f74d1f5ea68cc680",
    "Captured": "df27e7458f7442a88e190871",
    "Piece": "906cf5bd6a0bc61ee372aa58",
    "File": "7df452787c34de0e121537a0",
    "batch_to_space_nd": "8810cdcac2811cc61ab1afdf",
    "decode_image": "37743710e59119a9cbbc9699",
    "normalize": "86ceb581752a241e6019f940",
    "resize": "c582a49e37b95802ab13d8f9",
    "space_to_batch_nd": "1ef4ae11537ff3b716ddae11",
}


def _is_ours(code: Any) -> bool:
    return str(code.__module__).partition(".")[0] == "raypipe"


def _fields(value: Any) -> dict[str, Any]:
    """Those that format 1 knew, and any later one that is in use, which makes it another job."""
    known = " ".join(_FIELDS.get(base.__name__, "") for base in type(value).__mro__).split()
    later = {name: v for name, v in fields_in_use(value).items() if name not in _PASSED_OVER}
    return later | {name: getattr(value, name) for name in known}


class _Digester(Digester):
    def __init__(self, from_checkout: bool) -> None:
        super().__init__()
        self._from_checkout = from_checkout

    def of(self, value: Any) -> bytes:
        if not ((inspect.isclass(value) or inspect.isfunction(value)) and _is_ours(value)):
            return super().of(value)
        if self._from_checkout:
            return bytes.fromhex(_FROM_CHECKOUT.get(value.__qualname__, ""))
        return hashed(type(value).__name__, hashed(value.__qualname__), self.of({}))

    def recipe(self, value: Any) -> Any:
        recipe = super().recipe(value)
        if isinstance(value, File):  # it has slots, and its later fields are no one's choice
            state = {name: getattr(value, name) for name in _FIELDS["File"].split()}
            return (*recipe[:2], (None, state), *recipe[3:])
        if dataclasses.is_dataclass(value) and _is_ours(type(value)):
            return (*recipe[:2], _fields(value), *recipe[3:])
        return recipe


def _makes_new_rows(op: Operation) -> bool:
    return isinstance(op, MapBatches) and not op.outputs


def _describe_step(node: Node) -> Iterator[tuple[str, Any]]:
    settings = _fields(node.op)
    if isinstance(node.op, Sample):
        after_batches = any(_makes_new_rows(above.op) for above in in_order([node]))
        settings["by_content"] = after_batches and not node.op.by
    yield "its arguments", settings
    yield "its inputs", [parent.name for parent in node.parents]
    for role, function in node.op.functions.items():
        version = node.options.version
        yield f"the code of its {role}", function.target if version is None else version
        yield from ((f"the captured value {n!r}", v) for n, v in function.values.items())


def describe(
    dag: Dag, files: Mapping[str, Sequence[File]], stored: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The job as format 1 described it: once if raypipe was installed, and once if not."""
    inputs: dict[str, Any] = {}
    for node in (node for node in dag.nodes if isinstance(node.op, Source)):
        inputs |= with_earlier_digest(node, describe_inputs(node, files.get(node.name, ())), stored)
    for digester in map(_Digester, (False, True)):
        yield inputs | {
            f"{node.name}: {what}": digester.of(value).hex()
            for node in dag.nodes
            for what, value in _describe_step(node)
        }


def works_differently(op: Operation) -> bool:
    """Whether what format 1 saved of this step cannot be mixed with what it gives today."""
    if isinstance(op, AggregateByKey):
        return any(isinstance(aggregate, Std) for aggregate in op.aggregates.values())
    if isinstance(op, Frame):
        return any(earlier_forms(column)[0] is not column for column in op.data.values())
    # Format 1 kept no record of a materialized input's rows.
    return isinstance(op, Sample | Shuffle | Materialized) or _makes_new_rows(op)
