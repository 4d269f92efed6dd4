"""Rewrites of the graph. None changes a row or hides a failure.

Each returns a new graph, or None for "unchanged", or raises a `GraphError`.
"""

from collections.abc import Callable

from raypipe.errors import GraphError
from raypipe.plan.node import Dag
from raypipe.plan.optimizer.check_block_shapes import check_block_shapes
from raypipe.plan.optimizer.drop_unused import drop_unused
from raypipe.plan.optimizer.push_columns import push_columns
from raypipe.plan.optimizer.push_filters import push_filters
from raypipe.plan.optimizer.push_limits import push_limits
from raypipe.plan.optimizer.push_predicates import push_predicates
from raypipe.plan.optimizer.resolve_constants import resolve_constants
from raypipe.plan.optimizer.share_reads import share_reads

Rewrite = Callable[[Dag], Dag | None]

REWRITES: list[Rewrite] = [
    drop_unused,
    resolve_constants,
    check_block_shapes,
    share_reads,
    push_filters,
    push_predicates,
    push_limits,
    push_columns,
]
MOST_ROUNDS = 32


def rewrite(dag: Dag, optimize: bool) -> tuple[Dag, dict[str, bool]]:
    """Rewrite to a fixed point. Also gives, by name, whether each rewrite changed anything."""
    rules = REWRITES if optimize else [check_block_shapes]
    fired = {rule.__name__: False for rule in rules}
    sinks = [sink.name for sink in dag.sinks]
    for _ in range(MOST_ROUNDS):
        before = dag
        for rule in rules:
            try:
                changed = rule(dag)
                if changed and [sink.name for sink in changed.sinks] != sinks:
                    raise GraphError("it lost a sink. Pass optimize=False to run without rewrites.")
            except GraphError as error:
                raise GraphError(f"The rewrite {rule.__name__} failed: {error}") from None
            fired[rule.__name__] |= changed is not None
            dag = changed or dag
        if dag is before:
            break
    return dag, fired
