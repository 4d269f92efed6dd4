"""Where a pool's actors go, and what they reserve.

Usually that is anywhere on the cluster, with what the step asked for. But a run may be started by
a task or actor whose own reservation, or its placement group's, leaves nothing free.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from raypipe.driver.executors.ray import sizing
from raypipe.plan.stages import Pool
from raypipe.support import ray_private


class Place(NamedTuple):
    reserves: tuple[tuple[str, float], ...]
    in_callers_group: bool = False
    node: str | None = None
    devices: str | None = None  # GPUs that the caller holds, and lends

    def options(self, avoided: Collection[str]) -> dict[str, Any]:
        """Ray's options for an actor here."""
        others = dict(self.reserves)
        options: dict[str, Any] = {
            "num_cpus": others.pop("CPU", 0),
            "num_gpus": others.pop("GPU", 0),
            "memory": others.pop("memory", None),
            "resources": others,
        }
        # With no strategy named, the placement group of a Tune trial or Serve replica captures it.
        strategy: Any = "DEFAULT"
        if self.in_callers_group:
            strategy = PlacementGroupSchedulingStrategy(ray.util.get_current_placement_group())
        elif self.node:
            strategy = NodeAffinitySchedulingStrategy(self.node, soft=True)
        elif avoided:
            options["label_selector"] = {"ray.io/node-id": f"!in({','.join(avoided)})"}
        return options | {"scheduling_strategy": strategy}


def _usual(pool: Pool) -> Place:
    return Place(tuple(sizing.demand(pool).items()))


def _held_by_caller() -> sizing.Resources | None:
    """What this task or actor has reserved, or None in a driver."""
    try:
        return dict(ray.get_runtime_context().get_assigned_resources())
    except AssertionError:  # which is how Ray says that this is no worker
        return None


class Placement:
    """The places of each pool's first actors. Any more go in the usual one."""

    def __init__(self, pools: list[Pool], most: int | None) -> None:
        self._here = ray.get_runtime_context().get_node_id()
        self._first: dict[Pool, list[Place]] = {pool: [] for pool in pools}
        self.stand_ins: dict[Pool, Place] = {}
        if (held := _held_by_caller()) is not None:
            self._share_with_caller(pools, most, held)

    def _share_with_caller(
        self, pools: list[Pool], most: int | None, held: sizing.Resources
    ) -> None:
        free, group = ray.available_resources(), ray.util.get_current_placement_group()
        outside = sizing.sizes(pools, [free], most)
        inside: Mapping[Pool, int] = {}
        if group:
            suited = [p for p in pools if any(sizing.fits(p, b) for b in group.bundle_specs)]
            inside = sizing.sizes(suited, [ray_private.free_in_group(group, free)], most)
        lent = sizing.sizes(pools, [held], most)
        for pool in pools:
            places = [_usual(pool)] * outside[pool]
            places += [_usual(pool)._replace(in_callers_group=True)] * inside.get(pool, 0)
            if not places and sizing.fits(pool._replace(cpus=0), held):
                devices = os.getenv("CUDA_VISIBLE_DEVICES") if pool.gpus else None
                places = [Place((), node=self._here, devices=devices)] * max(1, lent[pool])
            self._first[pool] = places

    def squeeze(self, pool: Pool, nodes: Mapping[str, sizing.Resources]) -> None:
        """The run's other pools take every CPU, so its first actor does without."""
        if place := self._without_cpus(pool, nodes):
            self._first[pool] = [place]

    def add_stand_in(self, pool: Pool, nodes: Mapping[str, sizing.Resources]) -> None:
        """Others hold every CPU, so one more actor does without until the rest get theirs."""
        if pool not in self.stand_ins and (place := self._without_cpus(pool, nodes)):
            self.stand_ins[pool] = place

    def _without_cpus(self, pool: Pool, nodes: Mapping[str, sizing.Resources]) -> Place | None:
        suited = [node for node, resources in nodes.items() if sizing.fits(pool, resources)]
        first = self._first[pool]
        if not suited or not pool.cpus or (first and "CPU" not in dict(first[0].reserves)):
            return None
        place = _usual(pool._replace(cpus=0))
        if place.reserves:
            return place
        # Ray would pick any node, even a head that is kept free of work.
        return place._replace(node=self._here if self._here in suited else suited[0])

    def vacancies(self, pool: Pool, count: int, taken: Iterable[Place]) -> list[Place]:
        """The places that a pool of `count` actors has yet to fill."""
        stand_in = [self.stand_ins[pool]] if pool in self.stand_ins else []
        places = (stand_in + self._first[pool] + [_usual(pool)] * count)[:count]
        for place in taken:
            places.remove(place if place in places else places[-1])
        return places
