"""The options of a step, and the checks that an action's options share with them."""

import inspect
from dataclasses import dataclass
from typing import Any

from raypipe.core.errors import GraphError


@dataclass(frozen=True)
class StepOptions:
    """What any step with a function may ask for."""

    workers: int | None = None
    cpus: float | None = None
    gpus: float | None = None
    memory: int | None = None
    retries: int = 0
    retry_on: Any = Exception
    timeout: float | None = None
    concurrency: int = 16
    max_failures: int | float | None = None
    path_column: str | None = None
    version: str | int | None = None

    def __post_init__(self) -> None:
        for name, least in {"workers": 1, "concurrency": 1, "retries": 0}.items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        for name in ("cpus", "gpus", "memory", "timeout"):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int | float) or not value >= 0):
                raise GraphError(f"{name} must be a number, 0 or more, not {value!r}.")
        if self.timeout == 0:
            raise GraphError("timeout must be above 0. Leave it out to set no limit.")
        if self.gpus and self.gpus > 1 and self.gpus % 1:
            raise GraphError(f"gpus above 1 must be whole, not {self.gpus}.")
        if self.max_failures is not None:
            check_budget(self.max_failures)
        kinds = self.retry_on if isinstance(self.retry_on, list | tuple) else [self.retry_on]
        if not all(inspect.isclass(kind) and issubclass(kind, BaseException) for kind in kinds):
            raise GraphError(f"retry_on takes exception types, not {self.retry_on!r}.")
        object.__setattr__(self, "retry_on", tuple(kinds))

    @property
    def asks_for_resources(self) -> bool:
        return bool(self.workers or self.gpus or self.memory or self.cpus is not None)


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise GraphError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def check_budget(value: Any) -> None:
    if not isinstance(value, float):
        check_count("max_failures", value, 0)
    elif not 0 <= value <= 1:
        raise GraphError(f"max_failures={value} is not a share from 0 to 1. An int is a count.")
