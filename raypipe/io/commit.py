"""Making staged parts into an output, all at once.

On a local disk a whole new folder takes the old one's place in one rename. For appends and
object stores the parts are moved in and `_SUCCESS`, which readers follow, is written last.
"""

import contextlib
import ctypes
import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from raypipe.core.errors import OutputError, shortlist
from raypipe.io import manifest
from raypipe.io.column_types import ColumnTypes, Witness
from raypipe.io.files import Location
from raypipe.io.manifest import PART, PENDING_PREFIX, Manifest
from raypipe.io.sink import Part, Write, writing

_OURS = "_raypipe-"
_LOCK_PREFIX = f"{_OURS}lock-"
_LOCK_SECONDS = 30
_KEEP = "kept-for-a-checkpoint"
# A lock on a folder is not seen by other machines that share the disk.
_ON_THIS_MACHINE = f"begun-on-{os.uname().nodename}"
_AT_CWD, _RENAME_EXCHANGE = -100, 2


def _exchange(a: str, b: str) -> bool:
    """Swap two folders in one step, where the system and the disk can."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "renamex_np"):
        return bool(libc.renamex_np(os.fsencode(a), os.fsencode(b), _RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renameat2") and (
        libc.renameat2(_AT_CWD, os.fsencode(a), _AT_CWD, os.fsencode(b), _RENAME_EXCHANGE) == 0
    )


@contextlib.contextmanager
def locked_folder(path: str, wait: bool = True) -> Iterator[None]:
    """A lock that ends with its process, however that ends."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(descriptor)


