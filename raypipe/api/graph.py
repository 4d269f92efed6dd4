"""`Graph`: datasets built from named nodes, given in any order as a dict or a YAML file."""

import contextlib
import dataclasses
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from raypipe.api import actions, aggregates, sources
from raypipe.api.actions import LazyWrite, brief_errors
from raypipe.api.dataset import Dataset, Grouped
from raypipe.data.tensors import Tensor
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError, suggest
from raypipe.failures.records import describe
from raypipe.functions.captured import capture
from raypipe.monitor.logs import log
from raypipe.monitor.report import Report
from raypipe.operator.options import StepOptions
from raypipe.plan.cycles import order_names
from raypipe.plan.node import Dag, in_order
from raypipe.transforms.keyed.aggregates import Aggregate
from raypipe.transforms.keyed.group_by_reducer import Reducer

_SOURCES = [
    "read_jsonl",
    "read_csv",
    "read_parquet",
    "read_text",
    "read_files",
    "read_webdataset",
    "read_with",
    "read_failures",
    "from_items",
    "range",
    "from_pandas",
    "from_arrow",
    "from_numpy",
]
_STEPS = [
    "map",
    "filter",
    "flat_map",
    "map_batches",
    "select",
    "drop",
    "rename",
    "group_by_reducer",
    "join",
    "distinct",
    "sort",
    "shuffle",
    "repartition",
    "union",
    "limit",
    "sample",
    "split",
    "write_parquet",
    "write_jsonl",
    "write_csv",
    "write_with",
]
_AGGREGATES = ("count", "sum", "mean", "min", "max", "std", "count_distinct")
_STEP_OPTIONS = ["name", *(field.name for field in dataclasses.fields(StepOptions))]
_READ_OPTIONS = ["name", "max_failures", "filesystem", "include_path"]
_WRITE_OPTIONS = ["name", "max_failures", "filesystem", "schema", "partition_by", "rows_per_file"]


def _aggregate(
    dataset: Dataset, columns: Mapping[str, Any], keys: Any = (), **options: Any
) -> Dataset:
    built = {}
    for name, given in columns.items():
        if isinstance(given, Aggregate):
            built[name] = given
            continue
        kind, *column = [given] if isinstance(given, str) else given
        if kind not in _AGGREGATES:
            raise GraphError(f"There is no aggregate {kind!r}. {suggest(kind, _AGGREGATES)}")
        built[name] = getattr(aggregates, kind)(*column)
    return (dataset.group_by(keys) if keys else Grouped(dataset, ())).aggregate(**options | built)


def _map_groups(
    dataset: Dataset, keys: Any, fn: Any, format: str = "pandas", **options: Any
) -> Dataset:
    return dataset.group_by(keys).map_groups(fn, format, **options)


def _with_column(dataset: Dataset, column: str, expr: Any, **options: Any) -> Dataset:
    return dataset.with_column(column, expr, **options)


_OPS: dict[str, Callable[..., Any]] = {
    **{name: getattr(sources, name) for name in _SOURCES},
    **{name: getattr(Dataset, name) for name in _STEPS},
    "aggregate": _aggregate,
    "map_groups": _map_groups,
    "with_column": _with_column,
}


