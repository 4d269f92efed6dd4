"""Memory for compiled code. With RAYPIPE_GUARD_PAGES set, a stray access ends the process."""

import ctypes
import functools
import itertools
import mmap
import os
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ARENA_BYTES = 256 << 20  # only the pages that a row touches are ever resident
_IS_GUARDED = bool(os.environ.get("RAYPIPE_GUARD_PAGES"))
_turns = itertools.count()


def allocate(length: int, dtype: Any = np.uint8) -> NDArray[Any]:
    """With any contents. Arrow's pool reuses its pages, where NumPy's would fault in new ones."""
    size = length * np.dtype(dtype).itemsize
    return np.frombuffer(_between_guards(size) if _IS_GUARDED else pa.allocate_buffer(size), dtype)


def zeros(length: int, dtype: Any = np.uint8) -> NDArray[Any]:
    array = allocate(length, dtype)
    array.fill(0)
    return array


def guarded(array: NDArray[Any]) -> NDArray[Any]:
    """The array, or under guard a copy of it."""
    if not _IS_GUARDED:
        return array
    copy = allocate(len(array), array.dtype)
    copy[:] = array
    return copy


def _between_guards(size: int) -> memoryview:
    """Buffers take turns to touch the guard after them and the one before."""
    page = mmap.PAGESIZE
    inner = -(-size // page) * page
    memory = mmap.mmap(-1, inner + 2 * page)
    base = np.frombuffer(memory, np.uint8).ctypes.data
    for guard in (base, base + page + inner):
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), ctypes.c_size_t(page), 0):
            raise OSError("a guard page could not be set")
    start = page + (inner - size) * (next(_turns) % 2)
    return memoryview(memory)[start : start + size]


@functools.cache
def arena() -> tuple[int, int, Any]:
    """Where it starts and ends. One serves the process, under the JIT's lock."""
    memory = _between_guards(ARENA_BYTES)
    start = np.frombuffer(memory, np.uint8).ctypes.data
    return start, start + ARENA_BYTES, memory
