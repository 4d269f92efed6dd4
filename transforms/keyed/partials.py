"""A reducer's partial results: blocks with the key columns, STATE, and the ROWS behind each."""

from typing import Any

import numpy as np

from raypipe.data import block as blocks
from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.data.buffers import from_indexes
from raypipe.data.columns import Column
from raypipe.data.origins import Ints

# Columns of ours, with names that no user's column has.
KEY, STATE, ROWS = "\0key", "\0state", "\0rows"


def is_partial(block: Block) -> bool:
    return block.is_columnar and block.has(STATE)


def continued(so_far: Block, states: Column, rows: int, latest: Block) -> Block:
    """One group's partial result after more rows. It keeps the origin of its first good row."""
    before = so_far.column(ROWS)[0].as_py() if len(so_far) else 0
    totals = {STATE: states, ROWS: from_indexes(np.array([before + rows]))}
    return (so_far if before else latest).with_columns(totals)


def with_unmerged_together(
    runs: list[tuple[bool, Block]], codes: list[Ints], total: int
) -> tuple[list[tuple[bool, Block]], list[Ints]]:
    """Move the rows of keys that have no partial result to one last run, to be folded at once."""
    has_partial = np.zeros(total, bool)
    has_partial[np.concatenate([own for (partial, _), own in zip(runs, codes) if partial])] = True
    stays = [has_partial[own] for own in codes]
    moved = blocks.concat([run.keep(~mask) for (_, run), mask in zip(runs, stays)])
    return (
        [*((partial, run.keep(mask)) for (partial, run), mask in zip(runs, stays)), (False, moved)],
        [
            *(c[mask] for c, mask in zip(codes, stays)),
            np.concatenate([c[~m] for c, m in zip(codes, stays)]),
        ],
    )


def with_results(heads: Block, results: list[Any]) -> Block:
    kinds = cols.types_in(results)
    if not any(issubclass(kind, dict) for kind in kinds):
        return heads.with_columns({"value": results})
    if kinds == {dict} and (columns := blocks.even_columns(results)):
        return heads.with_columns(columns)
    rows = heads.rows()
    for row, result in zip(rows, results):
        row.update(result if isinstance(result, dict) else {"value": result})
    return Block(rows, heads.origins)
