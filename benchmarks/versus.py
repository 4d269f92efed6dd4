"""Times this checkout beside another one of raypipe, in interleaved rounds.

git worktree add ../before main && python -m benchmarks.versus ../before --groups main
"""

import argparse
import signal
import statistics
import sys
from pathlib import Path

from benchmarks.jobs import GROUPS, JOBS, Job
from benchmarks.measure import Settings, measure
from benchmarks.runners import ROOT, Runner


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.versus", description=__doc__)
    add = parser.add_argument
    add("other", type=Path, help="the other checkout")
    add("--groups", nargs="+", default=[], choices=GROUPS)
    add("--jobs", nargs="+", default=[], choices=JOBS, metavar="JOB")
    add("--engine", default="raypipe-ray", choices=["raypipe-ray", "raypipe-local", "raypipe-auto"])
    add("--rounds", type=int, default=5)
    add("--repeats", type=int, default=2, help="timed runs in a round, of which the best counts")
    add("--scale", type=float, default=1.0, help="of the inputs' sizes")
    add("--folder", type=Path, default=Path(".bench"), help="for inputs and logs")
    return parser.parse_args()


def compare(job: Job, runners: list[Runner], settings: Settings, rounds: int) -> str:
    seconds: list[list[float]] = [[], []]
    digests = set()
    for number in range(rounds):
        for side in (0, 1) if number % 2 else (1, 0):
            result = measure(job, runners[side], settings)
            if result.error or result.seconds is None:
                return f"| {job.name} | {result.error} |"
            seconds[side].append(result.seconds)
            digests.add(result.digest)
    ratios = sorted(ours / theirs for theirs, ours in zip(*seconds))
    medians = " | ".join(f"{statistics.median(some):.3f}" for some in seconds)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f}-{ratios[-1]:.2f})"
    return (
        f"| {job.name} | {medians} | {spread} | {'the same' if len(digests) == 1 else 'differ'} |"
    )


def main() -> None:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the engines are stopped.
    folder = arguments.folder.resolve()
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    runners = [
        Runner(arguments.engine, sys.executable, folder / "logs" / f"{name}.log", 120, root)
        for name, root in (("other", arguments.other.resolve()), ("this", ROOT))
    ]
    jobs = [job for group in arguments.groups for job in GROUPS[group]]
    print("| job | other (s) | this (s) | this / other | outputs |\n|---|--:|--:|--:|---|")
    try:
        for job in [*jobs, *map(JOBS.__getitem__, arguments.jobs)]:
            if arguments.engine in job.engines:
                settings = Settings(folder, arguments.scale, arguments.repeats, 5)
                print(compare(job, runners, settings, arguments.rounds), flush=True)
    finally:
        for runner in runners:
            runner.stop()


if __name__ == "__main__":
    main()
