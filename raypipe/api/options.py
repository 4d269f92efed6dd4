"""`rp.options`: options for every action in a block of code."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import fields
from types import MappingProxyType
from typing import Any

from raypipe.driver.settings import Settings
from raypipe.errors import GraphError, suggest
from raypipe.operator.options import StepOptions

_RUN_OPTIONS = [field.name for field in fields(Settings) if field.name != "explain_only"]
_ambient: ContextVar[Mapping[str, Any]] = ContextVar("options", default=MappingProxyType({}))


def settings_for(given: dict[str, Any]) -> Settings:
    for name in given:
        if name not in _RUN_OPTIONS and name != "explain_only":
            raise unknown_option(name, "rp.options")
    return Settings(**{**_ambient.get(), **given})


def unknown_option(name: str, call: str, own: Sequence[str] = ()) -> GraphError:
    """`own` are the call's arguments, apart from the options that every action takes."""
    hint = suggest(name, [*own, *_RUN_OPTIONS])
    if name in {field.name for field in fields(StepOptions)}:
        hint = "It is an option of a step, such as map."
    lines = [f"{call} has no option {name!r}. {'' if hint.startswith('There are') else hint}"]
    lines += [f"Its own are: {', '.join(own)}."] if own else []
    lines += [f"Every action takes: {', '.join(_RUN_OPTIONS)}."]
    error = GraphError("\n  ".join(line.rstrip() for line in lines))
    vars(error).update(option=name, arguments=own)
    return error


@contextlib.contextmanager
def options(**given: Any) -> Iterator[None]:
    """Set options for the actions inside a `with`. An action's own options come first."""
    settings_for(given)
    token = _ambient.set({**_ambient.get(), **given})
    try:
        yield
    finally:
        _ambient.reset(token)
