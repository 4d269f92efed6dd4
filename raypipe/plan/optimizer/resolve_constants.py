from dataclasses import replace

from raypipe.functions.captured import capture
from raypipe.io.memory import MemorySource
from raypipe.plan.node import Dag, Node

MOST_ROWS = 10_000


def resolve_constants(dag: Dag) -> Dag | None:
    """Make a captured dataset that is small and in memory a plain value of its step."""

    def resolve(_: Node, node: Node) -> Node:
        for (role, argument), side_input in node.side_inputs.items():
            is_small = isinstance(side_input.op, MemorySource) and side_input.op.count <= MOST_ROWS
            if is_small and (rows := side_input.op.as_rows()) is not None:  # type: ignore[attr-defined]
                function = capture(node.op.functions[role], **{argument: rows})
                op = replace(node.op, functions={**node.op.functions, role: function})
                side_inputs = {
                    key: s for key, s in node.side_inputs.items() if key != (role, argument)
                }
                node = replace(node, op=op, side_inputs=side_inputs)
        return node

    return dag.rebuilt(resolve)
