"""Helpers for tests of readers."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pytest

import raypipe as rp


@pytest.fixture(autouse=True)
def in_process():
    """Import this to keep a module's jobs off the shared Ray, unless a test asks for it."""
    with rp.options(executor="local"):
        yield


class Outcome(NamedTuple):
    rows: list[dict[str, Any]]
    failures: list[dict[str, Any]]  # by path and line

    @property
    def lines(self) -> list[int]:
        return [failure["line"] for failure in self.failures]


def _run_records(name: str) -> list[dict[str, Any]]:
    path = Path(rp.last_report().run_dir) / name
    return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []


def outcome(dataset: rp.Dataset, **options: Any) -> Outcome:
    """The rows and failures of a run that goes on whatever fails."""
    rows = dataset.collect(max_failures=10**9, **options)
    failures = _run_records("failures.jsonl")
    return Outcome(rows, sorted(failures, key=lambda f: (f["paths"], f["line"] or 0)))


def logged(event: str) -> list[dict[str, Any]]:
    """The last run's log records of one event."""
    return [record for record in _run_records("log.jsonl") if record["event"] == event]


def saved(path: Path, content: str | bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
