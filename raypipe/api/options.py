"""`rp.options`: options for every action in a block of code."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from raypipe.api.arguments import checked
from raypipe.driver.settings import Settings

_ambient: ContextVar[Mapping[str, Any]] = ContextVar("options", default=MappingProxyType({}))


def settings_for(given: dict[str, Any]) -> Settings:
    return Settings(**{**_ambient.get(), **checked(Settings, given)})


@contextlib.contextmanager
def options(**given: Any) -> Iterator[None]:
    """Set options for the actions inside a `with`. An action's own options come first."""
    settings_for(given)
    token = _ambient.set({**_ambient.get(), **given})
    try:
        yield
    finally:
        _ambient.reset(token)
