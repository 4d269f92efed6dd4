"""Graphs by name: dicts, YAML, cycles and suggestions."""

import inspect
import re
import sys
from typing import Unpack

import pytest

import raypipe as rp
from raypipe.api import registry
from raypipe.api.types import FunctionOptions, OneArgument
from tests.support.jobs import bag, read_parts, write_jsonl
from tests.support.processes import write_files

STEPS = """
class Clean:
    def __init__(self, limit, known):
        self.limit, self.known = limit, {row["k"] for row in known}

    def __call__(self, row):
        return {**row, "x": min(row["x"], self.limit), "known": row["k"] in self.known}


class Last:
    def init(self, key):
        return None

    def reduce(self, state, row):
        return row["x"]
"""
PIPELINE = """
nodes:
  out:   {op: write_jsonl, input: both, folder: out/both}
  both:  {op: join, input: [means, last], on: k}
  means: {op: aggregate, input: whole, keys: [k], columns: {m: [mean, x], n: count}}
  last:  {op: group_by_reducer, input: clean, key: [k, known], reducer: "graph_steps:Last"}
  whole: {op: union, input: [parts.0, parts.1]}
  parts: {op: split, input: clean, shares: [0.5, 0.5], seed: 1}
  clean: {op: map, input: raw, fn: "graph_steps:Clean", captured: {limit: 5, known: {$node: top}}}
  top:   {op: limit, input: order, n: 1}
  order: {op: sort, input: raw, keys: [x], descending: true}
  raw:   {op: read_jsonl, paths: "events/*.jsonl"}
"""


def test_a_pipeline_file_builds_its_nodes_in_any_order(executor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "graph_steps", raising=False)
    write_files(tmp_path, {"graph_steps.py": STEPS, "pipeline.yaml": PIPELINE})
    pairs = [("a", 1), ("b", 2), ("a", 9), ("b", 3)]
    write_jsonl(tmp_path / "events/0.jsonl", [{"k": k, "x": x} for k, x in pairs])
    report = rp.Graph.load("pipeline.yaml").run()
    assert bag(read_parts(tmp_path / "out/both")) == [
        {"k": "a", "m": 3.0, "n": 2, "known": True, "value": 5},
        {"k": "b", "m": 2.5, "n": 2, "known": False, "value": 3},
    ]
    assert {"raw", "clean", "out"} <= {step.name for step in report.stages}


TENSOR = {"dtype": "int8", "shape": []}
RAW = {"op": "from_items", "items": [{"a": 2, "b": 1}, {"a": 1, "b": 1}]}


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ({"op": "map", "fn": str, "inputs": ["a"], "outputs": ["a"]}, ["2", "1"]),
        ({"op": "map", "fn": "math:exp2", "inputs": "a", "outputs": "a"}, [4, 2]),
        ({"op": "filter", "fn": rp.col("a") < 2}, [1]),
        ({"op": "with_column", "column": "a", "expr": -rp.col("a")}, [-2, -1]),
        ({"op": "map_batches", "fn": lambda batch: batch[:1], "format": "arrow"}, [2]),
        ({"op": "map_groups", "keys": ["b"], "fn": lambda group: group[1:]}, [1]),
        ({"op": "aggregate", "columns": {"a": ["sum", "a"]}}, [3]),
        ({"op": "aggregate", "columns": {"a": rp.max("a")}}, [2]),
        ({"op": "select", "columns": ["a"]}, [2, 1]),
        ({"op": "rename", "mapping": {"a": "b", "b": "a"}}, [1, 1]),
        ({"op": "distinct", "keys": "b"}, [2]),
        ({"op": "sample", "share": 0, "seed": 0}, []),
        ({"op": "aggregate", "keys": [], "columns": {"a": "count"}, "max_failures": 1}, [2]),
        ({"op": "map", "fn": ["dict", "dict"], "retries": 1, "retry_on": ["OSError"]}, [2, 1]),
        (
            {"op": "map", "fn": "numpy:int8", "inputs": "b", "outputs": {"a": TENSOR}},
            [1, 1],
        ),
    ],
)
def test_ops(node, expected):
    graph = rp.Graph.from_dict({"nodes": {"it": {**node, "input": "raw"}, "raw": RAW}})
    assert [row["a"] for row in graph["it"].collect(executor="local")] == expected


