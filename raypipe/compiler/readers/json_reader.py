"""Reading JSON lines by a plan that follows the input as it changes."""

import contextlib
import json
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.compiler.readers.json_columns import Plan
from raypipe.compiler.readers.json_shape import shape_of
from raypipe.compiler.runtime.primitives import Ints

_SAMPLE_LINES = 256
_MOST_KEPT_BYTES = 2 << 20
# One odd line in so many widens the plan, or shows that it is useless.
_WIDENS_AT, _USELESS_AT = 50, 3


def _sample(data: bytes, ends: Ints, among: Ints, most: int) -> list[bytes]:
    some = among[np.random.default_rng(0).permutation(len(among))[:most]]
    return [data[ends[line - 1] if line else 0 : ends[line]] for line in np.sort(some).tolist()]


class JsonReader:
    """One source's. It learns from its first lines, and again when many lines are odd."""

    def __init__(self, wanted: frozenset[str] | None) -> None:
        self._wanted = wanted
        self.plan: Plan | None = None
        self._lines: list[bytes] = []
        self._misses = self._rests = 0

    def _learn(self, lines: list[bytes]) -> Plan | None:
        values: list[Any] = []
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):
                values.append(json.loads(line))
        rows, text = [value for value in values if type(value) is dict], b"".join(lines)
        self._lines = lines if len(text) <= _MOST_KEPT_BYTES else []
        self.plan = Plan(shape_of(rows, self._wanted), text) if rows else None
        return self.plan

    def read(
        self, data: bytes, ends: Ints, keeps_order: bool
    ) -> tuple[dict[str, pa.Array], Ints] | None:
        """Loose columns, and the odd lines, for which they hold nothing. None if most are odd.

        Without `keeps_order`, a line's own keys may be given in the order of the other lines'.
        """
        if self._rests > 0:
            self._rests -= 1
            return None
        plan = self.plan or self._learn(_sample(data, ends, np.arange(len(ends)), _SAMPLE_LINES))
        found = plan and plan.read(data, ends, keeps_order)
        if found and len(found[1]) * _WIDENS_AT <= len(ends):
            return found
        # Learning takes as long as reading many lines, so it is done ever more rarely.
        self._misses += 1
        if not found or len(found[1]) * _USELESS_AT > len(ends):
            self.plan, self._rests = None, self._misses - 1
            return None
        if self._misses.bit_count() == 1:
            self._learn(self._lines + _sample(data, ends, found[1], _SAMPLE_LINES // 4))
        return found
