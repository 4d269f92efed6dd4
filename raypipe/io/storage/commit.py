"""Making staged parts into an output, all at once.

On a local disk a whole new folder takes the old one's place in one rename. For appends and
object stores the parts are put in and `_SUCCESS`, which readers follow, is written last.
"""

import contextlib
import ctypes
import errno
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa

from raypipe.errors import CheckpointError, OutputError, shortlist
from raypipe.io.column_types import ColumnTypes, Witness
from raypipe.io.sink import WriteJob, untracked
from raypipe.io.storage import manifest, part_names, process
from raypipe.io.storage.files import Location, writing
from raypipe.io.storage.listing import FOLDER_MARKER
from raypipe.io.storage.lock import LAPSED_PREFIX, Lapsed, Lock, exclusively
from raypipe.io.storage.manifest import PENDING_PREFIX, Manifest, job_of
from raypipe.io.storage.part_writer import empty_part
from raypipe.io.storage.parts import Part
from raypipe.io.storage.table_formats import table_at

if TYPE_CHECKING:
    from raypipe.io.storage.file_sink import FileSink

_OURS = "_raypipe-"
_KEEP = "kept-for-a-checkpoint"
_BEGUN_BY = "begun-by-"
_AT_CWD, _RENAME_EXCHANGE = -100, 2


