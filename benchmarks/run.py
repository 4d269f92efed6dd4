"""Times raypipe beside its peers, checks that their results agree, and prints Markdown tables."""

import argparse
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks import report, results
from benchmarks.engines import ENGINES
from benchmarks.jobs import GROUPS, JOBS, Job
from benchmarks.measure import Settings, interleave, tasks_of
from benchmarks.runners import Runner


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run", description=__doc__)
    add = parser.add_argument
    add("--groups", nargs="+", default=[], choices=GROUPS, help="default: all")
    add("--jobs", nargs="+", default=[], choices=JOBS, metavar="JOB", help="see --list")
    add("--engines", nargs="+", default=list(ENGINES), choices=ENGINES, help="default: all")
    add("--peers-python", type=Path, help="a Python with peers.txt installed; else no peer runs")
    add("--tuplex-python", type=Path, help="a Python with tuplex.txt installed")
    add("--folder", type=Path, default=Path(".bench"), help="for inputs, logs and results")
    add("--results", type=Path, help="default: FOLDER/times-SCALE.json")
    add("--scale", type=float, default=1, help="multiplies the inputs' rows; try 0.01")
    add("--rounds", type=int, default=5, help="each engine's timed runs of a job (default: 5)")
    add("--cap", type=float, default=120, help="seconds after which a run is stopped (120)")
    add("--inputs", action="store_true", help="write the inputs, and run nothing")
    add("--list", action="store_true", help="name the jobs, and run nothing")
    add("--report", action="store_true", help="print the saved results, and run nothing")
    return parser.parse_args()


def make_runners(arguments: argparse.Namespace, logs: Path) -> dict[str, Runner]:
    pythons = {
        "own": Path(sys.executable),
        "peers": arguments.peers_python,
        "tuplex": arguments.tuplex_python,
    }
    logs.mkdir(parents=True, exist_ok=True)
    runners = {}
    for engine in arguments.engines:
        environment, log = ENGINES[engine].environment, logs / f"{engine}.log"
        if python := pythons[environment]:
            log.write_text("")
            # Not resolved: a virtual environment's Python is a link to one that lacks its packages.
            runners[engine] = Runner(engine, str(python.absolute()), log, arguments.cap)
        else:
            print(f"{engine}: skipped, as there is no --{environment}-python", file=sys.stderr)
    return runners


def run_jobs(jobs: list[Job], runners: dict[str, Runner], settings: Settings, saved: Path) -> None:
    """An engine stays up from its first job to its last."""
    with ExitStack() as stack:
        for runner in runners.values():
            stack.callback(runner.stop)
        for index, job in enumerate(jobs):
            for engine, runner in runners.items():
                if not any(engine in later.engines for later in jobs[index:]):
                    runner.stop()
            if engines := [engine for engine in runners if engine in job.engines]:
                found = dict(zip(engines, interleave(job, [runners[e] for e in engines], settings)))
                # Times from another hour would not be comparable, so none of the job's is kept.
                results.save(saved, results.load(saved) | {job.name: found})
                outcomes = (f"{e} {r.error or format(r.seconds, '.3f')}" for e, r in found.items())
                print(f"{job.name}: {', '.join(outcomes)}", file=sys.stderr, flush=True)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the engines are stopped.
    groups = arguments.groups or ([] if arguments.jobs else GROUPS)
    names = {job.name for group in groups for job in GROUPS[group]} | set(arguments.jobs)
    if arguments.list:
        for group, jobs in GROUPS.items():
            print(f"{group}:", *(job.name for job in jobs))
        return 0
    saved = arguments.results or arguments.folder / f"times-{arguments.scale:g}.json"
    jobs = [job for job in JOBS.values() if job.name in names]
    settings = Settings(arguments.folder.resolve(), arguments.scale, arguments.rounds)
    if arguments.inputs:
        for job in jobs:
            tasks_of(job, settings)
        return 0
    if not arguments.report:
        run_jobs(jobs, make_runners(arguments, settings.folder / "logs"), settings, saved)
    chosen = {job: found for job, found in results.load(saved).items() if job in names}
    print(report.render(chosen))
    return 1 if report.problems(chosen) else 0


if __name__ == "__main__":
    sys.exit(main())
