"""The one loop that tries a user's function again: for rows, batches, reducers and `async def`."""

import random
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.failures.records import caught

FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 30.0
_JITTER = random.Random()

Outcome = tuple[Any, BaseException | None]  # a call's result, or its error


class RetryPolicy(NamedTuple):
    retries: int = 0
    retry_on: tuple[type[BaseException], ...] = ()

    def allows(self, failed_before: int, error: BaseException) -> bool:
        return failed_before < self.retries and isinstance(error, self.retry_on)

    async def outcome(
        self,
        attempt: Callable[[Sequence[Any]], Awaitable[Outcome]],
        arguments: Sequence[Any],
        sleep: Callable[[float], Awaitable[None]],
        failed_before: int = 0,
    ) -> Outcome:
        """Try until an attempt succeeds or may not be repeated. All but the last get copies."""
        while True:
            is_last = failed_before >= self.retries
            result, error = await attempt(arguments if is_last else list(map(_copy, arguments)))
            if error is None or not self.allows(failed_before, error):
                return result, error
            await sleep(_backoff_seconds(failed_before))
            failed_before += 1

    def call(self, fn: Callable[..., Any], arguments: Sequence[Any], failed_before: int = 0) -> Any:
        """The same for a plain function. Nothing in it suspends, so it needs no event loop."""
        if failed_before >= self.retries:
            return fn(*arguments)

        async def attempt(given: Sequence[Any]) -> Outcome:
            try:
                return fn(*given), None
            except (Exception, SystemExit) as error:
                return None, caught(error)

        try:
            self.outcome(attempt, arguments, _block_for, failed_before).send(None)
        except StopIteration as finished:
            result, error = finished.value
        if error is not None:
            raise error
        return result


NO_RETRIES = RetryPolicy()


def _copy(value: Any) -> Any:
    return value if isinstance(value, Block) else cols.copy_value(value)


def _backoff_seconds(failed_before: int) -> float:
    seconds: float = FIRST_BACKOFF_SECONDS * 2 ** min(failed_before, 20)
    return min(seconds, LONGEST_BACKOFF_SECONDS) * _JITTER.uniform(0.75, 1.25)


async def _block_for(seconds: float) -> None:
    time.sleep(seconds)
