"""Pickling a job for its workers, and saying what cannot be sent when that fails."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

from raypipe.actors.protocol import Job
from raypipe.core import pickling
from raypipe.core.errors import GraphError

_MOST_DEPTH = 4


def pickled(job: Job) -> pickling.Pickled:
    try:
        return pickling.dumps_shared(job)
    except Exception as error:
        for step in job.plan.steps:
            for function in step.op.functions.values():
                for name, value in {function.name: function.target, **function.values}.items():
                    if not _can_be_sent(value):
                        path, value = _culprit([name], value)
                        raise GraphError(
                            f"{step.name} cannot be sent to a worker: {' -> '.join(path)} is a "
                            f"{type(value).__name__}, which cannot be pickled.\n  Create it in the "
                            "__init__ of a class, which runs once in each worker."
                        ) from None
        raise GraphError(f"The job cannot be sent to a worker: {error}") from None


def _can_be_sent(value: Any) -> bool:
    try:
        pickling.dumps(value)
    except Exception:
        return False
    return True


def _contents(value: Any) -> Iterator[tuple[str, Any]]:
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        yield from {**used.nonlocals, **used.globals}.items()
        parameters = inspect.signature(value).parameters.items()
        yield from ((name, parameter.default) for name, parameter in parameters)
    elif inspect.ismethod(value):
        yield from (("self", value.__self__), (value.__name__, value.__func__))
    elif isinstance(value, functools.partial):
        yield from {"func": value.func, "args": value.args, **value.keywords}.items()
    elif isinstance(value, dict | list | tuple):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        yield from ((repr(key), item) for key, item in items)
    else:
        yield from getattr(value, "__dict__", {}).items()


def _culprit(path: list[str], value: Any) -> tuple[list[str], Any]:
    if len(path) <= _MOST_DEPTH:
        for name, inner in _contents(value):
            is_slot = inspect.isgetsetdescriptor(inner)
            if inner is not value and not is_slot and not _can_be_sent(inner):
                return _culprit([*path, name], inner)
    return path, value
