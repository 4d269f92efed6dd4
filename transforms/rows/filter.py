"""`filter`: keep the rows for which a function or an expression is true."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

import numpy as np
import pyarrow as pa

from raypipe.compiler.wanted import Formula, Result, Wanted
from raypipe.data.block import Block
from raypipe.data.columns import to_list
from raypipe.data.known import KnownColumns, maybe_without_nulls
from raypipe.errors import wrong_result
from raypipe.operator import native
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step
from raypipe.transforms.rows.expressions import Expression
from raypipe.transforms.rows.map import ColumnStep


def _truth(verdict: Any) -> bool:
    if isinstance(verdict, GeneratorType):
        raise wrong_result(verdict, "a truth value")
    return bool(verdict)


def _keep_true(block: Block, verdicts: list[Any], context: OperatorContext) -> Block:
    try:
        flags = bytes(verdicts)  # takes truth values and small integers, and nothing else
    except (TypeError, ValueError):
        verdicts, block = context.check(_truth, block, verdicts)
        flags = bytes(verdicts)
    return block.keep(np.frombuffer(flags, np.uint8) != 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Filter(ColumnStep):
    kind = "filter"

    @property
    def only_drops_rows(self) -> bool:
        return True

    @property
    def gives_rows(self) -> bool:
        return False

    @property
    def compiles(self) -> Sequence[Wanted]:
        return [Wanted("fn", Result.VERDICT, self.inputs)]

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        interpret = functools.partial(self._interpret, context=context)
        finish = functools.partial(native.kept, interpret=interpret)
        return native.compiled_or_not(block, context, self.compiles[0], interpret, finish)

    def _interpret(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        for verdicts, batch in self.calls(block, context, context.unpacked("fn", block), False):
            yield _keep_true(batch, verdicts, context)


@dataclass(frozen=True, eq=False, kw_only=True)
class Where(Step):
    kind = "filter"

    condition: Expression

    @property
    def only_drops_rows(self) -> bool:
        return True

    @property
    def predicate(self) -> Expression:
        return self.condition

    def label(self) -> str:
        return repr(self.condition)

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        return self.condition.columns

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return None if wanted is None else wanted.union(self.condition.columns)

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        return maybe_without_nulls(inputs[0], self.condition.columns)

    @property
    def compiles(self) -> Sequence[Wanted]:
        return [Wanted("expression", Result.VERDICT, self.condition.columns)]

    @property
    def formulas(self) -> Mapping[str, Formula]:
        return {"expression": self.condition._formula}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        verdicts = self.condition._by_arrow(block)
        if isinstance(verdicts, pa.BooleanArray):
            return [block.keep(np.asarray(verdicts.fill_null(False)))]
        if verdicts is not None:
            return [_keep_true(block, to_list(verdicts), context)]

        def interpret(rows: Block) -> Iterator[Block]:
            values, rows = self.condition._in_python(rows, context)
            yield _keep_true(rows, to_list(values), context)

        finish = functools.partial(native.kept, interpret=interpret)
        return native.compiled_or_not(block, context, self.compiles[0], interpret, finish)
