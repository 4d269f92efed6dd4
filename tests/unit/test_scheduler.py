"""The driver without Ray: simulated clusters, and outputs that are lost at seeded points."""

import pickle
import random

import pytest

import raypipe as rp
from benchmarks.simulate import simulate
from raypipe.data import shuffle_block
from raypipe.driver.executors import selection
from raypipe.driver.executors.base import Died, Ready, Replied
from raypipe.driver.executors.local import LocalExecutor
from raypipe.driver.scheduling import shuffle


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
