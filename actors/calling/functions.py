"""Building a run's functions, once per worker, and closing them at its end."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from raypipe.actors.calling.tier import Tier
from raypipe.compiler.wanted import Wanted
from raypipe.data.block import Block
from raypipe.errors import InitError
from raypipe.failures.records import describe
from raypipe.functions.awaited import Awaited
from raypipe.functions.captured import Captured, is_async
from raypipe.functions.recompile import is_debugged
from raypipe.functions.unpacked import Unpacker
from raypipe.plan.compiling import ruled_out
from raypipe.plan.stages import StepSpec

if TYPE_CHECKING:
    from raypipe.actors.calling.asynchronous import EventLoop
    from raypipe.compiler.captured import Constants


@contextlib.contextmanager
def _setting_up(step: StepSpec, function: Captured) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        which = "" if function.name in step.name else f" {function.name}"
        raise InitError(f"{step.name} could not set up{which}\n{describe(error)}") from None


class Built(NamedTuple):
    """One step's functions."""

    by_role: dict[str, Any]
    unpackers: dict[str, Unpacker]
    tiers: dict[Wanted, Tier]


class Functions:
    """Each step's built functions, by the step's name and the function's role."""

    def __init__(self, optimize: bool, sources: Mapping[tuple[str, int], str]) -> None:
        self._optimize, self._sources = optimize, sources
        self._unpacks = optimize and not is_debugged()  # a debugger should find the row
        self._built: dict[str, Built] = {}
        self._instances: list[tuple[str, Any]] = []

    def __contains__(self, step: StepSpec) -> bool:
        return step.name in self._built

    def of(self, step: StepSpec) -> Built:
        return self._built[step.name]

    def instances(self) -> list[Any]:
        return [instance for _, instance in self._instances]

    def check(self, step: StepSpec) -> None:
        for role, function in step.op.functions.items():
            with _setting_up(step, function):
                datasets = [name for owner, name in step.side_inputs if owner == role]
                function.check_signature(step.op.arguments(role), datasets)

    def build(self, step: StepSpec, side_inputs: Mapping[tuple[str, str], Block]) -> None:
        built: dict[str, Any] = {**step.op.formulas}
        for role, function in step.op.functions.items():
            with _setting_up(step, function):
                datasets = {
                    name: b.copy().rows() for (r, name), b in side_inputs.items() if r == role
                }
                for name, fn in step.op.methods(role, self._make(step, function, datasets)).items():
                    built[name] = self._callable(fn, function.is_class)
        # A retry works on a copy of the row, and only a dict brings back what it changed inside.
        takers = step.op.row_takers() if self._unpacks and not step.options.retries else {}
        unpackers = {
            role: Unpacker(built[role], use.source, *taker)
            for role, taker in takers.items()
            if (use := step.op.row_uses[role])
        }
        tiers = {}
        for wanted in step.op.compiles:
            is_awaited = isinstance(built[wanted.role], Awaited)
            obstacle = ruled_out(step, self._optimize, is_awaited)
            tiers[wanted] = Tier(built, functools.partial(self._constants, step), obstacle)
        self._built[step.name] = Built(built, unpackers, tiers)

    def _constants(self, step: StepSpec) -> "Constants":
        from raypipe.compiler.captured import Constants

        functions = [fn for built in self._built.values() for fn in built.by_role.values()]
        return Constants(functions, self._sources, bool(step.options.timeout))

    def _make(self, step: StepSpec, function: Captured, datasets: dict[str, Any]) -> Any:
        if not function.is_class:
            return function.build(datasets)
        if is_async(function.target.__call__):
            instance = self._loop().call(lambda: function.build(datasets))
        else:
            instance = function.build(datasets)
        self._instances.append((step.name, instance))
        return instance

    def _callable(self, fn: Any, is_instance: bool) -> Any:
        if is_async(fn.func if isinstance(fn, functools.partial) else fn):
            from raypipe.actors.calling.asynchronous import AsyncFunction

            return AsyncFunction(fn, self._loop())
        # A bound method is called without a trip through C, which an instance is not.
        return fn.__call__ if is_instance and not inspect.ismethod(fn) else fn

    def _loop(self) -> "EventLoop":
        from raypipe.actors.calling.asynchronous import lasting_loop

        return lasting_loop()

    def close(self) -> list[str]:
        """Call each instance's `close`, and describe those that raised."""
        problems = []
        while self._instances:
            name, instance = self._instances.pop()
            try:
                result = getattr(instance, "close", lambda: None)()
                if inspect.iscoroutine(result):
                    self._loop().run(result)
            except Exception as error:
                problems.append(f"{name}:{describe(error)}")
        return problems
