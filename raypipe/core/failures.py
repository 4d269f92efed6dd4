"""Failures as values: what a worker records, and what a user is shown."""

import contextlib
import functools
import linecache
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import msgspec
import numpy as np

from raypipe.core import columns as cols
from raypipe.core import origins as orig
from raypipe.core.columns import Column
from raypipe.core.origins import Ints, Origins

Frame = tuple[str, int, str]  # file, line, function

FAILURES_FILE = "failures.jsonl"  # in a run's folder
MOST_MESSAGE_CHARS = 1000
MOST_ROW_BYTES = 4096
MOST_FRAMES = 6

_CREDENTIALS = re.compile(
    r"(?<=://)[^\s/@:]*:[^\s@]*@|(?<=://)[^\s/@]+@|"
    r"(?<=[?&])[\w-]*(?:key|token|secret|signature|sig|credential|password)[\w-]*=[^\s&'\"]*",
    re.IGNORECASE,
)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class WorkerCrash(Exception):
    """The row ended its worker's process, on more than one attempt."""


def redact(text: str) -> str:
    """The text without the passwords and keys of any URI in it."""
    return _CREDENTIALS.sub("", text) if "://" in text else text


def printable(text: str, most: int = 300) -> str:
    """One short line that cannot move a terminal's cursor or change its colours."""
    text = redact(text)
    text = text if len(text) <= most else text[:most] + "..."
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


@dataclass
class Failure:
    """One failed row, or one failed group."""

    stage: str
    error: str
    message: str
    paths: list[str]
    line: int | None
    node: str
    row: Any

    @property
    def location(self) -> str:
        first = ":".join(map(str, self.paths[:1] + [self.line] * (self.line is not None)))
        if not self.paths:
            return "a group of in-memory rows" if self.line is None else f"row {first}"
        return " + ".join([first, *self.paths[1:3]])


@dataclass
class FailureGroup:
    """Failures of one step, of one type, raised on one line."""

    stage: str
    error: str
    count: int = 0
    paths: list[str] = field(default_factory=list)  # the worst first, and at most 1,000
    traceback: str = ""
    examples: list[Failure] = field(default_factory=list)
    path_counts: dict[str, int] = field(default_factory=dict)
    nodes: list[str] = field(default_factory=list)
    rows: int = 0  # more than `count` where a failure is a whole group's


class Cause(NamedTuple):
    """What groups failures together."""

    step: int
    error: str
    raised_at: str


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

    def keep(self, mask: Any) -> "FailureBatch":
        take = cols.Taker(np.flatnonzero(mask))
        details, paths = take(self.details), self.own_paths and take(self.own_paths)
        origins, weights = self.origins[mask], self.weights[mask]
        return FailureBatch(self.cause, self.traceback, self.node, origins, weights, details, paths)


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
        )
        for alike in by_cause.values()
    ]


_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


@functools.cache
def _ownership(filename: str) -> int:
    """2 for the user's code, 1 for a library's, 0 for ours."""
    if filename.startswith(_PACKAGE):
        return 0
    return (
        1
        if filename.startswith((*_LIBRARIES, "<frozen")) or filename.endswith((".pxi", ".pyx"))
        else 2
    )


def user_frames(frames: Sequence[Frame]) -> list[Frame]:
    """The user's frames, or else a library's. Never ours."""
    best = max([1, *(_ownership(frame[0]) for frame in frames)])
    return [frame for frame in frames if _ownership(frame[0]) == best]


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


def format_frames(found: list[Frame]) -> str:
    lines = []
    for filename, number, function in found[-MOST_FRAMES:]:
        source = printable(linecache.getline(filename, number).strip(), 160)
        lines.append(f"{os.path.basename(filename)}:{number} in {function}: {source}".rstrip(": "))
    return "\n".join(lines)


def message_of(error: BaseException) -> str:
    try:
        return redact(str(error))[:MOST_MESSAGE_CHARS]
    except Exception:
        return "(the error's __str__ raised)"


def describe(error: BaseException) -> str:
    """An error with the user's frames, indented to stand under a heading."""
    heading = f"  {type(error).__name__}: {printable(message_of(error), 600)}"
    return "\n    ".join([heading, *format_frames(frames(error)).splitlines()])


def _bounded(value: Any, budget: list[int], depth: int = 0) -> Any:
    """A JSON-ready copy of a value, which spends `budget[0]` and stops when that is gone."""
    budget[0] -= 8
    if value is None or isinstance(value, bool | float):
        return value
    if isinstance(value, int):
        return value if value.bit_length() < 1000 else f"<int of {value.bit_length()} bits>"
    if isinstance(value, dict | list | tuple):
        if depth > 4 or budget[0] < 0:
            return "..."
        if isinstance(value, dict):
            items = islice(value.items(), 20 if depth else 100)
            return {_bounded(str(k), budget): _bounded(v, budget, depth + 1) for k, v in items}
        return [_bounded(item, budget, depth + 1) for item in value[:20]]
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value.item()
    if isinstance(value, np.ndarray):
        text = f"<{value.dtype} array of shape {value.shape}>"
    elif isinstance(value, bytes | bytearray):
        text = f"<{len(value):,} bytes>"
    else:
        try:
            text = str(value)
        except Exception:
            text = f"<{type(value).__name__}>"
    most = MOST_MESSAGE_CHARS if depth == 0 else 200 if budget[0] > 0 else 20
    budget[0] -= min(most, len(text))
    text = text if len(text) <= most else text[:most] + "..."
    return text.encode(errors="backslashreplace").decode()


_encode = msgspec.json.Encoder().encode


def _messages(errors: Sequence[BaseException]) -> list[str]:
    """`message_of` each, which for most is just its text."""
    with contextlib.suppress(Exception):
        messages = list(map(str, errors))
        if max(map(len, messages)) <= MOST_MESSAGE_CHARS and "://" not in "".join(messages):
            return messages
    return list(map(message_of, errors))


def encode_details(errors: Sequence[BaseException], rows: Iterable[Any]) -> list[bytes]:
    details = [{"message": message, "row": row} for message, row in zip(_messages(errors), rows)]
    with contextlib.suppress(Exception):
        encoded = list(map(_encode, details))
        if max(map(len, encoded)) <= MOST_ROW_BYTES:
            return encoded
    return list(map(_encode_bounded, details))


def _encode_bounded(detail: dict[str, Any]) -> bytes:
    try:
        encoded = _encode(detail)
        if len(encoded) <= MOST_ROW_BYTES:
            return encoded
    except Exception:  # anything that JSON cannot hold is described below
        pass
    return _encode({name: _bounded(value, [MOST_ROW_BYTES]) for name, value in detail.items()})
