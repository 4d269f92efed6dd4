"""Connecting to Ray: the cluster that Ray would join, or else an embedded one."""

import contextlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from raypipe.driver.executors.ray import embedded
from raypipe.errors import ResourceError
from raypipe.support import ray_private

Log = Callable[..., None]


class _Opened(NamedTuple):
    """The last connection that raypipe made. The user may since have made another."""

    identity: tuple[str, str] | None = None
    dashboard: str | None = None
    environment: Mapping[str, str] | None = None  # the user's, if it started an embedded Ray

    def is_current(self) -> bool:
        return self.identity == identity()


_connecting = threading.Lock()
_opened = _Opened()


def import_ray() -> Any:
    """Import Ray, which reads this setting once, on import."""
    # Under `uv run`, Ray would upload the current folder and build a venv for its workers.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    import ray

    return ray


def is_connected() -> bool:
    """Whether this process is connected to Ray. Never imports it."""
    is_initialized = getattr(sys.modules.get("ray"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def identity() -> tuple[str, str] | None:
    """Differs for each connection that this process makes."""
    if not is_connected():
        return None
    context = import_ray().get_runtime_context()
    return context.get_node_id(), context.get_job_id()


def environment_at_start() -> Mapping[str, str] | None:
    """What this process's embedded Ray inherited, or None if it is not connected to one."""
    return _opened.environment if is_connected() and _opened.is_current() else None


def is_embedded() -> bool:
    return environment_at_start() is not None


def connect(job_name: str, dashboard: bool, log: Log, **embedded_options: Any) -> None:
    """Make sure of a connection. `embedded_options` reach `ray.init` if a Ray has to be started."""
    with _connecting:
        if not is_connected():
            _in_lasting_thread(lambda: _open(job_name, dashboard, log, embedded_options))
    if dashboard:
        _show_dashboard(log)


def _open(job_name: str, dashboard: bool, log: Log, embedded_options: dict[str, Any]) -> None:
    global _opened
    address = os.environ.get("RAY_ADDRESS") or _address_of_ray_start() or "local"
    if address.startswith("ray://"):
        raise ResourceError(
            "RAY_ADDRESS is a Ray Client address (ray://), which raypipe does not support. "
            "Send the job to the cluster with: raypipe submit FILE --address http://HEAD:8265"
        )
    is_ours = address == "local"
    with embedded.environment() if is_ours else contextlib.nullcontext(), _without_side_effects():
        ray = import_ray()
        ray_private.keep_signals()
        ray_private.forward_only_users_output()
        options = {
            "job_config": ray.job_config.JobConfig(metadata={"job_name": job_name}),
            "logging_level": logging.ERROR,
        }
        if is_ours:
            context = embedded.start(dashboard, **options, **embedded_options)
            log("Ray started", cpus=int(ray.cluster_resources().get("CPU", 0)))
        else:
            context = _join(address, options)
            log("Ray joined", address=address, nodes=sum(node["Alive"] for node in ray.nodes()))
    _opened = _Opened(identity(), context.dashboard_url, dict(os.environ) if is_ours else None)


def _address_of_ray_start() -> str | None:
    """What `ray.init` would join. It has to be known before Ray is imported."""
    temporary = os.getenv("TMPDIR") if sys.platform == "linux" else None
    file = Path(os.getenv("RAY_TMPDIR") or temporary or "/tmp", "ray", "ray_current_cluster")
    return file.read_text().strip() if os.path.exists(file) else None


def _join(address: str, options: dict[str, Any]) -> Any:
    try:
        return import_ray().init(**options)
    except (ConnectionError, ValueError) as error:
        raise ResourceError(
            f"Cannot join the Ray cluster at {address}: {error}\n"
            "To start an embedded Ray instead, set RAY_ADDRESS=local."
        ) from None


def _in_lasting_thread(work: Callable[[], None]) -> None:
    """Run `work` in a thread that never ends, and wait for it.

    Linux kills Ray's processes when the thread that started them ends, and the caller's may be
    short-lived. Off the main thread, `ray.init` also leaves SIGTERM's handler alone.
    """
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)
            threading.Event().wait()

    threading.Thread(target=run, name="raypipe-ray", daemon=True).start()
    outcome.result()


@contextlib.contextmanager
def _without_side_effects() -> Iterator[None]:
    """`ray.init` points `breakpoint()` at Ray's debugger, for later in-process runs as well."""
    before = os.environ.get("PYTHONBREAKPOINT", "")
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # Ray's tips
            yield
    finally:
        os.environ["PYTHONBREAKPOINT"] = before


def _show_dashboard(log: Log) -> None:
    address = _opened.dashboard if _opened.is_current() else ray_private.dashboard_address()
    if not address:
        hint = "Ray was started without it. Pass dashboard=True to the first run of a process."
        log("no_dashboard", level="warning", hint=hint)
        return
    token = {"token_file": str(embedded.token_file)} if embedded.token_file else {}
    log("dashboard", url=address if "://" in address else f"http://{address}", **token)
