"""Jobs on several nodes, which have a stranger's `raypipe` and cannot see the user's folder."""

import json
import sys

import pytest

import raypipe as rp
from tests.support.processes import (
    REPOSITORY,
    finish,
    hiding,
    run_command,
    run_script,
    site_packages,
    start_cluster,
    start_script,
    venv_without_raypipe,
    wait_until,
    write_files,
)

# `Parse` holds each row until two nodes are at work, so that both are sure to have failures.
MODULES = {
    "transforms.py": """
        import time
        from pathlib import Path
        import ray

        class Parse:
            def __init__(self, meeting_place):
                self.meeting_place = Path(meeting_place)

            def __call__(self, row):
                from helpers.numbers import parse

                (self.meeting_place / ray.get_runtime_context().get_node_id()).touch()
                while len(list(self.meeting_place.iterdir())) < 2:
                    time.sleep(0.05)
                return {"n": parse(row["text"])}
    """,
    "helpers/numbers.py": "def parse(text):\n    return int(text)\n",
}
JOB = """
    import sys
    import raypipe as rp
    from transforms import Parse

    shared = sys.argv[1]
    numbers = rp.read_text(f"{shared}/in").map(rp.capture(Parse, meeting_place=f"{shared}/met"))
    print("wrote", numbers.write_jsonl(f"{shared}/out").rows_written)
"""
FILES = 8
RAYPIPE = (sys.executable, "-m", "raypipe")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Each node has its own, empty, disk here."""
    return tmp_path_factory.mktemp("private")


@pytest.fixture(scope="module")
def node_prefix(private):
    return hiding(private, REPOSITORY / "raypipe")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, node_prefix):
    folder = tmp_path_factory.mktemp("nodes-venv")
    python = venv_without_raypipe(folder)
    write_files(site_packages(folder), {"raypipe/__init__.py": "raise SystemExit('a stranger')"})
    with start_cluster(dashboard=True, python=python, prefix=node_prefix) as cluster:
        cluster.add_node(prefix=node_prefix, wait=False)
        cluster.add_node(prefix=node_prefix)
        yield cluster


@pytest.fixture
def laptop(private, request):
    folder = private / request.node.name.replace("[", "-").rstrip("]")
    write_files(folder, MODULES | {"job.py": JOB})
    return folder


@pytest.fixture
def shared(tmp_path):
    """A folder that all nodes see, with a name that needs quoting. File n is bad on line n + 1."""
    folder = tmp_path / "it's $HOME; shared"
    write_files(folder, {f"in/{n}.txt": "1\n" * n + "oops\n" + "1\n" * 9 for n in range(FILES)})
    (folder / "met").mkdir()
    return folder


def check_run(run_dir, shared):
    failures = [json.loads(line) for line in (run_dir / "failures.jsonl").read_text().splitlines()]
    assert sorted((failure["paths"], failure["line"]) for failure in failures) == [
        ([f"{shared}/in/{n}.txt"], n + 1) for n in range(FILES)
    ]
    assert len({failure["node"] for failure in failures}) == 2
    [group] = json.loads((run_dir / "report.json").read_text())["failures"]
    assert (group["error"], group["count"]) == ("ValueError", FILES)
    assert "numbers.py:2 in parse: return int(text)" in str(group["traceback"])
    written = "".join(path.read_text() for path in (shared / "out").glob("*.jsonl"))
    assert len(written.splitlines()) == sum(n + 9 for n in range(FILES))


def submit(cluster, laptop, *arguments, token=None, check=False):
    env = {
        "RAY_AUTH_TOKEN": token or cluster.token_file.read_text(),
        "XDG_STATE_HOME": str(laptop / "state"),
    }
    command = [*RAYPIPE, "submit", "job.py", "--address", cluster.dashboard_url, *arguments]
    return run_command(*command, cwd=laptop, env=env, check=check)


def test_a_submitted_job_reports_one_group_from_several_nodes(cluster, laptop, shared):
    result = submit(cluster, laptop, "--max-failures", str(FILES), "--", shared, check=True)

    assert "wrote 100" in result.stdout
    [run_dir] = (laptop / "state/raypipe/runs").iterdir()
    check_run(run_dir, shared)


def test_a_submitted_job_gives_its_exit_code_and_its_failure(cluster, laptop):
    script = """
        import sys
        import raypipe as rp
        try:
            rp.range(3).map(lambda row: {"x": 1 / row["id"]}).collect(executor="local")
        finally:
            rp.range(3).count(executor="local")
            sys.exit(7)
    """
    write_files(laptop, {"job.py": script})

    rp.range(1).count(executor="local", run_dir=laptop / "last run")
    assert submit(cluster, laptop, "--run-dir", "last run").returncode == 7
    assert len(list((laptop / "last run/actions").glob("*/report.json"))) == 2
    listed = run_command(*RAYPIPE, "failures", "last run", "--json", cwd=laptop)
    assert json.loads(listed.stdout)["error"] == "ZeroDivisionError"


def test_submitting_with_the_wrong_token_says_so(cluster, laptop):
    result = submit(cluster, laptop, token="0" * 64)

    assert result.returncode == 1
    assert "RAY_AUTH_TOKEN" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("connector", ["raypipe", "user"])
def test_a_script_joins_the_cluster_with_its_modules(cluster, laptop, shared, connector):
    if connector == "user":
        write_files(laptop, {"job.py": "\n    import ray; ray.init()" + JOB})
    options = ["--max-failures", str(FILES), "--run-dir", "run"]
    run_command(
        *RAYPIPE, "run", "job.py", *options, "--", shared, cwd=laptop, env=cluster.environment
    )

    check_run(laptop / "run", shared)


ATTEMPT = """
    import sys
    import raypipe as rp

    SHARED = sys.argv[1]

    def attempt(action):
        try:
            action()
        except rp.RaypipeError as error:
            print(repr(f"{type(error).__name__}: {error}"))

    def note(row):
        open(f"{SHARED}/worked", "w").close()
        return row
