"""Each rewrite, by the text of its plan. None may change a row or a failure."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raypipe as rp
from raypipe import col
from raypipe.plan import optimizer
from raypipe.plan.node import Dag
from tests.support.jobs import bag, failures, write_jsonl


@pytest.fixture
def read(tmp_path):
    pq.write_table(pa.table({"a": [1, 2, 3], "b": [4, 5, 6], "c": 3 * ["x"]}), tmp_path / "t")
    return lambda: rp.read_parquet(tmp_path / "t", name="read")


def plan(dataset, **options):
    """The steps of a plan, and the rewrites that fired."""
    *lines, last = dataset.explain(**options).splitlines()
    lines = "\n".join(lines).partition("\nMachine code")[0].splitlines()
    steps = [line.strip() for line in lines if not line.startswith("Stage")]
    return steps[:-1], last.rpartition(": ")[2]


def sized(row, rows):
    return {"n": len(rows)}


PLANS = {
    "columns reach the source": (
        lambda read: read().map(abs, "a", "d").rename({"d": "e"}).select("b", "e"),
        ["read  (columns: a, b, e)", "map [abs]", "rename [d]", "select [b, e]"],
        "push_columns",
    ),
    "a function of whole rows needs every column": (
        lambda read: read().map(dict).select("a"),
        ["read", "map [dict]", "select [a]"],
        "none",
    ),
    "a filter passes a select and a shuffle": (
        lambda read: read().select("a").shuffle(1).filter(col("a") > 1),
        [
            "read  (columns: a)",
            "filter [a > 1]",
            "select [a]",
            "shuffle  (send; shuffle to stage 2)",
            "shuffle  (receive)",
        ],
        "push_filters, push_predicates, push_columns",
    ),
    "no filter passes a function": (
        lambda read: read().map(abs, "b", "d").filter(col("a") > 1),
        ["read", "map [abs]", "filter [a > 1]"],
        "none",
    ),
    "no filter passes a rename of its column": (
        lambda read: read().rename({"a": "b", "b": "a"}).filter(col("a") > 4),
        ["read", "rename [a, b]", "filter [a > 4]"],
        "none",
    ),
    "equal reads are shared, and a filter goes to each side of a union": (
        lambda read: read().union(read()).filter(col("a") > 1),
        [
            "read",
            "- filter [a > 1]  (stream to stage 2)",
            "- read #2  (shares the read above)",
            "filter [a > 1]  (stream to stage 2)",
            "union",
        ],
        "share_reads, push_filters",
    ),
    "two calls of one function stay two": (
        lambda read: (rows := read()).map(dict).union(rows.map(dict)),
        [
            "read",
            "- map [dict]  (stream to stage 2)",
            "- map [dict] #2  (stream to stage 2)",
            "union",
        ],
        "none",
    ),
    "a limit reaches a sort": (
        lambda read: read().sort("a").drop("c").limit(2),
        [
            "read",
            "sort [a]  (combine and send; shuffle to stage 2)",
            "sort [a]  (receive)",
            "drop [c]  (stream to stage 3)",
            "limit [2]",
        ],
        "push_limits",
    ),
    "a small captured dataset becomes a constant": (
        lambda read: read().map(rp.capture(sized, rows=rp.range(3))),
        ["read  (columns: none)", "map [sized]"],
        "resolve_constants, push_columns",
    ),
    "other captured datasets are left to run time": (
        lambda read: rp.range(1).map(rp.capture(sized, rows=read())),
        ["read  (captured by stage 2)", "range [1]", "map [sized]"],
        "none",
    ),
}


@pytest.mark.parametrize("case", PLANS)
def test_plans(case, read, executor):
    build, steps, fired = PLANS[case]
    dataset = build(read)
    assert plan(dataset) == (steps, fired)
    assert plan(dataset, optimize=False)[1] == "none"
    assert dataset.collect() == dataset.collect(optimize=False)


def test_explain_shows_pools(read):
    text = read().map(dict, workers=2, gpus=0.5).explain()
    assert "Stage 2, pool map [dict] (0 CPU, 0.5 GPU; workers: 2)" in text


def test_a_shared_read_hides_no_failure(executor, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"a": 1}, "{", {"a": 2}])
    rows = rp.read_jsonl(path).union(rp.read_jsonl(path))

    def outcome(optimize):
        found = rows.collect(max_failures=1 / 3, optimize=optimize)
        return found, bag((f["stage"], f["line"]) for f in failures()), rp.last_report().rows_read

    assert "share_reads" in rows.explain()
    assert outcome(True) == outcome(False)


def test_reads_that_differ_are_not_shared(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"a": 1}])
    others = [rp.read_text(path), rp.read_jsonl(path, include_path=True)]
    others += [rp.read_jsonl(path, max_failures=1), rp.read_jsonl(path).limit(1)]
    assert "share_reads" not in rp.read_jsonl(path).union(*others).explain()


def test_nodes_that_no_sink_needs_are_dropped(tmp_path):
    nodes = {
        "rows": {"op": "range", "n": 1},
        "idle": {"op": "read_jsonl", "paths": tmp_path / "missing"},
        "out": {"op": "write_jsonl", "input": "rows", "folder": tmp_path / "out"},
    }
    graph = rp.Graph.from_dict({"nodes": nodes})
    assert graph.explain().endswith("drop_unused")
    assert graph.run().rows_written == 1


@pytest.mark.parametrize("optimize", [False, True])
def test_block_shapes_are_checked_at_plan_time(optimize):
    fn = rp.capture(rp.transforms.space_to_batch_nd, block_shape=[2, 2], paddings=[[0, 0]])
    with pytest.raises(rp.GraphError, match=r"check_block_shapes.*space_to_batch_nd.*paddings"):
        rp.range(1).map(fn, "id", "x").explain(optimize=optimize)


def test_a_rewrite_that_breaks_the_graph_is_named(monkeypatch):
    def lose_sinks(dag):
        return Dag(dag.nodes[:1])

    monkeypatch.setattr(optimizer, "REWRITES", [lose_sinks])
    with pytest.raises(rp.GraphError, match="lose_sinks"):
        rp.range(1).explain()


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_a_fault_in_a_column_that_is_not_read_is_still_a_failure(format, tmp_path):
    texts = {"csv": b"a,b\n1,2\n3,x\n5,\xff\n", "jsonl": b'{"a":1}\n{"a":3,"b":x}\n{"b":"\xff"}\n'}
    (tmp_path / "rows").write_bytes(texts[format])
    types = {"schema": {"a": int, "b": int}} if format == "csv" else {}
    rows = getattr(rp, f"read_{format}")(tmp_path / "rows", max_failures=2, **types)
    assert rows.select("a").collect() == [{"a": 1}]
    assert rows.count() == 1


def test_a_captured_constant_is_never_among_the_rows_read():
    rows = rp.range(2).map(rp.capture(sized, rows=rp.range(50)))
    for optimize in (False, True):
        rows.collect(optimize=optimize)
        assert rp.last_report().rows_read == 2
