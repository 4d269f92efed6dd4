"""`union`, `limit` and `repartition`: the scheduler carries these out, by how it routes blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from raypipe.core.known import (
    OTHERS,
    KnownColumns,
    united,
    untyped,
)
from raypipe.core.step import Operation


@dataclass(frozen=True, eq=False, kw_only=True)
class Routing(Operation):
    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str] | None:
        return wanted


@dataclass(frozen=True, eq=False, kw_only=True)
class Union(Routing):
    kind = "union"

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        columns = united(inputs)
        return untyped(columns) if OTHERS in columns else columns


@dataclass(frozen=True, eq=False, kw_only=True)
class Limit(Routing):
    kind = "limit"
    row_wise = False

    count: int

    def label(self) -> str:
        return str(self.count)


@dataclass(frozen=True, eq=False, kw_only=True)
class Repartition(Routing):
    kind = "repartition"

    count: int

    def label(self) -> str:
        return str(self.count)