@pytest.mark.parametrize(
    ("node", "advice"),
    [
        ({"op": "fitler", "input": "raw"}, "Did you mean 'filter'"),
        ({"op": "limit", "input": "rwa", "n": 1}, "Did you mean 'raw'"),
        ({"op": "sort", "input": "raw", "keys": "a", "descendng": 1}, "Did you mean 'descending'"),
        ({"op": "map", "input": "raw", "fn": "json:lods"}, "Did you mean 'loads'"),
        ({"op": "map", "input": "raw", "fn": "no_such_module:f"}, "cannot be imported"),
        ({"op": "map", "input": "raw", "fn": dict, "captured": {"v": {"$node": "row"}}}, "'raw'"),
        ({"op": "aggregate", "input": "raw", "columns": {"m": ["maen", "a"]}}, "mean 'mean'"),
        ({"op": "map", "input": "raw"}, "needs 'fn'"),
        ({"op": "join", "input": "raw", "on": "a"}, "takes 2 inputs, not 1"),
        ({"op": "limit", "input": "raw.0", "n": 1}, "not a split"),
        ({"op": "limit", "input": "raw", "n": "many"}, "whole number"),
        ("raw", "a mapping with an op"),
        ({"op": "map_groups", "input": "raw", "fn": dict}, "needs 'keys'"),
        ({"op": "aggregate", "input": "raw", "keys": "a"}, "needs 'columns'"),
        ({"op": "limit", "input": "raw", "n": 1, "retries": 1}, "would ignore retries="),
        ({"op": "limit", "input": "raw", "n": 1, "captured": {"v": 1}}, "captured needs one fn"),
        ({"op": "write_csv", "input": "raw", "folder": "o", "lazy": 0}, "no argument 'lazy'"),
        ({"op": "write_csv", "input": "raw", "folder": "o", "workers": 1}, "no argument 'workers'"),
    ],
)
def test_a_mistake_names_its_node_and_the_nearest_name(node, advice):
    with pytest.raises(rp.GraphError, match=f"Node 'it': .*{advice}"):
        rp.Graph.from_dict({"nodes": {"it": node, "raw": RAW}})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("nodes:\n  a: {op: range, n: 1}\n  a: {op: range, n: 2}", "'a' is given twice"),
        ("nodes: [", "not valid YAML"),
        ("node: {}", "Did you mean 'nodes'"),
        ("", "mapping with `nodes`"),
        ("nodes: {a: {op: range, n: 1}}", "no write node"),
    ],
)
def test_a_bad_pipeline_file(text, advice, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "job.yaml").write_text(text)
    with pytest.raises(rp.GraphError, match=advice):
        rp.Graph.load(tmp_path / "job.yaml").run()


def test_a_reducer_and_its_key_may_be_named_functions():
    reducer = {"init": "str", "reduce": "operator:mod"}  # "2" % row is "2"
    node = {"op": "group_by_reducer", "input": "raw", "key": "builtins:len", "reducer": reducer}
    assert rp.Graph({"it": node, "raw": RAW})["it"].collect() == [{"key": 2, "value": "2"}]


def test_a_node_takes_every_option_of_its_python_call(tmp_path):
    write_jsonl(tmp_path / "day=1/a.jsonl", [{"a": 1}])
    node = {"op": "read_jsonl", "paths": tmp_path, "partitions": False, "allow_missing": True}
    assert rp.Graph({"it": node})["it"].collect() == [{"a": 1}]


def test_every_source_step_and_write_is_an_op():
    calls = {name: getattr(rp, name) for name in rp.__all__}
    calls |= dict(inspect.getmembers(rp.Dataset)) | dict(inspect.getmembers(rp.Grouped))
    making_nodes = {
        name
        for name, call in calls.items()
        if inspect.isfunction(call) and not name.startswith("_")
        if re.search("Dataset|Self|LazyWrite", str(inspect.signature(call).return_annotation))
    }
    registered = {name for operators in registry.OPERATORS.values() for name in operators}
    assert making_nodes - registered == {"materialize", "failed_rows"}  # these need a run


def test_a_new_step_needs_only_its_method(monkeypatch):
    steps = registry.Role.STEP
    monkeypatch.setitem(registry.OPERATORS, steps, dict(registry.OPERATORS[steps]))

    @registry.step
    def keep_unless(self, test: OneArgument, most: int = 9, **options: Unpack[FunctionOptions]):
        return self.filter(lambda row: not test(row), **options).limit(most)

    node = {"op": "keep_unless", "input": "raw", "test": "operator:not_", "most": 1, "retries": 1}
    assert rp.Graph({"it": node, "raw": RAW})["it"].collect() == [{"a": 2, "b": 1}]
    with pytest.raises(rp.GraphError, match=r"keep_unless has no argument 'mots'.* 'most'"):
        rp.Graph({"it": {**node, "mots": 1}, "raw": RAW})
    with pytest.raises(rp.GraphError, match=r"keep_unless has no option 'mots'.* 'most'"):
        keep_unless(rp.range(1), bool, mots=1)


def unions(inputs):
    return {name: {"op": "union", "input": parents} for name, parents in inputs.items()}


def test_a_cycle_is_told_from_the_nodes_that_wait_on_it():
    nodes = unions(
        {"after": ["c", "b"], "a": ["raw", "c"], "b": ["a"], "own": ["own", "after"], "ok": ["raw"]}
    )
    nodes["c"] = {"op": "map", "input": "raw", "fn": dict, "captured": {"v": {"$node": "b"}}}
    with pytest.raises(rp.CycleError) as caught:
        rp.Graph.from_dict({"nodes": {**nodes, "raw": RAW}})
    assert caught.value.cycle == ["c", "a", "b"]
    assert caught.value.pending == {"after": 2, "a": 1, "b": 1, "own": 2, "c": 1}
    assert str(caught.value).splitlines() == [
        "The graph has a cycle: c -> a -> b -> c",
        "  5 of 7 nodes could not be ordered.",
        "  On a cycle: a, b, own, c",
        "  Only waiting on one: after",
    ]


@pytest.mark.slow
def test_ten_thousand_nodes_need_no_recursion(tmp_path):
    chain = {f"n{n}": {"op": "map", "fn": dict, "input": f"n{n + 1}"} for n in range(10_000)}
    chain["out"] = {"op": "write_jsonl", "input": "n0", "folder": tmp_path / "out"}
    rp.Graph.from_dict({"nodes": {**chain, "n10000": {"op": "range", "n": 1}}}).run(
        executor="local"
    )
    assert read_parts(tmp_path / "out") == [{"id": 0}]
    with pytest.raises(rp.CycleError) as caught:
        rp.Graph.from_dict({"nodes": {**chain, "n10000": {"op": "union", "input": "n0"}}})
    assert (len(caught.value.cycle), len(caught.value.pending)) == (10_001, 10_002)
    assert len(str(caught.value)) < 500
