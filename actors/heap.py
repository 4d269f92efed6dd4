"""Finding objects in a worker, however its functions came by them."""

import gc
import random
import sys
from itertools import compress
from typing import Any

from raypipe.support.members import CachedFunction

_MANY_MODULES = 20
_MUCH_GARBAGE = 1000  # objects

_frozen: list[Any] = []  # those that `freeze_imports` has hidden from the collector
_frozen_modules = len(sys.modules)


def generator_kinds() -> tuple[type, ...]:
    numpy = sys.modules.get("numpy.random")
    return random.Random, *((numpy.BitGenerator, numpy.RandomState) if numpy else ())


def instances_of(*kinds: type) -> list[Any]:
    """Generators or cached functions made since the actor began, which froze all before it."""
    objects = gc.get_objects()
    wanted = {kind for kind in set(map(type, objects)) if issubclass(kind, kinds)}
    found = compress(objects, map(wanted.__contains__, map(type, objects))) if wanted else ()
    return [*found, *(value for value in _frozen if issubclass(type(value), kinds))]


def collect_garbage() -> None:
    """An actor seldom collects by itself, and searches would look through every run's leavings."""
    if gc.get_count()[0] > _MUCH_GARBAGE:
        gc.collect(0)


def freeze_imports() -> None:
    """Spare later searches the objects of libraries, such as pandas, that a run has imported."""
    global _frozen_modules
    if len(sys.modules) > _frozen_modules + _MANY_MODULES:
        gc.collect()
        _frozen[:] = instances_of(*generator_kinds(), CachedFunction)
        _frozen_modules = len(sys.modules)
        gc.freeze()
