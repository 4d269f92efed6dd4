"""Pickling a job for its workers, and saying what cannot be sent when that fails."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from raypipe.actors.protocol import Job
from raypipe.driver.executors.ray import connection, shipping
from raypipe.driver.user_code import reach
from raypipe.driver.user_code.module_state import Gatherer
from raypipe.errors import GraphError
from raypipe.functions.variables import Place, Shipment, survey
from raypipe.support import pickling
from raypipe.support.members import is_a

_MOST_DEPTH = 4
_SET_FOR_AN_ACTOR = re.compile(
    r"(CUDA|HIP|ROCR)_VISIBLE_DEVICES|(OMP|OPENBLAS|MKL|NUMEXPR)_NUM_THREADS|PYTHONBREAKPOINT"
)


class _Classes:
    """Pickled after a job, it gives the classes that went by value in it."""

    def __init__(self) -> None:
        self.code: list[tuple[Any, bool]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        by_value = (code for code, by_name in self.code if not by_name and is_a(code, type))
        return list, (list(filter(reach.is_users, by_value)),)


def pickled(job: Job, code: shipping.Code) -> Shipment:
    packages = frozenset(code.bundle["packages"]) - {"raypipe"}
    gatherer, classes = Gatherer(), _Classes()
    first = survey((job, classes), None, classes.code)
    references = gatherer.add_job(first)
    is_final = first.is_whole and not references
    final = first.pickled if is_final else _with_references(job, classes, references)
    return Shipment(final, gatherer.state(), packages, _environment_changes())


def _environment_changes() -> dict[str, str | None]:
    """Since an embedded Ray started. A cluster's nodes have environments of their own."""
    before = connection.environment_at_start()
    if before is None:
        return {}
    now = dict(os.environ)
    changed = {name for name, _ in now.items() ^ before.items()}
    return {name: now.get(name) for name in changed if not _SET_FOR_AN_ACTOR.fullmatch(name)}


def _with_references(
    job: Job, classes: _Classes, references: Mapping[int, Place]
) -> pickling.Pickled:
    def can_be_sent(value: Any) -> bool:
        try:
            pickling.dumps_with(value, references=references)
        except Exception:
            return False
        return True

    try:
        return pickling.dumps_with((job, classes), references=references)[0]
    except Exception as error:
        for step in job.plan.steps:
            for function in step.op.functions.values():
                for name, value in {function.name: function.target, **function.values}.items():
                    if not can_be_sent(value):
                        path, value = _culprit([name], value, can_be_sent)
                        raise GraphError(
                            f"{step.name} cannot be sent to a worker: {' -> '.join(path)} is a "
                            f"{type(value).__name__}, which cannot be pickled.\n  Create it in the "
                            "__init__ of a class, which runs once in each worker."
                        ) from None
        raise GraphError(f"The job cannot be sent to a worker: {error}") from None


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


def _culprit(
    path: list[str], value: Any, can_be_sent: Callable[[Any], bool]
) -> tuple[list[str], Any]:
    if len(path) <= _MOST_DEPTH:
        for name, inner in _contents(value):
            is_slot = inspect.isgetsetdescriptor(inner)
            if inner is not value and not is_slot and not can_be_sent(inner):
                return _culprit([*path, name], inner, can_be_sent)
    return path, value
