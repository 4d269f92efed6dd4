"""Running a job on a cluster through Ray's Jobs API, and bringing its reports back."""

import asyncio
import logging
import os
import secrets
import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from raypipe.driver.executors.ray import token as ray_token
from raypipe.driver.executors.ray.connection import import_ray
from raypipe.driver.user_code import local_code
from raypipe.errors import RaypipeError, ResourceError, SourceError
from raypipe.io.storage.files import locate
from raypipe.monitor import run_folder
from raypipe.monitor.runs import new_run_dir

# A job starts in SESSION/runtime_resources/working_dir_files/PACKAGE. Of all that is on a node,
# Ray serves only what is under SESSION/logs.
_NODE_LOGS = '"$(cd ../../../logs && pwd)"'
_RUNS = "raypipe/runs"  # within a state directory
_POLL_SECONDS = 0.2
_CHATTY_LOGGERS = ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk")


def submit(
    file: str,
    address: str | None,
    arguments: list[str],
    *,
    working_dir: str | None = None,
    run_dir: str | None = None,
) -> int:
    """Run `raypipe run FILE *arguments` on the cluster, print its log, and return its exit code.

    `working_dir`, by default the file's folder, is uploaded with raypipe itself. The job writes to
    a `run_dir` that is a URI. Otherwise its run folders are copied to this machine when it ends.
    """
    path = Path(os.path.abspath(file))
    folder = Path(os.path.abspath(working_dir)) if working_dir else path.parent
    if not path.is_relative_to(folder):
        raise SourceError(f"{file} is not inside {folder}, the folder that is uploaded.")
    job = f"raypipe-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    command = _command(job, path.relative_to(folder).as_posix(), arguments, run_dir)
    client = _connect(address)
    _start(client, job, command, folder, path.name)
    _say(f"Submitted {job} to {client.get_address()}")
    try:
        ended = _follow(client, job)
    except KeyboardInterrupt:
        client.stop_job(job)
        _say(f"Stopped {job}")
        raise
    except (OSError, RuntimeError) as error:
        raise ResourceError(
            f"Lost touch with {job}, which may still be running: {error}\n"
            f"  To follow it again: ray job logs --follow --address {client.get_address()} {job}"
        ) from None
    if ended.driver_node_id:
        try:
            _fetch_runs(client, job, ended.driver_node_id, run_dir)
        except (OSError, RaypipeError) as error:
            _say(f"The report could not be copied here: {error}")
    if ended.status == "SUCCEEDED":
        return 0
    code: int = ended.driver_exit_code or 0
    if code == 0:  # it was stopped, or never started
        _say(f"{job} {ended.status.lower()}: {ended.message}")
    return 128 - code if code < 0 else code or 1


def _command(job: str, file: str, arguments: list[str], run_dir: str | None) -> str:
    # -P keeps a folder called raypipe in the working directory from being taken for ours.
    words = ["python", "-P", "-m", "raypipe", "run", shlex.quote(f"./{file}")]
    if run_dir:
        on_node = f"{_NODE_LOGS}/{job}/{_RUNS}/{job}"
        words += ["--run-dir", shlex.quote(run_dir) if "://" in run_dir else on_node]
    return " ".join([f"XDG_STATE_HOME={_NODE_LOGS}/{job}", *words, *map(shlex.quote, arguments)])


def _connect(address: str | None) -> Any:
    ray_token.use_if_present()
    ray = import_ray()
    from ray.job_submission import JobSubmissionClient

    for name in _CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    if address:  # Ray lets RAY_ADDRESS outrank an argument, but not this.
        os.environ["RAY_API_SERVER_ADDRESS"] = address if "://" in address else f"http://{address}"
    try:
        return JobSubmissionClient()
    except ray.exceptions.AuthenticationError:
        raise ResourceError(
            "The cluster did not accept this machine's token. Put the cluster's own in "
            "RAY_AUTH_TOKEN, or in a file named by RAY_AUTH_TOKEN_PATH."
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise ResourceError(
            f"Cannot reach Ray's Jobs API: {error}\n"
            "  --address takes the dashboard's address, such as http://head:8265."
        ) from None


def _start(client: Any, job: str, command: str, folder: Path, name: str) -> None:
    # A copy, because in a checkout parts of the package are links, which Ray does not follow.
    with tempfile.TemporaryDirectory(prefix="raypipe-") as copy:
        for path, content in local_code.raypipe_package()["files"].items():
            Path(copy, path).parent.mkdir(parents=True, exist_ok=True)
            Path(copy, path).write_bytes(content)
        environment = {
            "working_dir": str(folder),
            "py_modules": [os.path.join(copy, "raypipe")],
            "env_vars": {"PYTHONUNBUFFERED": "1"},
        }
        try:
            client.submit_job(
                entrypoint=command,
                submission_id=job,
                runtime_env=environment,
                metadata={"job_name": name},
            )
        except (OSError, RuntimeError, ValueError) as error:
            raise ResourceError(f"The job in {folder} could not be submitted: {error}") from None


def _follow(client: Any, job: str) -> Any:
    async def print_log() -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", flush=True)

    asyncio.run(print_log())
    while not (details := client.get_job_info(job)).status.is_terminal():
        time.sleep(_POLL_SECONDS)
    return details


def _fetch_runs(client: Any, job: str, node_id: str, run_dir: str | None) -> None:
    import requests  # type: ignore[import-untyped, unused-ignore]  # Ray's Jobs API needs it too

    # The client has no method for a node's files.
    token = ray_token.find()
    headers = {"Authorization": f"Bearer {token}"} if token else {}

    def get(endpoint: str, **query: Any) -> Any:
        url = client.get_address() + endpoint
        reply = requests.get(url, query | {"node_id": node_id}, headers=headers, stream=True)
        reply.raise_for_status()
        return reply

    def names(pattern: str) -> list[str]:
        kinds = get("/api/v0/logs", glob=f"{job}/{_RUNS}/{pattern}").json()["data"]["result"]
        return sorted(name for some in kinds.values() for name in some if not name.endswith("/"))

    folders: dict[str, Path] = {}
    for name in names("*/*") + names(f"*/{run_folder.ACTIONS}/*/*"):
        run, _, below = name.rpartition(f"{_RUNS}/")[2].partition("/")
        if run not in folders:
            folders[run] = Path(run_dir if run_dir and run == job else new_run_dir(run).path)
            folders[run].mkdir(mode=0o700, parents=True, exist_ok=True)
            run_folder.set_aside(locate(folders[run]))
        (folders[run] / below).parent.mkdir(parents=True, exist_ok=True)
        with (folders[run] / below).open("ab" if below == run_folder.LOG_FILE else "wb") as copy:
            copy.writelines(get("/api/v0/logs/file", filename=name, lines=-1).iter_content(1 << 20))
    for folder in folders.values():
        _say(f"The run's report is now in {folder}")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