def _resolve(reference: Any) -> Any:
    """What `module:name` stands for. Anything else is itself."""
    if isinstance(reference, list):
        return list(map(_resolve, reference))
    if not isinstance(reference, str):
        return reference
    module, _, path = reference.rpartition(":")
    try:
        found: Any = importlib.import_module(module or "builtins")
    except Exception as error:
        beside = [file.stem for file in Path(sys.path[0]).glob("*.py")]
        is_missing = isinstance(error, ModuleNotFoundError) and error.name == module
        detail = f". {suggest(module, beside)}" if is_missing else f"\n{describe(error)}"
        raise GraphError(f"The module {module!r} cannot be imported{detail}") from None
    for name in path.split("."):
        if not hasattr(found, name):
            public = [name for name in dir(found) if not name.startswith("_")]
            hint = suggest(name, public) if module else 'A function is named as "module:name".'
            raise GraphError(f"There is no {reference!r}. {hint}")
        found = getattr(found, name)
    return found


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _captured_nodes(spec: Mapping[str, Any]) -> dict[str, str]:
    captured = spec.get("captured") or {}
    if not isinstance(captured, Mapping):
        raise GraphError("captured maps names to values.")
    return {
        k: str(v["$node"]) for k, v in captured.items() if isinstance(v, Mapping) and "$node" in v
    }


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except (GraphError, TypeError, ValueError, AttributeError) as error:
        raise GraphError(f"Node {name!r}: {error}") from None


