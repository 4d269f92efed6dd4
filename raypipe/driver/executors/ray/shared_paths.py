"""Checking that every node sees a job's local paths, before any row is read."""

import contextlib
import os
from collections.abc import Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raypipe.driver.executors.ray.sizing import Resources
from raypipe.errors import ResourceError


def check(shown: Mapping[str, str], nodes: Mapping[str, Resources]) -> None:
    """`shown` maps each path to how it is shown."""
    here, paths = ray.get_runtime_context().get_node_id(), list(shown)
    others = [node for node, has in nodes.items() if node != here and {"CPU", "GPU"} & has.keys()]
    if not paths or not others:
        return
    find = ray.remote(num_cpus=0)(lambda: [path for path in paths if not os.path.exists(path)])
    asked = {
        node: find.options(
            name="check paths", scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)
        ).remote()
        for node in others
    }
    for node, answer in asked.items():
        with contextlib.suppress(ray.exceptions.RayError):  # a node that has gone gets no work
            if missing := ray.get(answer, timeout=60):
                raise unseen(node, shown[missing[0]])


def unseen(node: str, path: str) -> ResourceError:
    address = next((n["NodeManagerAddress"] for n in ray.nodes() if n["NodeID"] == node), "")
    return ResourceError(
        f"The node {address} ({node[:8]}) cannot see {path}. Inputs, outputs "
        "and checkpoints must be on storage that all nodes share, such as NFS or S3."
    )
