"""A checkpoint never mixes the work of two jobs, and never refuses the same one."""

import importlib
import os
import shutil
import sqlite3
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import raypipe as rp
from raypipe.driver.recovery.checkpoint import Checkpoint
from tests.support.jobs import column, read_parts
from tests.support.processes import run_script, write_files

HELPERS = """
    import contextlib, dataclasses, enum, functools, importlib, re, threading, time
    import numpy as np
    import raypipe as rp

    STARTED = time.time_ns()
    LIMIT = 1001
    TABLE = {"a": [1002, {"b", "c", "d"}]}
    PATTERN = re.compile("1003")
    WEIGHTS = np.array([1004.0])
    LOCK = threading.Lock()
    NOISE, SEEDED = np.random.default_rng(), np.random.default_rng(1005)
    CACHE = {}

    class Size(enum.Enum):
        LARGE = 1006

    class Base:
        offset = 1007
        @property
        def more(self): return 1008
        @staticmethod
        def most(): return 1009

    @dataclasses.dataclass
    class Options(Base):
        scale: int = 1010

    OPTIONS = Options(1011)

    def decorated(fn): return lambda: fn() + 1012
    def making(n): return lambda: n

    def h(): return 1013
    def inner(): return 1014
    def keyword(*, by=1015): return by
    @decorated
    def wrapped(): return 1016
    @functools.cache
    def cached(): return 1017
    @contextlib.contextmanager
    def managed(): yield 1018
    @functools.singledispatch
    def dispatched(value): return 0
    @dispatched.register
    def _(value: int): return 1019
    made, bound = making(1020), functools.partial(max, 1021)
    vectorized = np.vectorize(lambda x: x + 1022)
    def unused(): return "unused"

    def everything(row):
        from deep import far
        with LOCK, managed():
            CACHE[row["id"]] = [inner() for _ in "a"], keyword(), wrapped(), cached(), made()
        used = LIMIT, TABLE, PATTERN, WEIGHTS, NOISE, SEEDED, Size.LARGE, OPTIONS, bound
        return used, dispatched(1), vectorized, far.value(), importlib.import_module("named").N

    class Reader(rp.Reader):
        def read(self, stream, path): return [{"id": len(line) + 1025} for line in stream]
"""
FILES = {
    "helpers.py": HELPERS,
    "deep/__init__.py": "",
    "deep/far.py": "from . import farther\ndef value(): return farther.N",
    "deep/farther.py": "N = 1023",
    "named.py": "N = 1024",
    "in.txt": "a\nbb\n",
}
MODULES = ("helpers", "deep", "deep.far", "deep.farther", "named")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Call it to write and import the helpers, with one text replaced."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in MODULES:
            sys.modules.pop(name, None)

    def load(old="", new=""):
        forget()
        write_files(tmp_path, {name: text.replace(old, new) for name, text in FILES.items()})
        os.utime(tmp_path / "in.txt", (0, 0))
        importlib.invalidate_caches()
        return importlib.import_module("helpers")

    yield load
    forget()


def logged():
    return Path(rp.last_report().run_dir, "log.jsonl").read_text()


def test_every_edit_that_a_function_reaches_is_refused(executor, load, tmp_path):
    def job(helpers):
        dataset = rp.read_with(helpers.Reader(), tmp_path / "in.txt")
        dataset = dataset.filter(helpers.everything).map(lambda row: {"x": helpers.h()})
        return dataset.count(checkpoint=tmp_path / "c")

    assert job(load()) == 2
    assert "saved work is reused" not in logged()
    for number in range(1001, 1026):
        with pytest.raises(rp.CheckpointError, match="changed"):
            job(load(str(number), "7"))
    with pytest.raises(rp.CheckpointError, match=r"map \[<lambda>\]: helpers\.h changed"):
        job(load("1013", "7"))
    for old, new in (('"unused"', "7"), ("    STARTED", "    # a comment\n    STARTED")):
        assert job(load(old, new)) == 2
        assert "saved work is reused" in logged()
    assert "helpers.LOCK (lock)" in logged()


