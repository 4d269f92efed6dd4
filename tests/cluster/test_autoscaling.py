"""Jobs under Ray's own autoscaler, on a cluster that begins with no CPU."""

import os

import pytest

from raypipe.driver.executors.ray.autoscaling import GIVE_BACK_SECONDS, Target
from tests.support.node_provider import running_nodes, start_autoscaling_cluster
from tests.support.processes import finish, run_script, start_script, wait_until

NODE_TYPES = {
    "cpu": ({"CPU": 1}, 2),
    "gpu": ({"CPU": 0, "GPU": 1, "accelerator_type:L4": 1, "licence": 1}, 1),
}


@pytest.fixture(scope="module")
def scaling(tmp_path_factory):
    """Ray has two autoscalers. `make floors` names the older one."""
    version = int(os.getenv("RAYPIPE_TEST_AUTOSCALER", "2"))
    folder = tmp_path_factory.mktemp("autoscaler")
    with start_autoscaling_cluster(folder, NODE_TYPES, version) as cluster:
        yield folder, cluster.environment, version


def test_a_job_gets_nodes_from_zero_and_gives_them_back(scaling, tmp_path):
    folder, environment, version = scaling
    script = """
        import os, sys, time
        from pathlib import Path
        import raypipe as rp

        HERE = Path(__file__).resolve().parent

        def infer(row):
            return row | {"gpu": os.environ["CUDA_VISIBLE_DEVICES"]}

        def work(row):
            (HERE / f"node-{os.environ['RAY_CLOUD_INSTANCE_ID']}").touch()
            if not (HERE / "enough").exists():
                time.sleep(0.2)
            return row

        rows = rp.range(2000).map(infer, gpus=1, accelerator_type="L4", resources={"licence": 1})
        named = {"workers": 2} if sys.argv[1] == "1" else {}
        rows = rows.sort("id").map(work).collect(**named)
        assert rows == [{"id": i, "gpu": "0"} for i in range(2000)]
        print("done", flush=True)
        sys.stdin.read()
    """
    assert running_nodes(folder) == []
    driver = start_script(script, tmp_path, str(version), env=environment, stdin=-1)
    try:

        def has_two_workers_and_no_gpu():
            assert driver.poll() is None, driver.stderr.read()
            return len(list(tmp_path.glob("node-*"))) == 2 and "gpu" not in running_nodes(folder)

        # The GPU's node goes while the job still runs, as its step is over.
        wait_until(has_two_workers_and_no_gpu, 120)
        (tmp_path / "enough").touch()
        assert driver.stdout.readline() == "done\n", driver.stderr.read()
        wait_until(lambda: not running_nodes(folder))
        finish(driver)
    finally:
        driver.kill()
    assert len(list(folder.glob("gpu-*.down"))) == 1


def test_what_no_type_of_node_has_is_an_error(scaling, tmp_path):
    script = """
        import raypipe as rp
        from raypipe.driver.executors.ray import autoscaling

        autoscaling._NO_LAUNCH_SECONDS = {}
        rp.range(3).map(dict, gpus=1, accelerator_type="H100").collect()
    """
    _, environment, version = scaling
    # Only the newer autoscaler says what it refuses.
    script = script.format(6 if version == 1 else 1000)
    error = run_script(script, tmp_path, env=environment, check=False).stderr
    assert "ResourceError: map [dict] needs 1 GPU, 0.001 accelerator_type:H100" in error
    assert "has added no node" in error


def sizes(target, uses, fit, start=0):
    return [target.size(start + t, use, fit, True, True) for t, use in enumerate(uses)]


def test_only_a_need_that_lasts_asks_for_nodes():
    assert sizes(Target(None, 0), [50, 1, 1, 50, 1, 50, 50, 50], fit=2) == [2] * 7 + [10]
    assert sizes(Target(None, 0), [500] * 3, fit=100)[-1] == 200
    assert sizes(Target(8, 0), [1, 1, 1, 50, 50, 50], fit=1) == [1, 1, 8, 8, 8, 8]


def test_a_long_tail_gives_workers_back():
    lull = int(GIVE_BACK_SECONDS)
    found = sizes(Target(8, 0), [8] + [1] * (lull + 5) + [0], fit=8)
    assert found == [8] * (lull + 1) + [1] * 5 + [0]
