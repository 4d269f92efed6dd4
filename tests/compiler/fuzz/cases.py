"""One seed's function, run as machine code and in the interpreter: as a kernel, or in a job."""

import functools
import json
import linecache
import os
import random
import tempfile
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq

import raypipe as rp
from raypipe.compiler.verification import are_identical
from raypipe.compiler.wanted import Result
from tests.compiler.fuzz import functions, rows
from tests.support import compiled, jobs

SEEDS_FOR_A_JOB = 25
_IN_KERNELS = [*["expression"] * 13, *["value"] * 5, "row", "rows"]
_RESULTS = {"row": Result.ROW, "rows": Result.ROWS}
_COUNTING = rp.Reducer(lambda key: 0, lambda count, row: count + 1)
_STEPS = {
    "value": lambda data, names: data.map(names["fn"], outputs="a"),
    "row": lambda data, names: data.map(names["fn"]),
    "verdict": lambda data, names: data.filter(names["fn"]),
    "rows": lambda data, names: data.flat_map(names["fn"]),
    "key": lambda data, names: data.group_by_reducer(names["fn"], _COUNTING),
    "state": lambda data, names: data.group_by_reducer(
        "u", rp.Reducer(names["init"], names["fn"], finalize=names["finalize"])
    ),
}
_STEPS_BEFORE = [
    *[lambda data: data] * 6,
    lambda data: data.flat_map(lambda row: [row] * (row["j"] % 3), name="before"),
    lambda data: data.filter(lambda row: row["j"] > 0, name="before"),
    lambda data: data.map(lambda i, j: i * j, ["i", "j"], "i", name="before"),
    lambda data: data.map(lambda row: {**row, "a": row["j"] or (row["s"],)}, name="before"),
]


def check(seed):
    """Gives the share of rows that ran as machine code. An error has the source as its note."""
    rng, is_job = random.Random(seed), seed % SEEDS_FOR_A_JOB == 0
    gives = rng.choice([*_STEPS, "state"] if is_job else _IN_KERNELS)
    source, table = functions.random_source(rng, gives), rng.randrange(rows.TABLES)
    names = functions.defined(source, filename := f"<seed {seed}>")
    try:
        if is_job:
            return _check_job(_STEPS[gives], names, table, rng)
        kind = _RESULTS.get(gives, Result.VALUES)
        return compiled.agrees(names["fn"], rows.table(table), kind, _columns(table))
    except Exception as error:
        error.add_note(f"seed {seed}, table {table}:\n{source}")
        raise
    finally:
        del linecache.cache[filename]


@functools.cache
def _columns(table):
    """As slices of longer arrays, whose buffers do not start at the first row."""
    some = rows.table(table)
    return {n: c[3:-1] for n, c in compiled.columns_of([*some[:3], *some, some[0]]).items()}


def _dataset(some, form, folder, rng):
    path = Path(folder, f"rows.{form}")
    if form == "parquet":
        pq.write_table(rows.with_other_types(some, rng), path, row_group_size=len(some) // 2 + 1)
        return rp.read_parquet(str(path))
    if form == "jsonl":
        lines = [json.dumps(row, default=str) for row in some]
        return rp.read_jsonl(jobs.write_jsonl(path, [*lines[:5], "{broken", *lines[5:]]))
    return rp.from_items(rows.with_odd_objects(some, rng))


def _check_job(step, names, table, rng):
    form = rng.choice(["jsonl", "items", *["parquet"] * (table % 2 == 0) * 3])
    some = list(rows.table(table))
    if form != "parquet":
        some[7] = dict(reversed(some[7].items()))
    with tempfile.TemporaryDirectory() as folder:
        job = step(rng.choice(_STEPS_BEFORE)(_dataset(some, form, folder, rng)), names)
        ending = rng.choice(["collect", "collect", "to_arrow"])
        expected = outcome(job, ending, optimize=False)
        with mock.patch.dict(os.environ, RAYPIPE_COMPILE="always", RAYPIPE_CHECK_INVARIANTS="1"):
            found = outcome(job, ending)
    for part in expected:
        assert are_identical(found.get(part), expected[part]), (
            f"from {form}, {ending} gave {found.get(part, found)}\nand not {expected[part]}"
        )
    return max((s.compiled_share for s in rp.last_report().stages if s.name != "before"), default=0)


def _shown(failure):
    """A reducer shows the columns that were read for it, which the plan decides."""
    return None if failure["stage"].startswith("group_by") else failure["row"]


def outcome(job, ending="collect", **options):
    """All that a user can see of a run."""
    try:
        result = getattr(job, ending)(max_failures=1000, **options)
    except rp.SchemaError:  # which clash of types is met first depends on the batches' sizes
        return {"error": rp.SchemaError}
    except RecursionError:  # a result that holds itself
        return {"error": RecursionError}
    is_table = isinstance(result, pa.Table)
    report = rp.last_report()
    return {
        "failures": [
            [*map(failure.get, ("stage", "error", "message", "line")), _shown(failure)]
            for failure in (jobs.failures() if report.failures else ())
        ],
        "tracebacks": [group.traceback for group in report.failures],
        "schema": str(result.schema) if is_table else None,
        "rows": result.to_pylist() if is_table else result,
    }
