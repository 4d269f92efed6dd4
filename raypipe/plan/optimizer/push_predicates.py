from dataclasses import replace
from typing import Any

from raypipe.io.source import Read
from raypipe.plan.node import Dag, Node


def _filters_after(dag: Dag, node: Node) -> list[Any]:
    """The conditions that every row meets next, in the same task."""
    found = []
    while len(dag.uses[node]) == 1:
        ((node, input_index),) = dag.uses[node]
        condition = node.op.predicate
        if input_index is None or condition is None or node.options.asks_for_resources:
            break
        if not condition._is_test:  # then `&` would not mean "and"
            break
        found.append(condition)
    return found


def push_predicates(dag: Dag) -> Dag | None:
    """Tell a source of the expression filters that follow it. The filters stay."""

    def push(old: Node, node: Node) -> Node:
        if not (isinstance(node.op, Read) and node.op.prunes):
            return node
        filters = _filters_after(dag, old)
        if list(map(id, filters)) == list(map(id, node.op.filters)):
            return node
        return replace(node, op=replace(node.op, filters=tuple(filters)))

    return dag.rebuilt(push)
