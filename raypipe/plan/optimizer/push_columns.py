from dataclasses import replace

from raypipe.functions.recompile import is_debugged
from raypipe.io.source import Read
from raypipe.operator.exchange import Exchange
from raypipe.plan.node import Dag, Node


def push_columns(dag: Dag) -> Dag | None:
    """Read and shuffle only the columns that some later step uses."""
    wanted, declared = dag.wanted_columns(), dag.wanted_columns(by_functions=False)

    def push(old: Node, node: Node) -> Node:
        columns = wanted[old]
        if isinstance(node.op, Read) and node.op.projects:
            if node.op.types_only_wanted or is_debugged():  # a function's whole row must be at hand
                columns = declared[old]
            columns = None if columns is None else columns.union(node.op.named_columns())
            if columns != node.op.wanted:
                return replace(node, op=replace(node.op, wanted=columns))
        elif isinstance(node.op, Exchange) and columns != node.wanted:
            return replace(node, wanted=columns)
        return node

    return dag.rebuilt(push)
