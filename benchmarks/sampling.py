"""What sampling for the hottest lines costs a job: `python -m benchmarks.sampling`.

It gives the sampling thread's own CPU time, and the best of several runs with and without it.
"""

import time
from unittest import mock

import raypipe as rp
from raypipe.actors import profiling

ROWS, PASSES = 300_000, 9


def work(row):
    words = f"order {row['id']} of the day".upper().split()
    return {"size": sum(len(word) for word in words)}


def timed() -> float:
    began = time.perf_counter()
    rp.range(ROWS).map(work).count(executor="local", quiet=True)
    return time.perf_counter() - began


def main() -> None:
    run, own_seconds = profiling._Sampler._run, []

    def measured(sampler):
        run(sampler)
        own_seconds.append(time.thread_time())

    timed()
    sampled, plain = [], []
    for _ in range(PASSES):
        time.sleep(0.1)  # for the thread to end
        with mock.patch.object(profiling._Sampler, "_run", measured):
            sampled.append(timed())
            time.sleep(0.1)
        with mock.patch.object(profiling._Sampler, "watch", lambda *_: None):
            plain.append(timed())
    print(f"the thread's CPU time: {sum(own_seconds) / sum(sampled):.2%} of the job's")
    cost = min(sampled) / min(plain) - 1
    print(f"with it {min(sampled):.3f} s, without {min(plain):.3f} s: {cost:+.1%}")


if __name__ == "__main__":
    main()
