"""`with_column`: add or replace a column with an expression's value."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from raypipe.compiler.wanted import Formula, Result, Wanted
from raypipe.data.block import Block
from raypipe.data.known import KnownColumns
from raypipe.operator import native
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

    @property
    def compiles(self) -> Sequence[Wanted]:
        return [Wanted("expression", Result.VALUES, self.value.columns, (self.column,))]

    @property
    def formulas(self) -> Mapping[str, Formula]:
        return {"expression": self.value._formula}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        if (values := self.value._by_arrow(block)) is not None:
            return [block.with_columns({self.column: values})]

        def interpret(rows: Block) -> Iterator[Block]:
            values, rows = self.value._in_python(rows, context)
            yield rows.with_columns({self.column: values})

        finish = functools.partial(native.with_values, interpret=interpret)
        return native.compiled_or_not(block, context, self.compiles[0], interpret, finish)
