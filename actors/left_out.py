"""Counting the rows that a step gave nothing for, where its rows in and out do not tell."""

from collections.abc import Collection
from typing import Any

import numpy as np

from raypipe.data import origins as orig
from raypipe.data.origins import Origins

# By step and None: a count. By step and a mark for some left rows of a join: a bit for each that
# matched nothing. Several tasks may have been given the same rows, and a match in any one counts.
LeftOut = dict[tuple[int, int | None], int]


def rows(step: int, count: int) -> LeftOut:
    return {(step, None): count} if count else {}


def unmatched(step: int, first: Origins, mask: Any) -> LeftOut:
    return {(step, int(orig.marks(first)[0])): int.from_bytes(np.packbits(mask).tobytes())}


def merge(total: LeftOut, more: LeftOut) -> None:
    for key, value in more.items():
        total[key] = total.get(key, 0) + value if key[1] is None else total.get(key, value) & value


def count(total: LeftOut, steps: Collection[int]) -> int:
    return sum(
        value if mark is None else value.bit_count()
        for (step, mark), value in total.items()
        if step in steps
    )
