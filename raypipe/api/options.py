"""`rp.options`: options for every action in a block of code."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any, Unpack

from raypipe.api.registry import STEP_OPTIONS
from raypipe.api.types import RunOptions
from raypipe.driver.settings import Settings
from raypipe.errors import GraphError, suggest

_RUN_OPTIONS = list(RunOptions.__annotations__)
_ambient: ContextVar[Mapping[str, Any]] = ContextVar("options", default=MappingProxyType({}))


def settings_for(given: Mapping[str, Any]) -> Settings:
    return Settings(**{**_ambient.get(), **given})


def unknown_options(given: Iterable[str]) -> list[str]:
    """Those of these names that are not options of an action."""
    return [name for name in given if name not in _RUN_OPTIONS and name != "explain_only"]


def no_such_option(name: str, call: str, own: Sequence[str] = ()) -> GraphError:
    """`own` are the call's arguments, apart from the options that every action takes."""
    hint = suggest(name, [*own, *_RUN_OPTIONS])
    if name in STEP_OPTIONS:
        hint = "It is an option of a step, such as map."
    lines = [f"{call} has no option {name!r}. {'' if hint.startswith('There are') else hint}"]
    lines += [f"Its own are: {', '.join(own)}."] if own else []
    lines += [f"Every action takes: {', '.join(_RUN_OPTIONS)}."]
    return GraphError("\n  ".join(line.rstrip() for line in lines))


@contextlib.contextmanager
def options(**given: Unpack[RunOptions]) -> Iterator[None]:
    """Set options for the actions inside a `with`. An action's own options come first.

    Args:
        executor: "local", "ray", or "auto", which takes Ray for a job that is large or slow, or
            that asks for resources. By default `RAYPIPE_EXECUTOR`, or else "auto".
        max_failures: How many rows may fail, or as a float what share of those read. By default 0.
        max_bad_files: How many files may be unreadable. By default 0.
        run_dir: A path or URI for the report, log and failures.
        checkpoint: A folder to save progress in, and to resume from.
        replay: The `run_dir` of an earlier run. Only the rows that failed there are run.
        workers: The most actors in a pool that sets no number.
        progress: Whether to show progress. By default, on a terminal.
        quiet: Log only warnings and errors.
        optimize: Whether to rewrite the graph, and to run row functions on columns.
        dashboard: Whether a Ray that raypipe starts has its dashboard.
        split_bytes: A fixed size for input splits, for tests.
        block_rows: A fixed number of rows in a block, for tests.
        slow_call_seconds: When a call is logged as slow.

    Returns:
        A context manager.

    Example:
        >>> with rp.options(max_failures=1):
        ...     rp.range(3).map(lambda row: {"x": 1 / row["id"]}).count()
        2
    """
    if unknown := unknown_options(given):
        raise no_such_option(unknown[0], "rp.options")
    settings_for(given)
    token = _ambient.set({**_ambient.get(), **given})
    try:
        yield
    finally:
        _ambient.reset(token)
