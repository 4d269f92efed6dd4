"""Where a worker's time goes: users' hottest lines, constructors, and imports, which do not count.

A thread looks at the working threads' stacks 12 to 60 times a second. It knows no steps: whoever
times a step calls `charge`, which claims what was seen in the meantime.
"""

import contextlib
import itertools
import opcode
import os
import random
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import perf_counter
from types import FrameType
from typing import Any, NamedTuple

from raypipe.failures.records import Frame, Owner, owner_of
from raypipe.support import gc

# Samples come less often as they add up, since each costs two handovers of the GIL.
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.015, 0.08
_PROMPT_SWITCH_SECONDS = 0.0002
_IMPORTER = "<frozen importlib._bootstrap>"
# In-process, the user's own script is above this file's frames.
_OUTERMOST = os.path.join(os.path.dirname(__file__), "session.py")
_CALLING_NO_USERS = "raypipe.compiler.", "raypipe.operator.native"
_RESUME = opcode.opmap["RESUME"]
_JITTER = random.Random()


@dataclass
class Profile:
    """Seconds since a worker last reported. The line is None where no user's code was running."""

    lines: dict[tuple[int, Frame | None], float] = field(default_factory=lambda: defaultdict(float))
    setup: dict[int, float] = field(default_factory=dict)  # by step


class _Sample(NamedTuple):
    at: float
    seconds: float  # how long it stands for
    line: Frame | None
    importing: bool


class Profiler:
    """One session's."""

    def __init__(self) -> None:
        self._profile = Profile()
        self._samples: list[_Sample] = []
        self._awaited: tuple[Any, int | None] | None = None  # an event loop, and its thread

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        thread = threading.get_ident()
        outer = _sampler.watch(thread, self)  # a user's function may run a job of its own
        try:
            yield
        finally:
            _sampler.watch(thread, outer)

    @contextlib.contextmanager
    def setting_up(self, step: int) -> Iterator[None]:
        began = perf_counter()
        with self.watching():
            yield
            self._profile.setup[step] = charge(step, began)

    def take(self) -> Profile | None:
        taken, self._profile = self._profile, Profile()
        return taken if taken.lines or taken.setup else None

    def _claim(self, step: int, began: float) -> float:
        """Give a step the samples since `began`. Returns the seconds that went on imports."""
        samples, self._samples = self._samples, []
        imports = 0.0
        for sample in (sample for sample in samples if sample.at > began):
            if sample.importing:
                imports += sample.seconds
            else:
                self._profile.lines[step, sample.line] += sample.seconds
        return imports

    def _sample(self, stacks: dict[int, FrameType], thread: int, seconds: float) -> None:
        now, awaited = perf_counter(), self._awaited
        line, importing = _inspect(_callers(stacks.get(thread)))
        if awaited and awaited[1]:
            line, importing = _inspect(_callers(stacks.get(awaited[1])), libraries=False)
            line = line or _a_waiting_line(awaited[0])
        self._samples.append(_Sample(now, seconds, line, importing))


def charge(step: int, began: float) -> float:
    """The seconds that a step has worked since `began`. A module's first import is not its work."""
    seconds = perf_counter() - began
    profiler = _sampler.watched.get(threading.get_ident())
    if profiler is not None and profiler._samples:
        return max(0.0, seconds - profiler._claim(step, began))
    return seconds


@contextlib.contextmanager
def awaiting(loop: Any, thread: int | None) -> Iterator[None]:
    """This thread only waits: the user's code runs on an event loop, in another."""
    profiler = _sampler.watched.get(threading.get_ident()) or Profiler()
    profiler._awaited = loop, thread
    try:
        yield
    finally:
        profiler._awaited = None


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    # A function that is only being entered has yet to take any time.
    if frame and frame.f_code.co_code[max(0, frame.f_lasti)] == _RESUME:
        frame = frame.f_back
    while frame:
        yield frame
        frame = frame.f_back


def _inspect(frames: Iterable[FrameType], libraries: bool = True) -> tuple[Frame | None, bool]:
    """A stack's innermost line of the user's, and whether it is importing.

    A user's code may be installed like a library, so failing that it gives the line that we called.
    """
    users = called = None
    is_settled = False  # whether the innermost frame that is no library's has been seen
    for frame in frames:
        code = frame.f_code
        if code.co_filename == _IMPORTER:
            return None, True
        if code.co_filename == _OUTERMOST:
            break
        owner = owner_of(code.co_filename)
        line = code.co_filename, frame.f_lineno or code.co_firstlineno, code.co_name
        if owner is Owner.USER:
            users = users or line
        elif owner is Owner.LIBRARY and libraries:
            called = line
        elif frame.f_globals.get("__name__", "").startswith(_CALLING_NO_USERS) and not is_settled:
            called = None
        is_settled |= owner is not Owner.LIBRARY
    return users or called, False


def _a_waiting_line(loop: Any) -> Frame | None:
    """Where one of an event loop's calls, picked at random, is awaiting something."""
    import asyncio

    tasks = list(asyncio.all_tasks(loop))
    _JITTER.shuffle(tasks)
    for task in tasks:
        frames: list[FrameType] = []
        coroutine: Any = task.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            frames.append(frame)
            coroutine = coroutine.cr_await
        if line := _inspect(reversed(frames), libraries=False)[0]:
            return line
    return None


class _Sampler:
    """The process's one sampling thread, which ends when there is nothing to watch."""

    def __init__(self) -> None:
        self.watched: dict[int, Profiler] = {}  # by thread
        self._lock = threading.Lock()
        self._is_running = False

    def watch(self, thread: int, profiler: Profiler | None) -> Profiler | None:
        """Gives the profiler that the thread had."""
        with self._lock:
            earlier = self.watched.pop(thread, None)
            if profiler:
                self.watched[thread] = profiler
                if not self._is_running:
                    self._is_running = True
                    threading.Thread(target=self._run, name="raypipe sampler", daemon=True).start()
        return earlier

    def _run(self) -> None:
        """A thread that wakes gets the GIL when its holder next does I/O, or else after the switch
        interval, so it would see mostly I/O. Each sample therefore comes a random moment after
        such a waking, with the interval cut short meanwhile.
        """
        for count in itertools.count():
            pause = min(FIRST_PAUSE_SECONDS + count / 1000, LONGEST_PAUSE_SECONDS)
            waited = _sleep(pause)
            usual = sys.getswitchinterval()
            if waited > 2 * usual:  # one long call held the GIL, and its line is still current
                self._sample(waited)
                waited = 0.0
            with self._lock:
                if not self.watched:
                    self._is_running = False
                    return
            sys.setswitchinterval(min(usual, _PROMPT_SWITCH_SECONDS))
            moment = _JITTER.uniform(0, 0.005)
            waited += _sleep(moment)
            sys.setswitchinterval(usual + 1e-9)  # which is rounded down to microseconds
            self._sample(pause + moment + waited)

    def _sample(self, seconds: float) -> None:
        with gc.paused():  # a collection inside this call can deadlock Python 3.11
            stacks = sys._current_frames()
        del stacks[threading.get_ident()]  # a cycle, which would keep every sampled frame's rows
        for thread, profiler in list(self.watched.items()):
            profiler._sample(stacks, thread, seconds)


def _sleep(seconds: float) -> float:
    """Gives how much longer it took."""
    began = perf_counter()
    time.sleep(seconds)
    return perf_counter() - began - seconds


_sampler = _Sampler()
os.register_at_fork(after_in_child=_sampler.__init__)  # type: ignore[misc]
