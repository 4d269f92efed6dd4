"""One job at a time in a folder, by means that every store has.

`flock` on NFS does not reach other machines for a folder, nor on some mounts for a file, and object
stores have no locks. So a job leaves a mark and then looks for others': of two, at least one sees
the other. A thread rewrites the mark while it is held. One that stays the same for `LEASE_SECONDS`
has lapsed, and is replaced by a note saying so, which its owner finds if it ever wakes.
"""

import contextlib
import os
import random
import threading
import time
from collections.abc import Callable, Iterable
from itertools import count
from typing import Self, TypeVar

from raypipe.io.storage import process
from raypipe.io.storage.files import Location

T = TypeVar("T")

MARK_PREFIX, LAPSED_PREFIX = "_raypipe-lock-", "_raypipe-lapsed-"
LEASE_SECONDS = 30.0
_BEATS_PER_LEASE = 10
_NOTE_SECONDS = 24 * 3600

_in_use: set[str] = set()  # by this process


class Busy(Exception):
    """Another job holds the lock, and waiting was not wanted."""


class Lapsed(Exception):
    """This job stalled, and another has taken the lock."""


def _is_alive(holder: str) -> bool | None:
    owner = holder.rpartition("-")[2]
    return holder in _in_use if owner == process.name() else process.is_alive(owner)


def old_notes(names: Iterable[str]) -> list[str]:
    """The notes of lapses so long ago that their jobs are taken to be gone."""
    limit = f"{LAPSED_PREFIX}{int(time.time() - _NOTE_SECONDS)}"
    return [name for name in names if name.startswith(LAPSED_PREFIX) and name < limit]


class Lock:
    """Use it in a `with`. Unless it may `wait`, it raises Busy once another job shows life."""

    def __init__(self, folder: Location, wait: bool = True) -> None:
        self._folder, self._wait = folder, wait
        self.id = f"{time.time_ns()}{os.urandom(2).hex()}-{process.name()}"
        self._mark = folder / f"{MARK_PREFIX}{self.id}"
        self._note = folder / f"{LAPSED_PREFIX}{self.id}"
        self.taken_at = 0
        self._beats = count()
        self._seen: dict[str, tuple[bytes, float]] = {}  # each mark's content, and since when
        self._heart: tuple[threading.Thread, threading.Event] | None = None

    def __enter__(self) -> Self:
        _in_use.add(self.id)
        try:
            self._acquire()
            self.taken_at = time.time_ns()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):  # then it lapses
            self._withdraw()
        _in_use.discard(self.id)

    def check(self) -> None:
        """Raises Lapsed unless the lock has been held until now."""
        if self._note.exists():
            raise Lapsed

    def cast_doubt(self) -> None:
        """Leave the note of a lapse, because a request that was given up may yet arrive."""
        (self._folder / f"{self._note.name}-slow").write(b"")

    def _acquire(self) -> None:
        pause, rivals = 0.005, list[str]()
        while True:
            if not rivals and not self._heart:
                self._announce()
            began = time.monotonic()
            holders = self._holders()
            rivals = [h for h in holders if h != self.id and self._stands(h, began)]
            if self._heart and not rivals and self.id in holders:
                return
            # The earliest keeps its mark. Ours is missing if the folder was replaced meanwhile.
            if self._heart and (self.id not in holders or min(rivals) < self.id):
                self._withdraw()
            if rivals:
                time.sleep(pause * (0.5 + random.SystemRandom().random()))
                pause = min(pause * 2, 0.1 if self._folder.is_local else 1.0)

    def _holders(self) -> list[str]:
        names = self._folder.names()
        return [name.removeprefix(MARK_PREFIX) for name in names if name.startswith(MARK_PREFIX)]

    def _stands(self, holder: str, listed_at: float) -> bool:
        """Whether another's mark still counts. One that does not is removed."""
        mark, is_alive = self._folder / f"{MARK_PREFIX}{holder}", _is_alive(holder)
        if is_alive is not False:
            try:
                content = mark.read()
            except FileNotFoundError:
                return False
            before, since = self._seen.setdefault(holder, (content, time.monotonic()))
            if not self._wait and (content != before or (is_alive and holder < self.id)):
                raise Busy
            if content != before:
                self._seen[holder] = content, time.monotonic()
            if content != before or listed_at - since < LEASE_SECONDS:
                return True
            (self._folder / f"{LAPSED_PREFIX}{holder}").write(b"")
        mark.remove()
        return False

    def _beat(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # the folder is being replaced
            self._mark.write(b"%d" % next(self._beats))

    def _announce(self) -> None:
        def beat_on(stop: threading.Event) -> None:
            while not stop.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
                with contextlib.suppress(OSError):
                    self._beat()

        stop = threading.Event()
        self._heart = threading.Thread(target=beat_on, args=[stop], daemon=True), stop
        self._heart[0].start()
        self._beat()

    def _withdraw(self) -> None:
        if self._heart:
            (thread, stop), self._heart = self._heart, None
            stop.set()
            thread.join()
            self._mark.remove()


def exclusively(folder: Location, action: Callable[[Lock], T]) -> T:
    """Do something under the folder's lock, and do it again if the lock lapses meanwhile."""
    while True:
        with contextlib.suppress(Lapsed), Lock(folder) as lock:
            return action(lock)
