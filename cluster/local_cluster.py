"""A Ray cluster of several nodes on this machine, listening on loopback only.

    python cluster/local_cluster.py --nodes 3 --cpus 2

It prints the variables that point a job at it, and runs until Ctrl-C.
"""

import argparse
import contextlib
import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

START_SECONDS = 90
OBJECT_STORE_BYTES = 500_000_000
# Ray's command line, held to loopback. Its one setting for that also forbids nodes to join.
RAY_ON_LOOPBACK = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: "127.0.0.1"
main()
"""


class LocalCluster:
    """Each node is one `ray start --block`, so stopping a node touches no other Ray."""

    def __init__(
        self,
        head_cpus: int = 0,
        *,
        dashboard: bool = True,
        python: str | Path = sys.executable,
        system_config: Mapping[str, Any] | None = None,
        prefix: Sequence[str] = (),
        head_flags: Sequence[str] = (),
    ) -> None:
        # Ray puts its sockets in here, and a socket's path must be short.
        self._folder = tempfile.TemporaryDirectory(
            prefix="rp", dir="/tmp", ignore_cleanup_errors=True
        )
        self.folder = Path(self._folder.name)
        self.python = str(python)
        self.nodes: list[subprocess.Popen[bytes]] = []
        self._logs: dict[int, Path] = {}
        port, dashboard_port, client_port = free_ports(3)
        self.address = f"127.0.0.1:{port}"
        self.dashboard_url = f"http://127.0.0.1:{dashboard_port}"
        self.token_file = self.folder / "auth_token"
        self.token_file.write_text(secrets.token_hex(32))
        # Unless its home has this file, the head asks metadata addresses which cloud this is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        flags = [
            "--head",
            f"--port={port}",
            f"--include-dashboard={dashboard}",
            f"--dashboard-port={dashboard_port}",
            f"--ray-client-server-port={client_port}",
            f"--system-config={json.dumps(dict(system_config or {}))}",
            *head_flags,
        ]
        try:
            self.head = self._start(head_cpus, flags, prefix)
            self.wait_until_up()
        except BaseException:
            self.stop()
            raise

    @property
    def environment(self) -> dict[str, str]:
        """What a driver needs in order to join."""
        return {
            "RAY_ADDRESS": self.address,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self.token_file),
            "RAY_TMPDIR": str(self.folder),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def add_node(
        self,
        cpus: int = 1,
        *,
        gpus: int = 0,
        resources: Mapping[str, float] | None = None,
        prefix: Sequence[str] = (),
        wait: bool = True,
    ) -> subprocess.Popen[bytes]:
        """Start a worker node. `prefix` is a command to start it under, such as `nice`."""
        flags = [
            f"--address={self.address}",
            f"--num-gpus={gpus}",
            # In a shared folder, nodes repeat each other's logs and remove each other's uploads.
            f"--temp-dir={self.folder}/n{len(self._logs)}",
            f"--resources={json.dumps(dict(resources or {}))}",
        ]
        node = self._start(cpus, flags, prefix)
        if wait:
            self.wait_until_up()
        return node

    def wait_until_up(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        for node in self.nodes:
            while "Ray runtime started" not in (said := self._logs[node.pid].read_text()):
                if node.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"A Ray node did not start:\n{said}")
                time.sleep(0.05)

    def kill_node(self, node: subprocess.Popen[bytes]) -> None:
        """End a node and its workers at once, as a crash would."""
        # Each worker has a process group of its own, but all stay in their node's session.
        listed = subprocess.run(["ps", "-A", "-o", "pid="], capture_output=True, check=True)
        for pid in map(int, listed.stdout.split()):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                if os.getsid(pid) == node.pid:
                    os.kill(pid, signal.SIGKILL)
        node.wait()
        self.nodes.remove(node)

    def stop(self) -> None:
        for node in self.nodes[::-1]:
            self.kill_node(node)
        self._folder.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _start(self, cpus: int, flags: list[str], prefix: Sequence[str]) -> subprocess.Popen[bytes]:
        command = [*prefix, *node_command(self.python, cpus), *flags]
        environment = os.environ | self.environment
        environment |= {
            "HOME": str(self.folder),
            # A submitted job's command is looked up on the node's PATH.
            "PATH": os.pathsep.join([os.path.dirname(self.python), *os.get_exec_path()]),
            "PYTHONUNBUFFERED": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            # A head reports once even when opted out, unless it has nowhere to report to.
            "RAY_USAGE_STATS_REPORT_URL": "",
        }
        del environment["RAY_ADDRESS"]
        log = self.folder / f"node-{len(self._logs)}.log"
        with log.open("wb") as output:
            node = subprocess.Popen(
                command,
                env=environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._logs[node.pid] = log
        self.nodes.append(node)
        return node


def node_command(python: str, cpus: int) -> list[str]:
    return [
        *(python, "-c", RAY_ON_LOOPBACK, "start", "--block"),
        "--node-ip-address=127.0.0.1",
        f"--num-cpus={cpus}",
        f"--object-store-memory={OBJECT_STORE_BYTES}",
        # Ray's defaults for these are fixed ports, which the nodes would fight over.
        *("--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"),
    ]


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in held]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a Ray cluster of several nodes here.")
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes, besides the head")
    parser.add_argument("--cpus", type=int, default=1, help="CPUs of each worker node")
    arguments = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), LocalCluster() as cluster:
        for _ in range(arguments.nodes):
            cluster.add_node(arguments.cpus, wait=False)
        cluster.wait_until_up()
        for name, value in cluster.environment.items():
            print(f"export {name}={shlex.quote(value)}")
        print(f"# Dashboard and Jobs API: {cluster.dashboard_url}. Ctrl-C stops.", flush=True)
        cluster.head.wait()


if __name__ == "__main__":
    main()
