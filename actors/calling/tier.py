"""When a function runs as machine code: it starts in the interpreter, and may go back to it."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from raypipe.actors.calling import payoff
from raypipe.actors.compiled_rows import CompiledRows
from raypipe.compiler.wanted import Formula, Wanted
from raypipe.data.origins import Ints

if TYPE_CHECKING:
    from raypipe.compiler.captured import Constants
    from raypipe.compiler.flow import Reason
    from raypipe.compiler.function import CompiledFunction
    from raypipe.compiler.kernel import Run

_TIMED_ROWS, _TIMED_SECONDS = 500, 0.01  # a smaller batch shows mostly its fixed cost
_UNTIMED_SECONDS_A_ROW = 150e-9  # about the least that the interpreter takes
_TYPICAL_ROWS = 64  # fewer, as Python's objects, say little of a column's type
_TRIAL_ROWS = 4_000
_FIRST_CHECKS, _ROWS_BETWEEN_CHECKS = 8, 20_000


class Tier:
    """One function's state in one worker, for a whole run."""

    def __init__(
        self,
        functions: Mapping[str, Any],
        constants: Callable[[], "Constants"],
        obstacle: str | None,
    ) -> None:
        self._functions, self._constants = functions, constants
        self._compiled: CompiledFunction | None = None
        self.obstacle = obstacle  # why it is not compiled, once that is final
        self._declined: Counter[str] = Counter()
        self.is_on = False  # once it is, a source gives Arrow if it can
        self._seconds_a_row = [math.inf, math.inf]  # the least: interpreted, and compiled
        self._last_rows, self._last_was_compiled = 0, False
        self._rows = self._rows_compiled = self._rows_tried = self._unchecked_rows = 0

    def note_time(self, seconds: float) -> None:
        """What the step has spent since it was given the batch before."""
        if self._last_rows >= _TIMED_ROWS or (self._last_rows and seconds > _TIMED_SECONDS):
            least = self._seconds_a_row[self._last_was_compiled]
            self._seconds_a_row[self._last_was_compiled] = min(least, seconds / self._last_rows)

    def should_run(self, rows: int, is_arrow: Callable[[], bool], outlook: payoff.Outlook) -> bool:
        self._rows += rows
        self._last_rows, self._last_was_compiled = rows, False
        if self._compiled and self._rows_tried >= _TRIAL_ROWS and not payoff.is_forced():
            self._review(self._compiled)
        if self.obstacle or self.is_on:
            return self.is_on and (rows >= _TYPICAL_ROWS or payoff.is_forced() or is_arrow())
        ahead = outlook.rows_ahead * self._rows / max(outlook.rows_read, 1)
        each = self._seconds_a_row[0]
        each, was_prepared = (
            each if each < math.inf else _UNTIMED_SECONDS_A_ROW,
            payoff.is_prepared(outlook.kind),
        )
        self.is_on = payoff.pays(outlook.kind, each, ahead, rows, is_for_function=True)
        # The next block may come in another form, which would need a kernel of its own. That costs
        # less than compiling a reader for a function that turns out not to compile.
        is_tried_now = not was_prepared and rows >= _TYPICAL_ROWS
        return self.is_on and (is_tried_now or is_arrow() or payoff.is_forced())

    def _review(self, compiled: "CompiledFunction") -> None:
        interpreted, natively = self._seconds_a_row
        if 2 * self._rows_compiled < self._rows_tried:
            self._stop(self._declined.most_common(1)[0][0])
        elif compiled.converts and interpreted < natively < math.inf:
            self._stop("its rows are Python's objects, which take longer to convert than to run")

    def _told(self, reason: "Reason") -> str:
        is_ours = any(isinstance(fn, Formula) for fn in self._functions.values())
        return str(reason._replace(line=0) if is_ours else reason)

    def _stop(self, obstacle: str) -> None:
        self._compiled, self.obstacle, self.is_on = None, obstacle, False

    def runs(
        self, wanted: Wanted, columns: Mapping[str, Any], rows: int, skipped: Ints, is_first: bool
    ) -> "Iterator[Run] | None":
        """`is_first` is for a task's first batch, of which more rows are checked."""
        from raypipe.compiler.function import CompiledFunction
        from raypipe.compiler.kernel import NotCompiled

        is_new = self._compiled is None
        self._unchecked_rows += rows
        checks = _FIRST_CHECKS if is_first else int(self._unchecked_rows >= _ROWS_BETWEEN_CHECKS)
        self._unchecked_rows *= not checks
        try:
            self._compiled = self._compiled or CompiledFunction(
                wanted, self._functions, self._constants()
            )
            runs = self._compiled.runs(columns, rows, skipped, checks)
        except NotCompiled as refusal:
            self._stop(self._told(refusal.reason))
            return None
        except Exception as error:  # a fault of the compiler's must not cost the job
            if os.environ.get("RAYPIPE_CHECK_INVARIANTS"):
                raise
            self._stop(f"the compiler failed with {type(error).__name__}: {error!s:.200}")
            return None
        self._last_rows, self._last_was_compiled = 0 if is_new else rows, True
        return runs

    def count(self, tried: int, accepted: int) -> CompiledRows:
        """Gives these rows as the report has them."""
        self._rows_tried += tried
        self._rows_compiled += accepted
        declined: Counter[str] = Counter()
        while self._compiled and self._compiled.declined:
            reason, rows = self._compiled.declined.popitem()
            declined[self._told(reason)] += rows
        self._declined += declined
        return CompiledRows(tried, accepted, declined, self.obstacle)
