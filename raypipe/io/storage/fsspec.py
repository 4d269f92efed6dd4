"""fsspec's file systems.

Arrow's wrapper of them trusts their cached listings, and asks `exists`, `isdir` and `walk`, which
take any error to mean that nothing is there. So they are called directly.
"""

import contextlib
import datetime
import shutil
import tempfile
from collections.abc import Mapping
from typing import IO, Any

from pyarrow import fs as pafs

from raypipe.io.storage.retries import status_of
from raypipe.io.storage.stores import UPLOAD_BYTES, Entry, Store

_KINDS = {"s3a": "s3", "gs": "gcs", "az": "abfs", "abfss": "abfs", "https": "http"}
_VERSION_KEYS = ("ETag", "etag", "blob_id", "Last-Modified", "mtime", "created")


def _kind(filesystem: Any) -> str:
    protocol = filesystem.protocol
    name = protocol if isinstance(protocol, str) else protocol[0]
    return _KINDS.get(name, name)


def _layers(filesystem: Any) -> list[Any]:
    """A file system and those that it wraps, such as the one under a DirFileSystem."""
    inner = vars(filesystem).get("fs")
    return [filesystem, *(_layers(inner) if hasattr(inner, "invalidate_cache") else ())]


def _entry(path: str, info: Mapping[str, Any]) -> Entry:
    version = next(filter(None, map(info.get, _VERSION_KEYS)), None)
    if isinstance(version, datetime.datetime):
        version = version.timestamp()
    return Entry(
        path,
        info["type"] == "file",
        info["type"] == "directory",
        info["size"] or 0,
        pafs.FileInfo(path, mtime=info.get("mtime")).mtime_ns,
        version and str(version).strip('"'),
    )


class FsspecStore(Store):
    def __init__(self, filesystem: Any) -> None:
        super().__init__(filesystem)
        self._fs = filesystem.handler.fs

    @property
    def kind(self) -> str:
        return _kind(_layers(self._fs)[-1])

    def _forget_listings(self, path: str) -> None:
        """Other clients write too."""
        outer, *inner = _layers(self._fs)
        outer.invalidate_cache(path)
        for layer in inner:
            layer.invalidate_cache()

    def info(self, path: str) -> Entry:
        self._forget_listings(path)
        try:
            return _entry(path, self._fs.info(path))
        except (FileNotFoundError, NotADirectoryError):
            return Entry(path)

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        self._forget_listings(path)
        at_once = recursive and not self.has_folders
        try:
            if at_once:
                found = self._fs.find(path, withdirs=True, detail=True).values()
            else:
                found = self._fs.ls(path, detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        entries = [
            _entry(info["name"].rstrip("/"), info)
            for info in found
            if info["name"].strip("/") != path.strip("/")
            # An object named `a/` only marks a folder.
            and not (info["type"] == "file" and info["name"].endswith("/"))
        ]
        folders = [entry for entry in entries if entry.is_folder and recursive and not at_once]
        return entries + [entry for folder in folders for entry in self.entries(folder.path, True)]

    def needs_pinning(self, modified: int | None) -> bool:
        return False

    def has_changed(self, listed: Entry) -> bool:
        now = self.info(listed.path)
        if not now.is_file:
            raise FileNotFoundError(f"{listed.path} was removed")
        both_tell = listed.version is not None and now.version is not None
        return now.size != listed.size or (both_tell and now.version != listed.version)

    def open(self, path: str) -> Any:
        self._forget_listings(path)
        # s3fs reads 50 MB ahead, which is far more than a header, a footer or a split needs.
        return self._fs.open(path, "rb", **({} if self.has_folders else {"cache_type": "none"}))

    def read(self, path: str) -> bytes:
        self._forget_listings(path)
        return bytes(self._fs.cat_file(path))

    def make_folder(self, path: str) -> None:
        if self.has_folders:
            self._fs.makedirs(path, exist_ok=True)

    def upload(self, path: str, source: IO[bytes]) -> None:
        source.seek(0)
        with self._fs.open(path, "wb") as stream:
            shutil.copyfileobj(source, stream, UPLOAD_BYTES)

    def place(self, source: str, target: str) -> None:
        self._forget_listings(source)
        (self._fs.mv if self.has_folders else self._fs.cp_file)(source, target)

    def remove_file(self, path: str) -> None:
        self._fs.rm_file(path)

    def remove_folder(self, path: str) -> None:
        self._forget_listings(path)
        self._fs.rm(path, recursive=True)


class WebStore(FsspecStore):
    """A server need not tell a file's size, nor give parts of it. A folder is a page of links."""

    def _info(self, url: str) -> Mapping[str, Any]:
        try:
            info: Mapping[str, Any] = self._fs.info(url)
        except FileNotFoundError as error:  # which fsspec raises whatever went wrong
            cause = error.__cause__
            raise (error if cause is None or status_of(cause) in (404, 410) else cause) from None
        return info

    def _stream(self, url: str, **headers: str) -> Any:
        headers = {**self._fs.kwargs.get("headers", {}), "Accept-Encoding": "identity", **headers}
        # Given a size, `open` does not ask for it. With no blocks it is not used.
        return self._fs.open(url, "rb", block_size=0, size=1, headers=headers)

    def _download(self, url: str) -> IO[bytes]:
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with self._stream(url) as stream:
            shutil.copyfileobj(stream, copy, UPLOAD_BYTES)
        return copy

    def info(self, path: str) -> Entry:
        with contextlib.suppress(FileNotFoundError):
            info = self._info(path)
            if info.get("mimetype") == "text/html" and info.get("url", path).endswith("/"):
                return Entry(path, is_folder=True)
            if info["size"] is None:
                with self._download(path) as copy:
                    info = {**info, "size": copy.tell()}
            return _entry(path, info)
        return Entry(path)

    def entries(self, path: str, recursive: bool) -> list[Entry]:
        folder = path.rstrip("/") + "/"
        try:
            links = {link.rstrip("/") for link in self._fs.ls(folder, detail=False)}
        except FileNotFoundError:
            return []
        names = {link[len(folder) :] for link in links if link.startswith(folder)} - {"", ".", ".."}
        entries = [self.info(folder + name) for name in names if not set(name) & set("/?#")]
        folders = [entry for entry in entries if entry.is_folder and recursive]
        return entries + [entry for inner in folders for entry in self.entries(inner.path, True)]

    def has_changed(self, listed: Entry) -> bool:
        info = self._info(listed.path)
        now = _entry(listed.path, info)
        return now.version != listed.version or info["size"] not in (None, listed.size)

    def can_seek(self, path: str) -> bool:
        with self._stream(path, Range="bytes=0-0") as stream:
            stream.read(1)
            return bool(stream.r.status == 206)

    def open(self, path: str) -> Any:
        return _WebFile(self._fs, path) if self.can_seek(path) else self._download(path)


class _WebFile:
    def __init__(self, filesystem: Any, url: str) -> None:
        self._fs, self._url, self._position = filesystem, url, 0

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        headers = {**self._fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
        start = self._position
        return bytes(self._fs.cat_file(self._url, start, start + size, headers=headers))

    def close(self) -> None:
        pass


def store_over(filesystem: Any) -> Store:
    return (WebStore if _kind(filesystem.handler.fs) == "http" else FsspecStore)(filesystem)
