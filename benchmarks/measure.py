"""Times one job on one engine, and checks what it wrote."""

import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks.batches import output_schema
from benchmarks.digest import digest, is_sorted
from benchmarks.jobs import Job
from benchmarks.operations import Sort, Step
from benchmarks.results import Result
from benchmarks.runners import RunFailed, Runner
from benchmarks.task import Task, Timing

WARM_UP_SHARE = 0.1
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Settings:
    folder: Path
    scale: float
    repeats: int
    patience: float


def measure(job: Job, runner: Runner, settings: Settings) -> Result:
    # Both inputs are made first: warm actors would not outlast the wait.
    warm_up = _task(job, settings.folder, settings.scale * WARM_UP_SHARE)
    task = _task(job, settings.folder, settings.scale)
    needs_fresh_process = job.from_script or job.watches_memory
    if needs_fresh_process:
        runner.stop()
    try:
        _run(job, warm_up, runner)
        timings = [_run(job, task, runner)]
        is_one_of_many = isinstance(job.operation, Step)
        patience = settings.patience / (5 if is_one_of_many else 1)
        while len(timings) < settings.repeats and sum(t.seconds for t in timings) < patience:
            timings.append(_run(job, task, runner))
        best = min(timings, key=lambda timing: timing.seconds)
        result = Result(best.seconds, len(timings), best.busy, runner.peak_memory or None)
        result = replace(result, in_functions=best.in_functions)
        return _checked(job, task, best.value, result)
    except (RunFailed, duckdb.Error, pa.ArrowException) as error:
        return Result(error=" ".join(COLOURS.sub("", str(error)).split())[:300])
    finally:
        shutil.rmtree(task.output, ignore_errors=True)
        if needs_fresh_process:
            runner.stop()


def _task(job: Job, folder: Path, scale: float) -> Task:
    return Task(
        operation=job.operation,
        source=job.source.generate(folder / "inputs", scale),
        right=job.right.generate(folder / "inputs", scale) if job.right else None,
        output=str(folder / "output"),
        output_format=job.writes,
        output_schema=output_schema(job.operation, job.source.table(0, 8)),
        object_store_bytes=job.object_store_bytes,
    )


def _run(job: Job, task: Task, runner: Runner) -> Timing:
    shutil.rmtree(task.output, ignore_errors=True)
    return runner.run_script(task) if job.from_script else runner.run(task, job.watches_memory)


def _checked(job: Job, task: Task, value: int | None, result: Result) -> Result:
    if value is not None:
        return replace(result, digest=str(value))
    output = Path(task.output)
    rows, summary = digest(output, job.writes)
    if job.expected_rows not in (None, rows):
        raise RunFailed(f"wrote {rows} rows, not {job.expected_rows}")
    if isinstance(job.operation, Sort) and not is_sorted(output, job.operation.key):
        raise RunFailed("the output is not sorted")
    return replace(result, rows=rows, digest=summary)
