"""How many actors each pool gets."""

import functools
import math
from collections.abc import Mapping, Sequence

from raypipe.operator.options import ACCELERATOR_TYPE
from raypipe.plan.stages import DEFAULT_POOL, Pool

Resources = Mapping[str, float]


def demand(pool: Pool) -> dict[str, float]:
    asked = {"CPU": pool.cpus, "GPU": pool.gpus, "memory": pool.memory, **dict(pool.resources)}
    return {name: amount for name, amount in asked.items() if amount}


def room_for(pool: Pool) -> str:
    """The name under which a node's resources may hold a limit on this pool's actors."""
    return f"actors of {pool.name}"


def fits(pool: Pool, node: Resources) -> int:
    def room(name: str, amount: float) -> int:
        have = node.get(name, 0)
        if name == "GPU" and amount < 1:  # a fraction cannot span two GPUs
            return int(have) * int(1 / amount + 1e-9) + int(have % 1 / amount + 1e-9)
        return int(have / amount + 1e-9)

    rooms = [room(*asked) for asked in demand(pool).items()] or [int(node.get("CPU", 0)) or 1]
    return int(min(*rooms, node.get(room_for(pool), math.inf)))


def _take(pool: Pool, nodes: list[dict[str, float]]) -> bool:
    node = next((node for node in nodes if fits(pool, node)), None)
    if node is None:
        return False
    for name, amount in (*demand(pool).items(), (room_for(pool), 1)):
        if name in node:
            node[name] -= amount
    return True


def why_impossible(pools: Sequence[Pool], nodes: Sequence[Resources]) -> str | None:
    """Why these nodes could never hold an actor of each pool, if that is so."""
    for pool in pools:
        if not any(fits(pool, node) for node in nodes):
            most = {name: max(node.get(name, 0) for node in nodes) for name in demand(pool)}
            who = "The job" if pool == DEFAULT_POOL else pool.name
            return (
                f"{who} needs {describe(demand(pool))} for each worker, which no node has or can "
                f"get. The most on one node is {describe(most)}."
            )
    # CPUs are left out, as a pool can do without reserving them.
    free = [dict(node) for node in nodes]
    for pool in sorted((pool._replace(cpus=0) for pool in pools), key=lambda pool: -pool.gpus):
        if not _take(pool, free):
            lacking = {
                n for n, amount in demand(pool).items() if all(f.get(n, 0) < amount for f in free)
            }
            lacking = lacking or set(demand(pool))
            names = ", ".join(other.name for other in pools if lacking & demand(other).keys())
            advice = " Let them share a GPU with a fraction, such as gpus=0.5." * ("GPU" in lacking)
            return (
                f"{names} run at the same time, and together need more "
                f"{' and '.join(sorted(lacking))} than there is.{advice}"
            )
    return None


def describe(resources: Resources) -> str:
    return ", ".join(f"{amount:,g} {name}" for name, amount in resources.items())


def sizes(pools: Sequence[Pool], nodes: Sequence[Resources], most: int | None) -> dict[Pool, int]:
    """One actor for each pool, then what steps asked for, then the rest in turn. 0 if none fits."""
    free = [dict(node) for node in nodes]
    ordered = sorted(pools, key=lambda p: (-p.gpus, not p.resources, -p.cpus, p == DEFAULT_POOL))
    counts = dict.fromkeys(ordered, 0)

    @functools.cache
    def limit(pool: Pool) -> float:
        # An accelerator's type is only a label, which a thousand actors could share.
        is_bounded = any(not name.startswith(ACCELERATOR_TYPE) for name in demand(pool))
        cpus = (int(node.get("CPU", 0)) or 1 for node in nodes if fits(pool, node))
        unbounded = math.inf if is_bounded else sum(cpus)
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
