"""An `async def` function as steps see it, without importing asyncio."""

from collections.abc import Callable
from typing import Any


class Awaited:
    """The row loop runs many calls of it at once."""

    fn: Callable[..., Any]

    def like(self, fn: Callable[..., Any]) -> "Awaited":
        """Another async function, on the same event loop."""
        raise NotImplementedError

    def __call__(self, *arguments: Any) -> Any:
        raise NotImplementedError

    def each(self, calls: Any, concurrency: int, timeout: float | None, attempts: Any) -> list[Any]:
        """Each call's result and error, in order."""
        raise NotImplementedError

    async def results(self, arguments: Any, own: Callable[[Any], Any]) -> tuple[list[Any], bool]:
        """What one call returns or yields, each through `own` as it comes, and if it yielded."""
        result = self.fn(*arguments)
        if hasattr(result, "__anext__"):
            return [own(item) async for item in result], True
        return [own(await result)], False
