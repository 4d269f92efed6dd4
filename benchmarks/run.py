"""Times raypipe beside its peers, checks that their results agree, and prints Markdown tables."""

import argparse
import itertools
import signal
import sys
from pathlib import Path

from benchmarks import report, results
from benchmarks.engines import ENGINES
from benchmarks.jobs import GROUPS, JOBS, Job
from benchmarks.measure import Settings, measure
from benchmarks.runners import Runner


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", default=[], choices=GROUPS, help="default: all")
    add("--jobs", nargs="+", default=[], choices=JOBS, metavar="JOB", help="see --list")
    add("--engines", nargs="+", default=list(ENGINES), choices=ENGINES, help="default: all")
    add("--peers-python", type=Path, help="a Python with peers.txt installed; else no peer runs")
    add("--folder", type=Path, default=Path(".bench"), help="for inputs, logs and results")
    add("--results", type=Path, help="default: FOLDER/results-SCALE.json")
    add("--scale", type=float, default=1, help="multiplies the inputs' rows; try 0.01")
    add("--passes", type=int, default=1, help="how often to go through the engines (default: 1)")
    add("--repeats", type=int, default=3, help="the most timed runs of a job (default: 3)")
    add("--patience", type=float, default=2, help="seconds after which no repeat starts (2)")
    add("--cap", type=float, default=120, help="seconds after which a run is stopped (120)")
    add("--list", action="store_true", help="name the jobs, and run nothing")
    add("--report", action="store_true", help="print the saved results, and run nothing")
    return parser.parse_args()


def run_engine(
    engine: str, jobs: list[Job], arguments: argparse.Namespace, saved: Path, is_first_pass: bool
) -> None:
    python = arguments.peers_python if ENGINES[engine].is_peer else Path(sys.executable)
    if python is None:
        print(f"{engine}: skipped, as there is no --peers-python", file=sys.stderr)
        return
    folder = arguments.folder.resolve()
    log = folder / "logs" / f"{engine}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    settings = Settings(folder, arguments.scale, arguments.repeats, arguments.patience)
    # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
    runner = Runner(engine, str(python.absolute()), log, arguments.cap)
    try:
        for job in jobs:
            result = measure(job, runner, settings)
            outcome = result.error or f"{result.seconds:.3f} s"
            print(f"{engine:14} {job.name:28} {outcome}", file=sys.stderr, flush=True)
            so_far = results.load(saved)
            earlier = None if is_first_pass else so_far[job.name][engine]
            so_far.setdefault(job.name, {})[engine] = results.combined(earlier, result)
            results.save(saved, so_far)
    finally:
        runner.stop()


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the engines are stopped.
    groups = arguments.groups or ([] if arguments.jobs else GROUPS)
    names = {job.name for group in groups for job in GROUPS[group]} | set(arguments.jobs)
    if arguments.list:
        for group, jobs in GROUPS.items():
            print(f"{group}:", *(job.name for job in jobs))
        return 0
    saved = arguments.results or arguments.folder / f"results-{arguments.scale:g}.json"
    passes = range(0 if arguments.report else arguments.passes)
    for number, engine in itertools.product(passes, arguments.engines):
        if jobs := [job for job in JOBS.values() if job.name in names and engine in job.engines]:
            run_engine(engine, jobs, arguments, saved, is_first_pass=not number)
    chosen = {job: found for job, found in results.load(saved).items() if job in names}
    print(report.render(chosen))
    return 1 if report.problems(chosen) else 0


if __name__ == "__main__":
    sys.exit(main())
