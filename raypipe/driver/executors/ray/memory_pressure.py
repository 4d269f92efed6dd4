"""Running fewer workers on a node whose memory ran out.

Ray and the kernel kill a worker for the memory of its whole node, so such a death says nothing
about the row unless the worker had the node to itself.
"""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

from raypipe.plan.stages import Pool

KERNEL_COUNTS = "/proc/vmstat"


def kernel_kills(counts: bytes | None) -> int:
    """How many processes Linux has killed for memory, given the text of `KERNEL_COUNTS`."""
    found = re.search(rb"^oom_kill (\d+)", counts or b"", re.MULTILINE)
    return int(found[1]) if found else 0


class Company(NamedTuple):
    """A node's workers when a call began."""

    workers: Counter[Pool]
    took_turns: bool


class MemoryPressure:
    def __init__(self) -> None:
        self.workers: defaultdict[str, Counter[Pool]] = defaultdict(Counter)  # by node
        self.most: dict[tuple[str, Pool], int] = {}
        self.taking_turns: set[str] = set()  # nodes on which only one call runs at a time

    def company(self, node: str) -> Company:
        return Company(self.workers[node].copy(), node in self.taking_turns)

    def room(self, node: str, pool: Pool) -> int:
        """Below 0 where some workers have to go."""
        most = self.most.get((node, pool))
        return 1 if most is None else most - self.workers[node][pool]

    def full_nodes(self, pool: Pool) -> list[str]:
        return [node for node, owner in self.most if owner == pool and self.room(node, pool) < 1]

    def relieve(self, node: str, before: Company) -> bool:
        """Make room after a kill. False if there is none to make, as the worker ran alone."""
        # One shortage may kill several workers. Counting from the call's start makes that one cut.
        workers = before.workers | self.workers[node]
        if max(workers.values()) > 1:
            for pool, count in workers.items():
                fewer = max(1, count * 2 // 3)
                self.most[node, pool] = min(fewer, self.most.get((node, pool), fewer))
            return True
        if len(workers) > 1 and not before.took_turns:
            self.taking_turns.add(node)
            return True
        return False

    def forget(self) -> None:
        self.most.clear()
        self.taking_turns.clear()
