"""The benchmarks' harness, on tiny inputs and the engines that need no other environment."""

import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_every_engine_gets_the_same_rounds_and_their_outputs_agree(tmp_path):
    options = [
        "--groups",
        "main",
        "--engines",
        "raypipe-local",
        "duckdb",
        "--rounds",
        "3",
        "--scale",
        "0.001",
    ]
    command = [sys.executable, "-m", "benchmarks.run", "--folder", tmp_path, *options]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    saved = json.loads((tmp_path / "times-0.001.json").read_text())
    assert len(saved) == 5
    for by_engine in saved.values():
        assert [len(result["times"]) for result in by_engine.values()] == [3, 3]
        assert by_engine["raypipe-local"]["digest"] == by_engine["duckdb"]["digest"]
