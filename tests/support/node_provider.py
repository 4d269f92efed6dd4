"""Ray's real autoscaler, with a provider whose machines are processes on loopback."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
from ray.autoscaler import tags as names
from ray.autoscaler.node_provider import NodeProvider

from cluster.local_cluster import LocalCluster, node_command

REPOSITORY = Path(__file__).resolve().parents[2]
HEAD = "1"  # the older autoscaler tells nodes at one address apart by a number
_SETTING_UP = {names.TAG_RAY_NODE_STATUS: names.STATUS_SETTING_UP}


def start_autoscaling_cluster(folder, node_types, version):
    """A head with no CPU. `node_types` gives each type's resources and its most nodes."""
    types = {
        name: {"resources": resources, "node_config": {}, "max_workers": most}
        for name, (resources, most) in {"head": ({"CPU": 0}, 0), **node_types}.items()
    }
    provider = {
        "type": "external",
        "module": f"{__name__}.{LoopbackProvider.__name__}",
        "folder": str(folder),
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    commands = "initialization setup head_setup worker_setup head_start_ray worker_start_ray"
    config = {
        "cluster_name": "loopback",
        "provider": provider,
        "auth": {},
        "available_node_types": types,
        "head_node_type": "head",
        "max_workers": sum(most for _, most in node_types.values()),
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 10,
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in commands.split()},
    }
    (folder / "autoscaler.yaml").write_text(json.dumps(config))
    variables = [
        f"PYTHONPATH={REPOSITORY}",
        f"RAY_enable_autoscaler_v2={int(version == 2)}",
        "AUTOSCALER_UPDATE_INTERVAL_S=1",
        f"RAY_CLOUD_INSTANCE_ID={HEAD}",
        "RAY_NODE_TYPE_NAME=head",
    ]
    flags = [
        f"--autoscaling-config={folder / 'autoscaler.yaml'}",
        f"--resources={json.dumps({'NODE_ID_AS_RESOURCE': int(HEAD)})}",
    ]
    cluster = LocalCluster(dashboard=False, prefix=["env", *variables], head_flags=flags)
    (folder / "address").write_text(cluster.address)
    return cluster


def running_nodes(folder):
    """The type of each node that the autoscaler has added and not yet removed."""
    return sorted(path.name.split("-")[0] for path in folder.glob("*.up"))


class LoopbackProvider(NodeProvider):
    """It runs in the head's session, as do its nodes, so they end with the cluster."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self._folder = Path(provider_config["folder"])
        self._numbers = itertools.count(int(HEAD) + 1)
        self._lock = threading.Lock()
        # On Ray 2.53 a machine's nodes share a folder, and two that start together may clash.
        self._starting = threading.Lock()
        self._processes = {}
        self._tags = {
            HEAD: {
                names.TAG_RAY_NODE_KIND: names.NODE_KIND_HEAD,
                names.TAG_RAY_USER_NODE_TYPE: "head",
                names.TAG_RAY_NODE_STATUS: names.STATUS_UP_TO_DATE,
            }
        }

    def non_terminated_nodes(self, tag_filters):
        with self._lock:
            for log in self._folder.glob("*.up"):
                if "Ray runtime started" in log.read_text():
                    tags = self._tags[log.stem.split("-")[1]]
                    tags[names.TAG_RAY_NODE_STATUS] = names.STATUS_UP_TO_DATE
            return [n for n, tags in self._tags.items() if tag_filters.items() <= tags.items()]

    def is_running(self, node_id):
        return node_id in self._tags

    def is_terminated(self, node_id):
        return node_id not in self._tags

    def node_tags(self, node_id):
        return self._tags[node_id]

    def set_node_tags(self, node_id, tags):
        self._tags[node_id] |= tags

    def internal_ip(self, node_id):
        return node_id

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        for _ in range(count):
            with self._starting:
                with self._lock:
                    node = str(next(self._numbers))
                    self._tags[node] = tags | _SETTING_UP
                    self._start(node, tags[names.TAG_RAY_USER_NODE_TYPE], dict(resources))
                while node in self.non_terminated_nodes(_SETTING_UP):
                    time.sleep(0.1)

    def _start(self, node, kind, resources):
        command = [
            *node_command(sys.executable, int(resources.pop("CPU", 0))),
            f"--address={(self._folder / 'address').read_text()}",
            f"--temp-dir={os.environ['RAY_TMPDIR']}/a{node}",
            f"--num-gpus={int(resources.pop('GPU', 0))}",
            f"--resources={json.dumps(resources | {'NODE_ID_AS_RESOURCE': int(node)})}",
        ]
        variables = os.environ | {"RAY_CLOUD_INSTANCE_ID": node, "RAY_NODE_TYPE_NAME": kind}
        with (self._folder / f"{kind}-{node}.up").open("wb") as log:
            self._processes[node] = psutil.Popen(
                command, env=variables, stdout=log, stderr=subprocess.STDOUT
            )

    def terminate_node(self, node_id):
        with self._lock:
            if self._tags.pop(node_id, None) is None:
                return
            [log] = self._folder.glob(f"*-{node_id}.up")
            log.rename(log.with_suffix(".down"))
        started = self._processes.pop(node_id)
        for process in [*started.children(recursive=True), started]:
            with contextlib.suppress(psutil.Error):
                process.kill()
