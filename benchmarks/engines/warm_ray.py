"""Starts Ray for the engines that do not start it themselves."""

from benchmarks.task import CORES


def start_ray(object_store_bytes: int | None = None) -> None:
    import ray

    ray.init(
        address="local",
        num_cpus=CORES,
        include_dashboard=False,
        object_store_memory=object_store_bytes,
        ignore_reinit_error=True,
        # Otherwise Ray ends a shuffle's extra workers, and the next run pays seconds to start them.
        _system_config={"kill_idle_workers_interval_ms": 0},
    )
