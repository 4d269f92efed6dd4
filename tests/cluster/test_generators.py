"""Random generators give a stream of their own in each worker and each run."""

import importlib
import os
import random
import sys
import time

import numpy as np
import pytest

import raypipe as rp
from tests.support.processes import run_script, write_files

DRAWS = """
    import functools, random, threading
    import numpy as np
    from random import getrandbits

    random.seed(1)
    np.random.seed(1)
    MOST = 2**62
    UNSEEDED, SEEDED = np.random.default_rng(), np.random.default_rng(1)
    LEGACY, PLAIN = np.random.RandomState(1), random.Random(1)
    LEGACY.normal()
    NESTED = {"all": [np.random.Generator(np.random.Philox(1))]}

    class Noise:
        shared = random.Random(2)
        def __init__(self): self.lock, self.own = threading.Lock(), np.random.default_rng(2)

    NOISE = Noise()
    bound = functools.partial(np.random.default_rng(3).integers, MOST)
    closed = (lambda rng: lambda: rng.random())(random.Random(3))

    def draw(default=np.random.default_rng(4)):
        return {
            "unseeded": UNSEEDED.integers(MOST),
            "seeded": SEEDED.integers(MOST),
            "spawned": SEEDED.spawn(1)[0].integers(MOST),
            "legacy": LEGACY.normal(),
            "plain": PLAIN.random(),
            "nested": NESTED["all"][0].integers(MOST),
            "numpy's": np.random.random(),
            "random's": random.random(),
            "imported": getrandbits(62),
            "of a class": NOISE.shared.random(),
            "beside a lock": NOISE.own.integers(MOST),
            "bound": bound(),
            "closed over": closed(),
            "default": default.integers(MOST),
        }
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """One for all the tests: another folder would cost each of them new actors."""
    folder = tmp_path_factory.mktemp("project")
    write_files(folder, {"draws.py": DRAWS})
    return folder


@pytest.fixture
def draws(project, monkeypatch):
    monkeypatch.syspath_prepend(project)
    yield importlib.import_module("draws")
    sys.modules.pop("draws", None)


def assert_all_differ(rows):
    repeating = [name for name in rows[0] if len({row[name] for row in rows}) < len(rows)]
    assert repeating == ["pid"]


def test_no_draw_is_repeated(executor, draws):
    closed, plain, choice = np.random.default_rng(5), random.Random(5), np.random.random

    def step(row, captured, default=np.random.RandomState(6)):  # noqa: B008
        time.sleep(0.004)
        own = {"a": closed.random(), "b": plain.random(), "c": captured.random(), "d": choice()}
        return draws.draw() | own | {"e": default.random(), "pid": os.getpid()}

    dataset = rp.range(100).map(rp.capture(step, captured=np.random.default_rng(7)))
    rows = dataset.collect() + dataset.collect()
    assert_all_differ(rows)
    assert len({row["pid"] for row in rows}) >= (2 if executor == "ray" else 1)


def test_a_module_that_only_the_workers_import(on_ray, draws):
    def step(row):
        import draws

        time.sleep(0.004)
        return draws.draw() | {"pid": os.getpid()}

    del sys.modules["draws"]
    assert_all_differ(rp.range(100).map(step).collect() + rp.range(100).map(step).collect())


def test_a_constructors_generator_is_reseeded_once_it_is_built(on_ray, draws):
    seeded, unseeded = np.random.default_rng(1), np.random.default_rng()

    class Project:
        def __init__(self, names):
            self.rng, self.prefix = np.random.default_rng(2), unseeded.random()
            self.weights = self.rng.random(), seeded.random()

        def __call__(self, row):
            time.sleep(0.004)
            drawn = {"x": self.rng.random(), "pid": os.getpid()}
            return {"drawn": drawn, "weights": self.weights, "prefix": self.prefix}

    rows = rp.range(100).map(rp.capture(Project, names=[])).collect()
    rows += rp.range(100).map(rp.capture(Project, names=rp.range(1).map(dict))).collect()
    assert_all_differ([row["drawn"] for row in rows])
    assert len({row["prefix"] for row in rows}) > 2
    expected = np.random.default_rng(2).random(), np.random.default_rng(1).random()
    assert {row["weights"] for row in rows} == {expected}


def test_a_replaced_worker_has_a_stream_of_its_own(on_ray, draws, tmp_path):
    def step(row):
        with open(tmp_path / "drawn", "a") as file:
            print(*draws.draw().values(), file=file)
        if row["id"] == 10 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return row

    assert rp.range(20).map(step, workers=1).count() == 20
    values = (tmp_path / "drawn").read_text().split()
    assert len(set(values)) == len(values) > 20 * len(draws.draw())


def test_seeding_for_each_row_still_repeats(executor):
    rng, seed, draw = np.random.RandomState(), random.seed, np.random.random

    def step(row):
        for seeding in (rng.seed, seed, np.random.seed):
            seeding(row["id"])
        return {"x": (rng.random(), random.random(), draw())}

    assert rp.range(5).map(step).collect() == [step({"id": i}) for i in range(5)]


def test_a_generator_is_still_found_once_imports_are_frozen(tmp_path):
    job = """
        import gc, random
        from raypipe.actors import heap
        import numpy.random, pyarrow.parquet, asyncio

        own = random.Random(1)
        heap.freeze_imports()
        print(len(gc.get_objects()) < 100, own in heap.instances_of(random.Random))
    """
    assert run_script(job, tmp_path).stdout == "True True\n"
