"""A file that is appended to while others read it."""

import contextlib
import os
import tempfile
from typing import IO, Any

from raypipe.io.storage.files import Location

_UPLOAD_BYTES = 1 << 20


class GrowingFile:
    """Object stores cannot append, so for them it grows here and is uploaded whole now and then.

    One thread may upload while another appends.
    """

    def __init__(self, target: Location, keeps_content: bool = False) -> None:
        self._target = target
        self._uploaded = -1
        self._file: IO[bytes]
        if target.is_local:
            self._file = open(target.path, "ab" if keeps_content else "wb")  # noqa: SIM115
        else:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            self.append(target.read() if keeps_content and target.exists() else b"")

    def append(self, data: Any) -> None:
        self._file.write(data)
        self._file.flush()

    def upload(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        if size > self._uploaded and not self._target.is_local:
            with self._target.create() as stream:
                for at in range(0, size, _UPLOAD_BYTES):
                    stream.write(os.pread(self._file.fileno(), min(_UPLOAD_BYTES, size - at), at))
            self._uploaded = size

    def close(self) -> None:
        with contextlib.suppress(OSError):  # what a full disk refused is tried once more
            self._file.close()
