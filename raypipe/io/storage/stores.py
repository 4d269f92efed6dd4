"""The operations on files, for a local disk and for Arrow's file systems. None is retried here."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from pyarrow import fs as pafs

UPLOAD_BYTES = 8 << 20
# Where Ray unpacks a job's uploaded folder, anew on each node.
UPLOADED_FOLDER = "/runtime_resources/working_dir_files/"
_OBJECT_STORES = ("s3", "gcs", "abfs")
# Object stores tell the time in whole seconds, so a newer file may be replaced and keep its time.
_FRESH_NANOSECONDS = 10 * 10**9
_HOST = os.uname().nodename


@dataclass(slots=True)
class Entry:
    """What is at a path. It is neither a file nor a folder when nothing is."""

    path: str
    is_file: bool = False
    is_folder: bool = False
    size: int = 0
    modified: int | None = None
    version: Any = None  # what else its store has to tell it from a later file of that name

    @property
    def base_name(self) -> str:
        return self.path.rpartition("/")[2]


class Store:
    """Any of Arrow's file systems."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    @property
    def kind(self) -> str:
        """The same for each client of one kind of store."""
        filesystem = self._filesystem
        while isinstance(filesystem, pafs.SubTreeFileSystem):
            filesystem = filesystem.base_fs
        return str(filesystem.type_name)

    @property
    def has_folders(self) -> bool:
        return self.kind not in _OBJECT_STORES

    def info(self, path: str) -> Entry:
        return _entry(self._filesystem.get_file_info(path))

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        selector = pafs.FileSelector(path, allow_not_found=True, recursive=recursive)
        return list(map(_entry, self._filesystem.get_file_info(selector)))

    def needs_pinning(self, modified: int | None) -> bool:
        """Whether a listing says too little about a file, so that `pin` must be asked."""
        return not self.has_folders and time.time_ns() - (modified or 0) < _FRESH_NANOSECONDS

    def pin(self, path: str) -> Any:
        with self._filesystem.open_input_file(path) as file:
            metadata = file.metadata()
        return metadata.get("ETag") or metadata.get("etag")

    def has_changed(self, listed: Entry) -> bool:
        if listed.version is not None:
            return bool(self.pin(listed.path) != listed.version)
        now = self.info(listed.path)
        if not now.is_file:
            raise FileNotFoundError(f"{listed.path} was removed")
        return now.size != listed.size or self.times_differ(now.modified, listed.modified)

    def times_differ(self, one: int | None, other: int | None) -> bool:
        # A listing may round the time where the file's own record does not.
        return abs((one or 0) - (other or 0)) > (0 if self.has_folders else 2 * 10**9)

    def can_seek(self, path: str) -> bool:
        """Whether a part of a file can be had without all that comes before it."""
        return True

    def open(self, path: str) -> Any:
        """A seekable stream of the stored bytes."""
        return self._filesystem.open_input_file(path)

    def read(self, path: str) -> bytes:
        """A whole file. Arrow asks for its size first, and it may be replaced just after that."""
        try:
            with self._filesystem.open_input_stream(path, compression=None) as stream:
                data = bytes(stream.read())
        except OSError:
            if self.info(path).is_file:
                raise
            raise FileNotFoundError(f"{path} is not there") from None
        if self.info(path).size > len(data):
            raise ConnectionError(f"{path} was replaced as it was read")
        return data

    def make_folder(self, path: str) -> None:
        if self.has_folders:
            self._filesystem.create_dir(path)

    def upload(self, path: str, source: IO[bytes]) -> None:
        source.seek(0)
        with self._filesystem.open_output_stream(path, compression=None) as stream:
            shutil.copyfileobj(source, stream, UPLOAD_BYTES)

    def place(self, source: str, target: str) -> None:
        """Give a file a second name. It keeps the first, unless moving is much cheaper."""
        move = self._filesystem.move if self.has_folders else self._filesystem.copy_file
        move(source, target)

    def remove_file(self, path: str) -> None:
        self._filesystem.delete_file(path)

    def remove_folder(self, path: str) -> None:
        self._filesystem.delete_dir(path)


def _entry(info: Any) -> Entry:
    is_folder = info.type == pafs.FileType.Directory
    return Entry(info.path, info.is_file, is_folder, info.size or 0, info.mtime_ns)


class LocalStore(Store):
    """It lists for itself, because Arrow does not tell a file's inode."""

    def info(self, path: str) -> Entry:
        try:
            return _local_entry(path, os.stat(path), time.time_ns())
        except (FileNotFoundError, NotADirectoryError):
            return Entry(path)

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        return list(self._scan(path, recursive, time.time_ns()))

    def _scan(self, path: str, recursive: bool, now: int) -> Iterator[Entry]:
        try:
            with os.scandir(path) as scanned:
                children = list(scanned)
        except (FileNotFoundError, NotADirectoryError):
            return
        for child in children:
            try:
                entry = _local_entry(child.path, child.stat(), now)
            except FileNotFoundError:  # removed meanwhile, or a link to nothing
                entry = Entry(child.path)
            yield entry
            if recursive and entry.is_folder:
                yield from self._scan(entry.path, True, now)

    def needs_pinning(self, modified: int | None) -> bool:
        return False

    def read(self, path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read()

    def place(self, source: str, target: str) -> None:
        try:
            with contextlib.suppress(FileExistsError):
                os.link(source, target)
        except OSError:  # not every disk has hard links
            os.replace(source, target)


def _local_entry(path: str, status: os.stat_result, now: int) -> Entry:
    mode, inode = status.st_mode, (_HOST, status.st_dev, status.st_ino, now)
    return Entry(
        path, stat.S_ISREG(mode), stat.S_ISDIR(mode), status.st_size, status.st_mtime_ns, inode
    )


def local_file_differs(
    path: str, size: int, modified: int | None, version: Any, opened: os.stat_result
) -> bool:
    """Whether an open file is not the one that was listed, as it then was."""
    host, device, inode, listed_at = version
    is_touched = opened.st_mtime_ns != modified
    if opened.st_size != size:
        return True
    if host == _HOST and device == opened.st_dev:
        return is_touched or bool(opened.st_ino != inode)
    # Another machine may have a copy of its own, with the time at which that was made.
    return is_touched and opened.st_ctime_ns > listed_at and UPLOADED_FOLDER not in path


def store_of(filesystem: Any) -> Store:
    if isinstance(filesystem, pafs.LocalFileSystem):
        return LocalStore(filesystem)
    if isinstance(getattr(filesystem, "handler", None), pafs.FSSpecHandler):
        from raypipe.io.storage.fsspec import store_over

        return store_over(filesystem)
    return Store(filesystem)
