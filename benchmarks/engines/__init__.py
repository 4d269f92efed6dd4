"""One module for each engine. Each has a class that starts the engine and runs tasks on it."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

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


@dataclass(frozen=True)
class Entry:
    module: str
    class_name: str
    arguments: tuple[Any, ...] = ()
    is_peer: bool = False

    def start(self) -> Engine:
        module = import_module(f"{__name__}.{self.module}")
        engine_class: Callable[..., Engine] = getattr(module, self.class_name)
        return engine_class(*self.arguments)


ENGINES = {
    "raypipe-ray": Entry("on_raypipe", "Raypipe", ("ray",)),
    "raypipe-local": Entry("on_raypipe", "Raypipe", ("local",)),
    "raypipe-auto": Entry("on_raypipe", "Raypipe", ("auto",)),
    "raypipe-cli": Entry("on_command_line", "CommandLine"),
    "hand-written": Entry("on_bare_actors", "BareActors"),
    "ray-data": Entry("on_ray_data", "RayData", is_peer=True),
    "ray-data-rows": Entry("on_ray_data", "RayDataByRow", is_peer=True),
    "daft": Entry("on_daft", "Daft", ("native",), is_peer=True),
    "daft-ray": Entry("on_daft", "Daft", ("ray",), is_peer=True),
    "dask": Entry("on_dask", "Dask", is_peer=True),
    "spark": Entry("on_spark", "Spark", is_peer=True),
}
