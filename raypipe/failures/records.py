"""Failures as values: what a worker records, and what a user is shown."""

import enum
import functools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any, NamedTuple

import numpy as np

from raypipe.data import columns as cols
from raypipe.data import origins as orig
from raypipe.data.columns import Column
from raypipe.data.origins import Ints, Origins
from raypipe.errors import escaped

Frame = tuple[str, int, str]  # file, line, function

FAILURES_FILE = "failures.jsonl"  # in a run's folder
MOST_MESSAGE_CHARS = 1000
MOST_FRAMES = 6
MOST_CAUSES = 3
REDACTED = "<redacted>"

_USER_INFO = re.compile(
    r"""(?<=://)[^\s/@"]+@|"""
    # A password may hold a slash, but that makes no password of a web address's port.
    r"""(?<=://)(?!(?:(?<=http://)|(?<=https://))[^\s/@:]*:\d+[/?#])[^\s/@:"]*:[^\s@"]*@"""
)
_PARAMETER = re.compile(r"""(?<=[?&])([\w.-]+)=[^\s&'"]*""")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SECRET_WORD = re.compile(
    r"(?!(?:mon|tur|hoc|don|joc|whis)key)"
    r"(?:\w*(?:key|token|secret|signature|sig|credential|password|passwd)(?:s|id|hash)?|pwd)",
    re.IGNORECASE,
)


class WorkerCrash(Exception):
    """The row ended its worker's process, on more than one attempt."""


def redact(text: str, mark: str = "") -> str:
    """The text without the passwords and keys of any URI in it. `mark` takes their place."""

    def parameter(match: re.Match[str]) -> str:
        if not any(map(_SECRET_WORD.fullmatch, _WORD.findall(match[1]))):
            return match[0]
        return mark and f"{match[1]}={mark}"

    if "://" not in text:
        return text
    return _PARAMETER.sub(parameter, _USER_INFO.sub(mark and f"{mark}@", text))


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "..."


def printable(text: str, most: int = 300) -> str:
    """One short line with no credentials, that cannot move a terminal's cursor."""
    return escaped(shortened(redact(text, REDACTED), most))


@dataclass
class Failure:
    """One failed row, or one failed group.

    Example:
        >>> _ = rp.range(3).map(lambda row: {"x": 1 / row["id"]}).count(max_failures=1)
        >>> failure = rp.last_report().failures[0].examples[0]
        >>> failure.error, failure.location, failure.row
        ('ZeroDivisionError', 'row 1', {'id': 0})
    """

    stage: str
    error: str
    message: str
    paths: list[str]
    line: int | None
    node: str
    row: Any
    cause: str | None = None  # the type and message of the error that it was raised from
    # For a row that a batch function made: the batch's first and last line in the first path.
    lines: tuple[int, int] | None = None

    @property
    def location(self) -> str:
        line = "-".join(map(str, self.lines)) if self.lines and not self.line else self.line
        first = ":".join(map(str, self.paths[:1] + [line] * (line is not None)))
        if not self.paths:
            return "a group of in-memory rows" if line is None else f"row {first}"
        return " + ".join([first, *self.paths[1:3]])


@dataclass
class FailureGroup:
    """Failures of one step, of one type, raised on one line.

    Example:
        >>> _ = rp.range(3).map(lambda row: row["typo"], name="parse").count(max_failures=3)
        >>> [(group.stage, group.error, group.count) for group in rp.last_report().failures]
        [('parse', 'KeyError', 3)]
    """

    stage: str
    error: str
    count: int = 0
    paths: list[str] = field(default_factory=list)  # the worst first, and at most 1,000
    traceback: str = ""
    examples: list[Failure] = field(default_factory=list)
    path_counts: dict[str, int] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    rows: int = 0  # more than `count` where a failure is a whole group's
    columns: list[str] = field(default_factory=list)  # those that the failing code names


class Cause(NamedTuple):
    """What groups failures together."""

    step: int
    error: str
    raised_at: str


class Raised(NamedTuple):
    """An error itself, for a debugger. It never leaves its process."""

    place: int
    error: BaseException
    traceback: TracebackType | None
    row: Any


@dataclass
class FailureBatch:
    """Failures of one cause, as a worker sends them. The driver adds paths and lines."""

    cause: Cause
    traceback: str
    node: str
    origins: Origins
    weights: Ints
    details: Column  # of bytes. For each: {"message": ..., "row": ...}
    own_paths: list[str | None] | None = None  # from the step's `path_column`
    ranked: bool = False  # whether the origins of a read's own failures have their RANK yet
    columns: tuple[str, ...] = ()  # those that the failing code names
    raised: Raised | None = None  # at the earliest row so far

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "raised": None}

    def keep(self, mask: Any) -> "FailureBatch":
        take = cols.Taker(np.flatnonzero(mask))
        return replace(
            self,
            origins=self.origins[mask],
            weights=self.weights[mask],
            details=take(self.details),
            own_paths=self.own_paths and take(self.own_paths),
        )


