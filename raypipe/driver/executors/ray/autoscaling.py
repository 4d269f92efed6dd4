"""How many actors to ask of a cluster that can grow, and when to stop waiting for a node.

Actors that wait for room are what makes Ray's autoscaler add nodes, and it removes a node once
the actors on it have ended. It does not tell a driver which nodes it could add.
"""

from collections import deque
from collections.abc import Sequence

from raypipe.driver.executors.ray import sizing
from raypipe.errors import ResourceError
from raypipe.plan.stages import Pool
from raypipe.support.ray_private import Scaling

ASK_AFTER_SECONDS = 2.0
GIVE_BACK_SECONDS = 30.0
_FIRST_STEP = 8  # then the pool may double each time that what it asked for has come
_REFUSED_SECONDS = 3.0
_NO_LAUNCH_SECONDS = 30.0
_NO_NODE_SECONDS = 300.0


class Target:
    """One pool's size. It grows for a need that lasts, and shrinks after a lasting lull."""

    def __init__(self, named: int | None, now: float) -> None:
        self._named, self._began = named, now
        self._served_at: float | None = None
        self._uses: deque[tuple[float, int]] = deque()

    def size(self, now: float, could_use: int, fit: int, served: bool, may_ask: bool) -> int:
        """`fit` is for today's nodes. `could_use` is 0 once the pool's work is over."""
        if served and self._served_at is None:
            self._served_at = now
        self._uses.append((now, could_use))
        while self._uses[0][0] < now - GIVE_BACK_SECONDS:
            self._uses.popleft()
        if not could_use:
            return 0
        # Until the work has been measured, the pool takes what there is, or what the user named.
        is_young = self._served_at is None or now - self._served_at < GIVE_BACK_SECONDS
        size = fit if is_young else min(fit, max(use for _, use in self._uses))
        if may_ask and now - self._began >= ASK_AFTER_SECONDS:
            lasting = min(use for when, use in self._uses if when >= now - ASK_AFTER_SECONDS)
            asked = min(lasting, fit + max(fit, _FIRST_STEP))
            size = max(size, asked, (self._named or 0) * is_young)
        return max(1, min(size, self._named or size))


class NodeWait:
    """Ray would wait for ever for an actor that no node can hold."""

    def __init__(self, now: float) -> None:
        self._hopeful_at = now

    def check(
        self,
        now: float,
        waiting: Sequence[Pool],
        problem: str | None,
        scaling: Scaling,
        has_begun: bool,
    ) -> None:
        """`problem` says why today's nodes will never do for the pools, if that is so."""
        if not (waiting and problem) or scaling.is_launching:
            self._hopeful_at = now
            return
        if has_begun or scaling.is_launching is None:
            patience = _NO_NODE_SECONDS
        elif not scaling.may_grow:
            patience = 0.0
        elif any(sizing.demand(pool) in scaling.refused for pool in waiting):
            patience = _REFUSED_SECONDS
        else:
            patience = _NO_LAUNCH_SECONDS
        if (waited := now - self._hopeful_at) >= patience:
            ending = f"\n  The cluster has added no node for it in {waited:.0f} s."
            raise ResourceError(problem + ending * bool(patience))
