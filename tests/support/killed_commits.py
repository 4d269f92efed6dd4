"""Kills a write before each change that its commit makes to the store, and runs it again.

python -m tests.support.killed_commits CASE FOLDER_URI prints how many steps there were. It forks
for each run, so that raypipe is imported once.
"""

import itertools
import multiprocessing
import os
import signal
import sys

import raypipe as rp
from raypipe.driver.outputs import Outputs
from raypipe.io.storage.files import Location

CASE, URI = sys.argv[1:]


def put(step, name, **days):
    os.makedirs(f"in-{step}", exist_ok=True)
    with open(f"in-{step}/{name}.jsonl", "w") as file:
        file.writelines(f'{{"id": {i}, "day": "{day}"}}\n' for day, i in days.items())


def write(step):
    if CASE == "overwrite_partitions":
        rows, options = rp.read_jsonl(f"in-{step}/{max(os.listdir(f'in-{step}'))}"), {"mode": CASE}
    else:
        checkpoint = f"saved-{step}" if CASE == "checkpoint" else None
        rows, options = rp.read_jsonl(f"in-{step}"), {"incremental": True, "checkpoint": checkpoint}
    rows.write_jsonl(URI.format(step), partition_by="day", **options)


def ids(step):
    return sorted(row["id"] for row in rp.read_jsonl(URI.format(step)).collect())


BEFORE = [1, 2]
AFTER = {"first": [3, 4], "overwrite_partitions": [1, 3, 4]}.get(CASE, [1, 2, 3, 4])


def be_killed(step):
    if CASE != "first":
        put(step, "1", a=1, b=2)
        write(step)
    put(step, "2", b=3, c=4)
    changes, commit = itertools.count(), Outputs.commit

    def deadly(change):
        def call(*arguments):
            if next(changes) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return change(*arguments)

        return call

    def commit_and_die(outputs):
        for name in ("write", "place_at", "remove"):
            setattr(Location, name, deadly(getattr(Location, name)))
        os.rename, os.replace = deadly(os.rename), deadly(os.replace)
        commit(outputs)
        deadly(os._exit)(0)

    Outputs.commit = commit_and_die
    write(step)


def recover(step):
    assert CASE == "first" or ids(step) in (BEFORE, AFTER)
    write(step)
    assert ids(step) == AFTER


def exit_code(action, step):
    process = multiprocessing.get_context("fork").Process(target=action, args=[step])
    process.start()
    process.join()
    return process.exitcode


with rp.options(executor="local", quiet=True):
    rp.range(1).write_jsonl("warm", partition_by="id")  # for the modules that a run imports
    rp.read_jsonl("warm").collect()
    for step in itertools.count():
        if not (code := exit_code(be_killed, step)):
            break
        assert (code, exit_code(recover, step)) == (-signal.SIGKILL, 0), step
print(step)
