"""A read whose rows come from an equal one."""

from collections.abc import Iterable
from dataclasses import dataclass

from raypipe.data.block import Block
from raypipe.operator.context import OperatorContext
from raypipe.operator.operation import Step


@dataclass(frozen=True, eq=False, kw_only=True)
class SharedRead(Step):
    """The driver counts the other read's rows and failures for it too, as if it had run."""

    kind = "shared_read"

    def needs(self, wanted: frozenset[str] | None, input_index: int = 0) -> frozenset[str] | None:
        return wanted

    def apply(self, block: Block, loop: OperatorContext) -> Iterable[Block]:
        yield block
