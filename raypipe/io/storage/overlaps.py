"""Where a job's inputs, outputs and records share folders, none may destroy or feed another."""

from collections.abc import Callable, Collection
from itertools import permutations
from typing import Any

from raypipe.errors import GraphError, OutputError, SourceError, shortlist
from raypipe.io.sink import Sink
from raypipe.io.source import Source
from raypipe.io.storage import manifest
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.file_source import FileSource
from raypipe.io.storage.files import File, Location, writing
from raypipe.io.storage.stores import UPLOADED_FOLDER


class Overlaps:
    def __init__(self, sinks: Collection[Sink]) -> None:
        self._writes = [sink for sink in sinks if isinstance(sink, FileSink)]
        self._records: list[Location] = []
        # By source: the output that it reads and this job replaces, and its files there.
        self._replaced: list[tuple[str, Location, list[File]]] = []
        for write in self._writes:
            _refuse_uploaded(write.folder)
        for one, other in permutations((sink for sink in sinks if sink.is_exclusive), 2):
            if one.identity == other.identity:
                raise GraphError(f"Two writes go to {one.destination()}. Write their union once.")
        for a, b in permutations(self._writes, 2):
            if a.folder.is_within(b.folder):
                raise GraphError(f"Two outputs overlap: {a.folder.shown} and {b.folder.shown}.")

    def add_records(self, folder: Location, option: str) -> None:
        """A run's folder or a checkpoint, which an input folder may hold, and an output not."""
        self._records.append(folder)
        for write in self._writes:
            if folder.is_within(write.folder):
                raise GraphError(
                    f"{option}={folder.shown} is inside the output {write.folder.shown}. It "
                    "holds raw input rows, so it must be elsewhere."
                )

    def snapshot(self, name: str, source: Source, log: Callable[..., None]) -> Any:
        """A source's snapshot, without the files that this job wrote itself."""
        files = source.snapshot(log)
        if not (isinstance(files, list) and files and isinstance(files[0], File)):
            return files
        folders = [(w.folder, w.replaces_rows) for w in self._writes]
        folders += [(record, False) for record in self._records]
        for folder, is_replaced in folders if isinstance(source, FileSource) else ():
            assert isinstance(source, FileSource)
            inside = _files_in(folder, files)
            # What lies in a path that was given is read on purpose.
            if inside and not any(place.is_within(folder) for place in source.locations):
                dropped = set(map(id, inside))
                files = [file for file in files if id(file) not in dropped]
                if not files:
                    raise SourceError(f"{name} found no files but its own {folder.shown}.")
                if is_replaced:
                    _refuse_unless_remade(folder)
                log("this job's own files passed over", folder=folder.shown, count=len(inside))
        for write in self._writes:
            if write.replaces_rows and (inside := _files_in(write.folder, files)):
                self._replaced.append((name, write.folder, inside))
        return files

    def refuse_loss(self, failed_from: Callable[[str], int], bad_files: Collection[str]) -> None:
        """Raise if the commit would destroy the only copy of a source's rows that failed."""
        for source, folder, files in self._replaced:
            rows = failed_from(source)
            unread = [file.location.shown for file in files if file.location.shown in bad_files]
            if rows or unread:
                lost = f"{rows:,} row{'s' * (rows != 1)} failed"
                lost = f"{shortlist(unread, 3)} could not be read" if unread else lost
                raise OutputError(
                    f"{folder.shown} is this job's input too, and {lost}. Overwriting it would "
                    "destroy the only copy, so nothing was written.\n"
                    "  Write to another folder, or drop such rows with a filter."
                )


def _refuse_uploaded(folder: Location) -> None:
    if folder.is_local and UPLOADED_FOLDER in folder.identity:
        raise OutputError(
            f"{folder.shown} is inside the job's uploaded working folder, which Ray removes when "
            "the job ends. Give an absolute path on shared storage, or a URI."
        )


def _files_in(folder: Location, files: list[File]) -> list[File]:
    one_each = {file.location.path.rpartition("/")[0]: file for file in files}
    inside = {path for path, file in one_each.items() if file.location.parent.is_within(folder)}
    return [f for f in files if f.location.path.rpartition("/")[0] in inside] if inside else []


def _refuse_unless_remade(folder: Location) -> None:
    """Rows that came from elsewhere would be neither read nor kept."""
    with writing(folder):
        current = manifest.read(folder)
    if current and not current.is_inside_input:
        raise OutputError(
            f"{folder.shown} is inside this job's input, and may hold rows that are nowhere "
            "else.\n  If it is only this job's earlier output, remove it once. To read it and then "
            "replace it, add it to the list of paths."
        )
