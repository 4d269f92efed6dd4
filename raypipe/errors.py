"""The errors that users see."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escaped(text: str) -> str:
    """One line that cannot move a terminal's cursor or change its colours."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class RaypipeError(Exception):
    """Base of every error that raypipe raises."""

    __module__ = "raypipe"
    #: What the user's function raised, if that is what this is about and it ran in this process.
    exception: BaseException | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "exception"}
        return type(self), self.args, state

    def __str__(self) -> str:
        # Names of steps, files and columns come from anywhere, and this is printed when uncaught.
        return "\n".join(map(escaped, super().__str__().split("\n")))


class GraphError(RaypipeError):
    """The job is described wrongly."""

    __module__ = "raypipe"


class CycleError(GraphError):
    """Some nodes depend on themselves.

    `cycle` lists the names on one cycle. `pending` maps every node that could not be ordered to
    its count of unmet inputs.
    """

    __module__ = "raypipe"

    def __init__(
        self, message: str, cycle: Iterable[str] = (), pending: dict[str, int] | None = None
    ) -> None:
        super().__init__(message)
        self.cycle = list(cycle)
        self.pending = pending or {}


class InitError(RaypipeError):
    """A function could not be built, or does not take the arguments that its step passes."""

    __module__ = "raypipe"


class RowError(RaypipeError):
    """More rows failed than `max_failures` allows. See `failure` and `report`."""

    __module__ = "raypipe"

    def __init__(self, message: str, failure: Any = None, report: Any = None) -> None:
        super().__init__(message)
        self.failure = failure
        self.report = report


class SourceError(RaypipeError):
    """An input is missing or cannot be read."""

    __module__ = "raypipe"


class SchemaError(RaypipeError):
    """A column is missing, or holds types that cannot be written together."""

    __module__ = "raypipe"


class ResourceError(RaypipeError):
    """The cluster cannot give the job what it needs, or keeps losing it."""

    __module__ = "raypipe"


class OutputError(RaypipeError):
    """An output cannot be written or committed."""

    __module__ = "raypipe"


class CheckpointError(GraphError):
    """A checkpoint or replay does not belong to the job as it is now."""

    __module__ = "raypipe"


class MissingExtraError(RaypipeError, ImportError):
    """A call needs a library that comes with one of raypipe's extras."""

    __module__ = "raypipe"


def suggest(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or lists them when none is near."""
    names = sorted(map(str, choices))
    by_lower = {choice.lower(): choice for choice in names}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1)
    if near:
        return f"Did you mean {by_lower[near[0]]!r}?"
    return f"There are: {shortlist(names, 20)}." if names else ""


def wrong_result(value: object, due: str) -> TypeError:
    found = "None" if value is None else f"a {type(value).__name__}"
    return TypeError(f"the function returned {found} where {due} is due")


def shortlist(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = list(map(str, items))
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
