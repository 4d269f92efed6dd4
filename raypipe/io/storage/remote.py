"""Remote files, read and written so that any one request can be tried again."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Self

import pyarrow as pa

from raypipe.errors import SourceError
from raypipe.io.storage.retries import Unavailable, retried
from raypipe.io.storage.stores import Entry, Store

_WORTH_A_REQUEST_BYTES = 256 << 10


def changed(shown: str) -> SourceError:
    return SourceError(
        f"{shown} changed during the run, so its rows would be a mixture of two versions. "
        "Run the job again."
    )


class RemoteFile:
    """The version of a file that was listed. A read that fails goes on from where it stood.

    An outage or a new version is a SourceError, which no budget for bad files covers.
    """

    def __init__(self, store: Store, listed: Entry, shown: str) -> None:
        self._store, self._listed, self._shown = store, listed, shown
        self._opened: Any = None
        self._position = 0
        self._held: list[tuple[int, bytes]] = []
        self.closed = False

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._listed.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._listed.size - self._position
        size = left if size < 0 else min(size, left)
        if size <= 0:
            return b""
        for start, held in self._held:
            if 0 <= (offset := self._position - start) <= len(held) - size:
                self._position += size
                return held[offset : offset + size]
        try:
            data = retried(self._fetch, size)
        except Unavailable as error:
            raise SourceError(f"{self._shown} cannot be reached: {error}") from None
        if data is None:
            raise changed(self._shown)
        self._position += size
        return data

    def hold(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch the ranges that are about to be read in small bites, in place of the last ones."""
        joined: list[list[int]] = []
        for start, stop in sorted(ranges):
            if joined and start - joined[-1][1] < _WORTH_A_REQUEST_BYTES:
                joined[-1][1] = max(joined[-1][1], stop)
            else:
                joined.append([start, stop])

        def fetch(span: list[int]) -> tuple[int, bytes]:
            with contextlib.closing(RemoteFile(self._store, self._listed, self._shown)) as file:
                return file.seek(span[0]), file.read(span[1] - span[0])

        self._held = []
        with ThreadPoolExecutor(8) as pool:
            self._held = list(pool.map(fetch, joined))

    def _fetch(self, size: int) -> bytes | None:
        """None if the file has changed, which is asked last so that it covers these bytes."""
        try:
            self._opened = self._opened or self._store.open(self._listed.path)
            self._opened.seek(self._position)
            data: bytes = self._opened.read(size)
            if len(data) != size:
                raise ConnectionError(f"{len(data):,} bytes came where {size:,} were asked for")
        except Exception:
            self._let_go()
            if self._store.has_changed(self._listed):
                return None
            raise
        return None if self._store.has_changed(self._listed) else data

    def _let_go(self) -> None:
        opened, self._opened = self._opened, None
        if opened is not None:
            with contextlib.suppress(Exception):  # it has failed already
                opened.close()

    def close(self) -> None:
        self.closed, self._held = True, []
        self._let_go()

    def for_arrow(self) -> Any:
        stream = _ArrowStream(self, "r")
        stream.hold = self.hold
        return stream


class _ArrowStream(pa.PythonFile):  # type: ignore[misc]
    hold: Callable[[Iterable[tuple[int, int]]], None]


class Upload:
    """A file that is written to this machine's disk, and sent when it is closed.

    A store's own stream cannot take up again after an error, and what it was given is gone.
    """

    def __init__(self, send: Callable[[IO[bytes]], None]) -> None:
        self._send = send
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115
        self.size = 0  # once it is sent
        self.write, self.tell, self.flush = self._copy.write, self._copy.tell, self._copy.flush

    @property
    def closed(self) -> bool:
        return self._copy.closed

    def close(self) -> None:
        if not self.closed:
            with self._copy:
                self.size = self._copy.tell()
                self._send(self._copy)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._copy.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self.discard() if kind else self.close()
