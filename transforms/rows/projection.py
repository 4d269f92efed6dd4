"""`select`, `drop` and `rename`: steps that touch no value and fail no row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from raypipe.data.block import Block
from raypipe.data.known import UNTYPED, KnownColumns
from raypipe.errors import SchemaError, shortlist
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection(Step):
    keeps_every_row = True

    names: tuple[str, ...]

    def label(self) -> str:
        return shortlist(self.names, 3)

    def named_columns(self, input_index: int = 0) -> Sequence[str]:
        return self.names

    def lets_filter_pass(self, columns: Sequence[str]) -> bool:
        return all(map(self.leaves_alone, columns))

    def leaves_alone(self, column: str) -> bool:
        """Whether this column is the same after the step as before."""
        return column not in self.names


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Projection):
    kind = "select"

    def leaves_alone(self, column: str) -> bool:
        return column in self.names

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str]:
        return frozenset(self.names)

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        return {name: inputs[0].get(name, UNTYPED) for name in self.names}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        yield block.select(self.names)


@dataclass(frozen=True, eq=False, kw_only=True)
class Drop(Projection):
    kind = "drop"

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return wanted

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        return {name: column for name, column in inputs[0].items() if self.leaves_alone(name)}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        yield block.only(self.leaves_alone)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rename(Projection):
    kind = "rename"

    new_names: tuple[str, ...]

    def leaves_alone(self, column: str) -> bool:
        return column not in self.names + self.new_names

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return None if wanted is None else wanted.union(self.names, self.new_names)

    def gives(self, inputs: Sequence[KnownColumns]) -> KnownColumns:
        mapping = dict(zip(self.names, self.new_names))
        return {mapping.get(name, name): column for name, column in inputs[0].items()}

    def apply(self, block: Block, context: OperatorContext) -> Iterable[Block]:
        mapping = dict(zip(self.names, self.new_names))

        def renamed(values: Mapping[str, Any]) -> dict[str, Any]:
            result = {mapping.get(name, name): value for name, value in values.items()}
            if len(result) < len(values):
                taken = next(n for n in self.new_names if n in values and n not in mapping)
                raise SchemaError(f"rename would overwrite the column {taken!r}. Drop it first.")
            return result

        data = block.data
        yield Block(renamed(data) if block.is_columnar else list(map(renamed, data)), block.origins)  # type: ignore[arg-type]
