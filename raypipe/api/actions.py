"""Running a graph: what `rp.run` and every action of a dataset come down to."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from raypipe.api.options import settings_for, unknown_option
from raypipe.data.block import Block
from raypipe.driver.run import Run
from raypipe.errors import GraphError, InitError, RaypipeError
from raypipe.failures import post_mortem
from raypipe.monitor.report import Report
from raypipe.plan.explain import explain
from raypipe.plan.node import Dag, Node, annotate
from raypipe.plan.optimizer import rewrite
from raypipe.plan.stages import cut

P = ParamSpec("P")
T = TypeVar("T")

_last_report: list[Report] = []


class Explained(BaseException):
    """Ends a script under `raypipe explain`, once its first action has shown its plan."""


def brief_errors(fn: Callable[P, T]) -> Callable[P, T]:
    """Show our errors from the user's call, without our frames between it and the user's own."""

    @functools.wraps(fn)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return fn(*arguments, **keywords)
        except RaypipeError as error:
            error.__traceback__, error.__suppress_context__ = None, True
            cause = error.exception or (isinstance(error, InitError) and error.__context__)
            if isinstance(cause, BaseException):
                post_mortem.carry(error, cause)
            if "option" in vars(error):
                _add_arguments(error, fn)
            raise

    return call


def _add_arguments(error: RaypipeError, fn: Callable[..., Any]) -> None:
    """An unknown option has come out through this call, and may be one of its own, misspelt."""
    parameters = inspect.signature(fn).parameters.values()
    own = [given.name for given in parameters if given.default is not given.empty]
    option, inner = vars(error)["option"], vars(error)["arguments"]
    restated = unknown_option(option, fn.__name__, list(dict.fromkeys([*own, *inner])))
    error.args = restated.args
    vars(error).update(vars(restated))


@dataclass(frozen=True)
class LazyWrite:
    """A write that has not run. Pass any number of them to `rp.run`."""

    node: Node

    @brief_errors
    def explain(self, **options: Any) -> str:
        return plan_text(Dag([self.node]), options)


def plan_text(dag: Dag, options: dict[str, Any]) -> str:
    dag, rewrites = rewrite(annotate(dag), settings_for(options).optimize)
    return explain(cut(dag), rewrites)


def new_run(dag: Dag, options: dict[str, Any], name: str | None = None) -> Run:
    settings = settings_for(options)
    if settings.explain_only:
        print(plan_text(dag, options))
        raise Explained
    started = Run(dag, settings, name)
    _last_report[:] = [started.report]
    return started


def run_to_end(dag: Dag, options: dict[str, Any], name: str | None = None) -> Report:
    started = new_run(dag, options, name)
    for _ in started.results():
        pass
    return started.report


def blocks_of(started: Run) -> Generator[Block]:
    with contextlib.closing(started.results()) as results:
        for _, shuffle_blocks in results:
            yield from (shuffle_block.block for shuffle_block in shuffle_blocks)


@brief_errors
def run(*sinks: LazyWrite | Sequence[LazyWrite], **options: Any) -> Report:
    """Write several sinks in one pass, computing what they share once."""
    flat = [s for given in sinks for s in (given if isinstance(given, list | tuple) else [given])]
    if not flat or not all(isinstance(sink, LazyWrite) for sink in flat):
        raise GraphError("rp.run takes sinks, which writers return when given lazy=True.")
    return run_to_end(Dag(list(dict.fromkeys(sink.node for sink in flat))), options)  # type: ignore[union-attr]


def last_report() -> Report | None:
    """The report of the action that this process began last."""
    return _last_report[0] if _last_report else None


@contextlib.contextmanager
def keeping_last_report() -> Iterator[None]:
    kept = list(_last_report)
    try:
        yield
    finally:
        _last_report[:] = kept
