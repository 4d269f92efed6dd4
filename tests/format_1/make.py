"""Make stored.tar.gz with the release that wrote format 1: `python tests/format_1/make.py`."""

import contextlib
import io
import os
import platform
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path
from unittest import mock

RELEASE = "8628635"
HERE = Path(__file__).resolve().parent
FOLDER = Path("/tmp/raypipe-format-1")


@contextlib.contextmanager
def stopping(owner, method, after):
    """Stop the job, as Ctrl-C does, when `method` has returned this many times."""
    original, calls = getattr(owner, method), []

    def counted(*arguments):
        calls.append(original(*arguments))
        if len(calls) == after:
            raise KeyboardInterrupt

    with mock.patch.object(owner, method, counted), contextlib.suppress(KeyboardInterrupt):
        yield calls


def run_jobs(how):
    import jobs  # noqa: I001 - the release has these modules, and this checkout does not
    from raypipe.driver.checkpoint import Checkpoint

    from raypipe.actors.task import Task
    from raypipe.io.commit import Output

    platform.node = lambda: "node"
    Task._must_flush = lambda task: True  # a segment for each block, as a slow job has

    def options(folder):
        return {"checkpoint": f"{folder}/checkpoint", "executor": "local", "block_rows": 20}

    if how == "installed":  # raypipe's own classes were then digested in another way
        for name in jobs.KEPT:
            with stopping(Checkpoint, "save", 3):
                jobs.write(name, f"{name}-installed", **options(f"{name}-installed"))
        return
    jobs.write_inputs()
    for name in jobs.KEPT | jobs.REDONE:
        with stopping(Checkpoint, "save", None) as saves:
            jobs.write(name, f"{name}-done", **options(f"{name}-done"))
        for when, after in {"early": 3, "late": len(saves) - 2}.items():
            with stopping(Checkpoint, "save", after):
                jobs.write(name, f"{name}-{when}", **options(f"{name}-{when}"))
    for folder, together in {"halves-together": True, "halves-apart": False}.items():
        with stopping(Output, "commit", 1):
            jobs.write_halves(folder, together, **options(folder))
    for name in jobs.REPLAYED:
        jobs.write_checked(name, jobs.checked, run_dir=f"replay-{name}/run", executor="local")


def wanted(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    top, _, below = member.name.partition("/")
    is_needless_run = below.startswith("run") and not top.startswith("replay-")
    return None if is_needless_run or below.endswith(".html") else member


def main():
    code = FOLDER / "code"
    shutil.rmtree(FOLDER, ignore_errors=True)
    code.mkdir(parents=True)
    try:
        release = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parent.parent)
        for name in ("jobs.py", "make.py"):
            shutil.copy(HERE / name, code)
        for how, place in {
            "checkout": code / "checkout",
            "installed": code / "lib/python3",
        }.items():
            with tarfile.open(fileobj=io.BytesIO(release)) as archive:
                archive.extractall(place, filter="data")
            command, env = [sys.executable, "code/make.py", how], {"PYTHONPATH": str(place)}
            subprocess.run(command, cwd=FOLDER, env=env, check=True)
        with tarfile.open(HERE / "stored.tar.gz", "w:gz") as stored:
            for name in sorted(set(os.listdir(FOLDER)) - {"code", "calls"}):
                stored.add(FOLDER / name, name, filter=wanted)
    finally:
        shutil.rmtree(FOLDER)


if __name__ == "__main__":
    run_jobs(sys.argv[1]) if sys.argv[1:] else main()
