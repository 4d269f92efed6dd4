"""The driver without Ray: simulated clusters, and outputs that are lost at seeded points."""

import pickle
import random

import pytest

import raypipe as rp
from benchmarks.simulate import simulate
from raypipe.actors.task import steps as running_steps
from raypipe.data import shuffle_block
from raypipe.driver.executors import selection
from raypipe.driver.executors.base import Died, Ready, Replied
from raypipe.driver.executors.local import LocalExecutor
from raypipe.driver.scheduling import invariants, shuffle, state
from raypipe.driver.scheduling.stage import StageState
from raypipe.driver.scheduling.state import ExecutionState
from raypipe.driver.scheduling.tasks import BlockRef, BlockStatus, TaskStatus
from raypipe.driver.scheduling.workers import Workers


@pytest.mark.slow
def test_a_shuffle_has_no_object_for_each_pair_of_tasks(monkeypatch):
    monkeypatch.delenv("RAYPIPE_CHECK_INVARIANTS", raising=False)  # which would take a minute
    run = simulate(workers=100, blocks=2000, shuffles=True)
    assert run.calls > 3000  # 2,000 senders and at least 1,000 readers
    assert run.objects < 2000 * 20


class Stored:
    def __init__(self, parcels, lost):
        self.data, self.lost = pickle.dumps(parcels), lost

    def read(self):
        if self in self.lost:
            raise shuffle_block.BlockLost(self)
        return self.data


class Unreliable(LocalExecutor):
    """Three workers in this process, on nodes that are lost now and then with all they hold."""

    def __init__(self, pools, draw):
        super().__init__(pools)
        self.workers = dict.fromkeys(pools, 3)
        (self.pool,) = pools
        self.draw, self.losses, self.lost = draw, 0, set()
        self.held = {worker: [] for worker in range(3)}

    def open(self, job, paths):
        job.remote = True
        super().open(job, paths)

    def restart(self):
        self._requests.clear()
        self._events = [Ready(worker, self.pool, str(worker)) for worker in self.held]

    def events(self, backlog):
        self.draw.shuffle(self._requests)
        if self._requests and self.losses < 4 and self.draw.random() < 0.1:
            self.losses += 1
            worker, new = self._requests.pop()[0], 2 + self.losses
            self.lost.update(self.held.pop(worker))
            self.held[new] = []
            return [Died(worker, "lost", None), Ready(new, self.pool, str(new))]
        events = super().events(backlog)
        for event in events:
            if isinstance(event, Replied):
                event.handles.update({s: Stored(p, self.lost) for s, p in event.handles.items()})
                self.held[event.worker] += event.handles.values()
        return events


@pytest.fixture
def unreliable(monkeypatch):
    def install(seed):
        start = lambda report, pools, *_: Unreliable(pools, random.Random(seed))  # noqa: E731
        monkeypatch.setattr(selection, "start", start)

    monkeypatch.setattr(shuffle, "RANGE_BYTES", 8000)
    with rp.options(executor="local", max_failures=1.0):
        yield install


