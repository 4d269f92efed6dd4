"""A Ray of this process's own: private, quiet, and quick to start and stop.

`ray.init` has no switch for most of this, so for the length of that call three of Ray's internals
are replaced. tests/test_embedded.py watches the result from outside.
"""

import atexit
import contextlib
import functools
import os
import secrets
import site
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray._private import node, ray_constants, services, utils

from raypipe.driver.worker_output import Follower

_raylet: Any = ray._raylet  # its stubs lack most names

# Where the dashboard's token is, if one was made for this Ray.
token_file: Path | None = None

_NODE_ENVIRONMENT = {
    # Despite its name, this binds every listener to loopback on any system.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
_WITHOUT_DASHBOARD = {
    "enable_metrics_collection": False,
    # Gives agents a pipe for input, so that `cat`, in an agent's place, ends with the node.
    "enable_pipe_based_agent_to_parent_health_check": True,
}
_AGENT_FLAG = "--dashboard_agent_command="
# The node ends when an agent does. It appends flags, which the shell keeps from `cat`.
_IDLE_AGENT = f"{_AGENT_FLAG}sh -c cat idle-agent"
# Kills the command's process group once the driver is gone. Ray's agents would stay for a minute.
_ENDING_WITH_INPUT = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -9 0) & exec "$@" 3<&-'
_REGISTER_SECONDS = 30


def start(dashboard: bool, **options: Any) -> None:
    """Start a Ray on this machine and connect to it. It ends with this process."""
    private = tempfile.TemporaryDirectory(prefix="raypipe-ray-")
    ray_constants.ENABLE_RAY_CLUSTER = False
    _provide_token(Path(private.name))
    with contextlib.ExitStack() as stack:
        stack.enter_context(_replacing(node, "Node", _EmbeddedNode))
        launch = functools.partial(_launch, Path(private.name), dashboard)
        stack.enter_context(_replacing(services, "ConsolePopen", launch))
        if not dashboard:  # Ray finds out by importing them all, which takes half a second.
            stack.enter_context(_replacing(utils, "get_dashboard_dependency_error", lambda: None))
        ray.init(
            address="local",
            include_dashboard=dashboard,
            _system_config={} if dashboard else dict(_WITHOUT_DASHBOARD),
            **options,
        )
    atexit.register(_stop, private)


def _stop(private: "tempfile.TemporaryDirectory[str]") -> None:
    # Ahead of Ray's own exit hook, which sleeps in the hope that workers' output arrives.
    ray.shutdown()
    private.cleanup()


class _EmbeddedNode(node.Node):  # type: ignore[misc]
    """A head node with only the processes that one machine needs."""

    def start_monitor(self) -> None:
        """There is nothing for an autoscaler to do."""

    def start_api_server(self, *, include_dashboard: bool, **options: Any) -> None:
        # Without the dashboard, all that it does is ask which cloud this is.
        if include_dashboard:
            super().start_api_server(include_dashboard=True, **options)

    def start_log_monitor(self) -> None:
        self.follower = Follower(self.get_logs_dir_path())

    def start_ray_processes(self) -> None:
        if not self._ray_params.include_dashboard:
            for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                name = getattr(_raylet, f"{port}_PORT_NAME")
                _raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
        super().start_ray_processes()
        # The first actor needs this, and for now there is nothing to do but wait.
        import ray.dag  # noqa: F401

        # Ray waits for the node too, but looks only once a second.
        deadline = time.monotonic() + _REGISTER_SECONDS
        while not self.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
            time.sleep(0.01)

    def kill_all_processes(self, **_: Any) -> None:
        """Nothing in this Ray outlives the driver, so nothing needs time to finish."""
        import psutil  # type: ignore[import-untyped]  # Ray brings its own copy

        descendants = []
        for (started,) in self.all_processes.values():
            if started.process.poll() is None:
                descendants += psutil.Process(started.process.pid).children(recursive=True)
        super().kill_all_processes(check_alive=False, allow_graceful=False)
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.follower.stop()


def _launch(
    private: Path, dashboard: bool, command: list[str], env: dict[str, str], **options: Any
) -> "subprocess.Popen[bytes]":
    """Start one of the node's processes."""
    env = env | _NODE_ENVIRONMENT
    if any(word.endswith("dashboard.py") for word in command):
        # Unless its home has this file, the dashboard asks metadata addresses for the cloud.
        (private / "ray_bootstrap_config.yaml").write_text("{}")
        env |= {"HOME": str(private), "PYTHONUSERBASE": site.getuserbase()}
    if not dashboard:
        # A node must have a dashboard agent, and the real one takes over a second to load.
        command = [_IDLE_AGENT if word.startswith(_AGENT_FLAG) else word for word in command]
    if sys.platform == "linux":  # elsewhere, Ray's reaper needs them all in the driver's group
        # A signal to the driver's group must leave Ray up while the driver cleans up.
        options |= {"start_new_session": True, "stdin": subprocess.PIPE}
        command = ["sh", "-c", _ENDING_WITH_INPUT, "ray", *command]
    return subprocess.Popen(command, env=env, **options)


def _provide_token(private: Path) -> None:
    """Give Ray a token if the user has none. It would write one into their home."""
    global token_file
    loader = _raylet.AuthenticationTokenLoader.instance()
    if loader.has_token(ignore_auth_mode=True):
        return
    token_file = private / "auth_token"
    token_file.write_text(secrets.token_hex(32))
    os.environ["RAY_AUTH_TOKEN_PATH"] = str(token_file)
    loader.reset_cache()


@contextlib.contextmanager
def _replacing(module: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
