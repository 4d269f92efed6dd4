"""The options of a step, and the checks that an action's options share with them."""

import inspect
from dataclasses import dataclass
from typing import Any

from raypipe.errors import GraphError

ACCELERATOR_TYPE = "accelerator_type:"  # how Ray names the resource of a node that has one
_OWN_OPTIONS = {"CPU": "cpus", "GPU": "gpus", "memory": "memory"}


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
    accelerator_type: str | None = None
    resources: Any = None  # a dict, kept as sorted pairs

    def __post_init__(self) -> None:
        for name, least in {"workers": 1, "concurrency": 1, "retries": 0}.items():
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), least)
        for name in ("cpus", "gpus", "memory", "timeout"):
            if getattr(self, name) is not None:
                _check_amount(name, getattr(self, name))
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
        if not isinstance(self.accelerator_type, str | None) or self.accelerator_type == "":
            raise GraphError(
                f'accelerator_type takes a name, such as "A100", not {self.accelerator_type!r}.'
            )
        object.__setattr__(self, "resources", _resource_pairs(self.resources))

    @property
    def asks_for_resources(self) -> bool:
        asked = self.workers or self.gpus or self.memory or self.named_resources
        return bool(asked) or self.cpus is not None

    @property
    def named_resources(self) -> tuple[tuple[str, float], ...]:
        """`resources` and `accelerator_type`, as Ray counts them."""
        kind = [(ACCELERATOR_TYPE + self.accelerator_type, 0.001)] if self.accelerator_type else []
        return (*(self.resources or ()), *kind)


def _check_amount(name: str, value: Any) -> None:
    if not isinstance(value, int | float) or not value >= 0:
        raise GraphError(f"{name} must be a number, 0 or more, not {value!r}.")


def _resource_pairs(given: Any) -> tuple[tuple[str, float], ...] | None:
    try:
        amounts = dict(() if given is None else given)
    except (TypeError, ValueError):
        amounts = {None: None}
    for name, amount in amounts.items():
        if not (isinstance(name, str) and name):
            raise GraphError(f'resources takes a dict, such as {{"TPU": 1}}, not {given!r:.80}.')
        if name in _OWN_OPTIONS:
            raise GraphError(f"Ask for {name} with {_OWN_OPTIONS[name]}=, not in resources=.")
        _check_amount(f"resources[{name!r}]", amount)
        if 0 < amount < 0.0001 or (amount > 1 and amount % 1):
            raise GraphError(
                f"resources[{name!r}] must be whole, or a fraction from 0.0001 to 1, not {amount}."
            )
    return tuple(sorted(pair for pair in amounts.items() if pair[1])) or None


def check_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise GraphError(f"{name} must be a whole number, {least} or more, not {value!r}.")


def check_budget(value: Any) -> None:
    if not isinstance(value, float):
        check_count("max_failures", value, 0)
    elif not 0 <= value <= 1:
        raise GraphError(f"max_failures={value} is not a share from 0 to 1. An int is a count.")