def checked(row):
    return {"id": row["id"] // (row["id"] % 50 != 7)}


GOOD = [i for i in range(900) if i % 50 != 7]


def events(tmp_path):
    return (tmp_path / "log.jsonl").read_text()


@pytest.mark.parametrize("merge", [None, lambda a, b: a + b])
def test_random_keys_lose_and_double_no_row(unreliable, tmp_path, merge):
    keys = random.Random(0)
    reducer = rp.Reducer(lambda key: [], lambda ids, row: [*ids, row["id"]], merge=merge)
    groups = rp.range(900).map(checked).group_by_reducer(lambda row: keys.randrange(40), reducer)
    for seed in range(12):
        unreliable(seed)
        assert sorted(i for g in groups.collect(run_dir=tmp_path) for i in g["value"]) == GOOD
        assert rp.last_report().rows_failed == 18
    assert "starting over" in events(tmp_path)


@pytest.mark.slow
def test_lost_blocks_are_made_again_while_rows_stream_to_the_caller(unreliable, tmp_path):
    rows = rp.range(900).map(checked)
    counts = rows.with_column("k", rp.col("id") % 9).group_by("k").aggregate(n=rp.count())
    dataset = rows.union(counts.rename({"k": "id"}).select("id")).sort("id").limit(700)
    for seed in range(25):
        unreliable(seed)
        found = [row["id"] for row in dataset.iter_rows(run_dir=tmp_path)]
        assert found == sorted([*GOOD, *range(9)])[:700]
        assert rp.last_report().rows_failed == 18
    assert "made again" in events(tmp_path)
    assert "starting over" not in events(tmp_path)


def test_the_invariants_hold_on_a_simulated_cluster():
    assert invariants.are_checked()
    assert simulate(workers=20, blocks=100, shuffles=True).calls > 150


def move_and_stay_started(stage, task, status, move=StageState.move):
    move(stage, task, status)
    stage.started[task] = None


def requeue_past_a_row(execution, task, requeue=ExecutionState.requeue):
    task.start += 1
    requeue(execution, task)


def free_at_once(task_input):
    for block in task_input.blocks():
        block.drop(BlockStatus.FREED)


def block_without_waiting(execution, task, missing):
    execution.stages[task.stage].move(task, TaskStatus.BLOCKED)


@pytest.mark.parametrize(
    ("owner", "name", "fault", "invariant"),
    [
        (StageState, "move", move_and_stay_started, "each task is in one place"),
        (Workers, "vacate", lambda self, w: self.running.pop(w), "each worker is idle or runs"),
        (ExecutionState, "requeue", requeue_past_a_row, "cover all that is not committed"),
        (state, "_release", free_at_once, "not freed while"),
        (BlockRef, "drop", lambda self, status: setattr(self, "handle", None), "has a handle"),
        (ExecutionState, "block_on", block_without_waiting, "blocked tasks wait for it"),
        (
            ExecutionState,
            "pop_result",
            lambda s, c: s.consumers[c].blocks.popleft(),
            "queued bytes",
        ),
    ],
)
def test_a_fault_breaks_an_invariant(unreliable, monkeypatch, owner, name, fault, invariant):
    monkeypatch.setattr(owner, name, fault)
    with pytest.raises(invariants.BrokenInvariant, match=invariant):
        for seed in range(20):
            unreliable(seed)
            rp.range(900).map(checked).sort("id").collect()


@pytest.mark.parametrize("step", ["aggregate", "reducer", "distinct"])
def test_a_checksum_depends_on_the_rows_and_not_on_their_batches(unreliable, monkeypatch, step):
    def checksum(rows, gathered):
        sent = []
        monkeypatch.setattr(running_steps, "_GATHER_TO_COMBINE", (gathered, 1 << 20))
        monkeypatch.setattr(shuffle.Shuffle, "first_inputs", lambda s: sent.extend(*s._sides) or [])
        keyed = rows.with_column("k", rp.col("id") % 7)
        reducer = rp.Reducer(lambda key: 0, lambda n, row: n + 1, merge=lambda a, b: a + b)
        steps = {
            "aggregate": keyed.group_by("k").aggregate(n=rp.count()),
            "reducer": keyed.group_by_reducer("k", reducer),
            "distinct": keyed.distinct("k"),
        }
        unreliable(0)
        steps[step].count(block_rows=50)
        outputs = [block.output for block in sent]
        return sum(o.checksum for o in outputs) % 2**64, sum(o.rows for o in outputs)

    (whole, few), (batched, many) = checksum(rp.range(900), 1000), checksum(rp.range(900), 50)
    assert whole == batched and few < many
    # This row is not the first of its key, so it is in no block that is sent.
    assert checksum(rp.range(900).filter(rp.col("id") != 890), 1000)[0] != whole
