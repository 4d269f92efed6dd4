"""Values held on the worker's disk, because together they would not fit in its memory."""

import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from raypipe.support import pickling


class Spill:
    """It can be read any number of times, also by several readers at once."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when it is dropped
        self._offsets: list[int] = []

    def add(self, value: Any) -> None:
        self._offsets.append(self._file.seek(0, 2))
        self._file.write(pickling.dumps(value))

    def __iter__(self) -> Iterator[Any]:
        for offset in self._offsets:
            self._file.seek(offset)
            yield pickle.load(self._file)

    def __del__(self) -> None:
        self._file.close()


class Reread:
    """An iterable that starts again each time."""

    def __init__(self, start: Callable[[], Iterator[Any]]) -> None:
        self._start = start

    def __iter__(self) -> Iterator[Any]:
        return self._start()
