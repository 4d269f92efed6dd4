"""Finding and opening files, on a local disk or any file system that Arrow or fsspec knows."""

import contextlib
import fnmatch
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
from pyarrow import fs as pafs

from raypipe.core.errors import GraphError, SourceError
from raypipe.core.failures import redact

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
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(slots=True)  # never changed, but a frozen one is slower to make
class Location:
    """A path on a file system, and how it is shown: as the user wrote it, less any credentials."""

    filesystem: Any
    path: str
    shown: str

    def __truediv__(self, name: str) -> "Location":
        shown = f"{self.shown.rstrip('/')}/{name}" if self.shown else name
        return Location(self.filesystem, f"{self.path.rstrip('/')}/{name}", shown)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, pafs.LocalFileSystem)

    @property
    def identity(self) -> str:
        """The same for every way of writing this location, and from any working folder."""
        return os.path.realpath(self.path) if self.is_local else self.path.rstrip("/")

    def info(self) -> Any:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != pafs.FileType.NotFound)

    def entries(self, recursive: bool = False) -> list[Any]:
        selector = pafs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        return list(self.filesystem.get_file_info(selector))

    def relative(self, path: str) -> str:
        return path.lstrip("/")[len(self.path.strip("/")) :].lstrip("/")

    def files(self) -> dict[str, Any]:
        """Every file below this folder, by its path from here."""
        return {self.relative(entry.path): entry for entry in self.entries(True) if entry.is_file}

    def read(self) -> bytes:
        with self.filesystem.open_input_stream(self.path, compression=None) as stream:
            return bytes(stream.read())

    def make_parent(self) -> None:
        if self.filesystem.type_name not in ("s3", "gcs"):  # which have no folders
            self.filesystem.create_dir(self.path.rpartition("/")[0])

    def create(self, compression: str | None = None) -> Any:
        """A stream that writes this file."""
        self.make_parent()
        return self.filesystem.open_output_stream(self.path, compression=compression)

    def write(self, data: bytes) -> None:
        """Write a whole file, so that no reader sees a part of it."""
        target = self
        if self.is_local:
            folder, _, name = self.path.rpartition("/")
            target = Location(self.filesystem, f"{folder}/.{name}.tmp", self.shown)
        with target.create() as stream:
            stream.write(data)
        if self.is_local:
            os.replace(target.path, self.path)

    def remove(self) -> None:
        """Remove this file or folder, if it is there."""
        kind = self.info().type
        with contextlib.suppress(FileNotFoundError):
            if kind == pafs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            elif kind != pafs.FileType.NotFound:
                self.filesystem.delete_file(self.path)


def locate(path: str | os.PathLike[str], filesystem: Any = None) -> Location:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise GraphError(f"A path or URI is needed here, not {path!r:.80}.")
    text = os.fspath(path)
    scheme, is_uri, rest = text.partition("://")
    if filesystem is not None:
        if not isinstance(filesystem, pafs.FileSystem):
            inner = filesystem._strip_protocol(text)
            return Location(pafs.PyFileSystem(pafs.FSSpecHandler(filesystem)), inner, redact(text))
        if not isinstance(filesystem, pafs.LocalFileSystem):
            return Location(filesystem, (rest if is_uri else text).rstrip("/"), redact(text))
    if not is_uri or scheme == "file":
        absolute = os.path.abspath(os.path.expanduser(rest if is_uri else text))
        return Location(pafs.LocalFileSystem(), absolute, text)
    shown = redact(re.sub(r"\?\w+=.*", "", text))
    try:
        escaped = re.sub(r"[ \[\]]|\?(?!\w+=)", lambda match: f"%{ord(match[0]):X}", text)
        filesystem, inner = pafs.FileSystem.from_uri(escaped)
    except (ValueError, OSError, ImportError) as error:
        reason = str(error).replace(escaped, shown)
        raise SourceError(f"{shown} cannot be opened: {redact(reason)}") from None
    return Location(filesystem, inner, shown)


@dataclass(slots=True)
class File:
    location: Location
    size: int
    modified: int | None
    # Its path from the folder or glob that found it, or "" when it was named outright.
    below: str = ""

    @property
    def compression(self) -> str | None:
        return COMPRESSIONS.get("." + self.location.path.rpartition(".")[2].lower())

    @property
    def extension(self) -> str:
        """The extension that says what the file holds, whether or not it is compressed."""
        stem, extension = os.path.splitext(self.location.path.lower())
        if extension == ".tgz":
            return ".tar"
        return os.path.splitext(stem)[1] if extension in COMPRESSIONS else extension

    def open_raw(self) -> Any:
        """The stored bytes, seekable."""
        return self.location.filesystem.open_input_file(self.location.path)

    @contextlib.contextmanager
    def open(self) -> Iterator[tuple[IO[bytes], Any]]:
        """The content, decompressed, and the stored file under it, which tells how far it is."""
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
            else:
                yield io.BufferedReader(pa.CompressedInputStream(stored, self.compression)), raw


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _matches(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a path, or a folder that holds it, matches a glob."""
    if not patterns:
        return not any(map(_is_hidden, parts))
    if not parts:
        return False
    if _is_hidden(parts[0]) and not _is_hidden(patterns[0]):
        return False
    if patterns[0] == "**":
        return _matches(parts, patterns[1:]) or _matches(parts[1:], patterns)
    return fnmatch.fnmatchcase(parts[0], patterns[0]) and _matches(parts[1:], patterns[1:])


def _walk(folder: Location, patterns: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """The files that a glob may match, without listing folders that it cannot."""
    if not patterns or patterns[0] == "**" or not folder.is_local:
        yield from folder.files().items()
        return
    for entry in folder.entries():
        name = entry.base_name
        if entry.is_file:
            yield name, entry
        elif entry.type == pafs.FileType.Directory and _matches([name], patterns[:1]):
            yield from ((f"{name}/{r}", e) for r, e in _walk(folder / name, patterns[1:]))


def expand(location: Location) -> tuple[list[File], list[File]]:
    """The files that a path names or matches, and those that it gives by naming their folder."""
    info = location.info()
    if info.is_file:
        return [File(location, info.size, info.mtime_ns)], []
    patterns: list[str] = []
    if info.type == pafs.FileType.NotFound:
        parts, shown = location.path.split("/"), location.shown.rstrip("/").split("/")
        wild = [i for i in range(-min(len(parts), len(shown)), 0) if _WILDCARD.search(parts[i])]
        if not wild:
            return [], []
        patterns = parts[wild[0] :]
        path = "/".join(parts[: wild[0]]) or "/"
        location = Location(location.filesystem, path, "/".join(shown[: wild[0]]))
    matched: list[File] = []
    inside: list[File] = []
    for below, entry in _walk(location, patterns):
        parts = below.split("/")
        if _matches(parts, patterns):
            by_name = patterns and patterns[-1] != "**" and not _matches(parts[:-1], patterns)
            file = File(location / below, entry.size, entry.mtime_ns, below)
            (matched if by_name else inside).append(file)
    return matched, inside
