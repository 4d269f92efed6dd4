"""What a format 1 checkpoint says of a job, worked out from today's steps."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.data import columns as cols
from raypipe.driver.recovery import stored_names
from raypipe.driver.recovery.fingerprint import IN_MEMORY, Digester, describe_inputs, hashed
from raypipe.driver.recovery.stored_names import is_ours
from raypipe.driver.recovery.value_digest import fields_in_use
from raypipe.plan.node import Dag, Node, in_order

# The fields that format 1 digested, by the kind of step. Every source also had `wanted`.
_FILES = "locations path_column"
_STEP_FIELDS = {
    "read_jsonl": f"{_FILES} encoding",
    "read_text": f"{_FILES} encoding",
    "read_csv": f"{_FILES} types delimiter encoding decimal day_first header_line",
    "read_parquet": f"{_FILES} columns",
    "read_with": f"{_FILES} reader",
    **dict.fromkeys(["read_files", "read_webdataset"], _FILES),
    **dict.fromkeys(["range", "from_items", "from_arrow", "from_pandas", "from_numpy"], "count"),
    "materialized": "pieces",
    "result": "as_python",
    **dict.fromkeys(
        ["write_jsonl", "write_csv", "write_parquet", "write_with"],
        "format folder types partition_by rows_per_file",
    ),
    "map": "inputs outputs",
    "filter": "inputs outputs condition",  # the last, or else the others
    "map_batches": "inputs outputs format batch_size",
    "with_column": "column value",
    **dict.fromkeys(["select", "drop"], "names"),
    "rename": "names new_names",
    **dict.fromkeys(["limit", "repartition"], "count"),
    **dict.fromkeys(["sample", "split"], "low high seed by"),
    "shuffle": "seed",
    "distinct": "keys",
    "aggregate": "keys aggregates",
    "group_by_reducer": "keys merges tuple_key",
    "map_groups": "keys format",
    "join": "keys how",
    "sort": "keys descending first",
}
# Other classes of ours, by their stored names: what each was called, and its fields.
_CLASSES = {
    "csv": ("CsvFormat", "compression"),
    "jsonl": ("JsonlFormat", "compression"),
    "parquet": ("ParquetFormat", "compression"),
    "with": ("CustomFormat", "compression writer"),
    **{kind: (kind.title(), "column") for kind in ("count", "sum", "mean", "std", "min", "max")},
    "count_distinct": ("CountDistinct", "column"),
    "expression": ("Expression", "program"),
    "choices": ("_Choices", ""),
    "tensor": ("Tensor", "dtype shape"),
    "reducer": ("Reducer", "init reduce finalize merge"),
    "captured": ("Captured", "target values"),
    **dict.fromkeys(
        ["input_split", "file_split"],
        ("Piece", "file size start stop first_line records detail only number"),
    ),
    "file": ("File", "location size modified below"),
}
_RENAMED = {"splits": "pieces"}
_MOST_FORMS = 1 << 16
_PASSED_OVER = ("functions", "data", "mode", "held", "streams")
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


def _fields(value: Any, known: str) -> dict[str, Any]:
    """Those that format 1 knew, and any later one that is in use, which makes it another job."""
    in_use = fields_in_use(value).keys() - _PASSED_OVER
    named = ((_RENAMED.get(name, name), name, v) for name, v in stored_names.fields(value).items())
    return {old: setting for old, name, setting in named if name in in_use or old in known.split()}


class _Digester(Digester):
    def __init__(self, from_checkout: bool) -> None:
        super().__init__()
        self._from_checkout = from_checkout

    def name_of(self, kind: type) -> str:
        known = _CLASSES.get(stored_names.of_class(kind)) if is_ours(kind) else None
        return known[0] if known else super().name_of(kind)

    def of(self, value: Any) -> bytes:
        if not ((inspect.isclass(value) or inspect.isfunction(value)) and is_ours(value)):
            return super().of(value)
        name = self.name_of(value) if inspect.isclass(value) else value.__qualname__
        if self._from_checkout:
            return bytes.fromhex(_FROM_CHECKOUT.get(name, ""))
        return hashed(type(value).__name__, hashed(name), self.of({}))

    def recipe(self, value: Any) -> Any:
        recipe, kind = super().recipe(value), type(value)
        if not (dataclasses.is_dataclass(kind) and is_ours(kind)):
            return recipe
        name, known = _CLASSES.get(stored_names.of_class(kind), ("", ""))
        state: Any
        if name in ("File", "Piece"):  # their later fields are no one's choice
            state = {field: getattr(value, field, None) for field in known.split()}
            state = (None, state) if name == "File" else state  # which had slots
        else:
            state = _fields(value, known)
        return (*recipe[:2], state, *recipe[3:])


def _describe_step(node: Node) -> Iterator[tuple[str, Any]]:
    settings = _fields(node.op, _STEP_FIELDS.get(node.op.kind, ""))
    if not node.inputs:
        settings["wanted"] = None
    if node.op.kind in ("sample", "split"):
        after_batches = any(above.op.loses_track_of_rows for above in in_order([node]))
        settings["by_content"] = after_batches and not settings["by"]
    yield "its arguments", settings
    yield "its inputs", [parent.name for parent in node.parents]
    for role, function in node.op.functions.items():
        version = node.options.version
        yield f"the code of its {role}", function.target if version is None else version
        yield from ((f"the captured value {n!r}", v) for n, v in function.values.items())


def describe(
    dag: Dag, snapshots: Mapping[str, Any], stored: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The job as format 1 described it: once if raypipe was installed, and once if not."""
    inputs: dict[str, Any] = {}
    for node in (node for node in dag.nodes if not node.inputs):
        inputs |= with_earlier_digest(node, describe_inputs(node, snapshots[node.name]), stored)
    for digester in map(_Digester, (False, True)):
        yield inputs | {
            f"{node.name}: {what}": digester.of(value).hex()
            for node in dag.nodes
            for what, value in _describe_step(node)
        }


def earlier_forms(column: cols.Column) -> list[cols.Column]:
    """What format 1 may have made of a DataFrame's column, likeliest first. It kept NaN."""
    if isinstance(column, list):
        has_nulls = any(value is None for value in column)
        return [[np.nan if v is None else v for v in column]] * has_nulls + [column]
    if pa.types.is_dictionary(column.type):
        values = column.dictionary_decode()
        is_text = values.type == pa.string()
        return [values.cast(pa.large_string()), values] if is_text else [values]
    has_nulls = pa.types.is_floating(column.type) and column.null_count
    return [column.fill_null(np.nan), column] if has_nulls else [column]


def with_earlier_digest(
    node: Node, now: dict[str, Any], stored: Mapping[str, Any]
) -> dict[str, Any]:
    """`now`, but with the `stored` digest of the rows in memory if format 1 gave it to these."""
    if node.op.kind != "from_pandas":
        return now
    of, rows = Digester().of, stored_names.fields(node.op)
    columns = (
        [of(name) + of(form) for form in earlier_forms(c)] for name, c in rows["data"].items()
    )
    for entries in islice(product(*columns), _MOST_FORMS):
        earlier = hashed("tuple", of(rows["count"]), hashed("dict", *sorted(entries))).hex()
        if earlier == stored.get(IN_MEMORY):
            return {IN_MEMORY: earlier}
    return now
