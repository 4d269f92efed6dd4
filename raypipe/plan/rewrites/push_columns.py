from dataclasses import replace

from raypipe.core.step import Exchange
from raypipe.io.source import Source
from raypipe.plan.node import Dag, Node


def push_columns(dag: Dag) -> Dag | None:
    """Read and shuffle only the columns that some later step uses."""
    wanted: dict[Node, frozenset[str] | None] = {}
    for node in reversed(dag.nodes):
        needs = [
            None if side is None else user.input_needs(wanted[user], side)
            for user, side in dag.uses[node]
        ]
        known = [columns for columns in needs if columns is not None]
        wanted[node] = frozenset().union(*known) if needs and known == needs else None

    def push(old: Node, node: Node) -> Node:
        columns = wanted[old]
        if isinstance(node.op, Source) and node.op.projects:
            columns = None if columns is None else columns.union(node.op.named_columns())
            if columns != node.op.wanted:
                return replace(node, op=replace(node.op, wanted=columns))
        elif isinstance(node.op, Exchange) and columns != node.wanted:
            return replace(node, wanted=columns)
        return node

    return dag.rebuilt(push)
