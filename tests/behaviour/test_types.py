"""mypy finds mistakes in users' programs, and none in correct ones."""

import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from raypipe.api import registry, types
from raypipe.data.batches import COLUMN_FORMATS
from raypipe.driver.settings import EXECUTORS, Settings
from raypipe.io.formats.jsonl import JsonlFormat
from raypipe.io.formats.parquet import ParquetFormat
from raypipe.transforms.keyed.join import HOWS
from tests.behaviour.test_docs import PAGES, blocks
from tests.behaviour.typed import correct
from tests.support.processes import REPOSITORY

TYPED = Path(correct.__file__).parent
# Strict otherwise, as the package is, so that both share mypy's cache.
UNTYPED = (
    "# mypy: allow-untyped-defs, allow-untyped-calls\n"
    '# mypy: disable-error-code="import-not-found, no-redef"\n'
)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """What mypy says of each program, by the program's name and then by line."""
    programs = {file.stem: file.read_text() for file in TYPED.glob("*.py")}
    programs |= {f.stem: UNTYPED + f.read_text() for f in (REPOSITORY / "examples").rglob("*.py")}
    for page in PAGES:
        programs[f"docs_{page.stem.replace('-', '_')}"] = UNTYPED + "".join(blocks(page, "python"))
    folder = tmp_path_factory.mktemp("programs")
    for name, source in programs.items():
        (folder / f"{name}.py").write_text(source)
    command = [sys.executable, "-m", "mypy", *folder.glob("*.py")]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    found = {name: {} for name in programs}
    pattern = rf"{folder.name}/(\w+)\.py:(\d+): error: (.*)"
    for name, line, message in re.findall(pattern, done.stdout):
        found[name][int(line)] = message
    return found


@pytest.mark.slow
def test_mypy_finds_each_planted_mistake(errors):
    lines = dict(enumerate((TYPED / "mistakes.py").read_text().splitlines(), 1))
    planted = [line for line in lines.values() if line.endswith("# wrong")]
    assert len(planted) >= 10
    assert [lines[number] for number in sorted(errors["mistakes"])] == planted


@pytest.mark.slow
def test_mypy_passes_the_samples_the_examples_and_a_typed_program(errors):
    assert {"correct", "flights", "docs_guide"} <= errors.keys()
    assert {name: found for name, found in errors.items() if found and name != "mistakes"} == {}


@pytest.mark.slow
def test_the_typed_program_runs(tmp_path):
    correct.main(tmp_path, lazy=False)


def test_the_types_allow_what_the_engine_does():
    settings = {field.name for field in dataclasses.fields(Settings)} - {"explain_only"}
    assert types.RunOptions.__annotations__.keys() == settings
    assert types.FunctionOptions.__annotations__.keys() == {"name", *registry.STEP_OPTIONS}
    for literal, choices in [
        (types.RunOptions.__annotations__["executor"], EXECUTORS),
        (types.BatchFormat, COLUMN_FORMATS),
        (types.JoinKind, HOWS),
        (types.TextCompression, JsonlFormat.compressions),
        (types.ParquetCompression, ParquetFormat.compressions),
    ]:
        assert set(get_args(literal)) == set(choices)
