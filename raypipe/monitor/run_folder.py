"""A `run_dir` that several actions are given. It shows the latest, and loses none.

<run_dir>/report.json, ...            the latest action's record
         /log.jsonl                   the events of them all
         /actions/<time>-<run id>/    each earlier record, and any that began while another ran
"""

import contextlib
import fcntl
import os
import time
import uuid
import weakref
from collections.abc import Iterator
from itertools import islice, takewhile

from raypipe.errors import SourceError
from raypipe.failures.records import FAILURES_FILE
from raypipe.io.storage.files import Location
from raypipe.monitor.page import report_page
from raypipe.monitor.report import PAGE_FILE, REPORT_FILE, VERSION, Report

ACTIONS, LOG_FILE = "actions", "log.jsonl"
REPLAY_FILE, SOURCES_FILE = "replay.json", "sources.json"
PROCESS = uuid.uuid4().hex[:12]
MOST_SIBLINGS = 20

_RECORD = (FAILURES_FILE, REPLAY_FILE, SOURCES_FILE, PAGE_FILE, REPORT_FILE)
_REMOTE_SILENCE_SECONDS = 20  # after which a run on an object store is taken to have been killed

# This process's reports, by run id, so that each can be told where its record has gone.
reports: weakref.WeakValueDictionary[str, Report] = weakref.WeakValueDictionary()

Record = tuple[Location, Report]


def shown(folder: Location) -> str:
    """What `Report.run_dir` says."""
    return folder.path if folder.is_local else folder.shown


def claim(run_dir: Location, report: Report, held: contextlib.ExitStack) -> Location:
    """An empty folder for this action's record, until `held` closes: `run_dir`, unless in use."""
    if run_dir.is_local:
        os.makedirs(run_dir.path, mode=0o700, exist_ok=True)
    if not _lock(run_dir / LOG_FILE, held) if run_dir.is_local else _seems_in_use(run_dir):
        return run_dir / ACTIONS / _folder_name(report.started, report.run_id)
    set_aside(run_dir)
    return run_dir


def _lock(file: Location, held: contextlib.ExitStack) -> bool:
    opened = held.enter_context(open(file.path, "ab"))  # noqa: SIM115
    try:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:  # some shared file systems have no locks
        return True
    held.callback(fcntl.flock, opened, fcntl.LOCK_UN)  # a forked child would keep it otherwise
    return True


def _seems_in_use(run_dir: Location) -> bool:
    report = report_in(run_dir)
    if report is None or report.status != "running":
        return False
    return time.time() - report.started - report.seconds < _REMOTE_SILENCE_SECONDS


def _folder_name(started: float, run_id: str) -> str:
    stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(started))
    return f"{stamp}.{int(started % 1 * 1e6):06}-{run_id}"


def report_in(folder: Location) -> Report | None:
    with contextlib.suppress(SourceError):
        return Report.load(folder)
    return None


def set_aside(run_dir: Location) -> None:
    """Move the latest record, if there is one, in with the earlier ones."""
    present = [name for name in _RECORD if (run_dir / name).exists()]
    if not present:
        return
    report = report_in(run_dir)
    named = (report.started, report.run_id) if report else (time.time(), "unknown")
    folder = run_dir / ACTIONS / _folder_name(*named)
    for name in present:
        old, new = run_dir / name, folder / name
        new.make_parent()
        if run_dir.is_local:
            os.replace(old.path, new.path)
        else:
            old.filesystem.copy_file(old.path, new.path)
            old.remove()
    if report and report.version <= VERSION:
        _tell_of_move(report, folder)


def _tell_of_move(report: Report, folder: Location) -> None:
    report.run_dir = reports.get(report.run_id, report).run_dir = shown(folder)
    if report.status == "running":
        report.status, report.error = "stopped", "Its process was killed."
    report.version = VERSION
    (folder / PAGE_FILE).write(report_page(report).encode())
    report.save(folder)


def _action_folders(run_dir: Location) -> list[Location]:
    names = {entry.base_name for entry in (run_dir / ACTIONS).entries() if not entry.is_file}
    return [run_dir / ACTIONS / name for name in sorted(names, reverse=True)]


def records(run_dir: Location) -> Iterator[Record]:
    """The latest action's, and then the others, the newest first."""
    if report := report_in(run_dir):
        yield run_dir, report
    yield from _others(run_dir)


def _others(run_dir: Location) -> Iterator[Record]:
    for folder in _action_folders(run_dir):
        if report := report_in(folder):
            yield folder, report


def siblings(run_dir: Location, latest: Report) -> list[Record]:
    """The other actions of the same script, the newest first, less those that it ran again."""
    own = takewhile(lambda other: other[1].process == latest.process != "", _others(run_dir))
    found: list[Record] = []
    for folder, report in islice(own, MOST_SIBLINGS):
        if not any(map(report.repeats, [latest, *(later for _, later in found)])):
            found.append((folder, report))
    return found


def folder_of(run_dir: Location, run_id: str) -> Location:
    """Where an action's record is now."""
    moved = (folder for folder in _action_folders(run_dir) if folder.path.endswith(f"-{run_id}"))
    return next(moved, run_dir)
