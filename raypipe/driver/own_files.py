"""Keeping a job from reading what it wrote by accident, and from writing over what it failed on."""

from collections.abc import Callable, Collection, Mapping

from raypipe.errors import OutputError, SourceError, shortlist
from raypipe.io.source import Source
from raypipe.io.storage import manifest
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.file_source import FileSource
from raypipe.io.storage.files import File, Location, writing
from raypipe.io.storage.listing import split_glob
from raypipe.plan.node import Dag, Node


def _is_strictly_within(inner: Location, outer: Location) -> bool:
    return inner.is_within(outer) and not outer.is_within(inner)


class OwnFiles:
    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._writes = [sink.op for sink in dag.sinks if isinstance(sink.op, FileSink)]
        self._records: list[Location] = []
        # By source: the output that it reads and this job replaces, and its files there.
        self._replaced: list[tuple[Node, Location, list[File]]] = []

    def add_records(self, folder: Location) -> None:
        """A run's folder or a checkpoint, which an input folder may hold too."""
        self._records.append(folder)

    def is_inside_input(self, folder: Location) -> bool:
        sources = (node.op for node in self._dag.nodes if isinstance(node.op, FileSource))
        places = (place for source in sources for place in source.locations)
        bases = (split_glob(place)[0] for place in places)
        return any(_is_strictly_within(folder, base) for base in bases)

    def list_inputs(self, node: Node, log: Callable[..., None]) -> list[File]:
        assert isinstance(node.op, Source)
        files = node.op.list_files(log)
        folders = [(w.folder, w.mode) for w in self._writes] + [(r, "") for r in self._records]
        for folder, mode in folders if isinstance(node.op, FileSource) else ():
            assert isinstance(node.op, FileSource)
            inside = _files_in(folder, files)
            # What lies in a path that was given is read on purpose.
            if inside and not any(place.is_within(folder) for place in node.op.locations):
                dropped = set(map(id, inside))
                files = [file for file in files if id(file) not in dropped]
                if not files:
                    raise SourceError(f"{node.name} found no files but its own {folder.shown}.")
                if mode == "overwrite":
                    _refuse_unless_remade(folder)
                log("this job's own files passed over", folder=folder.shown, count=len(inside))
        for write in self._writes:
            if write.mode == "overwrite" and (inside := _files_in(write.folder, files)):
                self._replaced.append((node, write.folder, inside))
        return files

    def refuse_loss(self, failed: Mapping[str, int], bad_files: Collection[str]) -> None:
        """Raise if the commit would destroy the only copy of rows that failed."""
        for source, folder, files in self._replaced:
            reached = {source}
            for node in self._dag.nodes:
                reached.update(user for user, _ in self._dag.uses[node] if node in reached)
            rows = sum(failed.get(node.name, 0) for node in reached)
            unread = [file.location.shown for file in files if file.location.shown in bad_files]
            if rows or unread:
                lost = f"{rows:,} row{'s' * (rows != 1)} failed"
                lost = f"{shortlist(unread, 3)} could not be read" if unread else lost
                raise OutputError(
                    f"{folder.shown} is this job's input too, and {lost}. Overwriting it would "
                    "destroy the only copy, so nothing was written.\n"
                    "  Write to another folder, or drop such rows with a filter."
                )


def _files_in(folder: Location, files: list[File]) -> list[File]:
    answers: dict[str, bool] = {}

    def is_inside(file: File) -> bool:
        parent = file.location.path.rpartition("/")[0]
        if parent not in answers:
            answers[parent] = file.location.parent.is_within(folder)
        return answers[parent]

    return list(filter(is_inside, files))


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
