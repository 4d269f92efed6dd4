"""Every use of a name that Ray keeps private, each with a public way to fall back on.

Any release of Ray may move these names. When one does, raypipe starts more slowly or knows less,
and still runs. Parts of this module travel to workers by value, so it imports nothing of raypipe's.
"""

import contextlib
import functools
import importlib
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# A lean start that goes wrong may do so only seconds later, so no newer Ray is given one.
NEWEST_LEAN_START = (2, 61)
_REGISTER_SECONDS = 30
_ASK_SECONDS = 5
_WITHOUT_DASHBOARD = {
    "enable_metrics_collection": False,
    # Gives agents a pipe for input, so that `cat`, in an agent's place, ends with the node.
    "enable_pipe_based_agent_to_parent_health_check": True,
}
_AGENT_FLAG = "--dashboard_agent_command="
# The node ends when an agent does. It appends flags, which the shell keeps from `cat`.
_IDLE_AGENT = f"{_AGENT_FLAG}sh -c cat idle-agent"


def _internal(name: str) -> Any:
    return importlib.import_module(f"ray.{name}")


def _or_else(fallback: Callable[[], T]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    def decorate(private: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(private)
        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            try:
                return private(*arguments, **keywords)
            except Exception:
                return fallback()

        return call

    return decorate


def _public_session_folder() -> str:
    import ray

    here = ray.get_runtime_context().get_node_id()
    [socket] = (node["ObjectStoreSocketName"] for node in ray.nodes() if node["NodeID"] == here)
    return str(os.path.dirname(os.path.dirname(socket)))


@_or_else(_public_session_folder)
def session_folder() -> str:
    """This node's folder for the cluster, which is cleared away with it."""
    return str(_internal("_private.worker")._global_node.get_session_dir_path())


def logs_folder() -> str:
    """The folder on this node whose files the dashboard serves."""
    return os.path.join(session_folder(), "logs")


@_or_else(str)
def dashboard_address() -> str:
    """For a connection that the user made. `ray.init` gives it for one of our own."""
    return str(_internal("_private.worker")._global_node.webui_url or "")


@_or_else(lambda: None)
def keep_signals() -> None:
    """Otherwise Ray's native code answers SIGTERM with a stack dump."""
    _internal("_private.ray_constants").RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True


@_or_else(lambda: None)
def forward_only_users_output() -> None:
    """Have what a cluster's workers print shown as it was written, without Ray's own notices."""
    worker = _internal("_private.worker")
    print_lines = worker.print_worker_logs

    def show(batch: dict[str, Any], ignore_prefix: bool = True) -> None:
        if str(batch.get("pid")).isdigit():  # Ray's own processes go by a name here
            print_lines(batch, sys.stderr if batch["is_err"] else sys.stdout, ignore_prefix=True)

    worker.print_to_stdstream = show


@_or_else(lambda: None)
def reread_environment() -> None:
    """Apply an embedded Ray's variables where Ray, which reads them on import, is loaded."""
    _internal("_private.ray_constants").ENABLE_RAY_CLUSTER = False
    raylet = _internal("_raylet")
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()


def free_in_group(group: Any, free: Mapping[str, float]) -> dict[str, float]:
    """A placement group's part of `ray.available_resources()`. Nothing, if Ray renames it."""
    ending = f"_group_{group.id.hex()}"
    return {name.removesuffix(ending): n for name, n in free.items() if name.endswith(ending)}


class Scaling(NamedTuple):
    """What a cluster's autoscaler last said."""

    may_grow: bool = True
    is_launching: bool | None = None  # None if it has said nothing
    refused: tuple[dict[str, float], ...] = ()  # requests for which it can get no node


@_or_else(Scaling)
def scaling() -> Scaling:
    """Where nothing is known, the cluster is taken to be one that may grow."""
    worker = _internal("_private.worker").global_worker
    if _internal("autoscaler.v2.utils").is_autoscaler_v2(fetch_from_server=True):
        reply = _internal("core.generated.autoscaler_pb2").GetClusterStatusReply()
        reply.ParseFromString(worker.gcs_client.get_cluster_status(timeout_s=_ASK_SECONDS))
        state, nodes = reply.autoscaling_state, reply.cluster_resource_state.node_states
        return Scaling(
            # Only a node provider gives its nodes a type.
            any(node.ray_node_type_name for node in nodes),
            bool(state.pending_instance_requests or state.pending_instances),
            tuple(dict(asked.resources_bundle) for asked in state.infeasible_resource_requests),
        )
    status = worker.gcs_client.internal_kv_get(b"__autoscaling_status", timeout=_ASK_SECONDS)
    report = json.loads(status)["autoscaler_report"]
    # With no provider it runs all the same, and makes a type of each node's id.
    made_up = _internal("autoscaler._private.util").format_readonly_node_type("")
    return Scaling(
        not all(kind.startswith(made_up) for kind in report["active_nodes"]),
        bool(report["pending_nodes"] or report["pending_launches"]),
    )


Launch = Callable[..., "subprocess.Popen[bytes]"]


@_or_else(lambda: None)
def start_lean(launch: Launch, dashboard: bool, **options: Any) -> Any:
    """`ray.init` with only the processes that one machine needs, each started by `launch`.

    Gives None if this Ray cannot be started so.
    """
    import ray

    if tuple(map(int, ray.__version__.split(".")[:2])) > NEWEST_LEAN_START:
        return None

    def start_process(command: list[str], **how: Any) -> "subprocess.Popen[bytes]":
        if not dashboard:
            # A node must have a dashboard agent, and the real one takes over a second to load.
            command = [_IDLE_AGENT if word.startswith(_AGENT_FLAG) else word for word in command]
        return launch(command, **how)

    with contextlib.ExitStack() as stack:
        stack.enter_context(_replacing("_private.node", "Node", _lean_node()))
        stack.enter_context(_replacing("_private.services", "ConsolePopen", start_process))
        if not dashboard:  # Ray finds out by importing them all, which takes half a second.
            check = "get_dashboard_dependency_error"
            stack.enter_context(_replacing("_private.utils", check, lambda: None))
        try:
            return ray.init(_system_config={} if dashboard else dict(_WITHOUT_DASHBOARD), **options)
        except Exception:
            ray.shutdown()
            raise


def _lean_node() -> type:
    raylet = _internal("_raylet")

    class LeanNode(_internal("_private.node").Node):  # type: ignore[misc]
        def start_monitor(self) -> None:
            """There is nothing for an autoscaler to do."""

        def start_api_server(self, *, include_dashboard: bool, **options: Any) -> None:
            # Without the dashboard, all that it does is ask which cloud this is.
            if include_dashboard:
                super().start_api_server(include_dashboard=True, **options)

        def start_log_monitor(self) -> None:
            """The driver reads the workers' output itself."""

        def start_ray_processes(self) -> None:
            # Since Ray 2.54 a node waits to hear these from its agent.
            if not self._ray_params.include_dashboard and hasattr(raylet, "persist_port"):
                for port in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN"):
                    name = getattr(raylet, f"{port}_PORT_NAME")
                    raylet.persist_port(self.get_session_dir_path(), self.node_id, name, -1)
            super().start_ray_processes()
            # The first actor needs this, and for now there is nothing to do but wait.
            import ray.dag  # noqa: F401

            # Ray waits for the node too, but looks only once a second.
            deadline = time.monotonic() + _REGISTER_SECONDS
            while not self.get_gcs_client().get_all_node_info() and time.monotonic() < deadline:
                time.sleep(0.01)

        def kill_all_processes(self, **_: Any) -> None:
            """Nothing in this Ray outlives the driver, so nothing needs time to finish."""
            import psutil  # type: ignore[import-untyped, unused-ignore]  # Ray brings a copy

            descendants = []
            for (started,) in self.all_processes.values():
                if started.process.poll() is None:
                    descendants += psutil.Process(started.process.pid).children(recursive=True)
            super().kill_all_processes(check_alive=False, allow_graceful=False)
            for process in descendants:
                with contextlib.suppress(psutil.Error):
                    process.kill()

    return LeanNode


@contextlib.contextmanager
def _replacing(module_name: str, name: str, value: Any) -> Iterator[None]:
    module = _internal(module_name)
    original = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, original)
