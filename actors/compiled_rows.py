"""How many of a function's rows ran as machine code, and why the others did not."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

_SIZEABLE_SHARE = 0.02  # a declined row costs as much as several that are not


@dataclass(frozen=True)
class CompiledRows:
    tried: int = 0
    accepted: int = 0
    declined: Counter[str] = field(default_factory=Counter)  # by the line, and what on it
    obstacle: str | None = None  # why it is not compiled, or no longer

    def __add__(self, other: "CompiledRows") -> "CompiledRows":
        return CompiledRows(
            self.tried + other.tried,
            self.accepted + other.accepted,
            self.declined + other.declined,
            self.obstacle or other.obstacle,
        )

    def why_not(self, rows: int) -> str | None:
        """What kept a sizeable share of these rows from machine code, other than their number."""
        least = _SIZEABLE_SHARE * rows
        if rows - self.accepted < least:
            return None
        worst = self.declined.most_common(1) if self.tried - self.accepted >= least else []
        return self.obstacle or next((reason for reason, _ in worst), None)


ByFunction = dict[tuple[int, str], CompiledRows]  # by step and role


def merge(total: ByFunction, more: ByFunction) -> None:
    for key, rows in more.items():
        total[key] = total[key] + rows if key in total else rows


def of(counts: ByFunction, steps: Iterable[int], role: str) -> CompiledRows:
    found = (counts[step, role] for step in steps if (step, role) in counts)
    return sum(found, CompiledRows())
