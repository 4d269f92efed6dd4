"""Which nodes of a graph see only an increment of the input, and whether that is exact."""

from collections.abc import Sequence
from dataclasses import replace

from raypipe.errors import GraphError
from raypipe.io.sink import Sink
from raypipe.operator.operation import Operation
from raypipe.plan.node import Node, main_path


def incremental_write(sink: Node) -> Node:
    """The write as one that appends. Raises unless new input only adds to its rows."""
    assert isinstance(sink.op, Sink)
    if sink.op.replaces_rows:
        raise GraphError("incremental=True appends, so it takes no mode= that overwrites.")
    appending = sink.op.appending()
    if not isinstance(appending, Operation):
        raise GraphError(f"incremental=True needs a sink with appending(): {sink.default_name}.")
    for node in main_path([sink]):
        if not all(map(node.op.can_replay, range(len(node.main_inputs)))):
            raise GraphError(
                f"incremental=True cannot follow {node.name or node.default_name}: its result "
                "depends on all of its input, so it would differ from that of one run over "
                "everything.\n"
                "  Write the rows before that step incrementally, and run it on that output."
            )
    return replace(sink, op=appending, incremental=True)


def separated(groups: Sequence[Sequence[Node]]) -> dict[Node, Node]:
    """For each sink of a group, a copy whose main path nothing outside that group uses.

    What is captured, a join's right side and other sinks thus still get every row.
    """
    sinks: dict[Node, Node] = {}
    for group in groups:
        copies: dict[Node, Node] = {}
        for node in main_path(group):
            own = node.main_inputs
            inputs = (*map(copies.__getitem__, own), *node.inputs[len(own) :])
            copies[node] = replace(node, inputs=inputs, incremental=node.incremental or not own)
        sinks |= {sink: copies[sink] for sink in group}
    return sinks
