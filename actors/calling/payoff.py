"""Whether compiling is worth its time, from how much work this worker has ahead."""

import os
from collections.abc import Callable

# A process's first kernel also loads LLVM, and compiles the parts of the runtime that it calls.
_FIRST_SECONDS, _LATER_SECONDS = 0.4, 0.06
_LEAST_ROWS = 5_000


def is_forced() -> bool:
    """For tests, which want small jobs compiled too."""
    return os.environ.get("RAYPIPE_COMPILE") == "always"


class Outlook:
    """One stage's input, as one worker sees it during a run."""

    def __init__(self) -> None:
        self.rows_read = 0
        self.expected_rows: Callable[[], float] = lambda: 0.0
        self.compiled_steps: set[int] = set()  # readers and writers

    @property
    def rows_ahead(self) -> float:
        """With no estimate, or one that was too low, as many are likely to come as have."""
        return max(self.expected_rows() - self.rows_read, self.rows_read / 2)


class _Process:
    def __init__(self) -> None:
        self._has_compiled = False
        self._forgone = 0.0  # seconds, in this process, by not having compiled

    def pays(
        self, seconds_a_row: float, rows_ahead: float, rows_now: int, is_for_one_run: bool = True
    ) -> bool:
        """A function's kernel is for one run, while a reader's lasts as long as the process."""
        if is_forced():
            return True
        first = 0.0 if self._has_compiled else max(_FIRST_SECONDS - self._forgone, 0.0)
        if (
            rows_ahead >= _LEAST_ROWS
            and seconds_a_row * rows_ahead > first + _LATER_SECONDS * is_for_one_run
        ):
            self._has_compiled = True
            return True
        self._forgone += seconds_a_row * rows_now
        return False


pays = _Process().pays
