"""The one loop that tries something again: users' functions, requests to stores, and lost calls."""

import random
import time
from collections.abc import Awaitable, Callable
from typing import Any

Outcome = tuple[Any, BaseException | None]  # a try's result, or its error
# From how many tries failed before, and this one's error: the seconds to wait, or None to give up.
Pause = Callable[[int, BaseException], float | None]

_JITTER = random.SystemRandom()  # which leaves users' generators alone, and differs after a fork


async def last_outcome(
    attempt: Callable[[int], Awaitable[Outcome]],
    pause: Pause,
    sleep: Callable[[float], Awaitable[None]],
    failed_before: int = 0,
) -> Outcome:
    """Try until an attempt succeeds or may not be repeated. Each is told how many have failed."""
    while True:
        result, error = await attempt(failed_before)
        if error is None or (seconds := pause(failed_before, error)) is None:
            return result, error
        await sleep(seconds)
        failed_before += 1


def last_result(attempt: Callable[[int], Any], pause: Pause, failed_before: int = 0) -> Any:
    """The same for a plain function that raises. Nothing suspends, so it needs no event loop."""

    async def outcome(failed: int) -> Outcome:
        try:
            return attempt(failed), None
        except (Exception, SystemExit) as error:
            return None, error

    try:
        last_outcome(outcome, pause, _block_for, failed_before).send(None)
    except StopIteration as finished:
        result, error = finished.value
    if error is not None:
        raise error
    return result


def backoff(failed_before: int, first: float, longest: float) -> float:
    """Seconds that double with each failure. They vary, so that workers do not try in step."""
    return min(first * 2.0 ** min(failed_before, 20), longest) * _JITTER.uniform(0.75, 1.25)


async def _block_for(seconds: float) -> None:
    time.sleep(seconds)
