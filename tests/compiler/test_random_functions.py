"""The first seeds of `make fuzz`."""

import statistics

import pytest

import raypipe as rp
from tests.compiler.fuzz import cases


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(
    "seeds",
    [range(1, 300), range(300, 1000, cases.SEEDS_FOR_A_JOB)],
    ids=["mostly kernels", "jobs"],
)
def test_random_functions_give_what_python_does(seeds):
    with rp.options(executor="local"):
        assert statistics.mean(map(cases.check, seeds)) > 0.5
