"""Tuplex, which compiles Python functions. Of our formats it reads and writes only CSV."""

import tempfile
from pathlib import Path

import tuplex

from benchmarks.csv_pipelines import PIPELINES
from benchmarks.engines import Engine
from benchmarks.task import CORES, PYTHON_TYPES, Task

SETTINGS = {
    "webui.enable": False,
    "executorCount": CORES - 1,  # Its driver works too.
    "executorMemory": "2G",
    "driverMemory": "2G",
    "useLLVMOptimizer": True,
    "optimizer.generateParser": True,
    "csv.maxDetectionMemory": "32KB",  # The default, 256 KB, adds a quarter of a second to a job.
}


class Tuplex(Engine):
    def __init__(self) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        self.context = tuplex.Context({**SETTINGS, "scratchDir": self.scratch.name})

    def run(self, task: Task) -> None:
        types = {index: PYTHON_TYPES[field.type] for index, field in enumerate(task.source.schema)}
        rows = self.context.csv(
            f"{task.source.folder}/*.csv",
            header=True,
            type_hints={} if task.operation.infers_schema else types,
        )
        Path(task.output).mkdir()
        PIPELINES[task.operation.name].on_tuplex(rows).tocsv(f"{task.output}/part.csv")
