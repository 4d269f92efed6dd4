"""Which code goes to workers, and in what form. test_cluster.py has nodes that lack it."""

import importlib
import importlib.util
import os
import sys

import pytest

import raypipe as rp
from raypipe.driver.executors.ray import shipping
from tests.support.processes import write_files


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A script's folder, whose modules are forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in str(vars(module).get("__spec__")):
            del sys.modules[name]


def test_local_source_is_shipped_but_not_data_or_installed_libraries(project, monkeypatch):
    files = {
        "steps.py": "def f():\n    import numpy, installed\n    from lib.text import clean\n",
        "lib/text.py": "import far as away, farther\n",
        "lib/words.txt": "",
        "unrelated/other.py": "",
        "native/__init__.py": "",
        "native/fast.so": "",
        "elsewhere/farther.py": "",
        "elsewhere/unused.py": "",
        "site-packages/installed.py": "",
    }
    write_files(project, files)
    monkeypatch.setattr(
        sys, "path", [*sys.path, f"{project}/elsewhere", f"{project}/site-packages"]
    )

    packages = shipping.current_code().bundle["packages"]

    ours = [package for package in packages.values() if str(project) in package["folders"][0]]
    assert [file for package in ours for file in package["files"]] == [
        "farther.py",
        "lib/text.py",
        "steps.py",
    ]
    assert "raypipe/actors/actor.py" in packages["raypipe"]["files"]
    assert "numpy" not in packages


def test_an_edited_module_reaches_warm_workers(project, on_ray):
    for answer in (1, 22):
        write_files(project, {"edited.py": f"def step(row): return {{'answer': {answer}}}"})
        importlib.invalidate_caches()
        module = importlib.reload(importlib.import_module("edited"))
        assert shipping.current_code().digest == shipping.current_code().digest
        assert rp.range(1).map(module.step).collect() == [{"answer": answer}]


def test_a_module_finds_the_data_beside_it(project, on_ray):
    source = """
        from pathlib import Path
        def step(row): return {"word": Path(__file__).with_name("word.txt").read_text()}
    """
    write_files(project, {"reader/__init__.py": source, "reader/word.txt": "here"})
    step = importlib.import_module("reader").step
    assert rp.range(1).map(step).collect() == [{"word": "here"}]


@pytest.mark.parametrize("name", ["nowhere", "no.such.package", "decoy"])
def test_a_module_that_its_name_does_not_find_goes_by_value(project, on_ray, name):
    files = {"odd place/code.py": "def step(row): return {'from': 'file'}", "decoy.py": "step = 0"}
    write_files(project, files)
    spec = importlib.util.spec_from_file_location(name, project / "odd place/code.py")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert rp.range(1).map(module.step).collect() == [{"from": "file"}]


def test_actors_follow_the_working_folder_and_their_cpus(tmp_path, monkeypatch, on_ray):
    def look(row):
        import pyarrow

        threads = [int(os.environ["OPENBLAS_NUM_THREADS"]), pyarrow.cpu_count()]
        return {"folder": os.getcwd(), "threads": threads}

    for cpus, threads in ((0.5, 1), (2, 2)):
        folder = tmp_path / str(cpus)
        folder.mkdir()
        monkeypatch.chdir(folder)
        rows = rp.range(1).map(look, cpus=cpus).collect()
        assert rows == [{"folder": str(folder), "threads": [threads, threads]}]


def test_reading_on_a_node(tmp_path, ray_session):
    import ray

    node = ray.get_runtime_context().get_node_id()
    (tmp_path / "note").write_bytes(b"row 7")
    assert shipping.read_on_node(node, str(tmp_path / "note")) == b"row 7"
    assert shipping.read_on_node(node, str(tmp_path / "missing")) is None
    assert shipping.read_on_node(ray.NodeID.from_random().hex(), str(tmp_path / "note")) is None
