"""`with_column`: add or replace a column with an expression's value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from raypipe.data.block import Block
from raypipe.data.known import KnownColumns
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step
from raypipe.transforms.rows.expressions import Expression


@dataclass(frozen=True, eq=False, kw_only=True)
class WithColumn(Step):
    kind = "with_column"

    column: str
    value: Expression

    def label(self) -> str:
        return self.column

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        return self.value.columns

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return None if wanted is None else (wanted - {self.column}).union(self.value.columns)

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        return inputs[0] | {self.column: self.value.result(inputs[0])}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        values, block = self.value.evaluate(block, context)
        yield block.with_columns({self.column: values})
