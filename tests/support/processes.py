"""Helpers for tests that need a process, or a cluster, of their own."""

import os
import shlex
import subprocess
import sys
import sysconfig
import textwrap
import time
import venv
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import pytest

from cluster.local_cluster import LocalCluster

REPOSITORY = Path(__file__).resolve().parents[2]
# A dead node is noticed in about 3 s, not 15. Any less, and a busy machine's nodes seem dead.
QUICK_HEALTH_CHECKS = {
    "health_check_initial_delay_ms": 0,
    "health_check_period_ms": 500,
    "health_check_timeout_ms": 5000,
    "health_check_failure_threshold": 3,
}

Environment = Mapping[str, str | None]


def start_command(
    *command: str | Path, cwd: Path, env: Environment | None = None, **options: Any
) -> subprocess.Popen[str]:
    """Start a command with its output piped. `env` adds to the environment; None removes."""
    merged = {name: value for name, value in {**os.environ, **(env or {})}.items() if value}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=cwd, env=merged, text=True, **pipes | options)


def finish(
    process: subprocess.Popen[str], *, check: bool = True, timeout: float = 120
) -> subprocess.CompletedProcess[str]:
    """Wait for a process. With `check`, an exit code other than 0 fails the test."""
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        process.kill()
        stdout, stderr = process.communicate()
        pytest.fail(f"Still running after {timeout} s:\n{stdout}\n{stderr}")
    if check and process.returncode:
        pytest.fail(f"Exit code {process.returncode}:\n{stdout}\n{stderr}")
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_command(
    *command: str | Path, check: bool = True, timeout: float = 120, **options: Any
) -> subprocess.CompletedProcess[str]:
    return finish(start_command(*command, **options), check=check, timeout=timeout)


def write_files(folder: Path, files: Mapping[str, str]) -> None:
    """Write texts, dedented, under their relative paths."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text).lstrip("\n"))


def start_script(
    source: str, folder: Path, *arguments: str | Path, **options: Any
) -> subprocess.Popen[str]:
    """Write `source` to job.py in `folder` and start it there. It never joins the session's Ray."""
    write_files(folder, {"job.py": source})
    return start_command(sys.executable, "job.py", *arguments, cwd=folder, **options)


def run_script(
    source: str,
    folder: Path,
    *arguments: str | Path,
    check: bool = True,
    timeout: float = 120,
    **options: Any,
) -> subprocess.CompletedProcess[str]:
    return finish(start_script(source, folder, *arguments, **options), check=check, timeout=timeout)


def wait_until(condition: Callable[[], object], timeout: float = 60) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            pytest.fail(f"The condition did not hold within {timeout} s.")
        time.sleep(0.05)


def start_cluster(
    *worker_cpus: int, head_cpus: int = 0, dashboard: bool = False, **options: Any
) -> LocalCluster:
    """A head and one node for each of `worker_cpus`. Use it in a `with`.

    Run drivers in a subprocess, with `env=cluster.environment`. `cluster.nodes[0]` is the head;
    see also `add_node` and `kill_node`.
    """
    cluster = LocalCluster(
        head_cpus, dashboard=dashboard, system_config=QUICK_HEALTH_CHECKS, **options
    )
    try:
        for cpus in worker_cpus:
            cluster.add_node(cpus, wait=False)
        cluster.wait_until_up()
    except BaseException:
        cluster.stop()
        raise
    return cluster


def hiding(*folders: Path) -> list[str]:
    """A `prefix` for a node that sees an empty disk of its own in place of each folder."""
    unshare = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]
    mounts = "".join(f"mount -t tmpfs private {shlex.quote(str(path))} && " for path in folders)
    prefix = [*unshare, "sh", "-c", mounts + 'exec "$@"', "hiding"]
    if subprocess.run(["env", *prefix, "true"], capture_output=True).returncode:
        pytest.skip("This system grants no mount namespace.")
    return prefix


def venv_without_raypipe(folder: Path) -> Path:
    """A new venv that borrows this one's libraries, since tests have no network. Gives its Python.

    A folder named in a .pth file is not searched for more of them, so raypipe is not borrowed.
    """
    venv.create(folder, symlinks=True)
    (site_packages(folder) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


def site_packages(venv_folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(venv_folder)}))
