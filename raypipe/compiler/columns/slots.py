"""The table of addresses and sizes that a kernel is given for each batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.compiler import buffers
from raypipe.compiler.ir import Function


class Slots:
    def __init__(self) -> None:
        self.count = 0

    def new(self) -> int:
        self.count += 1
        return self.count - 1


def read(cx: Function, slot: int, part: str = "i64") -> str:
    """Where it is used. Loaded once before the loop, most would only be spilled to the stack."""
    return cx.load(part, "%slots", slot)


class Table:
    """The slots' values for one batch, and the memory that they point to."""

    def __init__(self, slots: Slots) -> None:
        self.words = np.zeros(slots.count, np.int64)
        self.objects: dict[int, dict[int, Any]] = {}
        self.arrays: dict[int, NDArray[Any]] = {}

    def point(self, slot: int, array: NDArray[Any]) -> None:
        self.arrays[slot] = array
        self.words[slot] = array.__array_interface__["data"][0]

    def lend(self, slot: int, array: NDArray[Any]) -> None:
        """For memory that the kernel only reads."""
        self.point(slot, buffers.guarded(array))
