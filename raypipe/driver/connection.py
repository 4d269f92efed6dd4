"""Connecting to Ray: the cluster that Ray would join, or else an embedded one."""

import contextlib
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from raypipe.core.errors import ResourceError

Log = Callable[..., None]

_connecting = threading.Lock()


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


def connect(job_name: str, dashboard: bool, log: Log, **embedded_options: Any) -> None:
    """Make sure of a connection. `embedded_options` reach `ray.init` if a Ray has to be started."""
    ray = import_ray()
    with _connecting:
        if not is_connected():
            _in_lasting_thread(lambda: _open(job_name, dashboard, log, embedded_options))
    if dashboard:
        _show_dashboard(ray, log)


def flush_worker_output() -> None:
    """Print what an embedded Ray's workers have printed so far. A cluster sends it by itself."""
    from raypipe.driver import worker_output

    worker_output.flush()


def _open(job_name: str, dashboard: bool, log: Log, embedded_options: dict[str, Any]) -> None:
    import ray
    from ray._private import ray_constants, services, worker

    from raypipe.driver import embedded, worker_output

    # Otherwise Ray's native code answers SIGTERM with a stack dump.
    ray_constants.RAY_DISABLE_FAILURE_SIGNAL_HANDLER = True
    worker.print_to_stdstream = worker_output.show
    options = {
        "job_config": ray.job_config.JobConfig(metadata={"job_name": job_name}),
        "logging_level": logging.ERROR,
    }
    address = os.environ.get("RAY_ADDRESS") or services.find_bootstrap_address(None)
    if address and address.startswith("ray://"):
        raise ResourceError(
            "RAY_ADDRESS is a Ray Client address (ray://), which raypipe does not support. "
            "Send the job to the cluster with: raypipe submit FILE --address http://HEAD:8265"
        )
    with _keeping_breakpoint():
        if address in (None, "local"):
            embedded.start(dashboard, **options, **embedded_options)
            log("Ray started", cpus=int(ray.cluster_resources().get("CPU", 0)))
            return
        try:
            ray.init(**options)
        except (ConnectionError, ValueError) as error:
            raise ResourceError(
                f"Cannot join the Ray cluster at {address}: {error}\n"
                "To start an embedded Ray instead, set RAY_ADDRESS=local."
            ) from None
    log("Ray joined", address=address, nodes=sum(node["Alive"] for node in ray.nodes()))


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
def _keeping_breakpoint() -> Iterator[None]:
    """`ray.init` points `breakpoint()` at Ray's debugger, for later in-process runs as well."""
    before = os.environ.get("PYTHONBREAKPOINT", "")
    try:
        yield
    finally:
        os.environ["PYTHONBREAKPOINT"] = before


def _show_dashboard(ray: Any, log: Log) -> None:
    from raypipe.driver import embedded

    address = ray._private.worker.get_dashboard_url()
    if not address:
        hint = "Ray was started without it. Pass dashboard=True to the first run of a process."
        log("no_dashboard", level="warning", hint=hint)
        return
    token = {"token_file": str(embedded.token_file)} if embedded.token_file else {}
    log("dashboard", url=address if "://" in address else f"http://{address}", **token)