def _exchange(a: str, b: str) -> bool:
    """Swap two folders in one step, where the system and the disk can."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "renamex_np"):
        return bool(libc.renamex_np(os.fsencode(a), os.fsencode(b), _RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renameat2") and (
        libc.renameat2(_AT_CWD, os.fsencode(a), _AT_CWD, os.fsencode(b), _RENAME_EXCHANGE) == 0
    )


def _rename_to_new(source: str, target: str) -> bool:
    """False if another job was there first."""
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def _rename(source: Location, target: Location) -> None:
    target.make_parent()
    os.replace(source.path, target.path)


def _cut_off(names: Iterable[str]) -> set[str]:
    """The jobs that began to put parts in the folder, and have not finished."""
    return {name.removeprefix(PENDING_PREFIX) for name in names if name.startswith(PENDING_PREFIX)}


class FileCommitter:
    """One sink's folder, from the checks before a job to its commit."""

    def __init__(self, write: "FileSink", job: str) -> None:
        self.write, self.job = write, job
        folder = write.folder
        path = folder.identity if folder.is_local else folder.path.rstrip("/")
        self.folder = Location(folder.filesystem, path, folder.shown)
        self.types = ColumnTypes()
        self.first_types = ColumnTypes()  # of what an append adds to
        self.is_inside_input = False
        self._beside = self.folder.is_local and self._can_be_replaced()
        self._staging_prefix = f"{_OURS}staging-"
        if self._beside:
            self._staging_prefix = f".{self.folder.name[:200]}.raypipe-"
        place = (self.folder.parent if self._beside else self.folder) / (self._staging_prefix + job)
        self.staging = Location(folder.filesystem, place.path, folder.shown)

    def _can_be_replaced(self) -> bool:
        path = self.folder.path
        may_write_beside = os.access(os.path.dirname(path), os.W_OK)
        return not os.path.exists(path) or (
            may_write_beside and not os.path.ismount(path) and path != os.getcwd()
        )

    def was_staged(self) -> bool:
        """Whether an earlier run of this job staged its parts here, and kept them."""
        return (self.staging / _KEEP).exists()

    def is_committed(self) -> bool:
        return self.committed_by() is not None

    def committed_by(self) -> str | None:
        with writing(self.folder):
            current = self._latest()
        return current.commits.get(self.job) if current else None

    def taken(self) -> bytes | None:
        with writing(self.folder):
            current = None if self.folder.info().is_file else self._latest()
            if current is None and self._check()[2]:
                raise untracked(self.folder.shown)
        if current and current.has_rows and current.taken is None:
            raise untracked(self.folder.shown)
        return current.taken if current else None

    def _latest(self) -> Manifest | None:
        return manifest.read_latest(self.folder, self.folder.names())

    def begin(self, keep: bool, check: bool) -> None:
        """Refuse a folder that the commit would refuse, and make the staging folder."""
        with writing(self.folder):
            if check:
                self._take_types(self._check()[0])
            self.first_types = self.types
            (self.staging / (_KEEP if keep else _BEGUN_BY + process.name())).write(b"")
            if self.folder.is_local:
                self._remove_abandoned()

    def _take_types(self, current: Manifest | None) -> None:
        if current and current.has_rows and self.write.keeps_output:
            for name, kind in current.types().items():
                self.types.add(name, kind, [Witness(kind, None)])

    def _remove_abandoned(self) -> None:
        """Remove what this machine's killed jobs staged."""
        parent = self.staging.parent
        for staging in (parent / n for n in parent.names() if n.startswith(self._staging_prefix)):
            with contextlib.suppress(OSError):
                marks = (name for name in staging.names() if name.startswith(_BEGUN_BY))
                if any(process.is_alive(mark.removeprefix(_BEGUN_BY)) is False for mark in marks):
                    shutil.rmtree(staging.path)

    def remove_staging(self) -> None:
        with contextlib.suppress(OSError):
            self.staging.remove()

    def _check(self) -> tuple[Manifest | None, Collection[str], list[str]]:
        """The manifest, all files, and others' files. Raises unless the mode may write here."""
        shown, mode = self.folder.shown, self.write.mode
        if self.folder.info().is_file:
            raise OutputError(f"{shown} is a file. An output is a folder of parts.")
        names = self.folder.files().keys()
        current, cut_off = manifest.read_latest(self.folder, names), _cut_off(names)
        others = sorted(
            name
            for name in names
            if not (current and name == manifest.NAME)
            and not name.startswith((_OURS, f".{_OURS}", f".{manifest.NAME}"))
            and not name.endswith(FOLDER_MARKER)
            and not ((job := job_of(name)) and (current or job in cut_off))
        )
        if mode == "error" and (current or others):
            raise OutputError(
                f'{shown} already exists and is not empty. Pass mode="overwrite" or mode="append".'
            )
        if others and (kind := table_at(self.folder, lambda at, name: (at / name).exists())):
            raise OutputError(f"{shown} is {kind} table, whose readers would not see these rows.")
        if others and (self.write.replaces_rows or any(map(job_of, others))):
            raise OutputError(
                f"{shown} holds files that are not part of a raypipe output, so it is left alone: "
                f"{shortlist(others, 3)}."
            )
        layout = (self.write.format.name, list(self.write.partition_by))
        if self.write.keeps_output and current and (current.format, current.partition_by) != layout:
            raise OutputError(
                f"{shown} holds {current.format} with partition_by={current.partition_by}. "
                "What is added must be the same."
            )
        return current, names, others

    def refuse_new_columns(self, current: Manifest | None = None) -> None:
        if self.write.keeps_output and self.write.partition_by:
            with writing(self.folder):
                current = current or manifest.read(self.folder)
            if current and current.has_rows:
                part_names.refuse_new_columns(self.write, current, self.types.types)

    def commit(self, parts: list[Part], job: WriteJob) -> None:
        with writing(self.folder):
            is_new = self._beside and not self.folder.exists()
            if not (is_new and self._replace_folder(parts, job, _rename_to_new)):
                self._publish(parts, job)

    def _publish(self, parts: list[Part], job: WriteJob) -> None:
        exclusively(self.folder, lambda lock: self._commit_alone(parts, job, lock))

    def _commit_alone(self, parts: list[Part], job: WriteJob, lock: Lock) -> None:
        names = self.folder.names()
        landed = manifest.read_latest(self.folder, names)
        if landed and self.job in landed.commits:  # before the lock lapsed
            return self._finish(landed, landed, self.folder.files().keys(), lock)
        current, present, _ = self._check()
        appends = self.write.keeps_output
        # The notes of lapses must stay where their jobs will look.
        if self._beside and not appends and not any(n.startswith(LAPSED_PREFIX) for n in present):

            def swap(ready: str, folder: str) -> bool:
                shutil.copymode(folder, ready)
                lock.check()
                return _exchange(ready, folder)

            if self._replace_folder(parts, job, swap):
                return
        named, new = self._planned(parts, current if appends else None, job)
        pending = self.folder / f"{PENDING_PREFIX}{self.job}"
        try:
            pending.write(b"")
            self._move_all(named, self.folder, present, Location.place_at)
            self._finish(current, new, [*present, pending.name], lock)
        except Lapsed:
            raise
        except Exception:
            # On a remote store the manifest may yet arrive, so there the next job decides.
            with contextlib.suppress(OSError):
                if self.folder.is_local and not self.is_committed():
                    self._remove([*named, pending.name])
                    (self.staging / _KEEP).remove()  # so that a checkpoint makes the parts again
            raise

    def _planned(
        self, parts: list[Part], current: Manifest | None, job: WriteJob
    ) -> tuple[dict[str, Part], Manifest]:
        """The parts by their new names, and the manifest that adds them to `current`."""
        if job.taken:
            job.taken.check(current.taken if current else None)
        kept = current.files if current and (current.has_rows or not parts) else {}
        self._take_types(current)
        if current and parts:
            self.refuse_new_columns(current)
        types = current.types() if current and kept and not parts else self.types.types
        if not parts and not kept:
            parts = [empty_part(self.write, self.staging, pa.schema(types))]
        stored = self.write.stored_schema(types)
        named = part_names.name_parts(
            self.write,
            self.job,
            parts,
            current,
            types,
            lambda: empty_part(self.write, self.staging, stored),
        )
        files = kept | {name: part.rows for name, part in named.items()}
        new = Manifest(
            manifest.version_for(files),
            self.write.format.name,
            files,
            (current.commits if current else {}) | {self.job: job.run_dir},
            pa.schema(types).serialize().to_pybytes(),
            list(self.write.partition_by),
            self.is_inside_input and (current is None or current.is_inside_input),
            job.taken.after if job.taken else current.taken if current else None,
            [*(current.overwrites if current else ())],
            {**(current.replays if current else {})},
        )
        if self.write.mode == "overwrite_partitions":
            new.overwrites.append(self.job)
        if job.replays in new.commits:
            new.replays[self.job] = new.replays.get(job.replays, job.replays)
        self._drop_replaced(new, named)
        return named, new

    def _drop_replaced(self, new: Manifest, own: Collection[str]) -> None:
        for name in new.replaced(new.files) if new.overwrites else ():
            if name in own and new.files[name]:
                raise CheckpointError(
                    f"{(self.folder / name).parent.shown} has been overwritten since the run that "
                    "is replayed, so its rows no longer belong there. Nothing was written."
                )
            if name not in own:
                del new.files[name]

    def _replace_folder(
        self, parts: list[Part], job: WriteJob, put: Callable[[str, str], bool]
    ) -> bool:
        """Build the whole output and `put` it in place. If that cannot be, all is as it was."""
        ready = self.staging / "ready"
        named, new = self._planned(parts, None, job)
        present = ready.files()
        self._move_all(named, ready, present, _rename)
        for name in present.keys() - named.keys():
            (ready / name).remove()
        manifest.write(ready, new)
        is_put = False
        with contextlib.suppress(Lapsed):  # which the next check says again
            is_put = put(ready.path, self.folder.path)
        for name, part in () if is_put else named.items():
            _rename(ready / name, self.staging / part.name)
        return is_put

    def _move_all(
        self,
        named: Mapping[str, Part],
        target: Location,
        present: Collection[str],
        put: Callable[[Location, Location], None],
    ) -> None:
        def place(name: str) -> None:
            staged = self.staging / named[name].name
            if name in present:  # from an attempt that was cut off
                if not staged.exists():
                    return
                (target / name).remove()
            try:
                put(staged, target / name)
            except FileNotFoundError:
                (self.staging / _KEEP).remove()
                raise OutputError(
                    f"A part that was staged for {self.folder.shown} is gone. Run the job again."
                ) from None

        target.each(place, named)

    def _finish(
        self, old: Manifest | None, new: Manifest, present: Collection[str], lock: Lock
    ) -> None:
        """Publish the manifest, then remove the parts that it replaces and those of killed jobs."""
        manifest.publish(self.folder, new, lock, present)
        cut_off = _cut_off(present)
        # An overwrite is first among its output's commits. A killed one leaves the old parts.
        clears_all = next(iter(new.commits)) in cut_off
        jobs = cut_off | set(old.commits if old else ())
        unlisted = ((name, job_of(name)) for name in present if name not in new.files)
        with contextlib.suppress(OSError):  # the commit stands, and the next will try again
            self._remove(name for name, job in unlisted if job and (clears_all or job in jobs))
            self._remove(PENDING_PREFIX + job for job in cut_off)

    def _remove(self, names: Iterable[str]) -> None:
        self.folder.each(Location.remove, [self.folder / name for name in names])


def forget_missing(folder: Location) -> list[str]:
    """Take the parts that are gone off an output's list, and give their names."""

    def forget(lock: Lock) -> list[str]:
        present = folder.files().keys()
        current = manifest.read_latest(folder, present)
        assert current is not None
        files = {name: rows for name, rows in current.files.items() if name in present}
        manifest.publish(folder, msgspec.structs.replace(current, files=files), lock, present)
        return sorted(current.files.keys() - files.keys())

    with writing(folder):
        if manifest.read(folder) is None:
            raise OutputError(f"{folder.shown} is not a raypipe output: it has no list of parts.")
        return exclusively(folder, forget)
