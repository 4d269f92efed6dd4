"""Values held on this machine's disk, because together they would not fit in its memory."""

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from typing import Any

from raypipe.support import pickling


class Spill:
    """It can be read any number of times, also by several readers at once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when it is dropped
        self._offsets: list[int] = []
        self._lock = threading.Lock()

    def add(self, value: Any) -> int:
        """Gives the value's index."""
        with self._lock:
            self._offsets.append(self._file.seek(0, 2))
            self._file.write(pickling.dumps(value))
            return len(self._offsets) - 1

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self._offsets)))

    def __del__(self) -> None:
        self._file.close()


class Reread:
    """An iterable that starts again each time."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Any]:
        return self._start()
