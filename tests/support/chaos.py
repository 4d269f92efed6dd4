"""Runs one job on a three-node cluster, once cleanly and then once for each seed with kills.

It is a program of its own because a process can join only one Ray. It prints a line for each run.
"""

import json
import os
import random
import shutil
import sys
import threading
from collections import Counter

import raypipe as rp
from raypipe.driver.executors.ray import connection
from raypipe.driver.recovery.fingerprint import digest
from raypipe.driver.scheduling import shuffle
from tests.support.processes import start_cluster

ROWS, FILES = 48_000, 6
PHASES = ("map", "shuffle", "reduce", "write")


def clean(row):
    return {**row, "k": row["id"] % 5000 // (row["id"] % 997 != 0)}


def add_id(ids, row):
    ids.append(row["id"])
    if row["id"] % 1009 == 0:
        raise ValueError("after changing the state")
    return ids


def job(random_keys):
    shutil.rmtree("run", ignore_errors=True)
    rows = rp.read_jsonl("in").map(clean)
    key = (lambda row: random.randrange(500)) if random_keys else "k"
    groups = rows.group_by_reducer(key, rp.Reducer(lambda key: [], add_id), name="reduce")
    members = groups.flat_map(lambda group: [{"id": i} for i in group["value"]])
    counts = rows.group_by("k").aggregate(n=rp.count())
    joined = members.join(rows, on="id").join(counts, on="k").sort("id", name="final")
    report = rp.run(
        rows.write_parquet("rows", mode="overwrite", lazy=True),
        joined.write_jsonl("joined", mode="overwrite", lazy=True),
        max_failures=0.01,
        split_bytes=1 << 19,
        run_dir="run",
    )
    with rp.options(executor="local", run_dir="reading"):
        failures = rp.read_failures("run").drop("node", "row").sort("paths", "line").collect()
        outputs = rp.read_parquet("rows").collect(), rp.read_jsonl("joined").collect()
    counted = report.rows_read, report.rows_written, report.rows_failed
    return {"counts": counted, "digest": digest(json.dumps([outputs, failures], sort_keys=True))}


class Killer:
    """Kills an actor or a node a moment after the nth call of a phase is sent."""

    def __init__(self, cluster):
        from raypipe.driver.executors.ray.executor import RayExecutor

        self.cluster, self.lock = cluster, threading.Lock()
        self.plan({})
        submit = RayExecutor.submit

        def watched(executor, worker, call, slots, name):
            submit(executor, worker, call, slots, name)
            if call.spec and worker in executor._workers:
                self.after_call(executor._workers[worker], call.spec, name)

        RayExecutor.submit = watched

    def plan(self, kills):
        self.kills, self.calls, self.done, self.timers = kills, Counter(), [], []

    def after_call(self, worker, spec, name):
        regroups = spec.regroups
        phase = "map" if spec.splits else "shuffle" if regroups else "reduce"
        phase = "write" if name.startswith("final") and not regroups else phase
        self.calls[phase] += 1
        if kill := self.kills.get((phase, self.calls[phase])):
            self.done.append(f"{kill[0]} in {phase}")
            self.timers.append(threading.Timer(kill[1], self.kill, [kill[0], kill[2], worker]))
            self.timers[-1].start()

    def kill(self, what, which, worker):
        if what == "actor":
            connection.import_ray().kill(worker.actor.handle)
            return
        with self.lock:
            self.cluster.kill_node(self.cluster.nodes[1 + which])
            self.cluster.add_node(1)


def main(seeds):
    os.mkdir("in")
    for file in range(FILES):
        with open(f"in/{file}.jsonl", "w") as lines:
            for i in range(file * ROWS // FILES, (file + 1) * ROWS // FILES):
                print(json.dumps({"id": i, "text": f"{i:x}" * 40}), file=lines)
    # Small enough that this input is regrouped, and joined by hash as well as by broadcast.
    shuffle.RANGE_BYTES, shuffle.BROADCAST_BYTES = 2 << 20, 1 << 20
    with start_cluster(1, 1, head_cpus=1) as cluster:
        os.environ.update(cluster.environment)
        connection.connect("chaos", False, lambda *_, **__: None)
        killer = Killer(cluster)
        print(json.dumps({"seed": None, **job(False)}), flush=True)
        calls = killer.calls
        for seed in seeds:
            draw = random.Random(seed)
            kills = {}
            for index, phase in enumerate([PHASES[seed % 4], *draw.choices(PHASES, k=2)]):
                what = "node" if index == 0 else draw.choice(["actor", "actor", "node"])
                when = phase, draw.randint(1, max(1, calls[phase] // 2))
                kills.setdefault(when, (what, draw.uniform(0, 0.05), draw.randrange(2)))
            killer.plan(kills)
            outcome = job(random_keys=seed % 3 == 2)
            for timer in killer.timers:
                timer.join()
            with open("run/log.jsonl") as log:
                events = Counter(json.loads(line)["event"] for line in log)
            print(
                json.dumps({"seed": seed, **outcome, "kills": killer.done, "events": events}),
                flush=True,
            )


if __name__ == "__main__":
    main(range(int(sys.argv[1]), int(sys.argv[2])))
