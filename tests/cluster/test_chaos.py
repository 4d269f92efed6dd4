"""Actors and nodes are killed at seeded points. Rows and failures must equal a clean run's."""

import json
import os
import sys

import pytest

from tests.support.chaos import ROWS
from tests.support.processes import REPOSITORY, run_command

SEEDS = int(os.getenv("RAYPIPE_CHAOS_SEEDS", 3))
SEEDS_PER_CLUSTER = 10


@pytest.mark.timeout(1000)
@pytest.mark.parametrize("first", range(0, SEEDS, SEEDS_PER_CLUSTER))
def test_kills_change_nothing(tmp_path, first):
    last = min(first + SEEDS_PER_CLUSTER, SEEDS)
    command = sys.executable, "-m", "tests.support.chaos", str(first), str(last)
    done = run_command(*command, cwd=tmp_path, env={"PYTHONPATH": str(REPOSITORY)}, timeout=950)
    print(done.stdout)
    clean, *runs = map(json.loads, done.stdout.splitlines())
    mapped = [i for i in range(ROWS) if i % 997]
    reduced = [i for i in mapped if i % 1009]
    assert clean["counts"] == [ROWS, len(mapped) + len(reduced), ROWS - len(reduced)]
    assert [run["seed"] for run in runs] == list(range(first, last))
    for run in runs:
        assert run["kills"], run
        assert (run["counts"], run["digest"]) == (clean["counts"], clean["digest"]), run
    assert any("worker lost" in run["events"] for run in runs)
