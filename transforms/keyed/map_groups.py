"""`map_groups`: a function over each whole group."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from types import GeneratorType
from typing import Any

import numpy as np

from raypipe.data import block as blocks
from raypipe.data import origins as orig
from raypipe.data.batch_call import BatchCall
from raypipe.data.block import Block, Chunk
from raypipe.data.origins import Hashes
from raypipe.functions.awaited import Awaited
from raypipe.operator.context import OperatorContext
from raypipe.transforms.keyed.base import Keyed


def _is_one_row(result: Any) -> bool:
    return isinstance(result, dict) and not any(
        isinstance(value, list | tuple) or getattr(value, "ndim", 0) or hasattr(value, "null_count")
        for value in result.values()
    )


def _as_batch(result: Any) -> Any:
    if hasattr(type(result), "iloc") and result.ndim == 1:  # a Series, such as one of the rows
        return [result.to_dict()]
    return [result] if _is_one_row(result) else result


@dataclass(frozen=True, eq=False, kw_only=True)
class MapGroups(Keyed):
    kind = "map_groups"

    needs_known_columns = True

    format: str = "pandas"

    def receive(
        self, sides: Sequence[Sequence[Block]], context: OperatorContext, detail: Any
    ) -> Chunk:
        whole = blocks.concat(sides[0])
        groups = self.group(whole)
        whole, counts = whole.take(groups.order()), groups.counts()
        starts = np.append(0, np.cumsum(counts))
        fn = context.function("fn")
        yields = isinstance(fn, Awaited) and inspect.isasyncgenfunction(fn.fn)

        def run(group: Block, salt: Hashes) -> Block:
            with BatchCall(group, self.format, context.known_columns) as call:
                result = fn(*call.arguments)
                is_many = isinstance(result, GeneratorType) or yields
                made = blocks.concat(
                    [call.rows(_as_batch(r))[0] for r in (result if is_many else [result])]
                )
            return made.with_origins(orig.of_group(group.origins, len(made), salt))

        def load(start: int, stop: int) -> Block:
            heads = self.heads(whole.select(self.keys).take(starts[start:stop]))
            salts = list(heads.origins[:, [orig.SALT]].view(np.uint64))
            members = [whole.slice(starts[i], starts[i + 1]) for i in range(start, stop)]
            results, errors = context.attempt(run, heads.origins, members, salts)
            context.reject(heads, errors, counts[start:stop])
            return blocks.concat(results)

        return Chunk(groups.total, load)
