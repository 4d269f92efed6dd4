"""The Ray that raypipe starts for itself, watched from outside its process."""

import contextlib
import ipaddress
import os
import re
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from scripts import loopback
from tests.support.processes import (
    REPOSITORY,
    finish,
    run_command,
    run_script,
    start_script,
    wait_until,
    write_files,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="These read Linux's /proc.")

WAYS = {
    "lean": "",
    "dashboard": "",
    "public": "ray_private._internal = None  # as if Ray had moved every private name",
}


@pytest.fixture
def new_user(tmp_path):
    """The environment of someone who has never used Ray."""
    (tmp_path / "home").mkdir()
    with tempfile.TemporaryDirectory(prefix="rp", dir="/tmp") as short:
        yield dict.fromkeys([*loopback.NO_REPORTS, "RAY_AUTH_TOKEN_PATH", "RAY_AUTH_MODE"]) | {
            "HOME": str(tmp_path / "home"),
            "XDG_STATE_HOME": str(tmp_path / "state"),
            "RAY_TMPDIR": short,
        }


def processes_of(user):
    """Those that name the user's Ray folder, or whose output goes there."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            seen = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
            if user["RAY_TMPDIR"] in f"{seen} {(process / 'fd/1').readlink()}":
                found.append(int(process.name))
    return found


@pytest.mark.skipif(not shutil.which("strace"), reason="It needs strace.")
@pytest.mark.alone  # on a busy machine it rightly warns that it is waiting for a worker
@pytest.mark.parametrize("way", WAYS)
def test_it_stays_on_loopback_and_out_of_the_home(tmp_path, new_user, way):
    if not loopback.is_isolated():
        pytest.skip("A failure of this test would send something off the machine.")
    dashboard = way == "dashboard"
    script = f"""
        import os, time
        import raypipe as rp
        from raypipe.support import ray_private

        {WAYS[way]}
        home = rp.range(1).map(lambda row: print("said") or {{"home": os.environ["HOME"]}})
        [row] = home.collect(executor="ray", dashboard={dashboard}, quiet={not dashboard})
        assert row["home"] == os.environ["HOME"]
        time.sleep({2 * (way != "lean")})  # Ray would ask for the cloud just after it is up
    """
    write_files(tmp_path, {"job.py": script})
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,listen"]
    result = run_command(
        *trace, "-yy", "-s0", "-o", "calls", sys.executable, "job.py", cwd=tmp_path, env=new_user
    )

    calls = (tmp_path / "calls").read_text()
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[\[?(.+?)\]?:\d+\]>", calls)
    contacted = re.findall(
        r'(?:connect|sendto|sendmsg)\(.*?port=htons\((\d+)\).*?"([\da-f.:]+)"', calls
    )
    assert len(listening) >= 4
    assert contacted
    for address in {*listening, *(address for _, address in contacted)}:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    assert "53" not in dict(contacted), "a name was looked up"
    assert list((tmp_path / "home").iterdir()) == []
    # A node that has lost an agent says so at once, but works on for ten seconds.
    assert Path(new_user["RAY_TMPDIR"], "ray/session_latest/logs/raylet.err").read_text() == ""
    assert result.stdout == "said\n"
    if dashboard:
        assert "http://127.0.0.1:" in result.stderr
    else:
        assert result.stderr == ""


def test_the_dashboard_takes_the_token_in_the_users_home_and_no_other(tmp_path, new_user):
    script = """
        import ray, requests  # Ray is loaded before raypipe can set anything
        import raypipe as rp

        rp.range(1).map(dict).count(dashboard=True, run_dir="run")
        [shown] = rp.read_jsonl("run/log.jsonl").filter(rp.col("event") == "dashboard").collect()
        for token in ("a" * 64, "b" * 64):
            headers = {"Authorization": f"Bearer {token}"}
            print(requests.get(f"{shown['url']}/api/jobs/", headers=headers).ok)
        print(shown["url"].rpartition(":")[0])
    """
    write_files(tmp_path, {"home/.ray/auth_token": "a" * 64 + "\n"})
    assert run_script(script, tmp_path, env=new_user).stdout == "True\nFalse\nhttp://127.0.0.1\n"


def test_only_one_file_uses_rays_private_names():
    private = re.compile(r"\bray(\.\w+)*\._[a-z]|from ray\S* import .*\b_[a-z]|\bray\.core\b")
    folders = (REPOSITORY / name for name in ("raypipe", "actors", "transforms"))
    files = [path for folder in folders for path in folder.rglob("*.py")]
    assert len(files) > 100
    assert {path.name for path in files if private.search(path.read_text())} <= {"ray_private.py"}
    assert private.search("ray._private.worker") and private.search("from ray import _raylet")


def test_users_output_shows_and_rays_does_not(tmp_path, new_user):
    script = """
        import ctypes, logging
        import ray
        import raypipe as rp
        from raypipe.driver.executors.ray.connection import connect

        def crash(row):
            return ctypes.string_at(0) if row["id"] == 1 else row

        def talk(row):
            print("row", row["id"])
            logging.getLogger("mine").warning("careful %s", row["id"])
            return row

        connect("nightly", False, lambda *_, **__: None)
        assert ray._private.worker.global_worker.core_worker.get_job_config().metadata == {
            "job_name": "nightly"
        }
        assert rp.range(3).map(crash).count(max_failures=1) == 2
        rp.range(4).map(talk).collect()
    """
    result = run_script(script, tmp_path, env=new_user)

    assert sorted(result.stdout.splitlines()) == [f"row {number}" for number in range(4)]
    assert sorted(re.findall("^careful .*", result.stderr, re.M)) == [
        f"careful {number}" for number in range(4)
    ]
    for noise in ("(raylet)", "worker.py", "A worker died", "Fatal Python error", "pid=", "\x1b"):
        assert noise not in result.stderr
    assert processes_of(new_user) == []


def test_signals_stay_the_drivers_own(tmp_path, new_user):
    script = """
        import signal, threading, time
        import raypipe as rp

        def run():
            return rp.range(3).map(lambda row: row).count(executor="ray")

        signal.signal(signal.SIGTERM, lambda *_: print("my handler", flush=True))
        # Linux would end Ray's processes along with a thread that had started them.
        starter = threading.Thread(target=run)
        starter.start()
        starter.join()
        try:
            print("ready", flush=True)
            time.sleep(60)
        except KeyboardInterrupt:
            print("cleaned up with", run())
    """
    driver = start_script(script, tmp_path, env=new_user, process_group=0)
    assert driver.stdout.readline() == "ready\n"
    os.killpg(driver.pid, signal.SIGTERM)
    assert driver.stdout.readline() == "my handler\n"
    os.killpg(driver.pid, signal.SIGINT)  # as a terminal's Ctrl-C does
    result = finish(driver)

    assert result.stdout == "cleaned up with 3\n"
    assert "SIGTERM" not in result.stderr


def test_it_dies_with_a_killed_driver(tmp_path, new_user):
    script = """
        import os, time
        import raypipe as rp

        def hang(row):
            print(os.getpid())
            time.sleep(600)

        rp.range(1).map(hang).collect(executor="ray")
    """
    driver = start_script(script, tmp_path, env=new_user | {"PYTHONUNBUFFERED": "1"})
    worker = int(driver.stdout.readline())
    assert worker in processes_of(new_user)
    driver.kill()
    finish(driver, check=False)

    wait_until(lambda: not processes_of(new_user), timeout=20)


def test_an_address_that_cannot_be_joined_is_one_error(tmp_path, new_user):
    script = "import raypipe as rp; rp.range(1).map(lambda row: row).collect()"
    result = run_script(script, tmp_path, env=new_user | {"RAY_ADDRESS": "no-port"}, check=False)

    assert "ResourceError: Cannot join the Ray cluster at no-port" in result.stderr
