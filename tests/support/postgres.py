"""A PostgreSQL server on loopback, which asks for a password."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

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
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="pg", dir="/tmp") as folder:

        def run(program, *arguments):
            command = [programs() / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "tester", "--pwfile=password", "-A", "password", "-E", "UTF8", "-N")
        settings = f"-p {port} -h 127.0.0.1 -k '' -c fsync=off"
        run("pg_ctl", "-w", "-l", "log", "-o", settings, "start")
        try:
            yield f"postgresql://tester:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")
