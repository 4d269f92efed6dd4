"""What Linux's /proc says about the cores, and about the processes that we started."""

import os
import signal
from contextlib import suppress
from pathlib import Path


class BusyMeter:
    """The share of our cores' time that was not idle, whoever used it."""

    def __init__(self) -> None:
        self.start = _idle_and_total_ticks()

    def share(self) -> float | None:
        idle, total = (
            now - then for now, then in zip(_idle_and_total_ticks(), self.start, strict=True)
        )
        return 1 - idle / total if total >= 20 else None  # Fewer ticks are too coarse to tell.


def family(leader: int) -> set[int]:
    """A session leader's descendants, with those that it has orphaned, and itself."""
    parents, members = {}, set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            _, parent, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            parents[int(stat.parent.name)] = int(parent)
            if int(session) == leader:
                members.add(int(stat.parent.name))
    while children := {pid for pid, parent in parents.items() if parent in members} - members:
        members |= children
    return members


def kill_family(leader: int) -> None:
    for pid in family(leader):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def family_memory(leader: int) -> int:
    """In bytes. Shared pages, such as the object store's, count once."""
    total = 0
    for pid in family(leader):
        with suppress(OSError, IndexError):
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            total += int(rollup.split("\nPss:")[1].split()[0]) * 1024
    return total


def _idle_and_total_ticks() -> tuple[int, int]:
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    cores = [[int(ticks) for ticks in line[1:9]] for line in lines if line[0] in ours]
    return sum(core[3] + core[4] for core in cores), sum(map(sum, cores))
