"""When a user's function is tried again: for rows, batches, reducers and `async def`."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.failures.records import caught
from raypipe.support import retrying
from raypipe.support.retrying import Outcome

FIRST_BACKOFF_SECONDS = 0.1
LONGEST_BACKOFF_SECONDS = 30.0


class RetryPolicy(NamedTuple):
    retries: int = 0
    retry_on: tuple[type[BaseException], ...] = ()

    def allows(self, failed_before: int, error: BaseException) -> bool:
        return failed_before < self.retries and isinstance(error, self.retry_on)

    def outcome(
        self,
        attempt: Callable[[Sequence[Any]], Awaitable[Outcome]],
        arguments: Sequence[Any],
        sleep: Callable[[float], Awaitable[None]],
    ) -> Awaitable[Outcome]:
        return retrying.last_outcome(lambda n: attempt(self._own(arguments, n)), self._pause, sleep)

    def call(self, fn: Callable[..., Any], arguments: Sequence[Any], failed_before: int = 0) -> Any:
        if failed_before >= self.retries:
            return fn(*arguments)
        return retrying.last_result(
            lambda failed: fn(*self._own(arguments, failed)), self._pause, failed_before
        )

    def _own(self, arguments: Sequence[Any], failed_before: int) -> Sequence[Any]:
        """Every try but the last is given copies."""
        if failed_before >= self.retries:
            return arguments
        return [one if isinstance(one, Block) else cols.copy_value(one) for one in arguments]

    def _pause(self, failed_before: int, error: BaseException) -> float | None:
        if not self.allows(failed_before, caught(error)):
            return None
        return retrying.backoff(failed_before, FIRST_BACKOFF_SECONDS, LONGEST_BACKOFF_SECONDS)


NO_RETRIES = RetryPolicy()