def earliest(errors: Iterable[Raised | None]) -> Raised | None:
    return min(filter(None, errors), key=lambda raised: raised.place, default=None)


def merge_batches(batches: Iterable[FailureBatch]) -> list[FailureBatch]:
    """One batch for each cause, since the driver's work is mostly per batch."""
    by_cause: dict[Cause, list[FailureBatch]] = {}
    for batch in batches:
        by_cause.setdefault(batch.cause, []).append(batch)
    return [
        replace(
            alike[0],
            origins=orig.concat([batch.origins for batch in alike]),
            weights=np.concatenate([batch.weights for batch in alike]),
            details=cols.exact(cols.concat([batch.details for batch in alike])),
            own_paths=[path for batch in alike for path in batch.own_paths or ()] or None,
            raised=earliest(batch.raised for batch in alike),
        )
        for alike in by_cause.values()
    ]


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class Owner(enum.IntEnum):
    RAYPIPE = 0
    LIBRARY = 1
    USER = 2


@functools.cache
def owner_of(filename: str) -> Owner:
    if filename.startswith(_PACKAGE):
        return Owner.RAYPIPE
    if filename.startswith((*_LIBRARIES, "<frozen")) or filename.endswith((".pxi", ".pyx")):
        return Owner.LIBRARY
    return Owner.USER


def user_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The user's frames, or else a library's. Never ours."""
    best = max([Owner.LIBRARY, *(owner_of(frame[0]) for frame in frames)])
    return [frame for frame in frames if owner_of(frame[0]) == best]


def site(error: BaseException) -> tuple[Any, ...]:
    """The same for errors that were raised by the same calls. Much cheaper than `frames`."""
    calls: tuple[Any, ...] = getattr(error, "_frames", ())
    call = error.__traceback__
    while call is not None and (call := call.tb_next) is not None:  # the first frame caught it
        calls += id(call.tb_frame.f_code), call.tb_lasti
    return calls


def frames(error: BaseException) -> list[Frame]:
    calls = traceback.walk_tb(error.__traceback__)
    found = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in calls]
    return user_frames(vars(error).get("_frames") or found)


def raised_at(error: Exception, where: Sequence[Frame]) -> Exception:
    """Give an error the frames of a process that has ended."""
    vars(error)["_frames"] = tuple(where)
    return error


def caught(error: BaseException) -> BaseException:
    """An error that a user's function raised. Quitting the debugger ends the job instead."""
    if type(error).__name__ == "BdbQuit":
        raise error
    return error


def source_of(frame: Frame) -> str:
    return printable(linecache.getline(frame[0], frame[1]).strip(), 160)


def format_frames(found: list[Frame]) -> str:
    return "\n".join(
        f"{os.path.basename(frame[0])}:{frame[1]} in {frame[2]}: {source_of(frame)}".rstrip(": ")
        for frame in found[-MOST_FRAMES:]
    )


def cause_of(error: BaseException) -> BaseException | None:
    """The error that this one was raised from, or that the same call was handling."""
    context = error.__context__
    if error.__suppress_context__ or context is None or context.__traceback__ is None:
        return error.__cause__
    # In-process, the context may also be whatever the action's own caller was handling.
    handler = context.__traceback__.tb_frame
    is_same_call = any(handler is frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return context if is_same_call and owner_of(handler.f_code.co_filename) else None


def format_traceback(error: BaseException) -> str:
    """The user's frames, and then those of the errors that led to this one."""
    lines = format_frames(frames(error)).splitlines()
    for _ in range(MOST_CAUSES):
        if (cause := cause_of(error)) is None:
            break
        lines.append(f"caused by {printable(summary_of(cause))}")
        lines += [f"  {line}" for line in format_frames(frames(cause)).splitlines()]
        error = cause
    return "\n".join(lines)


def message_of(error: BaseException) -> str:
    try:
        return shortened(redact(str(error), REDACTED), MOST_MESSAGE_CHARS)
    except Exception:
        return "(the error's __str__ raised)"


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}"


def describe(error: BaseException) -> str:
    """An error with the user's frames, indented to stand under a heading."""
    heading = f"  {printable(summary_of(error), 600)}"
    return "\n    ".join([heading, *format_traceback(error).splitlines()])
