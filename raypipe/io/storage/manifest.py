"""The `_SUCCESS` file, which says which parts make up an output."""

import re
import time
from collections.abc import Collection, Iterable

import msgspec
import pyarrow as pa

from raypipe.data.schema import fields_of
from raypipe.errors import SourceError
from raypipe.io.storage.files import Location
from raypipe.io.storage.lock import LAPSED_PREFIX, Lock, old_notes

NAME = "_SUCCESS"
VERSION = 2
# Stands in a folder while a job moves its parts in, with that job's id after it.
PENDING_PREFIX = "_raypipe-pending-"
PART = re.compile(
    r"(?:^|/)(?:more-\d+-)?part-(?P<order>\d{4,}-\d{6,})-(?P<job>[0-9a-f]{12})"
    # Version 2 has this: which of its folders say null and stand for empty text.
    r"(?:\.empty(?P<empty>(?:_\d+)+))?\.[\w.]+$"
)
_COPY_PREFIX = "_raypipe-copy-"
_SLOW_WRITE_SECONDS = 8  # long enough for a client to have given a request up and sent another


def is_part(path: str) -> bool:
    return "part-" in path and bool(PART.search(path))


def job_of(path: str) -> str | None:
    part = PART.search(path)
    return part["job"] if part else None


def partition_of(name: str) -> str:
    """A part's folders. Empty text shares its folder with null, and is another partition."""
    part = PART.search(name)
    return name[: name.rfind("/") + 1] + ((part and part["empty"]) or "")


class Manifest(msgspec.Struct):
    raypipe_output: int  # the format's version
    format: str
    files: dict[str, int]  # rows by path from the folder
    commits: dict[str, str]  # run folders by the id of each job that the output holds
    schema: bytes = b""  # Arrow's serialised form, partition columns included
    partition_by: list[str] = []
    # Whether each job that wrote it read a folder around it, and so can make it again.
    is_inside_input: bool = False
    taken: bytes | None = None  # the record of incremental writes, which has its own version
    overwrites: list[str] = []  # the jobs that replaced the partitions that they wrote
    replays: dict[str, str] = {}  # for each replay, the job that first failed its rows

    @property
    def has_rows(self) -> bool:
        return any(self.files.values())

    def turns(self) -> dict[str | None, int]:
        """Each job's place among the commits. A replay has that of the job that it completes."""
        turns: dict[str | None, int] = {job: turn for turn, job in enumerate(self.commits)}
        return turns | {job: turns[first] for job, first in self.replays.items()}

    def overwritten_at(self) -> dict[str, int]:
        """For each partition that a job has replaced, the turn of the last to do so."""
        turns, found = self.turns(), dict[str, int]()
        overwriting = {turns[job] for job in self.overwrites}
        for name, rows in self.files.items():
            if rows and (turn := turns.get(job_of(name))) in overwriting:
                found[partition_of(name)] = max(turn, found.get(partition_of(name), turn))
        return found

    def replaced(self, names: Iterable[str]) -> list[str]:
        """Those of these parts whose rows a later job has overwritten, whole or by partition."""
        turns, latest = self.turns(), self.overwritten_at()
        return [n for n in names if turns.get(job_of(n), -1) < latest.get(partition_of(n), 0)]

    def types(self) -> dict[str, pa.DataType]:
        return fields_of(pa.ipc.read_schema(pa.py_buffer(self.schema)))


def version_for(files: Collection[str]) -> int:
    """The oldest that reads these parts rightly."""
    return VERSION if any(".empty_" in name for name in files) else 1


def read(folder: Location, name: str = NAME) -> Manifest | None:
    """The folder's manifest. Other tools write an empty `_SUCCESS`, which is not one."""
    try:
        data = (folder / name).read() if (folder / name).info().is_file else b""
    except FileNotFoundError:
        return None
    if b'"raypipe_output"' not in data[:100]:
        return None
    try:
        manifest = msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise SourceError(f"{(folder / name).shown} is damaged: {error}") from None
    if manifest.raypipe_output > VERSION:
        raise SourceError(f"{folder.shown} was written by a newer raypipe. Upgrade to read it.")
    return manifest


def write(folder: Location, manifest: Manifest) -> None:
    (folder / NAME).write(msgspec.json.encode(manifest))


def _copies(names: Collection[str]) -> list[str]:
    return sorted(name for name in names if name.startswith(_COPY_PREFIX))


def read_latest(folder: Location, names: Collection[str]) -> Manifest | None:
    """The manifest, even if a stalled job has written over it. `names` are the folder's."""
    copies = _copies(names)
    return (copies and read(folder, copies[-1])) or read(folder)


def publish(folder: Location, manifest: Manifest, lock: Lock, names: Collection[str]) -> None:
    """Write the manifest, given the folder's names as they were under this lock. Raises Lapsed.

    A job whose lock has lapsed may still have a write on its way, and no store can refuse it. So
    while there is a note of a lapse, each manifest is also kept under a name that sorts after that
    job's, and such a copy is the one that counts.
    """
    copies, expired = _copies(names), old_notes(names)
    in_doubt = sum(name.startswith(LAPSED_PREFIX) for name in names) > len(expired)
    number = int(copies[-1].removeprefix(_COPY_PREFIX)[:8]) + 1 if copies else 0
    copy = folder / f"{_COPY_PREFIX}{number:08}-{lock.taken_at}"
    lock.check()
    if in_doubt or copies:
        copy.write(msgspec.json.encode(manifest))
    began = time.monotonic()
    write(folder, manifest)
    if not (in_doubt or folder.is_local) and time.monotonic() - began > _SLOW_WRITE_SECONDS:
        in_doubt = True
        lock.cast_doubt()
        copy.write(msgspec.json.encode(manifest))
    lock.check()
    for name in [*copies, *expired, *[copy.name] * (bool(copies) and not in_doubt)]:
        (folder / name).remove()


def sort_key(path: str) -> str:
    """Sorts paths, with an output's parts in the order in which they were written."""
    part = "part-" in path and PART.search(path)
    return f"{path[: part.start()]}/part-{part['order']}-{part['job']}" if part else path
