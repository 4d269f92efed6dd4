"""A stream of its own for each random generator in a worker. Copies would all draw alike."""

import contextlib
import functools
import pickle
import random
import sys
from collections.abc import Callable, Collection, Iterator
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any

import numpy as np

from raypipe.actors.heap import generator_kinds, instances_of
from raypipe.support.members import namespace

_LEAST_DRAWN_SEED = 1 << 96  # NumPy draws 128 bits for a generator that is given no seed


@functools.lru_cache(maxsize=1)
def _of_installed_modules(module_count: int) -> dict[int, Any]:
    """Libraries' own generators, by id. They change only when a module is imported."""
    places = ("site-packages", "dist-packages")
    variables = (namespace(module) for module in list(sys.modules.values()))
    installed = (v for v in variables if any(place in str(v.get("__file__")) for place in places))
    values = [value for some in installed for value in list(some.values())]
    numpy = sys.modules.get("numpy.random")
    kinds = (*generator_kinds(), *([numpy.Generator] if numpy else ()))
    found = [value for value in values if issubclass(type(value), kinds)]
    return {id(part): part for generator in found for part in (generator, _bits(generator))}


def _bits(generator: Any) -> Any:
    return getattr(generator, "_bit_generator", generator)


def was_given_a_seed(generator: Any) -> bool:
    if isinstance(generator, random.Random):  # which keeps no trace of it
        return False
    entropy = getattr(_bits(generator).seed_seq, "entropy", None)
    return not (isinstance(entropy, int) and entropy >= _LEAST_DRAWN_SEED)


def _reseed(generator: Any) -> None:
    if isinstance(generator, random.Random):
        random.Random.seed(generator)
        return
    bits = _bits(generator)
    fresh = type(bits)()
    bits.__setstate__((fresh.state, fresh.seed_seq))  # `spawn` draws on the second
    if isinstance(generator, np.random.RandomState):  # it keeps every other normal draw for later
        generator.set_state({**generator.get_state(legacy=False), "has_gauss": 0})


def _users_generators() -> list[Any]:
    """A NumPy Generator is not among them, as all its state is in its BitGenerator."""
    found = instances_of(*generator_kinds())
    installed = _of_installed_modules(len(sys.modules)) if found else {}
    return [generator for generator in found if id(generator) not in installed]


def _global_states() -> list[Any]:
    numpy = sys.modules.get("numpy.random")
    return [random.getstate(), numpy and pickle.dumps(numpy.get_state(legacy=False))]


@contextlib.contextmanager
def _reseeding_what_is_new() -> Iterator[None]:
    """The others are left, as a function may have just seeded one for its row."""
    known, states = (
        {id(generator): generator for generator in _users_generators()},
        _global_states(),
    )
    yield
    for generator in _users_generators():
        if id(generator) not in known:
            _reseed(generator)
    for name, before, now in zip(("random", "numpy.random"), states, _global_states()):
        if before != now:
            sys.modules[name].seed()


class _LateImports:
    """On `sys.meta_path`, it reseeds after a function's first import of a module of the user's."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages, self._is_importing = packages, False

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if self._is_importing or name.partition(".")[0] not in self._packages:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec and isinstance(loader := spec.loader, SourceFileLoader):
            loader.exec_module = functools.partial(self._execute, loader.exec_module)  # type: ignore[method-assign]
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        self._is_importing = True
        try:
            with _reseeding_what_is_new():
                execute(module)
        finally:
            self._is_importing = False


class Streams:
    """One run's generators. Seeded ones give every worker's constructors the same draws, so that
    all build the same weights or table from them."""

    def __init__(self, packages: Collection[str]) -> None:
        self._late_imports = _LateImports(packages)
        self._seeded: list[tuple[Any, Any]] | None = None  # with the state that each came with

    def before_constructors(self) -> None:
        if self._seeded is None:
            self._seeded = []
            for generator in _users_generators():
                if was_given_a_seed(generator):
                    self._seeded.append((generator, generator.__getstate__()))
                else:
                    _reseed(generator)
        for generator, state in self._seeded:
            generator.__setstate__(state)

    def reseed(self) -> None:
        random.seed()
        if numpy := sys.modules.get("numpy.random"):
            numpy.seed()
        for generator in _users_generators():
            _reseed(generator)

    @contextlib.contextmanager
    def watching_imports(self) -> Iterator[None]:
        sys.meta_path.insert(0, self._late_imports)
        try:
            yield
        finally:
            sys.meta_path.remove(self._late_imports)
