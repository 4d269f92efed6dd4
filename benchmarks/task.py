"""One run of one job, as it is sent to an engine's process."""

import os
from dataclasses import dataclass

import pyarrow as pa

from benchmarks.inputs import Files
from benchmarks.operations import Operation

CORES = len(os.sched_getaffinity(0))
PYTHON_TYPES = {pa.int64(): int, pa.float64(): float, pa.string(): str}


@dataclass(frozen=True)
class Task:
    operation: Operation
    source: Files
    right: Files | None
    output: str
    output_format: str
    # Of a Python function's results. Peers are told it, and raypipe has to find it out.
    output_schema: pa.Schema | None
    object_store_bytes: int | None


@dataclass(frozen=True)
class Timing:
    seconds: float
    busy: float | None = None
    value: int | None = None  # From a job that writes nothing.
    in_functions: float | None = None  # The share of the cores' time.
    compiled_share: float | None = None
