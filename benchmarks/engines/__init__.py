"""One module for each engine. Each has a class that starts the engine and runs tasks on it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Literal

from benchmarks.task import Task


class Engine:
    def prepare(self, task: Task) -> None:
        """Does what must not be timed."""

    def run(self, task: Task) -> int | None:
        """Writes the task's output, or returns a number that stands for it."""
        raise NotImplementedError

    def function_seconds(self) -> float:
        """The workers' time in the last task's steps that call a function, where that is known."""
        return 0.0

    def compiled_share(self) -> float | None:
        """The least share of rows that any of those steps ran as machine code."""
        return None


@dataclass(frozen=True)
class Entry:
    module: str
    class_name: str
    arguments: tuple[Any, ...] = ()
    environment: Literal["own", "peers", "tuplex"] = "own"

    def start(self) -> Engine:
        module = import_module(f"{__name__}.{self.module}")
        engine_class: Callable[..., Engine] = getattr(module, self.class_name)
        return engine_class(*self.arguments)


ENGINES = {
    "raypipe-ray": Entry("on_raypipe", "Raypipe", ("ray",)),
    "raypipe-plain": Entry("on_raypipe", "Raypipe", ("ray", False)),
    "raypipe-fresh": Entry("on_raypipe", "RaypipeOnNewActors", ("ray",)),
    "raypipe-local": Entry("on_raypipe", "Raypipe", ("local",)),
    "raypipe-auto": Entry("on_raypipe", "Raypipe", ("auto",)),
    "raypipe-auto-plain": Entry("on_raypipe", "Raypipe", ("auto", False)),
    "raypipe-cli": Entry("on_command_line", "CommandLine"),
    "hand-written": Entry("on_bare_actors", "BareActors"),
    "duckdb": Entry("on_duckdb", "DuckDB"),
    "tuplex": Entry("on_tuplex", "Tuplex", environment="tuplex"),
    "ray-data": Entry("on_ray_data", "RayData", environment="peers"),
    "ray-data-rows": Entry("on_ray_data", "RayDataByRow", environment="peers"),
    "daft": Entry("on_daft", "Daft", ("native",), environment="peers"),
    "daft-ray": Entry("on_daft", "Daft", ("ray",), environment="peers"),
    "dask": Entry("on_dask", "Dask", environment="peers"),
    "dask-loop": Entry("on_dask_loop", "DaskLoop", environment="peers"),
    "spark": Entry("on_spark", "Spark", environment="peers"),
}
