from raypipe.plan.node import Dag


def drop_unused(dag: Dag) -> Dag | None:
    """Drop the declared nodes that no sink needs."""
    return Dag(dag.sinks) if dag.idle else None
