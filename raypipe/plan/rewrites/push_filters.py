from dataclasses import replace

from raypipe.plan.node import Dag, Node
from raypipe.transforms.filter import Where
from raypipe.transforms.projection import Projection
from raypipe.transforms.routing import Limit, Union
from raypipe.transforms.sampling import Shuffle


def move_before(node: Node, parent: Node) -> Node:
    """`parent` on a copy of `node` for each of its inputs, in place of `node` on `parent`."""
    # The columns that `parent` names are still looked for in all the rows that it was given.
    expected = node.expected | parent.expected
    moved = tuple(replace(node, inputs=(source,), expected=expected) for source in parent.inputs)
    return replace(parent, inputs=moved, expected=frozenset())


def push_filters(dag: Dag) -> Dag | None:
    """Move expression filters before steps that run no function and fail no row."""
    # Before a shuffle, a filter would see, and might fail, rows that a limit does not need.
    limited = dag.leading_to(lambda node: isinstance(node.op, Limit))

    def push(old: Node, node: Node) -> Node:
        if not isinstance(node.op, Where) or len(dag.uses[old.inputs[0]]) > 1:
            return node
        parent = node.inputs[0]
        if isinstance(parent.op, Projection):
            movable = all(map(parent.op.leaves_alone, node.op.condition.columns))
        else:
            movable = isinstance(parent.op, Union if old in limited else Shuffle | Union)
        return move_before(node, parent) if movable else node

    return dag.rebuilt(push)
