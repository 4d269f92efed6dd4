"""The first seeds of `make fuzz`."""

import statistics

import pytest

import raypipe as rp
from tests.compiler.fuzz import cases


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    ("seeds", "least_share"),
    [(range(1, 250), 0.6), (range(250, 750, cases.SEEDS_FOR_A_JOB), 0.25)],
    ids=["mostly kernels", "jobs"],
)
def test_random_functions_give_what_python_does(seeds, least_share):
    with rp.options(executor="local"):
        assert statistics.mean(map(cases.check, seeds)) > least_share
