from dataclasses import replace

from raypipe.plan.node import Dag, Node
from raypipe.transforms.projection import Projection
from raypipe.transforms.routing import Limit
from raypipe.transforms.sort import Sort


def push_limits(dag: Dag) -> Dag | None:
    """Tell an earlier limit or sort how few rows are used, through steps that keep every row.

    Steps between a read and a limit need no rewrite: the scheduler stops them when it is reached.
    """
    used: dict[Node, int] = {}
    for node in reversed(dag.nodes):
        counts = [used[node]] if node in used else []
        if isinstance(node.op, Limit):
            counts.append(node.op.count)
        passes = isinstance(node.op, Limit | Projection)
        if passes and counts and len(dag.uses[node.inputs[0]]) == 1:
            used[node.inputs[0]] = min(counts)

    def push(old: Node, node: Node) -> Node:
        count = used.get(old)
        if count is not None and isinstance(node.op, Limit) and count < node.op.count:
            return replace(node, op=replace(node.op, count=count))
        if count and isinstance(node.op, Sort) and node.op.first != count:
            return replace(node, op=replace(node.op, first=count))
        return node

    return dag.rebuilt(push)