class Graph:
    """`graph[name]` is a node's dataset, and `graph.run()` runs the writes."""

    def __init__(self, nodes: Mapping[str, Any], name: str | None = None) -> None:
        self._name, self._specs = name, {str(key): spec for key, spec in nodes.items()}
        self._built: dict[str, Any] = {}
        inputs = {}
        for node, spec in self._specs.items():
            with _about(node):
                if not isinstance(spec, Mapping):
                    raise GraphError("a node is a mapping with an op.")
                references = [*_as_list(spec.get("input")), *_captured_nodes(spec).values()]
                inputs[node] = [self._node_of(str(reference)) for reference in references]
        for node in order_names(inputs, log):
            with _about(node):
                self._built[node] = self._build(node, dict(self._specs[node]))

    @classmethod
    @brief_errors
    def from_dict(cls, spec: Mapping[str, Any], name: str | None = None) -> "Graph":
        """Build a graph from `{"nodes": {name: {"op": ..., "input": ..., ...}}}`."""
        if not isinstance(spec, Mapping) or not spec:
            raise GraphError("A pipeline is a mapping with `nodes`, which maps names to nodes.")
        is_bare = all(isinstance(node, Mapping) and "op" in node for node in spec.values())
        for key in () if is_bare else spec:
            if key != "nodes" and not str(key).startswith("x-"):
                raise GraphError(f"A pipeline has no {key!r}. {suggest(key, ['nodes'])}")
        nodes = spec if is_bare else spec.get("nodes")
        if not isinstance(nodes, Mapping):
            raise GraphError("`nodes` maps names to nodes.")
        return cls(nodes, name)

    @classmethod
    @brief_errors
    def load(cls, path: PathLike) -> "Graph":
        """Build a graph from a YAML file. It names functions, so trust it as you would code."""
        from raypipe.api.pipeline_file import read_pipeline

        spec = read_pipeline(path)
        folder = os.path.dirname(os.path.abspath(path))
        if sys.path[0] != folder:
            sys.path.insert(0, folder)
        return cls.from_dict(spec, os.path.basename(path))

    def _node_of(self, reference: str) -> str:
        node, _, part = reference.rpartition(".")
        if reference in self._specs or not (node in self._specs and part.isdecimal()):
            node = reference
        if node not in self._specs:
            raise GraphError(f"There is no node {reference!r}. {suggest(reference, self._specs)}")
        return node

    def __getitem__(self, reference: str) -> Dataset:
        node = self._node_of(reference)
        built = self._built[node]
        if isinstance(built, list):
            parts = {f"{node}.{index}": part for index, part in enumerate(built)}
            if reference not in parts:
                raise GraphError(f"{node!r} is a split. Its parts are {', '.join(parts)}.")
            built = parts[reference]
        elif reference != node:
            raise GraphError(f"{node!r} is not a split, so there is no {reference!r}.")
        if not isinstance(built, Dataset):
            raise GraphError(f"{node!r} is a write, which gives no rows.")
        return built

    def _build(self, name: str, spec: dict[Any, Any]) -> Any:
        op = spec.pop("op", None)
        if op not in _OPS:
            raise GraphError(f"There is no op {op!r}. {suggest(op, _OPS)}")
        inputs = [self[str(reference)] for reference in _as_list(spec.pop("input", None))]
        if True in spec:  # YAML 1.1 reads the key `on` as true
            spec["on"] = spec.pop(True)
        positional = self._check_arguments(op, spec)
        due = 0 if op in _SOURCES else 2 if op == "join" else 1
        if len(inputs) != due and not (op == "union" and inputs):
            raise GraphError(f"{op} takes {due} input{'s' * (due != 1)}, not {len(inputs)}.")
        self._resolve_functions(spec)
        spec |= {"lazy": True} if op.startswith("write_") else {}
        return _OPS[op](*inputs, *positional, **{"name": name, **spec})

    def _check_arguments(self, op: str, spec: dict[str, Any]) -> list[Any]:
        """Refuse unknown and missing arguments, and take out those that a step takes as `*args`."""
        parameters = list(inspect.signature(_OPS[op]).parameters.values())[op not in _SOURCES :]
        unnamed = ("options", "other", "others", "layout")
        parameters = [p for p in parameters if p.name not in unnamed]
        starred = [p.name for p in parameters if p.kind is p.VAR_POSITIONAL]
        aliases = ["columns", "names", "keys"] if starred else []
        family = op.partition("_")[0]
        options = {"read": _READ_OPTIONS, "write": _WRITE_OPTIONS}.get(family, _STEP_OPTIONS)
        known = [*(p.name for p in parameters), *aliases, *options, "input", "captured"]
        for key in spec:
            if key not in known:
                raise GraphError(f"{op} has no argument {key!r}. {suggest(key, set(known))}")
        for parameter in parameters:
            if parameter.default is parameter.empty and parameter.name not in (*spec, *starred):
                raise GraphError(f"{op} needs {parameter.name!r}.")
        return [name for alias in aliases for name in _as_list(spec.pop(alias, None))]

    def _resolve_functions(self, spec: dict[str, Any]) -> None:
        datasets = {key: self[node] for key, node in _captured_nodes(spec).items()}
        captured = {**(spec.pop("captured", None) or {}), **datasets}
        for key in spec.keys() & {"fn", "reducer", "reader", "writer", "retry_on"}:
            spec[key] = _resolve(spec[key])
            if isinstance(spec[key], Mapping):
                spec[key] = Reducer(**{role: _resolve(fn) for role, fn in spec[key].items()})
            elif key in ("reader", "writer") and inspect.isclass(spec[key]):
                spec[key], captured = spec[key](**captured), {}
        if isinstance(spec.get("key"), str) and ":" in spec["key"]:
            spec["key"] = _resolve(spec["key"])
        if isinstance(spec.get("outputs"), Mapping):
            spec["outputs"] = {
                column: Tensor(**given) if isinstance(given, Mapping) else given
                for column, given in spec["outputs"].items()
            }
        if captured:
            key = "fn" if "fn" in spec else "reducer"
            if key not in spec or isinstance(spec[key], list | Reducer):
                raise GraphError("captured needs one fn, or a reducer class, to go to.")
            spec[key] = capture(spec[key], **captured)

    def _dag(self) -> Dag:
        sinks = [built.node for built in self._built.values() if isinstance(built, LazyWrite)]
        if not sinks:
            raise GraphError("The graph has no write node, so there is nothing to run.")
        needed = set(in_order(sinks))
        idle = [
            n for n, b in self._built.items() if isinstance(b, Dataset) and b._node not in needed
        ]
        return Dag(sinks, idle)

    @brief_errors
    def run(self, **options: Any) -> Report:
        """Run every write, in one pass."""
        return actions.run_to_end(self._dag(), options, self._name)

    @brief_errors
    def explain(self, **options: Any) -> str:
        return actions.plan_text(self._dag(), options)