def test_a_new_process_finds_the_same_job_the_same(tmp_path):
    write_files(tmp_path, FILES)
    script = """
        import datetime, decimal, logging, os, pathlib, sys, time, zoneinfo
        import pandas as pd, pyarrow as pa
        import raypipe as rp
        import helpers

        T = int(sys.argv[1])
        STARTED, log, calls = time.time(), logging.getLogger("job"), open("calls", "a", 1)
        VALUES = [
            pd.DataFrame({"a": ["x", None], "b": pd.Categorical(["y", "z"])}),
            pa.table({"a": [[1], None]}), frozenset("abcdef"), decimal.Decimal(1), os.environ,
            datetime.datetime(2020, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")), pathlib.Path("a"),
            rp.range(3).map(lambda row: row), rp.col("a").is_in(list("abcdef")), {"a": 1}.keys(),
            [{"a", "b", "c"}] * 100,
        ]

        def step(row):
            print(row["id"], file=calls)
            return {"n": len([log, VALUES, helpers.everything(row)]) + T}

        with rp.options(checkpoint="c"):
            print(rp.range(3).map(step).count(), rp.range(3).map(step).collect()[0])
    """
    for seed in "12":
        done = run_script(script, tmp_path, "10", env={"PYTHONHASHSEED": seed})
        assert done.stdout == "3 {'n': 13}\n"
    assert len((tmp_path / "calls").read_text().split()) == 6
    assert "map [step]: T changed" in run_script(script, tmp_path, "50", check=False).stderr


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (10, 50),
        (1, 1.0),
        ([1], [2]),
        ([{"a": [0]}] * 2000, [{"a": [0]}] * 1999 + [{"a": [1]}]),
        ({"a", "b"}, {"a", "c"}),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        (np.zeros(5000), np.eye(1, 5000, 2500)[0]),
        (np.ma.array([1], mask=[0]), np.ma.array([1], mask=[1])),
        (pd.Series([1], ["a"]), pd.Series([1], ["b"])),
        (pa.table({"a": [1]}), pa.table({"a": pa.array([1], pa.int8())})),
        ("a".join, "b".join),
        (np.sin, np.cos),
        (np.random.RandomState(1), np.random.RandomState(2)),
    ],
)
def test_a_changed_value_is_refused(tmp_path, first, second):
    def jobs(value):
        yield rp.range(1).filter(lambda row: [value], name="closed over")
        yield rp.range(1).filter(lambda row, v=value: True, name="default")
        yield rp.range(1).filter(rp.capture(lambda row, v: True, v=value), name="captured")

    for before, after in zip(jobs(first), jobs(second)):
        assert before.count(checkpoint=tmp_path, executor="local") == 1
        with pytest.raises(rp.CheckpointError, match="changed"):
            after.count(checkpoint=tmp_path, executor="local")


def test_what_a_run_itself_changes_is_no_change(tmp_path):
    seen, limit = [], {"most": 5}
    dataset = rp.range(9).filter(lambda row: seen.append(row["id"]) or row["id"] < limit["most"])
    for _ in range(2):
        assert dataset.count(checkpoint=tmp_path, executor="local") == 5
    assert len(seen) == 9
    limit["most"] = 6
    with pytest.raises(rp.CheckpointError, match="limit changed"):
        dataset.count(checkpoint=tmp_path, executor="local")


def test_what_cannot_be_compared_is_named_and_a_version_vouches_for_it(tmp_path):
    database, lock = sqlite3.connect(":memory:"), threading.Lock()

    def job(number=1, **options):
        def look_up(row):
            with lock:
                return {"x": database.execute("select ?", [number]).fetchone()[0]}

        return column(
            rp.range(2).map(look_up, **options), "x", checkpoint=tmp_path, executor="local"
        )

    assert job() == [1, 1]
    assert "map [look_up]: database (Connection)" in logged()
    with pytest.raises(rp.CheckpointError, match=r"database \(Connection\)\n.*version="):
        job()
    with pytest.raises(rp.CheckpointError, match="number changed"):
        job(2, version=1)
    assert job(version=1) == job(2, version=1) == [1, 1]
    with pytest.raises(rp.CheckpointError, match="its version changed"):
        job(version=2)


def test_every_source_in_memory_is_compared(executor, tmp_path):
    def job(first, held):
        numbers = rp.range(4).map(rp.capture(lambda row, by: {"id": row["id"] * by}, by=held))
        sources = numbers.materialize(), rp.from_items([{"id": 9}])
        return column(rp.from_items([{"id": first}]).union(*sources), checkpoint=tmp_path)

    assert job(7, 1) == job(7, 1) == [7, 0, 1, 2, 3, 9]
    with pytest.raises(rp.CheckpointError, match="from_items: the rows in memory changed"):
        job(8, 1)
    with pytest.raises(rp.CheckpointError, match="materialized: the rows in memory changed"):
        job(7, 2)


def test_a_materialized_input_that_is_cut_differently_is_read_again(ray_session, tmp_path):
    for executor in ("local", "ray"):
        held = rp.range(400).map(dict).materialize(executor=executor)
        assert column(held.map(dict), checkpoint=tmp_path, executor=executor) == list(range(400))
    assert "cut differently" in logged()


@pytest.mark.parametrize("damage", ["staged part", "cut short", "block"])
def test_work_whose_files_are_gone_is_done_again(executor, tmp_path, monkeypatch, damage):
    def job():
        rows = rp.range(100).map(dict)
        sinks = {"rows": rows, "sorted": rows.sort("id", descending=True)}
        writes = [d.write_jsonl(tmp_path / name, "append", lazy=True) for name, d in sinks.items()]
        return rp.run(writes, checkpoint=tmp_path / "c")

    def stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    save = Checkpoint.save
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save", stop)
        job()
    pattern = "c/*/blocks/*" if damage == "block" else ".rows.raypipe-*/*"
    for file in (file for file in tmp_path.glob(pattern) if file.stat().st_size):
        os.truncate(file, 3) if damage == "cut short" else file.unlink()
    assert job().rows_written == 200
    assert "gone or damaged" in logged()
    assert read_parts(tmp_path / "rows") == read_parts(tmp_path / "sorted")[::-1]
    assert read_parts(tmp_path / "rows") == [{"id": i} for i in range(100)]


def test_a_finished_job_whose_parts_are_gone_does_not_report_success(executor, tmp_path):
    def job():
        return rp.range(100).write_jsonl(tmp_path / "out", checkpoint=tmp_path / "c")

    job()
    next((tmp_path / "out").glob("part-*")).unlink()
    with pytest.raises(rp.CheckpointError, match="are gone: part-"):
        job()
    shutil.rmtree(tmp_path / "out")
    assert job().rows_written == len(read_parts(tmp_path / "out")) == 100
