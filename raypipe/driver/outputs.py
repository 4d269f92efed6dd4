"""All of a run's outputs: each is committed on its own, once every one is staged."""

import copy
from collections.abc import Callable, Mapping, Sequence
from itertools import permutations
from typing import Any

import pyarrow as pa

from raypipe.data.known import OTHERS, KnownColumns
from raypipe.driver.own_files import OwnFiles
from raypipe.driver.recovery.checkpoint import Checkpoint
from raypipe.driver.scheduling.tasks import Key
from raypipe.errors import GraphError, OutputError, SchemaError
from raypipe.io.column_types import ColumnTypes
from raypipe.io.storage.commit import FileCommitter
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.files import Location
from raypipe.io.storage.part_writer import widen_part
from raypipe.io.storage.parts import NO_COLUMNS, Part
from raypipe.io.storage.stores import UPLOADED_FOLDER
from raypipe.plan.node import Dag


def _refuse_passing(folder: Location) -> None:
    if folder.is_local and UPLOADED_FOLDER in folder.identity:
        raise OutputError(
            f"{folder.shown} is inside the job's uploaded working folder, which Ray removes when "
            "the job ends. Give an absolute path on shared storage, or a URI."
        )


class Outputs:
    def __init__(self, dag: Dag) -> None:
        self._writes = {sink.name: sink.op for sink in dag.sinks if isinstance(sink.op, FileSink)}
        self._outputs: dict[str, FileCommitter] = {}
        self._committed: set[str] = set()  # by an earlier attempt, which a checkpoint resumes
        self._parts: dict[str, list[Part]] = {}
        self.own = OwnFiles(dag)
        for write in self._writes.values():
            _refuse_passing(write.folder)
        for a, b in permutations(self._writes.values(), 2):
            if a.folder.is_within(b.folder):
                raise GraphError(f"Two outputs overlap: {a.folder.shown} and {b.folder.shown}.")

    @property
    def staging(self) -> dict[str, Location]:
        return {name: output.staging for name, output in self._outputs.items()}

    def refuse_inside(self, location: Location, option: str) -> None:
        self.own.add_records(location)
        for write in self._writes.values():
            if location.is_within(write.folder):
                raise GraphError(
                    f"{option}={location.shown} is inside the output {write.folder.shown}. It "
                    "holds raw input rows, so it must be elsewhere."
                )

    def begin(self, job: str, checkpoint: Checkpoint | None) -> None:
        for name, write in self._writes.items():
            output = FileCommitter(write, job)
            output.is_inside_input = self.own.is_inside_input(write.folder)
            if checkpoint and output.is_committed():
                self._committed.add(name)
            output.begin(keep=checkpoint is not None, check=name not in self._committed)
            self._outputs[name] = output
        self._first_types = {name: output.types for name, output in self._outputs.items()}
        waiting = [output for name, output in self._outputs.items() if name not in self._committed]
        if checkpoint and not all(output.was_staged for output in waiting):
            checkpoint.forget()  # the parts that it counts on were removed, or their output was

    def fresh_types(self) -> dict[str, ColumnTypes]:
        for name, output in self._outputs.items():
            output.types = copy.deepcopy(self._first_types[name])
        return {name: output.types for name, output in self._outputs.items()}

    def widen(
        self,
        parts: Mapping[str, list[tuple[Key, Part]]],
        on_workers: Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]],
    ) -> None:
        """Put each output's parts in order, and rewrite those whose schema is not the final one."""
        for name, output in self._outputs.items():
            ordered = self._parts[name] = [
                p for _, p in sorted(parts[name], key=lambda pair: pair[0])
            ]
            if ordered and output.write.format.tabular and name not in self._committed:
                schema = output.write.stored_schema(output.types.types)
                output.refuse_new_columns()
                if schema == NO_COLUMNS:
                    raise SchemaError(f"{name} has no column to write, apart from partition_by.")
                differing = [index for index, part in enumerate(ordered) if part.schema != schema]
                calls = [
                    (output.write, output.staging, ordered[i], output.types) for i in differing
                ]
                for index, part in zip(differing, on_workers(widen_part, calls)):
                    ordered[index] = part

    def describe_empty(self, columns_of: Callable[[str], KnownColumns]) -> None:
        """Give each output that got no rows the columns that they would have had."""
        for name, output in self._outputs.items():
            write = output.write
            if write.format.tabular and not self._parts[name] and not output.types.types:
                known = {n: c.type or pa.null() for n, c in columns_of(name).items() if n != OTHERS}
                types = known | {n: pa.null() for n in write.partition_by if n not in known}
                output.types.types = types | dict(write.types)

    def commit(self, run_dir: str) -> dict[str, int]:
        """Gives the rows in each output, by folder."""
        for name, output in self._outputs.items():
            if name not in self._committed:
                output.commit(self._parts[name], run_dir)
        return {
            output.folder.shown: sum(part.rows for part in self._parts[name])
            for name, output in self._outputs.items()
        }

    def end(self, keep: bool) -> None:
        for output in self._outputs.values():
            output.end(keep)
