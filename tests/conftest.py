"""What every test gets: no outside network, a home of its own, and Ray when it asks for it."""

import atexit
import compileall
import contextlib
import functools
import gc
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType

import pytest

from scripts import loopback

_SHARED_RAY = {"num_cpus": 2, "num_gpus": 1}
_USUAL_PATH: set[str] = set()  # `sys.path` before any test has added to it
# The fixtures and helpers that start Ray, a server or another process.
_STARTING = {
    "ray_session",
    "server",
    "run_script",
    "start_script",
    "run_command",
    "start_command",
    "run_example",
    "page",
}


def pytest_configure(config: pytest.Config) -> None:
    if not loopback.is_isolated() and "LOOPBACK_TRIED" not in os.environ:
        restart_on_loopback(config)
    if hasattr(config, "workerinput"):
        # Each of xdist's workers gets ports of its own, where it has the right to.
        with contextlib.suppress(OSError):
            if loopback.is_isolated():
                loopback.isolate()
    else:
        # Where PYTHONDONTWRITEBYTECODE is set, each script and actor would compile these anew.
        for folder in ("raypipe", "actors", "transforms", "tests"):
            compileall.compile_dir(config.rootpath / folder, quiet=2)
    # Ray puts its sockets in here, and a socket's path must be short.
    home = Path(tempfile.mkdtemp(prefix="rp", dir="/tmp"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    # Where there is no namespace, this file keeps a plain `ray.init` from asking for the cloud.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in list(os.environ):
        if name.startswith(("RAY_AUTH", "XDG_")) or name in ("RAY_ADDRESS", "RAYPIPE_EXECUTOR"):
            del os.environ[name]
    os.environ.update(loopback.NO_REPORTS, HOME=str(home), RAY_TMPDIR=str(home))
    os.environ["RAYPIPE_CHECK_INVARIANTS"] = "1"  # the programs that tests start inherit it


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """A test is slow if it is marked so, or by what it uses."""
    for item in items:
        is_on_ray = item.get_closest_marker("repeated_on_ray") or item.path.parent.name == "cluster"
        names = {*item.fixturenames, *_names_in(item.function.__code__)}
        if is_on_ray or names & _STARTING:
            item.add_marker(pytest.mark.slow)
    # The longest files come first, so that no worker is left with one at the end.
    items.sort(key=lambda item: item.path.parent.name != "cluster")


def pytest_collection_finish() -> None:
    _USUAL_PATH.update(sys.path)
    gc.freeze()  # Else each full collection would go through every library that any test imports.


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def restart_on_loopback(config: pytest.Config) -> None:
    if capture := config.pluginmanager.getplugin("capturemanager"):
        capture.stop_global_capturing()
    pytest_again = [sys.executable, "-m", "pytest", *config.invocation_params.args]
    os.execv(sys.executable, [sys.executable, loopback.__file__, *pytest_again])


@pytest.fixture(scope="session")
def cheap_runs_on_ray() -> None:
    """Spares each small run the costs that come from being one of thousands in a process."""
    from raypipe.driver.executors.ray import pool
    from raypipe.driver.user_code import local_code

    pool.WARM_SECONDS = 600  # Tests that use no Ray come between those that do.
    # A small run ends before a new actor is up. If it killed it, the next would start another.
    release = pool.release
    pool.release = lambda actor, keep_warm: release(actor, keep_warm or not actor.greeting.done())

    # Every test file counts as the user's code, and a run looks up all that they import. Those
    # files stay as they are. The modules that a test writes are in a folder that it adds.
    locate = local_code._locate
    remembered = functools.cache(locate)

    def locate_once(name: str) -> tuple[list[str], dict[str, str]]:
        added = (Path(folder, name) for folder in set(sys.path) - _USUAL_PATH)
        is_written = any(path.exists() or path.with_suffix(".py").exists() for path in added)
        return locate(name) if is_written else remembered(name)

    local_code._locate = locate_once


@pytest.fixture
def ray_session(cheap_runs_on_ray: None) -> None:
    """The one Ray that tests share: 2 CPUs and 1 logical GPU, started on first use."""
    from raypipe.driver.executors.ray.connection import connect

    connect("tests", False, lambda *_, **__: None, **_SHARED_RAY)


@pytest.fixture(autouse=True, scope="module")
def _no_old_runs() -> None:
    """A run with failures is never pruned, and later runs would look through thousands of them."""
    from raypipe.monitor import runs

    shutil.rmtree(runs._root(), ignore_errors=True)


@pytest.fixture(autouse=True)
def _whatever_ran_before(request: pytest.FixtureRequest) -> Iterator[None]:
    """A small job takes Ray only if its test asked for it, and any Ray is the shared one."""
    from raypipe.driver.executors import selection
    from raypipe.driver.executors.ray import connection

    def is_unasked() -> bool:
        return "ray_session" not in request.fixturenames

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(selection, "_was_connected_by_a_move", is_unasked)
        patch.setattr(connection, "connect", functools.partial(connection.connect, **_SHARED_RAY))
        yield


@pytest.fixture
def on_ray(ray_session: None) -> Iterator[None]:
    """Run the test's jobs on the shared Ray."""
    import raypipe as rp

    with rp.options(executor="ray"):
        yield


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.repeated_on_ray)])
def executor(request: pytest.FixtureRequest) -> Iterator[str]:
    """Run the test once on each executor. `-k local` picks the runs that need no Ray."""
    import raypipe as rp

    if request.param == "ray":
        request.getfixturevalue("ray_session")
    with rp.options(executor=request.param):
        yield request.param


@pytest.fixture
def many_readers(monkeypatch: pytest.MonkeyPatch) -> Callable[[int], None]:
    """Call it with a size in bytes, to cut even a small shuffle into many ranges."""
    from raypipe.driver.scheduling import shuffle

    def lower(range_bytes: int) -> None:
        monkeypatch.setattr(shuffle, "RANGE_BYTES", range_bytes)
        monkeypatch.setattr(shuffle, "BROADCAST_BYTES", 0)
        monkeypatch.setattr(shuffle, "_WORTH_A_READER_BYTES", range_bytes // 4)

    return lower
