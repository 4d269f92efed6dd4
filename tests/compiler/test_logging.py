"""A logger's calls compile only where they would write nothing."""

import logging

import pytest

import raypipe as rp
from raypipe.compiler.captured import Constants
from tests.support.compiled import agrees, compiled_results

logger = logging.getLogger(__name__)
ROWS = [{"n": 1}, {"n": 0}, {"n": 2}, {"n": 3}]


@pytest.fixture(autouse=True)
def _only_warnings_are_logged():
    logger.setLevel(logging.WARNING)


def chatty(row):
    logger.debug("Row %s", row, extra={"step": 1})
    logger.info(f"A share of {1 / row['n']}")
    if row["n"] == 2:
        logger.warning("Two")
    return row["n"]


def test_rows_that_log_or_raise_are_declined():
    assert [is_native for is_native, _ in compiled_results(chatty, ROWS)] == [1, 0, 0, 1]
    assert agrees(chatty, ROWS) == 0.5
    logger.setLevel(logging.INFO)
    assert agrees(chatty, ROWS) == 0


def turns_it_up(row):
    if row["n"] == 0:
        logger.setLevel(logging.DEBUG)
    logger.debug("A row")


@pytest.mark.parametrize(
    "fn", [turns_it_up, lambda row: logger.debug(), lambda row: logger.debug("a", msg="b")]
)
def test_a_level_that_the_job_sets_and_wrong_calls_do_not_compile(fn):
    assert agrees(fn, ROWS) == 0


def test_a_level_that_is_set_during_the_run_is_noticed():
    constants = Constants([chatty])
    compiled_results(chatty, ROWS, constants=constants)
    assert not constants.have_changed()
    logger.setLevel(logging.DEBUG)
    assert constants.have_changed()


def test_each_line_is_logged_once(monkeypatch, caplog):
    monkeypatch.setenv("RAYPIPE_COMPILE", "always")
    job = rp.range(4).map(lambda row: {"n": chatty({"n": row["id"] + 1})})
    assert job.count(executor="local") == 4
    assert [one.message for one in caplog.records if one.name == __name__] == ["Two"]
    assert max(step.compiled_share for step in rp.last_report().stages) == 0.75
