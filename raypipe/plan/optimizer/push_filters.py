from dataclasses import replace

from raypipe.operator.exchange import Exchange
from raypipe.plan.node import Dag, Node


def move_before(node: Node, parent: Node) -> Node:
    """`parent` on a copy of `node` for each of its inputs, in place of `node` on `parent`."""
    # The columns that `parent` names are still looked for in all the rows that it was given.
    expected = node.expected | parent.expected
    moved = tuple(replace(node, inputs=(source,), expected=expected) for source in parent.inputs)
    return replace(parent, inputs=moved, expected=frozenset())


def push_filters(dag: Dag) -> Dag | None:
    """Move expression filters before steps that run no function and fail no row."""
    # Before a shuffle, a filter would see, and might fail, rows that a limit does not need.
    limited = dag.leading_to(lambda node: node.op.row_limit is not None)

    def push(old: Node, node: Node) -> Node:
        if node.op.predicate is None or len(dag.uses[old.inputs[0]]) > 1:
            return node
        parent = node.inputs[0]
        movable = parent.op.lets_filter_pass(node.op.predicate.columns)
        movable &= not (old in limited and isinstance(parent.op, Exchange))
        return move_before(node, parent) if movable else node

    return dag.rebuilt(push)
