"""Jobs that begin inside tasks, actors and placement groups, and steps' named resources."""

import os

import pytest

import raypipe as rp


@pytest.fixture
def ray(on_ray):
    import ray

    from raypipe.driver.executors.ray import pool as actor_cache
    from tests.support.processes import wait_until

    actor_cache.end_idle()
    wait_until(lambda: ray.available_resources().get("CPU") == 2)
    return ray


def trial_class():
    class Trial:
        def run(self, **options):
            def where(row):
                import ray

                context = ray.get_runtime_context()
                held = context.get_assigned_resources()
                return row | {
                    "in_group": context.get_placement_group_id() is not None,
                    "held": held.get("CPU", 0) + held.get("GPU", 0),
                    "devices": os.getenv("CUDA_VISIBLE_DEVICES") if options else None,
                }

            rows = rp.range(20).map(where, **options).sort("id").collect()
            assert [row.pop("id") for row in rows] == list(range(20))
            return {tuple(row.values()) for row in rows}

    return Trial


@pytest.mark.parametrize(
    ("bundles", "options", "found"),
    [
        ([{"CPU": 1}], {}, (False, 1, None)),
        ([{"CPU": 1}, {"CPU": 1}], {}, (True, 1, None)),
        ([{"CPU": 1}, {"CPU": 1, "GPU": 1}], {"gpus": 1}, (True, 1, "0")),
    ],
    ids=["beside it", "in its spare bundle", "on its spare GPU"],
)
def test_a_job_runs_in_a_placement_group_that_captures_children(ray, bundles, options, found):
    group = ray.util.placement_group(bundles)
    strategy = ray.util.scheduling_strategies.PlacementGroupSchedulingStrategy(group, 0, True)
    try:
        trial = ray.remote(num_cpus=1, scheduling_strategy=strategy)(trial_class()).remote()
        assert ray.get(trial.run.remote(**options), timeout=90) == {found}
    finally:
        ray.util.remove_placement_group(group)


def test_an_actor_that_holds_everything_lends_it(ray):
    trial = ray.remote(num_cpus=2, num_gpus=1)(trial_class()).remote()
    try:
        assert ray.get(trial.run.remote(gpus=1), timeout=90) == {(False, 0, "0")}
    finally:
        ray.kill(trial)


def test_a_driver_whose_actors_hold_every_cpu_gets_a_worker(ray, monkeypatch):
    monkeypatch.setattr("raypipe.driver.executors.ray.capacity._STARVED_SECONDS", 1)
    trainer = ray.remote(num_cpus=2)(trial_class()).remote()
    try:
        ray.get(trainer.__ray_ready__.remote())
        assert rp.range(5).map(dict).count(workers=1) == 5
    finally:
        ray.kill(trainer)


@pytest.mark.parametrize("asked", [{"resources": {"TPU": 1}}, {"accelerator_type": "A100"}])
def test_a_named_resource_that_no_node_has_is_an_error(on_ray, asked):
    with pytest.raises(rp.ResourceError, match=r"needs 1 CPU, .*(TPU|A100) .* no node has"):
        rp.range(3).map(dict, **asked).collect()
    assert rp.range(3).map(dict, **asked).count(executor="local") == 3


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"resources": {"GPU": 1}}, "with gpus="),
        ({"resources": "TPU"}, "takes a dict"),
        ({"resources": {"TPU": -1}}, "0 or more"),
        ({"resources": {"TPU": 1.5}}, "must be whole"),
        ({"accelerator_type": 100}, "takes a name"),
    ],
)
def test_bad_resources_are_refused_where_they_are_written(asked, message):
    with pytest.raises(rp.GraphError, match=message):
        rp.range(3).map(dict, **asked)