"""


def test_what_a_node_lacks_is_one_error_before_any_work(cluster, laptop, shared):
    script = """
    from only_here import step

    attempt(rp.range(9).map(note).map(step).collect)
    attempt(rp.read_text("mine.txt").map(note).collect)
    attempt(lambda: rp.range(9).map(note).write_jsonl("my-output"))
    """
    write_files(laptop, {"site-packages/only_here.py": "def step(row): ...", "mine.txt": "a\n"})
    env = cluster.environment | {"PYTHONPATH": str(laptop / "site-packages")}
    library, source, output = run_script(ATTEMPT + script, laptop, shared, env=env).stdout.split(
        "\n"
    )[:-1]

    assert "No module named 'only_here'" in library
    assert "mine.txt" in source and "node" in source
    assert "my-output" in output and "node" in output
    assert not (shared / "worked").exists()
    assert not list(laptop.glob("my-output/**/*.jsonl"))


def test_a_node_without_one_of_raypipes_libraries_names_it(cluster, laptop, shared, node_prefix):
    missing = "raise ModuleNotFoundError(\"No module named 'msgspec'\", name='msgspec')"
    write_files(shared, {"broken/msgspec.py": missing})
    node = cluster.add_node(1, gpus=1, prefix=[*node_prefix, "env", f"PYTHONPATH={shared}/broken"])
    try:
        script = ATTEMPT + "    attempt(rp.range(9).map(note, gpus=1).collect)"
        [error] = run_script(script, laptop, shared, env=cluster.environment).stdout.splitlines()
    finally:
        cluster.kill_node(node)

    assert "No module named 'msgspec'" in error
    assert not (shared / "worked").exists()


def test_pools_grow_onto_a_node_that_joins(cluster, laptop, shared, node_prefix):
    script = """
        import os, sys, time
        from pathlib import Path
        import raypipe as rp

        def work(row):
            met = Path(SHARED, "met")
            (met / os.environ.get("NODE_NAME", "early")).touch()
            if not (met / "late").exists():
                time.sleep(0.1)
            return row

        SHARED = sys.argv[1]
        print(len(rp.read_text(f"{SHARED}/many").map(work).collect()))
    """
    write_files(shared, {f"many/{n}.txt": "row\n" * 20 for n in range(60)})
    driver = start_script(script, laptop, shared, env=cluster.environment)
    wait_until(lambda: (shared / "met/early").exists() or driver.poll() is not None)
    node = cluster.add_node(prefix=[*node_prefix, "env", "NODE_NAME=late"])
    try:
        assert finish(driver).stdout == "1200\n"
    finally:
        cluster.kill_node(node)

    assert (shared / "met/late").exists()