class Output:
    """One sink's folder, from the checks before a job to its commit."""

    def __init__(self, write: Write, job: str) -> None:
        self.write, self.job = write, job
        folder = write.folder
        self.folder = Location(folder.filesystem, folder.identity, folder.shown)
        self.types = ColumnTypes()
        self.was_staged = False  # by an earlier attempt of this job
        self._parent, name = os.path.split(self.folder.path)
        self._staging_prefix = f".{name[:200]}.raypipe-"
        self._beside = self.folder.is_local and self._can_be_replaced()
        if self._beside:
            path = f"{self._parent}/{self._staging_prefix}{job}"
            self.staging = Location(folder.filesystem, path, folder.shown)
        else:
            self.staging = self.folder / f"{_OURS}staging-{job}"
        self._held = contextlib.ExitStack()

    def _can_be_replaced(self) -> bool:
        path = self.folder.path
        return not os.path.exists(path) or (
            os.access(self._parent, os.W_OK) and not os.path.ismount(path) and path != os.getcwd()
        )

    def is_committed(self) -> bool:
        current = manifest.read(self.folder)
        return current is not None and self.job in current.commits

    def begin(self, keep: bool, check: bool) -> None:
        """Refuse a folder that the commit would refuse, and make the staging folder."""
        with writing(self.folder):
            current = self._check() if check else None
            self.was_staged = (self.staging / _KEEP).exists()
            if current and self.write.mode == "append":
                for name, kind in current.types().items():
                    self.types.add(name, kind, [Witness(kind, None)])
            if self.folder.is_local:
                os.makedirs(os.path.dirname(self.staging.path), exist_ok=True)
                with locked_folder(os.path.dirname(self.staging.path)):
                    os.makedirs(self.staging.path, exist_ok=True)
                    self._held.enter_context(locked_folder(self.staging.path, wait=False))
                    self._remove_abandoned()
            (self.staging / (_KEEP if keep else _ON_THIS_MACHINE)).write(b"")

    def _remove_abandoned(self) -> None:
        """Remove what killed jobs staged. A running job holds a lock on its own."""
        prefix = self._staging_prefix if self._beside else f"{_OURS}staging-"
        for entry in os.scandir(os.path.dirname(self.staging.path)):
            if entry.name.startswith(prefix) and os.path.exists(f"{entry.path}/{_ON_THIS_MACHINE}"):
                with contextlib.suppress(OSError), locked_folder(entry.path, wait=False):
                    shutil.rmtree(entry.path)

    def end(self, keep: bool) -> None:
        self._held.close()
        if not keep:
            with contextlib.suppress(OSError):
                self.staging.remove()

    def _check(self) -> Manifest | None:
        """The present manifest. Raises unless the mode allows writing over what is there."""
        shown, mode = self.folder.shown, self.write.mode
        if self.folder.info().is_file:
            raise OutputError(f"{shown} is a file. An output is a folder of parts.")
        current, names = manifest.read(self.folder), self.folder.files()
        cut_off = {n.removeprefix(PENDING_PREFIX) for n in names if n.startswith(PENDING_PREFIX)}
        parts = {name: part["job"] for name in names if (part := PART.search(name))}
        others = sorted(
            name
            for name in names
            if not (current and name == manifest.NAME)
            and not name.startswith((_OURS, f".{_OURS}", f".{manifest.NAME}"))
            and not (name in parts and (current or parts[name] in cut_off))
        )
        if mode == "error" and (current or others):
            raise OutputError(
                f'{shown} already exists and is not empty. Pass mode="overwrite" or mode="append".'
            )
        if others and (mode == "overwrite" or any(name in parts for name in others)):
            raise OutputError(
                f"{shown} holds files that are not part of a raypipe output, so it is left alone: "
                f"{shortlist(others, 3)}."
            )
        layout = (self.write.format.name, list(self.write.partition_by))
        if mode == "append" and current and (current.format, current.partition_by) != layout:
            raise OutputError(
                f"{shown} holds {current.format} with partition_by={current.partition_by}. "
                "What is appended must be the same."
            )
        return current

    def commit(self, parts: list[Part], run_dir: str) -> None:
        with writing(self.folder):
            current = self._check() if self.write.mode == "append" else None
            if self._beside and not (self.write.mode == "append" and self.folder.exists()):
                ready = self.staging / "ready"
                os.makedirs(ready.path, exist_ok=True)
                manifest.write(ready, self._manifest(None, self._move(parts, ready, None), run_dir))
                if self._replace_folder(ready):
                    return
                self._move_all(
                    (ready / n, self.folder / n) for n in ready.files() if PART.search(n)
                )
                current = None
            (self.folder / f"{PENDING_PREFIX}{self.job}").write(b"")
            self._publish(self._move(parts, self.folder, current), run_dir)

    def _replace_folder(self, ready: Location) -> bool:
        """False if it takes a manifest: another job appended first, or the disk cannot swap."""
        with locked_folder(self._parent):
            self._check()
            if not os.path.exists(self.folder.path):
                os.rename(ready.path, self.folder.path)
                return True
            shutil.copymode(self.folder.path, ready.path)
            if self.write.mode != "append" and _exchange(ready.path, self.folder.path):
                return True
        (self.folder / f"{PENDING_PREFIX}{self.job}").write(b"")
        return False

    def _move(
        self, parts: list[Part], target: Location, current: Manifest | None
    ) -> dict[str, int]:
        generation = len(current.commits) if current else 0
        # Other readers take the first file's schema, so parts that widen it are named to lead.
        widens = current and current.files and current.types() != self.types.types
        prefix = f"more-{999999 - generation}-" if widens else ""
        ending = f"{self.job}{self.write.format.extension}"
        names = [
            f"{part.partition}{prefix}part-{generation:04}-{index:06}-{ending}"
            for index, part in enumerate(parts)
        ]
        self._move_all((self.staging / part.name, target / n) for part, n in zip(parts, names))
        return {name: part.rows for name, part in zip(names, parts)}

    def _move_all(self, moves: Iterable[tuple[Location, Location]]) -> None:
        def move(pair: tuple[Location, Location]) -> None:
            source, target = pair
            if source.exists() or not target.exists():  # else moved before a kill
                target.make_parent()
                source.filesystem.move(source.path, target.path)

        self._each(move, moves)

    def _each(self, fn: Callable[[Any], None], items: Iterable[Any]) -> None:
        if self.folder.is_local:
            list(map(fn, items))
            return
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(fn, items))

    def _manifest(self, current: Manifest | None, files: dict[str, int], run_dir: str) -> Manifest:
        for name, kind in current.types().items() if current else ():
            self.types.add(name, kind, [Witness(kind, None)])
        return Manifest(
            manifest.VERSION,
            self.write.format.name,
            (current.files if current else {}) | files,
            (current.commits if current else {}) | {self.job: run_dir},
            pa.schema(self.types.types).serialize().to_pybytes(),
            list(self.write.partition_by),
        )

    def _publish(self, files: dict[str, int], run_dir: str) -> None:
        pending = f"{PENDING_PREFIX}{self.job}"
        appends = self.write.mode == "append"
        with self._commit_lock():
            try:
                current, present = self._check(), self.folder.files()
                if not present.keys() >= {pending, *files}:
                    raise OutputError(
                        f"Another job replaced {self.folder.shown} during this commit."
                    )
                new = self._manifest(current if appends else None, files, run_dir)
            except Exception:
                self._each(Location.remove, [self.folder / name for name in (*files, pending)])
                (self.staging / _KEEP).remove()  # so that a checkpoint makes the parts again
                raise
            manifest.write(self.folder, new)
            # An append leaves other jobs' unlisted parts alone: they may be about to commit.
            markers = [
                n for n in present if n == pending or (n.startswith(PENDING_PREFIX) and not appends)
            ]
            stale = [n for n in present if PART.search(n) and n not in new.files and not appends]
            self._each(Location.remove, [self.folder / name for name in markers + stale])

    @contextlib.contextmanager
    def _commit_lock(self) -> Iterator[None]:
        if self.folder.is_local:
            with locked_folder(self._parent if self._beside else self.folder.path):
                yield
            return
        # Each job leaves a mark, then looks for others'. Of two, at least one sees the other.
        mine = self.folder / f"{_LOCK_PREFIX}{self.job}"
        try:
            while True:
                mine.write(b"")
                marks = [e for e in self.folder.entries() if e.base_name.startswith(_LOCK_PREFIX)]
                times = sorted(mark.mtime_ns or 0 for mark in marks)
                if len(times) < 2 or times[-1] - times[-2] > _LOCK_SECONDS * 1e9:
                    break
                mine.remove()
                time.sleep(0.05 + os.urandom(1)[0] / 500)
            yield
        finally:
            mine.remove()
