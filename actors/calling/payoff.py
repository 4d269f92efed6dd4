"""Whether compiling is worth its time, from how much work this worker has ahead."""

import os
from collections import defaultdict
from collections.abc import Callable

# Roughly: loading LLVM and the compiler, compiling a reader or writer with the parts of the
# runtime that it calls, and compiling a function. Only the last is paid in each run.
_LOADING_SECONDS, _FORMAT_SECONDS, _KERNEL_SECONDS = 0.3, 0.4, 0.12
_LEAST_ROWS = 5_000


def is_forced() -> bool:
    """For tests, which want small jobs compiled too."""
    return os.environ.get("RAYPIPE_COMPILE") == "always"


class Outlook:
    """One stage's input, as one worker sees it during a run."""

    def __init__(self, kind: str) -> None:
        self.kind = kind  # of its first step
        self.rows_read = 0
        self.expected_rows: Callable[[], float] = lambda: 0.0
        self.compiled_steps: set[int] = set()  # readers and writers

    @property
    def rows_ahead(self) -> float:
        """With no estimate, or one that was too low, as many are likely to come as have."""
        return max(self.expected_rows() - self.rows_read, self.rows_read / 2)


_prepared: set[str] = set()  # the kinds of step for which this process has compiled
_forgone: dict[str, float] = defaultdict(float)  # seconds, by not having done so


def is_prepared(kind: str) -> bool:
    return kind in _prepared


def pays(
    kind: str, seconds_a_row: float, rows_ahead: float, rows_now: int, is_for_function: bool
) -> bool:
    """`kind` is that of a reader or writer, or of the step that a function's rows come from."""
    once = _LOADING_SECONDS * (not _prepared) + _FORMAT_SECONDS * (kind not in _prepared)
    cost = max(once - _forgone[kind], 0.0) + _KERNEL_SECONDS * is_for_function
    if is_forced() or (rows_ahead >= _LEAST_ROWS and seconds_a_row * rows_ahead > cost):
        _prepared.add(kind)
        return True
    _forgone[kind] += seconds_a_row * rows_now
    return False
