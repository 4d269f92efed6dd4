from raypipe.core.errors import GraphError
from raypipe.plan.node import Dag
from raypipe.transforms.arrays import batch_to_space_nd, check_blocks, space_to_batch_nd


def check_block_shapes(dag: Dag) -> None:
    """Check `block_shape` with `paddings` or `crops` now, where they are plain values."""
    for node in dag.nodes:
        for function in node.op.functions.values():
            for target, name in ((space_to_batch_nd, "paddings"), (batch_to_space_nd, "crops")):
                if function.target is target and function.values.keys() >= {"block_shape", name}:
                    try:
                        check_blocks(function.values["block_shape"], function.values[name], name)
                    except ValueError as error:
                        raise GraphError(f"{node.name}: {error}") from None
