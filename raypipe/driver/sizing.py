"""How many actors each pool gets."""

import math
from collections.abc import Mapping, Sequence

from raypipe.core.errors import ResourceError
from raypipe.plan.stages import DEFAULT_POOL, Pool

Resources = Mapping[str, float]


def demand(pool: Pool) -> dict[str, float]:
    asked = {"CPU": pool.cpus, "GPU": pool.gpus, "memory": pool.memory}
    return {name: amount for name, amount in asked.items() if amount}


def _fits(pool: Pool, node: Resources) -> int:
    def room(name: str, amount: float) -> int:
        have = node.get(name, 0)
        if name == "GPU" and amount < 1:  # a fraction cannot span two GPUs
            return int(have) * int(1 / amount + 1e-9) + int(have % 1 / amount + 1e-9)
        return int(have / amount + 1e-9)

    return min(
        (room(*asked) for asked in demand(pool).items()), default=int(node.get("CPU", 0)) or 1
    )


def _take(pool: Pool, nodes: list[dict[str, float]]) -> bool:
    node = next((node for node in nodes if _fits(pool, node)), None)
    for name, amount in demand(pool).items() if node is not None else ():
        node[name] -= amount  # type: ignore[index]
    return node is not None


def check_possible(
    pools: Sequence[Pool], nodes: Sequence[Resources], obtainable: Sequence[Resources]
) -> None:
    """Ray would wait for ever for an actor that no node can hold."""
    for pool in pools:
        if not any(_fits(pool, node) for node in (*nodes, *obtainable)):
            asked = ", ".join(f"{amount:,g} {name}" for name, amount in demand(pool).items())
            most = ", ".join(
                f"{max(n.get(name, 0) for n in nodes):,g} {name}" for name in demand(pool)
            )
            who = "The job" if pool == DEFAULT_POOL else pool.name
            raise ResourceError(
                f"{who} needs {asked} for each worker, which no node has or can get. "
                f"The most on one node is {most}."
            )
    free = [dict(node) for node in nodes]
    with_gpus = sorted((pool for pool in pools if pool.gpus), key=lambda pool: -pool.gpus)
    if not obtainable and not all(_take(pool._replace(cpus=0), free) for pool in with_gpus):
        raise ResourceError(
            f"{', '.join(pool.name for pool in with_gpus)} run at the same time, and together need "
            "more GPUs than there are. Let them share one with a fraction, such as gpus=0.5."
        )


def sizes(pools: Sequence[Pool], nodes: Sequence[Resources], most: int | None) -> dict[Pool, int]:
    """One actor for each pool, then what steps asked for, then the rest in turn. 0 if none fits."""
    free = [dict(node) for node in nodes]
    ordered = sorted(pools, key=lambda pool: (-pool.gpus, -pool.cpus, pool == DEFAULT_POOL))
    counts = dict.fromkeys(ordered, 0)

    def limit(pool: Pool) -> float:
        unbounded = math.inf if demand(pool) else sum(_fits(pool, node) for node in nodes)
        return pool.workers or min(most or math.inf, unbounded)

    def grow(candidates: list[Pool], up_to: float = math.inf) -> None:
        while candidates:
            candidates = [
                p for p in candidates if counts[p] < min(up_to, limit(p)) and _take(p, free)
            ]
            for pool in candidates:
                counts[pool] += 1

    grow([pool for pool in ordered if pool != DEFAULT_POOL], 1)
    grow([pool for pool in ordered if pool.workers])
    grow(ordered)
    return counts
