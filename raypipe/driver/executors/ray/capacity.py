"""What the cluster has for a run's pools: how many actors each should have now, and where."""

from collections.abc import Callable, Collection, Mapping
from time import monotonic

import ray

from raypipe.driver.executors.ray import autoscaling, connection, sizing
from raypipe.driver.executors.ray.memory_pressure import MemoryPressure
from raypipe.driver.executors.ray.placement import Placement
from raypipe.errors import ResourceError
from raypipe.plan.stages import Pool
from raypipe.support import ray_private
from raypipe.support.ray_private import Scaling

_STARVED_SECONDS = 10.0
_ASK_AUTOSCALER_SECONDS = 10.0


class Capacity:
    def __init__(self, pools: list[Pool], most: int | None, log: Callable[..., None]) -> None:
        self._pools, self._most, self._log = pools, most, log
        self.memory = MemoryPressure()
        self.placement = Placement(pools, most)
        self.nodes: dict[str, sizing.Resources] = {}
        self._scaling, self._asked_at = Scaling(False, False), -_ASK_AUTOSCALER_SECONDS
        self.refresh(is_waiting=True)
        if not self._scaling.may_grow and (problem := self._problem()):
            raise ResourceError(problem)
        now = monotonic()
        self._targets = {pool: autoscaling.Target(pool.workers or most, now) for pool in pools}
        self._wait = autoscaling.NodeWait(now)
        self._served_at = dict.fromkeys(pools, now)
        self._excused_at = dict.fromkeys(pools, now)  # when each last had a worker, or hope of one
        self._warned: set[Pool] = set()
        self._has_begun = False

    @property
    def may_grow(self) -> bool:
        return self._scaling.may_grow

    def refresh(self, is_waiting: bool) -> None:
        self.nodes = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
        is_due = is_waiting or monotonic() - self._asked_at > _ASK_AUTOSCALER_SECONDS
        if is_due and not connection.is_embedded():
            self._scaling, self._asked_at = ray_private.scaling(), monotonic()

    def _problem(self) -> str | None:
        return sizing.why_impossible(self._pools, list(self.nodes.values()))

    def _fit(self) -> dict[Pool, int]:
        nodes = {node: dict(resources) for node, resources in self.nodes.items()}
        for (node, pool), most in self.memory.most.items():
            nodes.get(node, {})[sizing.room_for(pool)] = most
        return sizing.sizes(self._pools, list(nodes.values()), self._most)

    def expected(self) -> dict[Pool, int]:
        """The numbers of workers to plan for."""
        counts = self._fit()
        for pool, fit in counts.items():
            if self._scaling.may_grow:
                counts[pool] = pool.workers or self._most or fit
            elif pool.workers and fit < pool.workers:
                fields = {"step": pool.name, "asked": pool.workers, "fit": max(1, fit)}
                self._log("fewer workers fit", "warning", **fields)
        return {pool: max(1, count) for pool, count in counts.items()}

    def sizes(self, served: Collection[Pool], could_use: Callable[[Pool], int]) -> dict[Pool, int]:
        """`served` are the pools for which Ray has placed an actor."""
        now, fit, sizes = monotonic(), self._fit(), {}
        for pool in self._pools:
            if not fit[pool]:
                self.placement.squeeze(pool, self.nodes)
            sizes[pool] = max(1, fit[pool])
            if self._scaling.may_grow:
                # More actors of one pool must not take the nodes that another needs to begin.
                may_ask = self._has_begun or all(p in served for p in self._pools if p != pool)
                facts = could_use(pool), fit[pool], pool in served, may_ask
                sizes[pool] = self._targets[pool].size(now, *facts)
        self._has_begun |= len(served) == len(self._pools)
        self._watch(now, {pool: bool(size) and pool not in served for pool, size in sizes.items()})
        return sizes

    def _watch(self, now: float, is_waiting: Mapping[Pool, bool]) -> None:
        waiting = [pool for pool in self._pools if is_waiting[pool]]
        problem = self._problem() if waiting else None
        self._wait.check(now, waiting, problem, self._scaling, self._has_begun)
        for pool in self._pools:
            if pool not in waiting:
                self._served_at[pool] = now
            elif now - self._served_at[pool] > _STARVED_SECONDS and pool not in self._warned:
                self._warned.add(pool)
                needs = sizing.describe(sizing.demand(pool))
                self._log("waiting for a worker", "warning", pool=pool.name, needs=needs)
            if pool not in waiting or problem or self._scaling.is_launching:
                self._excused_at[pool] = now
            elif now - self._excused_at[pool] > _STARVED_SECONDS:
                # Whoever holds every CPU may be waiting for this very run.
                self.placement.add_stand_in(pool, self.nodes)
