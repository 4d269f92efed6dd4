"""Files and folders, on a local disk or any file system that Arrow or fsspec knows."""

import contextlib
import errno
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any, TypeVar

import pyarrow as pa
from pyarrow import fs as pafs

from raypipe.errors import GraphError, OutputError, SourceError
from raypipe.failures.records import redact
from raypipe.io.storage import uris
from raypipe.io.storage.remote import RemoteFile, Upload, changed
from raypipe.io.storage.retries import retried
from raypipe.io.storage.stores import Entry, Store, local_file_differs, store_of

T = TypeVar("T")

COMPRESSIONS = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".tgz": "gzip",
    ".zst": "zstd",
    ".zstd": "zstd",
    ".bz2": "bz2",
    ".xz": "xz",
}
REMOTE_READ_BYTES = 4 << 20
_SMALL_BYTES = 64 << 10  # a local file of this size is read with one call
_REQUESTS_AT_ONCE = 16
# What a network mount says once its own retries are over. The file is not to blame.
_MOUNT_ERRORS = (errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN)


@dataclass(slots=True)  # never changed, but a frozen one is slower to make
class Location:
    """A path on a file system, and how it is shown: as the user wrote it, less any credentials.

    Requests to a remote store are tried again while their errors may pass.
    """

    filesystem: Any
    path: str
    shown: str

    def __truediv__(self, name: str) -> "Location":
        shown = f"{self.shown.rstrip('/')}/{name}" if self.shown else name
        return Location(self.filesystem, f"{self.path.rstrip('/')}/{name}", shown)

    @property
    def parent(self) -> "Location":
        path = self.path.rstrip("/").rpartition("/")[0] or "/" * self.is_local
        shown, _, name = self.shown.rstrip("/").rpartition("/")
        is_below = shown and name not in (".", "..")
        return Location(self.filesystem, path, shown if is_below else path)

    @property
    def name(self) -> str:
        return self.path.rstrip("/").rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    @property
    def store(self) -> Store:
        return store_of(self.filesystem)

    @property
    def identity(self) -> str:
        """The same for every way of writing this location, and from any working folder."""
        return os.path.realpath(self.path) if self.is_local else redact(self.path).rstrip("/")

    def is_within(self, folder: "Location") -> bool:
        """Whether it is that folder, or somewhere in it."""
        is_below = f"{self.identity}/".startswith(f"{folder.identity.rstrip('/')}/")
        return is_below and self.store.kind == folder.store.kind

    def ask(self, request: Callable[..., T], *more: Any) -> T:
        """Call a method of its store, with its path."""
        return request(self.path, *more) if self.is_local else retried(request, self.path, *more)

    def each(self, fn: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
        """Call a function that makes requests to this store, several at once if it is remote."""
        items = list(items)
        if self.is_local or len(items) < 2:
            return list(map(fn, items))
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            return list(pool.map(fn, items))

    def info(self) -> Entry:
        return self.ask(self.store.info)

    def exists(self) -> bool:
        info = self.info()
        return info.is_file or info.is_folder

    def entries(self, recursive: bool = False) -> list[Entry]:
        return self.ask(self.store.entries, recursive)

    def names(self) -> list[str]:
        """Of what is directly in this folder."""
        if self.is_local:
            with contextlib.suppress(FileNotFoundError):
                return os.listdir(self.path)
        return [entry.base_name for entry in self.entries()]

    def relative(self, path: str) -> str:
        return path.lstrip("/")[len(self.path.strip("/")) :].lstrip("/")

    def files(self) -> dict[str, Entry]:
        """Every file below this folder, by its path from here."""
        return {self.relative(entry.path): entry for entry in self.entries(True) if entry.is_file}

    def read(self) -> bytes:
        return self.ask(self.store.read)

    def make_parent(self) -> None:
        self.parent.ask(self.store.make_folder)

    def create(self) -> Any:
        """A stream that writes this file. A remote one is sent when the stream is closed."""
        if not self.is_local:
            return Upload(self._upload)
        self.make_parent()
        return self.filesystem.open_output_stream(self.path, compression=None)

    def _upload(self, content: IO[bytes]) -> None:
        self.make_parent()
        self.ask(self.store.upload, content)

    def write(self, data: bytes) -> None:
        """Write a whole file, so that no reader sees a part of it."""
        if not self.is_local:
            return self._upload(io.BytesIO(data))
        draft = self.parent / f".{self.name}.tmp"
        with draft.create() as stream:
            stream.write(data)
        os.replace(draft.path, self.path)

    def place_at(self, target: "Location") -> None:
        """Make this file appear there too. It may or may not remain here."""
        target.make_parent()
        self.ask(self.store.place, target.path)

    def remove(self) -> None:
        """Remove this file or folder, if it is there."""
        info, store = self.info(), self.store
        if info.is_file or info.is_folder:
            with contextlib.suppress(FileNotFoundError):
                self.ask(store.remove_file if info.is_file else store.remove_folder)


def locate(path: str | os.PathLike[str], filesystem: Any = None) -> Location:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise GraphError(f"A path or URI is needed here, not {path!r:.80}.")
    return Location(*uris.resolve(os.fspath(path), filesystem))


@contextlib.contextmanager
def writing(folder: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"{folder.shown} cannot be written: {redact(str(error))}") from None


@dataclass(slots=True)
class File:
    """A file as it was listed. Opening another version of it is an error."""

    location: Location
    size: int
    modified: int | None
    # Its path from the folder or glob that found it, or "" when it was named outright.
    below: str = ""
    version: Any = None
    # The columns that its `key=value` folders give: each one's name, text and type.
    keys: tuple[tuple[str, str | None, pa.DataType], ...] = ()

    def pin(self) -> None:
        """Ask the store for the version, if the listing does not tell it."""
        store = self.location.store
        if store.needs_pinning(self.modified):
            self.version = self.location.ask(store.pin)

    def can_seek(self) -> bool:
        try:
            return self.location.ask(self.location.store.can_seek)
        except OSError:  # reading it will say why
            return False

    @property
    def _name(self) -> str:
        path = self.location.path.lower()
        return path.partition("?")[0] if path.startswith(("http://", "https://")) else path

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get("." + self._name.rpartition(".")[2])

    @property
    def extension(self) -> str:
        """The extension that says what the file holds, whether or not it is compressed."""
        stem, dot, last = self._name.rpartition("/")[2].lstrip(".").rpartition(".")
        extension = dot and dot + last
        if extension == ".tgz":
            return ".tar"
        return os.path.splitext(stem)[1] if extension in COMPRESSIONS else extension

    @contextlib.contextmanager
    def open_raw(self) -> Iterator[Any]:
        """The stored bytes, seekable."""
        place = self.location
        listed = Entry(place.path, True, False, self.size, self.modified, self.version)
        if not place.is_local:
            with RemoteFile(place.store, listed, place.shown).for_arrow() as raw:
                yield raw
            return
        # Arrow closes its own descriptor, as may a decompressor, before the last check is made.
        descriptor = os.open(place.path, os.O_RDONLY)

        def check() -> None:
            facts = place.path, self.size, self.modified, self.version
            if self.version and local_file_differs(*facts, os.fstat(descriptor)):
                raise changed(place.shown) from None

        try:
            check()
            with pa.OSFile(os.dup(descriptor)) as raw:
                yield raw
            check()
        except Exception as error:
            if getattr(error, "errno", None) in _MOUNT_ERRORS:
                raise SourceError(f"{place.shown} cannot be reached: {error}") from None
            check()
            raise
        finally:
            os.close(descriptor)

    def _read_small(self) -> bytes | None:
        """A small local file's bytes. None if anything is amiss, which `open_raw` will explain."""
        path = self.location.path
        try:
            descriptor = os.open(path, os.O_RDONLY)
            try:
                data, status = os.read(descriptor, self.size), os.fstat(descriptor)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        differs = local_file_differs(path, self.size, self.modified, self.version, status)
        return None if differs or len(data) != self.size else data

    def open(self, gunzip: Any = None) -> contextlib.AbstractContextManager[tuple[IO[bytes], Any]]:
        """The content, decompressed, and the stored file under it, which tells how far it is.

        `gunzip` is a function like `gzip.open`, to use in place of Arrow's.
        """
        is_small = self.size <= _SMALL_BYTES and self.version and self.location.is_local
        if is_small and not self.compression and (data := self._read_small()) is not None:
            raw = pa.BufferReader(data)
            return contextlib.nullcontext((raw, raw))
        return self._open_stream(gunzip)

    @contextlib.contextmanager
    def _open_stream(self, gunzip: Any) -> Iterator[tuple[IO[bytes], Any]]:
        with self.open_raw() as raw:
            if self.compression is None or not self.size:
                yield raw, raw
                return
            # Decompressors take small bites, and each would be a request to a remote store.
            stored = (
                raw if self.location.is_local else pa.BufferedInputStream(raw, REMOTE_READ_BYTES)
            )
            if self.compression == "xz":
                import lzma

                with lzma.open(stored) as stream:
                    yield stream, raw
            elif self.compression == "gzip" and gunzip:
                with gunzip(stored) as stream:
                    yield stream, raw
            else:
                yield io.BufferedReader(pa.CompressedInputStream(stored, self.compression)), raw
