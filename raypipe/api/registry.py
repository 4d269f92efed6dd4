"""The registry of operators: the public calls that make the nodes of a graph.

A call is registered by its decorator, and its signature is the only description of it. A Python
call's options are checked against that signature, and a pipeline file's nodes are built from it.
"""

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, Unpack, cast, get_args, get_origin

from raypipe.api.types import InYaml
from raypipe.errors import GraphError, suggest
from raypipe.operator.options import StepOptions

Call = TypeVar("Call", bound=Callable[..., Any])

# Any step may be given these, so that it can say why it would ignore one.
STEP_OPTIONS = frozenset(field.name for field in dataclasses.fields(StepOptions))


class Role(enum.Enum):
    SOURCE = enum.auto()
    STEP = enum.auto()
    GROUPED_STEP = enum.auto()
    WRITE = enum.auto()
    AGGREGATE = enum.auto()


class Operator:
    """A registered call, and what its signature says."""

    def __init__(self, role: Role, call: Callable[..., Any]) -> None:
        self.role, self.call, self.name = role, call, call.__name__

    @functools.cached_property
    def _parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.call).parameters.values())

    @property
    def inputs(self) -> list[inspect.Parameter]:
        """The parameters that take datasets."""
        return [p for p in self._parameters if p.name == "self" or p.annotation == "Dataset"]

    @functools.cached_property
    def arguments(self) -> list[inspect.Parameter]:
        """The other parameters, apart from `**options`."""
        inputs = self.inputs
        others = (p for p in self._parameters if p not in inputs)
        return [p for p in others if get_origin(p.annotation) is not Unpack]

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        """The name and type of each option in `**options`."""
        last = self._parameters[-1].annotation
        return get_args(last)[0].__annotations__ if get_origin(last) is Unpack else {}

    @functools.cached_property
    def types(self) -> dict[str, Any]:
        """The type of each argument and option."""
        return self.options | {p.name: p.annotation for p in self.arguments}

    @functools.cached_property
    def yaml_forms(self) -> dict[str, InYaml]:
        """The arguments and options that a pipeline file writes in a special way."""
        return {name: form for name, kind in self.types.items() for form in _yaml_forms(kind)}

    @functools.cached_property
    def _keywords(self) -> set[str]:
        kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
        return {*(p.name for p in self._parameters if p.kind in kinds), *self.options}

    def takes(self, keyword: str) -> bool:
        """Whether to pass a keyword on. A call that declares no options checks its own keywords."""
        return keyword in STEP_OPTIONS or keyword in self._keywords or not self.options

    def no_such_option(self, name: str) -> GraphError:
        optional = [p.name for p in self.arguments if p.default is not p.empty]
        hint = suggest(name, [*optional, *self.options])
        return GraphError(f"{self.name} has no option {name!r}. {hint}")


def _yaml_forms(annotation: Any) -> Iterator[InYaml]:
    for part in get_args(annotation):
        yield from [part] if isinstance(part, InYaml) else _yaml_forms(part)


OPERATORS: dict[Role, dict[str, Operator]] = {role: {} for role in Role}


def register(role: Role, call: Call) -> Call:
    OPERATORS[role][call.__name__] = Operator(role, call)
    return call


def _register_checked(role: Role, call: Call) -> Call:
    @functools.wraps(call)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        known = {name: value for name, value in keywords.items() if operator.takes(name)}
        result = call(*arguments, **known)  # first, since its own errors say more
        if unknown := [name for name in keywords if name not in known]:
            raise operator.no_such_option(unknown[0])
        return result

    operator = OPERATORS[role][call.__name__] = Operator(role, checked)
    return cast(Call, checked)


def source(call: Call) -> Call:
    """Register a function that starts a dataset."""
    return _register_checked(Role.SOURCE, call)


def step(call: Call) -> Call:
    """Register a method of `Dataset` that gives a dataset, or a list of them."""
    return _register_checked(Role.STEP, call)


def grouped_step(call: Call) -> Call:
    """Register a method of `Grouped`. In a pipeline file, `keys` are those of its `group_by`."""
    return _register_checked(Role.GROUPED_STEP, call)


def write(call: Call) -> Call:
    """Register an action that takes `lazy=True`."""
    return register(Role.WRITE, call)


def aggregate(call: Call) -> Call:
    """Register a function that gives an aggregate."""
    return register(Role.AGGREGATE, call)
