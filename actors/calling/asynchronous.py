"""`async def` functions, run on an event loop that has a thread of its own."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any

from raypipe.actors import profiling
from raypipe.actors.calling.retries import RetryPolicy
from raypipe.functions.awaited import Awaited
from raypipe.support.retrying import Outcome


class EventLoop:
    """Its own thread lets it work inside a notebook or a program that has a loop running."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self.thread.start()

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(_outcome(coroutine), self._loop)
        try:
            with profiling.awaiting(self._loop, self.thread.ident):
                result, error = future.result()
        finally:
            future.cancel()
        if error is not None:
            raise error
        return result

    def call(self, fn: Callable[[], Any]) -> Any:
        """Call a plain function where it finds a running loop, as many clients need to."""

        async def inside() -> Any:
            return fn()

        return self.run(inside())


_loops: dict[tuple[int, int], EventLoop] = {}  # by process, and by how deeply actions are nested


def lasting_loop() -> EventLoop:
    """The same loop for every run: a semaphore or a client stays bound to the first that it met."""
    process, thread = os.getpid(), threading.current_thread()
    # An action inside an async function would wait for ever on the loop that it blocks.
    within = [depth for (_, depth), loop in list(_loops.items()) if loop.thread is thread]
    key = process, within[0] + 1 if within else 0
    return _loops.get(key) or _loops.setdefault(key, EventLoop())


async def _outcome(call: Awaitable[Any]) -> Outcome:
    try:
        return await call, None
    except (Exception, SystemExit) as error:
        return None, error
    except asyncio.CancelledError:
        task = asyncio.current_task()
        if task is not None and task.cancelling():
            raise
        return None, RuntimeError("the call raised CancelledError")


class AsyncFunction(Awaited):
    """Can be called like a plain function. The row loop runs many calls of it at once."""

    def __init__(self, fn: Callable[..., Any], loop: EventLoop) -> None:
        self.fn, self._loop = fn, loop

    def like(self, fn: Callable[..., Any]) -> "AsyncFunction":
        return AsyncFunction(fn, self._loop)

    async def coroutine(self, *arguments: Any) -> Any:
        result = self.fn(*arguments)
        return [item async for item in result] if hasattr(result, "__aiter__") else await result

    def __call__(self, *arguments: Any) -> Any:
        return self._loop.run(self.coroutine(*arguments))

    def each(
        self,
        calls: Iterable[tuple[Any, ...]],
        concurrency: int,
        timeout: float | None,
        policy: RetryPolicy,
    ) -> list[Outcome]:
        """Each call's result or error, in order."""
        waiting = list(enumerate(calls))[::-1]
        outcomes: list[Any] = [None] * len(waiting)

        async def timed(arguments: Sequence[Any]) -> Any:
            try:
                async with asyncio.timeout(timeout) as limit:
                    return await self.coroutine(*arguments)
            except TimeoutError:
                if not limit.expired():
                    raise
                raise TimeoutError(f"the call took longer than timeout={timeout:g}") from None

        def attempt(arguments: Sequence[Any]) -> Awaitable[Outcome]:
            return _outcome(timed(arguments) if timeout else self.coroutine(*arguments))

        async def work() -> None:
            while waiting:
                index, arguments = waiting.pop()
                outcomes[index] = await policy.outcome(attempt, arguments, asyncio.sleep)

        async def work_together() -> None:
            await asyncio.gather(*(work() for _ in range(min(concurrency, len(waiting)))))

        self._loop.run(work_together())
        return outcomes
