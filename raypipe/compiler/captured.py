"""The values that a kernel takes as constants, and making sure that they stay so."""

import contextlib
import copy
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

from raypipe.compiler.changes import CHANGEABLE, Changes, containers_in
from raypipe.compiler.sources import Sources

_CHECKING_SHARE = 0.02  # of the time, at most, goes to comparing large containers


class Constants:
    """`functions` are all of the run's, as any of them might change what another has captured."""

    def __init__(
        self,
        functions: Iterable[Any] = (),
        sources: Sources | None = None,
        has_timeout: bool = False,
    ) -> None:
        self.sources, self.has_timeout = sources or {}, has_timeout
        self.changes = Changes(functions, self.sources)
        self._bindings: dict[tuple[str, int], tuple[Callable[[], Any], Any]] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._next_check = 0.0

    def add(self, name: str, get: Callable[[], Any]) -> str | None:
        """Take what the name now stands for as a constant, or say why it is none."""
        value = get()
        if (name, id(value)) not in self._bindings:
            if type(value) is bytearray or self.changes.may_change(name, value):
                means = f" through `{wildcard}`" if (wildcard := self.changes.wildcard) else ""
                return f"{name or 'an argument'}, which the job may change{means}"
            self._bindings[name, id(value)] = get, value
            for one in containers_in(value):
                if isinstance(one, CHANGEABLE) and id(one) not in self._copies:
                    self._copies[id(one)] = one, copy.copy(one)
        return None

    def have_changed(self) -> bool:
        """In a way that reading the code did not show, such as by another thread."""
        with contextlib.suppress(Exception):
            # A bound method is made anew each time.
            if any(get() is not was and get() != was for get, was in self._bindings.values()):
                return True
            if (began := perf_counter()) < self._next_check:
                return False
            changed = any(container != was for container, was in self._copies.values())
            self._next_check = began + (perf_counter() - began) / _CHECKING_SHARE
            return changed
        return True
