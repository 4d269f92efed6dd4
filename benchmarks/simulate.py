"""The real scheduler and metrics, driven by simulated workers: `python -m benchmarks.simulate`.

Each block takes one second of simulated time. The driver is a single thread, so the CPU time that
it really spends on each answer, and on pickling each call, is added to the simulated clock.
"""

import argparse
import heapq
import itertools
import pickle
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import raypipe as rp
from raypipe.actors.protocol import AdvanceRequest, BlockMetadata, TaskMetrics, TaskResult
from raypipe.driver.executors.base import Ready, Replied, WorkerEvent
from raypipe.driver.loop import DriverLoop
from raypipe.driver.scheduling.split_index import MOST_TASK_BYTES, SplitIndex
from raypipe.driver.settings import Settings
from raypipe.io.sink import CountRows
from raypipe.io.source import InputSplit
from raypipe.plan.cutting import cut
from raypipe.plan.node import Dag, Node, annotate
from raypipe.plan.stages import DEFAULT_POOL, Plan, Pool

SENT_BYTES = 32 << 20  # by each block, when there is a shuffle


class SimulatedExecutor:
    needs_caller = True

    def __init__(self, plan: Plan, workers: int, call_seconds: float) -> None:
        self.workers = {DEFAULT_POOL: workers}
        self.now = self.busy_seconds = self.driver_seconds = 0.0
        self.calls = self.objects = 0
        self._plan, self._call_seconds = plan, call_seconds
        self._order = itertools.count()
        self._random = random.Random(0)
        self._due: list[tuple[float, int, WorkerEvent]] = [
            (0.0, next(self._order), Ready(worker, DEFAULT_POOL, f"node {worker // 16}"))
            for worker in range(workers)
        ]
        self._cpu = time.process_time()

    def _charge_driver(self, extra: float = 0.0) -> None:
        spent = time.process_time() - self._cpu + extra
        self.now += spent
        self.driver_seconds += spent

    def submit(self, worker: int, request: AdvanceRequest, slots: Sequence[int], name: str) -> None:
        assert request.spec is not None
        pickle.dumps(request)
        self._charge_driver(self._call_seconds)
        spec, stage = request.spec, self._plan.stages[request.spec.stage]
        # A handle here is just the size of what it stands for.
        size = sum(map(sum, spec.inputs)) // max(len(slots), 1) if spec.inputs else SENT_BYTES
        outputs = [BlockMetadata(slot, 0, size // 100, size, 0) for slot in slots]
        rows = dict.fromkeys(stage.steps, 1000)
        metrics = TaskMetrics(rows, rows, dict.fromkeys(stage.steps, 0.5), 1.0)
        result = TaskResult(request.stop, True, True, outputs=outputs, metrics=metrics)
        seconds = self._random.uniform(0.9, 1.1)
        reply = Replied(worker, result, dict.fromkeys(slots, size))
        heapq.heappush(self._due, (self.now + seconds, next(self._order), reply))
        self.busy_seconds += seconds
        self.calls += 1
        self.objects += len(outputs)
        self._cpu = time.process_time()

    def wait(self) -> None:
        pass

    def events(self, backlog: Callable[[Pool], int]) -> list[WorkerEvent]:
        self._charge_driver()
        self.now = max(self.now, self._due[0][0])
        events = []
        while self._due and self._due[0][0] <= self.now:
            events.append(heapq.heappop(self._due)[2])
        self._cpu = time.process_time()
        return events

    def is_busy(self, worker: int) -> bool:
        return False


def simulate(workers: int, blocks: int, shuffles: bool, call_seconds: float = 0.0) -> Any:
    dataset = rp.range(1).map(dict)
    dataset = dataset.shuffle(seed=0) if shuffles else dataset
    plan = cut(annotate(Dag([Node(CountRows(), (dataset._node,))])))
    split_index, block = SplitIndex(), InputSplit(None, MOST_TASK_BYTES - 1)
    source: Any = plan.steps[0].op
    split_index.add(0, source, [replace(block, start=index) for index in range(blocks)])
    split_index.identify(0, None)
    executor: Any = SimulatedExecutor(plan, workers, call_seconds)
    driver_loop = DriverLoop(plan, split_index, executor, Settings(), {}, None, print)
    for _ in driver_loop.results(lambda: None, fetch=False):
        pass
    return executor


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[1000])
    parser.add_argument("--blocks", type=int, default=100_000)
    parser.add_argument("--call-ms", type=float, default=0.0, help="Ray's own cost for each call")
    arguments = parser.parse_args()
    print("| job | workers | busy | driver per call | calls | objects |\n|---|---|---|---|---|---|")
    for shuffles, workers in itertools.product([False, True], arguments.workers):
        run = simulate(workers, arguments.blocks, shuffles, arguments.call_ms / 1000)
        print(
            f"| {'map and shuffle' if shuffles else 'map'} | {workers:,} "
            f"| {run.busy_seconds / run.now / workers:.1%} "
            f"| {run.driver_seconds / run.calls * 1000:.2f} ms | {run.calls:,} | {run.objects:,} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
