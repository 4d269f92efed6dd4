"""Serialising functions and values, with large buffers kept out of the pickle."""

import functools
import importlib
import io
import pickle
import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from raypipe.support.members import CachedFunction


class Pickled(NamedTuple):
    data: bytes
    buffers: list[Any]

    def load(self, resolve: Callable[[Any], Any] | None = None) -> Any:
        """`resolve` gives the object for each of the `references` that it was made with."""

        class Unpickler(pickle.Unpickler):
            persistent_load: Any = staticmethod(resolve or repr)

        return Unpickler(io.BytesIO(self.data), buffers=self.buffers).load()

    def equals(self, other: "Pickled") -> bool:
        pairs = zip(self.buffers, other.buffers)
        return self.data == other.data and all(np.array_equal(a, b) for a, b in pairs)


def cloudpickle() -> Any:
    """Ray's copy once Ray is loaded: only that one knows Ray's handles and the classes it sent."""
    if "ray" in sys.modules:
        import ray.cloudpickle as module
    else:
        import cloudpickle as module
    return module


def dumps(value: Any) -> bytes:
    data: bytes = cloudpickle().dumps(value, protocol=5)
    return data


def dumps_with(
    value: Any,
    reduce: Callable[[Any, Callable[[], Any]], Any] = lambda _, usual: usual(),
    references: Mapping[int, Any] | None = None,
) -> tuple[Pickled, Any]:
    """Pickle so that arrays are read straight from Ray's object store. Gives the pickler too.

    `reduce` is given each object that is no plain value, and a function for its usual recipe.
    An object whose id is among the `references` is left out, and that reference stands for it.
    """

    class Pickler(cloudpickle().Pickler):  # type: ignore[misc]
        def reducer_override(self, inner: Any) -> Any:
            return reduce(inner, lambda: self._recipe(inner))

        def _recipe(self, inner: Any) -> Any:
            if isinstance(inner, type) or type(inner) is FunctionType:
                return super().reducer_override(inner)
            reducer = self.dispatch_table.get(type(inner))
            return reducer(inner) if reducer else _own_recipe(inner) or inner.__reduce_ex__(5)

        if references:

            def persistent_id(self, inner: Any) -> Any:
                return references.get(id(inner))

    buffers: list[pickle.PickleBuffer] = []
    pickler = Pickler(stream := io.BytesIO(), 5, buffers.append)
    pickler.dump(value)
    arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
    return Pickled(stream.getvalue(), arrays), pickler


def _own_recipe(value: Any) -> tuple[Any, ...] | None:
    """For things that scripts often hold, and that pickle fails on or would make a copy of."""
    kind = type(value)
    if kind is CachedFunction and not _is_importable(value):
        return _cached, (value.__wrapped__, value.cache_parameters())
    if kind.__module__ in ("asyncio.locks", "asyncio.queues") and "_loop" in vars(value):
        return object.__new__, (kind,), {k: v for k, v in vars(value).items() if k != "_loop"}
    if kind.__name__ in ("Random", "RandomState"):
        for module in ("random", "numpy.random"):
            if module in sys.modules and value is _global_generator(module):
                return _global_generator, (module,)
    return None


def _is_importable(function: Any) -> bool:
    if function.__module__ in ("__main__", *cloudpickle().list_registry_pickle_by_value()):
        return False
    found = sys.modules.get(function.__module__)
    for name in function.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is function


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _global_generator(module: str) -> Any:
    return importlib.import_module(module).random.__self__
