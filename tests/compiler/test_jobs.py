"""What users see of the compiler: its share of rows, and that it changes nothing else."""

import collections
import dataclasses
import functools
import html.parser
import linecache
import re
import signal
from pathlib import Path

import pyarrow as pa
import pytest

import raypipe as rp
from raypipe.compiler.lowering import numbers
from tests.support.jobs import column, failed, read_parts
from tests.support.processes import finish, run_script, start_script, wait_until


@pytest.fixture(autouse=True)
def _small_jobs_are_compiled(monkeypatch):
    monkeypatch.setenv("RAYPIPE_COMPILE", "always")


def stats(kind):
    return next(step for step in rp.last_report().stages if step.name.startswith(kind))


def inverse(row):
    return {"id": row["id"], "x": 12 // (row["id"] - 3) * 2 ** (64 * (row["id"] == 5))}


def test_the_report_has_the_share_of_rows_that_ran_as_machine_code(executor):
    job = rp.range(10).map(inverse)
    found = job.collect(max_failures=1)
    assert (stats("map").compiled_share, failed()) == (0.8, [(4, "ZeroDivisionError")])
    assert job.collect(max_failures=1, optimize=False) == found
    assert stats("map").compiled_share == 0


def test_the_report_names_the_line_that_does_not_compile(executor):
    def hashed(row):
        return {"x": hash(row["id"])}

    assert column(rp.range(3).map(hashed), "x") == [0, 1, 2]
    line = hashed.__code__.co_firstlineno + 1
    assert stats("map").not_compiled == f"test_jobs.py:{line}: a call of hash()"


def test_a_notebooks_cells_and_their_helpers_compile(executor, monkeypatch):
    names = {"__name__": "__main__"}
    cells = "RATE = 3\ndef cost(n):\n    return n * RATE\n", "fn = lambda r: {'x': cost(r['id'])}\n"
    for name, cell in zip(("<cell 1>", "<cell 2>"), cells):
        monkeypatch.setitem(linecache.cache, name, (0, None, cell.splitlines(True), name))
        exec(compile(cell, name, "exec"), names)
    for names["RATE"] in 3, 5:
        assert column(rp.range(3).map(names["fn"]), "x") == [0, names["RATE"], 2 * names["RATE"]]
        assert stats("map").compiled_share == 1


# Each of these gives a function of a number. At 2 it changes a value that all others only read.


def counter():
    count = 0

    def counted(n):
        nonlocal count
        count += n == 2
        return None if n == 2 else count

    return counted


def seen_set():
    seen = set()
    return lambda n: seen.add(n) if n == 2 else len(seen)


def attribute():
    class Counting:
        count = 0

        def __call__(self, n):
            return self.bump() if n == 2 else self.count

        def bump(self):
            self.count = 1

    return Counting()


def cache_in_a_helper():
    def remember(table, n):
        table[n] = n

    cache = {}
    return lambda n: remember(cache, n) if n == 2 else len(cache)


def gathered_arguments():
    def remember(n, *lists):
        lists[0].append(n)

    seen = []
    return lambda n: remember(n, seen) if n == 2 else len(seen)


def part_of_another_value():
    seen = []
    state = {"numbers": seen}
    return lambda n: state["numbers"].append(n) if n == 2 else len(seen)


def holder_of_another_value():
    seen = []
    state = {"numbers": seen}
    return lambda n: seen.append(n) if n == 2 else len(state["numbers"])


def bound_method():
    seen = []
    note = seen.append
    return lambda n: note(n) if n == 2 else len(seen)


def partial_argument():
    seen = []
    note = functools.partial(list.append, seen)
    return lambda n: note(n) if n == 2 else len(seen)


def constructor():
    class Noted:
        def __init__(self):
            seen.append(1)

    seen = []
    return lambda n: Noted() and None if n == 2 else len(seen)


def librarys_attribute():
    parser = html.parser.HTMLParser()
    return lambda n: parser.feed("\n") if n == 2 else parser.lineno - 1


def tally():
    counts = collections.Counter()
    return lambda n: counts.update("a") if n == 2 else sum(counts.values())


def default_dict():
    groups = collections.defaultdict(type(None))
    return lambda n: groups[n] if n == 2 else len(list(groups))


def list_in_a_dataclass():
    config = Config()
    return lambda n: config.note(n) if n == 2 else len(config.seen)


def forced_frozen_field():
    limits = Limits(0)
    return lambda n: object.__setattr__(limits, "most", 1) if n == 2 else limits.most


@dataclasses.dataclass(frozen=True)
class Config:
    seen: list = dataclasses.field(default_factory=list)

    def note(self, n):
        self.seen.append(n)


@dataclasses.dataclass(frozen=True, order=True)
class Limits:
    most: int
    banned: list = dataclasses.field(default_factory=lambda: [1])


@pytest.mark.parametrize(
    "make",
    [
        *(list_in_a_dataclass, forced_frozen_field),
        *(counter, seen_set, attribute, cache_in_a_helper, gathered_arguments, bound_method),
        *(part_of_another_value, holder_of_another_value, partial_argument, tally, default_dict),
        *(constructor, librarys_attribute),
    ],
)
def test_a_captured_value_that_the_job_changes_is_no_constant(executor, make):
    numbers = rp.from_arrow(pa.table({"n": [0, 0, 0, 0, 0, 0, 0, 0, 2, 0]}))
    found = column(numbers.map(make(), inputs="n", outputs="x"), "x", workers=1)
    assert found == [0] * 8 + [None, 1]
    assert stats("map").compiled_share == 0
    assert "changed during the run" not in stats("map").not_compiled


def test_a_dataclass_that_is_only_read_is_a_constant(executor):
    def allowed(row, limits):
        return row["id"] <= limits.most and row["id"] not in limits.banned

    assert column(rp.range(5).filter(functools.partial(allowed, limits=Limits(2)))) == [0, 2]
    assert stats("filter").compiled_share == 1


def test_the_report_names_the_call_that_might_change_anything(executor):
    limits = Limits(2)
    assert column(rp.range(1).map(lambda row: {"id": limits.most, **vars(limits)})) == [2]
    assert stats("map").not_compiled.endswith("limits, which the job may change through `vars`")


def test_a_value_that_another_step_changes_is_no_constant(executor):
    seen, table = set(), {1: "one"}

    def note(batch):
        seen.update(batch["id"].tolist())
        return batch

    job = rp.range(9).map_batches(note).filter(lambda row: row["id"] in seen)
    found = column(job.map(lambda row: {"x": table.get(row["id"])}, name="look up"), "x")
    assert found == [None, "one", *[None] * 7]
    assert "seen, which the job may change" in stats("filter").not_compiled
    assert stats("look up").compiled_share == 1


def test_a_kernel_that_differs_is_dropped_and_its_work_done_again(monkeypatch, tmp_path):
    checked = numbers.checked
    monkeypatch.setattr(numbers, "checked", lambda cx, name, a, b: checked(cx, "sub", a, b))
    job = rp.range(50).map(lambda row: {"x": 6 // row["id"]}).map(lambda row: {"x": row["x"] + 1})
    with pytest.raises(AssertionError, match="machine code differs"):
        job.count(executor="local", max_failures=1)

    monkeypatch.delenv("RAYPIPE_CHECK_INVARIANTS")
    job.write_jsonl(tmp_path / "out", executor="local", max_failures=1)
    assert read_parts(tmp_path / "out") == [{"x": 6 // n + 1} for n in range(1, 50)]
    assert failed() == [(1, "ZeroDivisionError")]
    assert not any(step.compiled_share for step in rp.last_report().stages)
    log = Path(rp.last_report().run_dir, "log.jsonl").read_text()
    assert log.count("machine code differed from Python") == 1


def search(row):
    while row["id"] == 3 and "!" not in row["text"]:
        pass
    return {"id": row["id"]}


def match(row):
    re.fullmatch("(x+)+" + "y" * row["id"], row["text"][: 50 * (row["id"] == 3)])
    return {"id": row["id"]}


@pytest.mark.slow
@pytest.mark.parametrize("fn", [search, match])
def test_an_endless_loop_or_library_call_meets_its_timeout(executor, fn):
    texts = rp.from_arrow(pa.table({"id": range(6), "text": ["x" * 4_000_000] * 6}))
    assert column(texts.map(fn, timeout=1), max_failures=1) == [0, 1, 2, 4, 5]
    assert failed() == [(4, "TimeoutError")]


@pytest.mark.slow
def test_ctrl_c_stops_an_endless_loop(tmp_path):
    source = """
        import pathlib
        import raypipe as rp
        from raypipe.compiler import kernel

        def spin(row):
            while row["id"] >= 0:
                pass
            return row

        run = kernel.Kernel.run
        kernel.Kernel.run = lambda *given: (pathlib.Path("began").touch(), run(*given))[1]
        rp.range(10_000).map(spin).count(executor="local")
    """
    # A shell starts background jobs, this test run perhaps, with the signal ignored.
    job = start_script(
        source, tmp_path, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until((tmp_path / "began").exists)
    job.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(job, check=False, timeout=30).stderr


@pytest.mark.slow
def test_results_too_large_for_a_kernel_are_left_to_the_interpreter(executor):
    sizes = [3, 70_000_000, 3, 300_000_000, 3]  # past the room for text, and past the arena
    job = rp.from_arrow(pa.table({"n": sizes})).map(lambda row: {"text": "x" * row["n"]})
    assert column(job.map(len, inputs="text", outputs="n").select("n"), "n") == sizes
    assert stats("map").compiled_share == 0.6


def test_a_small_script_never_imports_llvm(tmp_path, monkeypatch):
    monkeypatch.delenv("RAYPIPE_COMPILE")
    source = """
        import sys
        import raypipe as rp

        rows = rp.range(1000).map(lambda row: {"k": row["id"] % 7}).filter(lambda row: row["k"])
        rows.write_jsonl("rows")
        counting = rp.Reducer(lambda key: 0, lambda count, row: count + 1)
        rp.read_jsonl("rows").group_by_reducer(lambda row: row["k"], counting).write_csv("counts")
        print(rp.read_csv("counts").count(), "llvmlite" in sys.modules)
    """
    assert run_script(source, tmp_path).stdout == "6 False\n"


def test_a_reducer_that_keeps_a_row_compiles(executor):
    last = rp.Reducer(lambda key: None, lambda state, row: row)
    rows = rp.from_arrow(pa.table({"k": [1, 1], "x": [2, 3]})).group_by_reducer("k", last)
    assert (rows.collect(), stats("group_by").compiled_share) == ([{"k": 1, "x": 3}], 1)
