"""A PostgreSQL server on loopback, which asks for a password."""

import contextlib
import glob
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.processes import wait_until

PASSWORD = "hunter2secret"


def programs() -> Path:
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    if not found and not os.getenv("CI"):
        pytest.skip("PostgreSQL is not installed.")
    return Path(found).resolve().parent


@contextlib.contextmanager
def postgres_server() -> Iterator[str]:
    """Gives the URI of its database."""
    user = "nobody" if os.getuid() == 0 else None  # it refuses to be root
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with contextlib.ExitStack() as ending:
        folder = tempfile.mkdtemp(prefix="pg", dir="/tmp")
        ending.callback(shutil.rmtree, folder)
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        how = {"cwd": folder, "user": user, "stdout": subprocess.DEVNULL}
        login = ["-U", "tester", "--pwfile=password", "-A", "password"]
        subprocess.run(
            [programs() / "initdb", "data", *login, "-E", "UTF8", "-N"], check=True, **how
        )
        command = [
            programs() / "postgres",
            "-D",
            "data",
            "-h",
            "127.0.0.1",
            "-p",
            port,
            "-k",
            "",
            "-F",
        ]
        server = ending.enter_context(subprocess.Popen(command, stderr=subprocess.DEVNULL, **how))
        ending.callback(server.send_signal, signal.SIGQUIT)
        is_up = [programs() / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port]
        wait_until(lambda: subprocess.run(is_up).returncode == 0)
        yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
