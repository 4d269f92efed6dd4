"""How a dataset displays in a notebook."""

from collections.abc import Callable

from raypipe.api import actions
from raypipe.data.block import Row
from raypipe.io.memory import MemorySource
from raypipe.monitor import display
from raypipe.monitor.markup import tag
from raypipe.operator.exchange import Exchange
from raypipe.plan.node import Node, in_order
from raypipe.transforms.routing.blocks import Repartition

PREVIEW_ROWS = 10
# Looking at a dataset is no action of the user's, and leaves the records of theirs alone.
_ASIDE = {"progress": False, "quiet": True, "run_dir": None, "checkpoint": None, "replay": None}


def _needs_all_rows(node: Node) -> bool:
    captures = any(
        not isinstance(side_input.op, MemorySource) for side_input in node.side_inputs.values()
    )
    return captures or isinstance(node.op, Exchange | Repartition)


def as_html(node: Node, take: Callable[..., list[Row]], explain: Callable[[], str]) -> str:
    """Its first rows, or its plan where even those would take a pass over a whole input."""
    if waiting := next(filter(_needs_all_rows, in_order([node])), None):
        name = tag("b", waiting.name or waiting.default_name)
        note = tag("p", "Not run, since ", name, " needs all its input. To see rows, call .show().")
        return str(tag("div", note, tag("pre", explain())))
    with actions.keeping_last_report():
        rows = take(PREVIEW_ROWS + 1, **_ASIDE)
    return display.rows_html(rows[:PREVIEW_ROWS], len(rows) > PREVIEW_ROWS)
