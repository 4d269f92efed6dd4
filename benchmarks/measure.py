"""Times one job on some engines, and checks what they wrote."""

import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import duckdb
import pyarrow as pa

from benchmarks import batches, table_copies
from benchmarks.digest import digest, is_sorted
from benchmarks.everyday import CASES, loop
from benchmarks.jobs import Job
from benchmarks.operations import Everyday, Sort
from benchmarks.results import Result
from benchmarks.runners import RunFailed, Runner
from benchmarks.task import Task, Timing

WARM_UP_SHARE = 0.1
COLOURS = re.compile(r"\x1b\[[0-9;]*m")


@dataclass(frozen=True)
class Settings:
    folder: Path
    scale: float
    rounds: int
    patience: float = float("inf")  # Seconds of one engine's runs after which no round starts.


def interleave(job: Job, runners: list[Runner], settings: Settings) -> list[Result]:
    """Each engine runs once in a round, and each round starts with another engine."""
    warm_up, task = tasks_of(job, settings)
    trials = [_Trial(job, runner) for runner in runners]
    if job.watches_memory:
        _stop(runners)
    for trial in trials:
        trial.run(warm_up, is_timed=False)
    for number in range(settings.rounds):
        first = number % len(trials)
        for trial in trials[first:] + trials[:first]:
            trial.run(task, is_timed=True)
        if any(sum(trial.result.times) > settings.patience for trial in trials):
            break
    if job.watches_memory:
        _stop(runners)
    return [trial.result for trial in trials]


def measure(job: Job, runner: Runner, settings: Settings) -> Result:
    """One engine's best run."""
    [result] = interleave(job, [runner], settings)
    return replace(result, times=sorted(result.times)[:1])


def tasks_of(job: Job, settings: Settings) -> list[Task]:
    """The warm-up and the timed task. Their inputs are written now, unless they are cached."""
    inputs = settings.folder / "inputs"
    if isinstance(job.operation, Everyday):
        schema = loop.output_schema(CASES[job.operation.name])
    else:
        schema = batches.output_schema(job.operation, job.source.table(0, 8))
    return [
        Task(
            operation=job.operation,
            source=job.source.generate(inputs, scale),
            right=job.right.generate(inputs, scale) if job.right else None,
            output=str(settings.folder / f"output-{os.getpid()}"),
            output_format=job.writes,
            output_schema=schema,
            object_store_bytes=job.object_store_bytes,
        )
        for scale in (settings.scale * WARM_UP_SHARE, settings.scale)
    ]


class _Trial:
    """One engine's runs of one job. After an error it runs no more."""

    def __init__(self, job: Job, runner: Runner) -> None:
        self.job, self.runner, self.result = job, runner, Result()

    def run(self, task: Task, is_timed: bool) -> None:
        if self.result.error:
            return
        if isinstance(task.operation, table_copies.TableCopy):
            task = table_copies.made_ready(task)
        try:
            if self.job.from_script:
                timing = self.runner.run_script(task)
            else:
                timing = self.runner.run(task, self.job.watches_memory)
            if is_timed:
                self._record(task, timing)
        except (RunFailed, duckdb.Error, pa.ArrowException) as error:
            self.result = Result(error=" ".join(COLOURS.sub("", str(error)).split())[:300])
        finally:
            shutil.rmtree(task.output, ignore_errors=True)

    def _record(self, task: Task, timing: Timing) -> None:
        if not self.result.times:
            self.result = _checked(self.job, task, timing.value)
        self.result = replace(
            self.result,
            times=[*self.result.times, timing.seconds],
            busy=timing.busy,
            in_functions=timing.in_functions,
            compiled_share=timing.compiled_share,
            peak_memory=self.runner.peak_memory or None,
        )


def _stop(runners: list[Runner]) -> None:
    for runner in runners:
        runner.stop()


def _checked(job: Job, task: Task, value: int | None) -> Result:
    if value is not None:
        return Result(digest=str(value))
    output = Path(task.output)
    if isinstance(task.operation, table_copies.TableCopy):
        table_copies.export(task)
    rows, summary = digest(output, job.writes)
    if job.expected_rows not in (None, rows):
        raise RunFailed(f"wrote {rows} rows, not {job.expected_rows}")
    if isinstance(job.operation, Sort) and not is_sorted(output, job.operation.key):
        raise RunFailed("the output is not sorted")
    return Result(rows=rows, digest=summary)
