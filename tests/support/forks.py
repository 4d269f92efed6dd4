"""Runs many short scripts without paying for the libraries' imports each time.

Each is a process of its own, forked from one that has imported those libraries but not raypipe.
"""

import contextlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

from tests.support.processes import REPOSITORY, start_command, write_files

LIBRARIES = ("numpy", "pandas", "pyarrow.compute", "pyarrow.fs", "pyarrow.parquet", "structlog")


@contextlib.contextmanager
def forking():
    """Gives a function like `run_script` with `check=False`."""

    def run(source, folder, env=None):
        write_files(folder, {"job.py": source})
        print(json.dumps([str(folder), env or {}]), file=parent.stdin, flush=True)
        code = int(parent.stdout.readline())
        output = ((folder / name).read_text() for name in ("stdout", "stderr"))
        return subprocess.CompletedProcess("job.py", code, *output)

    command = sys.executable, "-m", "tests.support.forks"
    with start_command(*command, cwd=REPOSITORY, stdin=subprocess.PIPE, stderr=None) as parent:
        yield run


def _become_the_script(folder, env):
    os.chdir(folder)
    os.environ.update(env)
    for descriptor, name in enumerate(("stdout", "stderr"), 1):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), descriptor)
    sys.path.insert(0, folder)
    runpy.run_path(str(Path(folder, "job.py")), run_name="__main__")
    sys.exit()


if __name__ == "__main__":
    for library in LIBRARIES:
        __import__(library)
    for line in sys.stdin:
        if not (child := os.fork()):
            _become_the_script(*json.loads(line))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
