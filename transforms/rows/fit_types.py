"""Giving columns the types that `schema=` declares."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from raypipe.data.block import Block
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step
from raypipe.operator.rows import with_declared_types


@dataclass(frozen=True, eq=False, kw_only=True)
class FitTypes(Step):
    kind = "fit_types"

    types: Mapping[str, pa.DataType]

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        return inputs[0] | {name: KnownColumn(kind) for name, kind in self.types.items()}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        yield with_declared_types(block, self.types, context, as_columns=True)
