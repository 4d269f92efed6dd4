"""The `_SUCCESS` file, which says which parts make up an output."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import pyarrow as pa

from raypipe.core.errors import SourceError, shortlist
from raypipe.core.schema import fields_of
from raypipe.io.files import File, Location

NAME = "_SUCCESS"
VERSION = 1
# Stands in a folder while a job moves its parts in, with that job's id after it.
PENDING_PREFIX = "_raypipe-pending-"
PART = re.compile(
    r"(?:^|/)(?:more-\d+-)?part-(?P<order>\d{4,}-\d{6,})-(?P<job>[0-9a-f]{12})\.[\w.]+$"
)


class Manifest(msgspec.Struct):
    raypipe_output: int  # the format's version
    format: str
    files: dict[str, int]  # rows by path from the folder
    commits: dict[str, str]  # run folders by the id of each job that the output holds
    schema: bytes = b""  # Arrow's serialised form, partition columns included
    partition_by: list[str] = []

    def types(self) -> dict[str, pa.DataType]:
        return fields_of(pa.ipc.read_schema(pa.py_buffer(self.schema)))


def read(folder: Location) -> Manifest | None:
    """The folder's manifest. Other tools write an empty `_SUCCESS`, which is not one."""
    if not (folder / NAME).info().is_file:
        return None
    data = (folder / NAME).read()
    if b'"raypipe_output"' not in data[:100]:
        return None
    try:
        manifest = msgspec.json.decode(data, type=Manifest)
    except msgspec.DecodeError as error:
        raise SourceError(f"{(folder / NAME).shown} is damaged: {error}") from None
    if manifest.raypipe_output > VERSION:
        raise SourceError(f"{folder.shown} was written by a newer raypipe. Upgrade to read it.")
    return manifest


def write(folder: Location, manifest: Manifest) -> None:
    (folder / NAME).write(msgspec.json.encode(manifest))


def sort_key(path: str) -> str:
    """Sorts paths, with an output's parts in the order in which they were written."""
    part = "part-" in path and PART.search(path)
    return f"{path[: part.start()]}/part-{part['order']}-{part['job']}" if part else path


def _parent(location: Location) -> Location:
    path, shown = (text.rpartition("/")[0] for text in (location.path, location.shown))
    return Location(location.filesystem, path, shown)


class Outputs:
    """Finds the raypipe output that a part belongs to, reading each manifest once."""

    def __init__(self) -> None:
        self._found: dict[str, tuple[Location, Manifest | None]] = {}

    def of(self, file: File) -> tuple[Location, Manifest | None] | None:
        path = file.location.path
        return self._above(file.location) if "part-" in path and PART.search(path) else None

    def _above(self, location: Location) -> tuple[Location, Manifest | None]:
        folder = _parent(location)
        if folder.path not in self._found:
            manifest = read(folder)
            is_partition = manifest is None and "=" in folder.path.rpartition("/")[2]
            self._found[folder.path] = self._above(folder) if is_partition else (folder, manifest)
        return self._found[folder.path]


def committed(files: list[File], log: Callable[..., Any]) -> list[File]:
    """The files without the parts of commits that were cut off or replaced."""
    outputs = Outputs()
    kept, left_out = [], []
    roots: dict[str, tuple[Location, Manifest | None]] = {}
    for file in files:
        output = outputs.of(file) if file.below else None
        if output is not None:
            folder, manifest = roots[output[0].path] = output
            if manifest and folder.relative(file.location.path) not in manifest.files:
                left_out.append(file.location.shown)
                continue
        kept.append(file)
    for folder, manifest in roots.values():
        present = folder.files()
        if manifest is None and any(name.startswith(PENDING_PREFIX) for name in present):
            raise SourceError(
                f"{folder.shown} is not whole: the job that writes it has not finished its commit."
            )
        missing = manifest.files.keys() - present.keys() if manifest else ()
        if missing:
            raise SourceError(
                f"{folder.shown} lacks parts that its {NAME} lists: "
                f"{shortlist(sorted(missing), 3)}. To read what is left, remove {NAME}."
            )
    if left_out:
        log("uncommitted parts passed over", "warning", count=len(left_out), paths=left_out[:5])
    return kept
