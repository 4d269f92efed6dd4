"""A record of the call under way, kept where it outlives the worker.

The fast path writes it once per batch. A retried task writes it for every row, so that the driver
can tell which row ended the process. Python's own crash and alarm tracebacks go after it.
"""

import contextlib
import faulthandler
import mmap
import os
import re
import signal
import tempfile
import threading
import time
from collections.abc import Iterator, Sized
from typing import Any, NamedTuple

import numpy as np

from raypipe.data.origins import PLACE, Origins
from raypipe.failures.records import Frame, user_frames

_HEADER = 32
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_FATAL = re.compile(r"Fatal Python error: (.*)")


class MarkedCall(NamedTuple):
    step: int
    place: int
    mark: int
    rows: int  # in the call, or 0 if the mark is not known
    signal: str | None  # what ended the process, if Python saw it
    timed_out: bool
    frames: list[Frame]


def parse(data: bytes | None) -> MarkedCall | None:
    """What a marker says, or None if no call was under way."""
    if not data or len(data) < _HEADER:
        return None
    step, place, mark, rows = np.frombuffer(data, np.int64, 4).tolist()
    text = data[_HEADER:].decode(errors="replace")
    fatal = _FATAL.search(text)
    frames = [(file, int(line), function) for file, line, function in _FRAME.findall(text)]
    timed_out = bool(text) and not fatal
    reading = MarkedCall(
        step - 1, place, mark, rows, fatal and fatal[1], timed_out, user_frames(frames[::-1])
    )
    return reading if step else None


class CrashMarker:
    """In-process there is no file, and a timeout raises in the function instead."""

    def __init__(self, folder: str | None = None) -> None:
        self.path: str | None = None
        self._batch: tuple[Origins, Sized] | None = None
        buffer: Any = bytearray(_HEADER)
        if folder:
            self._descriptor, self.path = tempfile.mkstemp(prefix="raypipe-note-", dir=folder)
            os.write(self._descriptor, bytes(_HEADER))
            buffer = mmap.mmap(self._descriptor, _HEADER)
            faulthandler.enable(self._descriptor, all_threads=False)
            threading.Thread(target=self._keep_current, daemon=True).start()
        self._fields = memoryview(buffer).cast("q")

    def begin_batch(self, step: int, origins: Origins, done: Sized) -> None:
        """`done` grows by one with each row, which is how the exact row is found later."""
        self._batch = origins, done
        self.begin(step, int(origins[0, PLACE]), 0, 0)

    def begin(self, step: int, place: int, mark: int, rows: int) -> None:
        fields = self._fields
        fields[1], fields[2], fields[3], fields[0] = place, mark, rows, step + 1

    def end(self) -> None:
        self._fields[0], self._batch = 0, None

    def read(self) -> bytes:
        if batch := self._batch:
            origins, done = batch
            self._fields[1] = int(origins[min(len(done), len(origins) - 1), PLACE])
        return bytes(self._fields)

    def _keep_current(self) -> None:
        while True:
            time.sleep(2)
            self.read()

    @contextlib.contextmanager
    def alarms(self, seconds: float | None) -> Iterator[bool]:
        """Make the interval timer end a call, and say whether it can.

        In a worker the signal ends the process, since nothing else stops C code.
        """
        if seconds is None or threading.current_thread() is not threading.main_thread():
            yield False
            return

        def interrupt(*_: object) -> None:
            raise TimeoutError(f"the call took longer than timeout={seconds:g}")

        previous = signal.signal(signal.SIGALRM, signal.SIG_DFL if self.path else interrupt)
        if self.path:
            faulthandler.register(signal.SIGALRM, self._descriptor, all_threads=True, chain=True)
        try:
            yield True
        finally:
            faulthandler.unregister(signal.SIGALRM)
            signal.signal(signal.SIGALRM, previous or signal.SIG_DFL)
