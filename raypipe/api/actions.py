"""Running a graph: what `rp.run` and every action of a dataset come down to."""

import contextlib
import functools
import inspect
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack, cast

from raypipe.api.options import no_such_option, settings_for, unknown_options
from raypipe.api.registry import Call
from raypipe.api.types import RunOptions
from raypipe.data.block import Block
from raypipe.driver.run import Run
from raypipe.errors import GraphError, InitError, RaypipeError
from raypipe.failures import post_mortem
from raypipe.io.sink import Overtaken
from raypipe.monitor.report import Report
from raypipe.plan.cutting import cut
from raypipe.plan.explain import explain
from raypipe.plan.node import Dag, Node, annotate
from raypipe.plan.optimizer import rewrite

_MOST_ATTEMPTS = 20  # of an incremental run, while others commit before it
_last_report: list[Report] = []


class Explained(BaseException):
    """Ends a script under `raypipe explain`, once its first action has shown its plan."""


def brief_errors(fn: Call) -> Call:
    """Show our errors from the user's call, without our frames between it and the user's own."""

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            return fn(*arguments, **keywords)
        except RaypipeError as error:
            error.__traceback__, error.__suppress_context__ = None, True
            cause = error.exception or (isinstance(error, InitError) and error.__context__)
            if isinstance(cause, BaseException):
                post_mortem.carry(error, cause)
            raise

    return cast(Call, call)


def action(fn: Call) -> Call:
    """Mark a call that takes `RunOptions`. It refuses other keywords, and its errors are brief."""

    @functools.wraps(fn)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for name in unknown_options(keywords):
            if name not in parameters():
                own = [p.name for p in parameters().values() if p.default is not p.empty]
                raise no_such_option(name, fn.__name__, own)
        return fn(*arguments, **keywords)

    @functools.cache
    def parameters() -> dict[str, inspect.Parameter]:
        every = inspect.signature(fn).parameters.values()
        return {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}

    return brief_errors(cast(Call, call))


@dataclass(frozen=True)
class LazyWrite:
    """A write that has not run, from a writer with `lazy=True`. Pass any number to `rp.run`.

    Example:
        >>> write = rp.range(3).write_jsonl("out", lazy=True)
        >>> Path("out").exists()
        False
        >>> rp.run(write).rows_written
        3
    """

    node: Node

    @action
    def explain(self, **options: Unpack[RunOptions]) -> str:
        """Describe how the write would run, without running it.

        Args:
            **options: See `rp.options`.

        Returns:
            The stages, their pools and the rewrites that fired, as text.

        Example:
            >>> "write_jsonl [out]" in rp.range(3).write_jsonl("out", lazy=True).explain()
            True
        """
        return plan_text(Dag([self.node]), options)


def plan_text(dag: Dag, options: Mapping[str, Any]) -> str:
    optimize = settings_for(options).optimize
    dag, rewrites = rewrite(annotate(dag), optimize)
    return explain(cut(dag), rewrites, optimize)


def new_run(dag: Dag, options: Mapping[str, Any], name: str | None = None) -> Run:
    settings = settings_for(options)
    if settings.explain_only:
        print(plan_text(dag, options))
        raise Explained
    started = Run(dag, settings, name)
    _last_report[:] = [started.report]
    return started


def run_to_end(dag: Dag, options: Mapping[str, Any], name: str | None = None) -> Report:
    for attempts_left in reversed(range(_MOST_ATTEMPTS)):
        started = new_run(dag, options, name)
        try:
            for _ in started.results():
                pass
            break
        except Overtaken:
            if not attempts_left:
                raise
    return started.report


def now_or_later(sink: Node, lazy: bool, options: Mapping[str, Any]) -> Report | LazyWrite:
    if lazy and options:
        raise GraphError(f"A lazy write takes no {next(iter(options))}=. Options go to rp.run.")
    return LazyWrite(sink) if lazy else run_to_end(Dag([sink]), options)


def blocks_of(started: Run) -> Generator[Block]:
    with contextlib.closing(started.results()) as results:
        for _, shuffle_blocks in results:
            yield from (shuffle_block.block for shuffle_block in shuffle_blocks)


@action
def run(*writes: LazyWrite | Sequence[LazyWrite], **options: Unpack[RunOptions]) -> Report:
    """Run several writes in one pass, computing what they share once.

    Args:
        *writes: What writers return when given `lazy=True`, one by one or in lists.
        **options: See `rp.options`.

    Returns:
        One report for them all.

    Example:
        >>> rows = rp.range(3)
        >>> report = rp.run(rows.write_csv("a", lazy=True), rows.write_jsonl("b", lazy=True))
        >>> report.rows_read, report.rows_written
        (3, 6)
    """
    flat = [s for given in writes for s in (given if isinstance(given, list | tuple) else [given])]
    if not flat or not all(isinstance(sink, LazyWrite) for sink in flat):
        raise GraphError("rp.run takes sinks, which writers return when given lazy=True.")
    return run_to_end(Dag(list(dict.fromkeys(sink.node for sink in flat))), options)  # type: ignore[union-attr]


def last_report() -> Report | Any:  # `Any` for None, so that callers need not test for it
    """Get the report of the action that this process began last.

    Returns:
        The report, or None before the first action.

    Example:
        >>> _ = rp.range(3).collect()
        >>> rp.last_report().rows_read
        3
    """
    return _last_report[0] if _last_report else None


@contextlib.contextmanager
def keeping_last_report() -> Iterator[None]:
    kept = list(_last_report)
    try:
        yield
    finally:
        _last_report[:] = kept
