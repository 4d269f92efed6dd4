from dataclasses import replace

from raypipe.plan.node import Dag, Node


def push_limits(dag: Dag) -> Dag | None:
    """Tell an earlier limit or sort how few rows are used, through steps that keep every row.

    Steps between a read and a limit need no rewrite: the scheduler stops them when it is reached.
    """
    used: dict[Node, int] = {}
    for node in reversed(dag.nodes):
        counts = [used[node]] if node in used else []
        if node.op.row_limit is not None:
            counts.append(node.op.row_limit)
        if node.op.keeps_every_row and counts and len(dag.uses[node.inputs[0]]) == 1:
            used[node.inputs[0]] = min(counts)

    def push(old: Node, node: Node) -> Node:
        op = node.op.limited_to(used[old]) if old in used else node.op
        return node if op is node.op else replace(node, op=op)

    return dag.rebuilt(push)
