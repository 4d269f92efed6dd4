import inspect

from raypipe.errors import GraphError
from raypipe.plan.node import Dag


def check_block_shapes(dag: Dag) -> None:
    """Let a ready-made function check its plain captured values now, such as a `block_shape`."""
    for node in dag.nodes:
        for function in node.op.functions.values():
            is_plain = inspect.isfunction(function.target)
            if check := is_plain and vars(function.target).get("check_captured"):
                try:
                    check(function.values)
                except ValueError as error:
                    raise GraphError(f"{node.name}: {error}") from None
