"""One function, the table that it runs over, and the step that calls it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from benchmarks.inputs import Input

BEYOND = 6


@dataclass(frozen=True)
class Case:
    """The tier is that of the hardest thing that the function does:

    1. comparisons, arithmetic and `if`
    2. casts, formatting, slices and the methods of text
    3. reducers, nested values, captured dicts and sets, helpers and `math`
    4. whole rows, `re`, `json.loads`, loops, comprehensions, `try` and `isinstance`
    5. `datetime`, local sets and dicts, and `os.path`
    6. (`BEYOND`) any other library
    """

    name: str
    tier: int
    make: Callable[..., pa.Table]
    step: Literal["map", "filter", "flat_map", "group_by_reducer"]
    function: Any  # For a reducer, a class with `init`, `reduce`, `merge` and `finalize`.
    key: str | Callable[[dict[str, Any]], Any] | None = None
    reads: tuple[str, ...] = ()  # A reducer's columns. Only Dask is told them.

    def table(self, rows: int = 2_000) -> pa.Table:
        return Input(self.make, "parquet", rows).table(0, rows)

    def apply(self, dataset: Any) -> Any:
        """A few rows of the table make some functions raise, so run it with `max_failures`."""
        if self.step == "group_by_reducer":
            return dataset.group_by_reducer(self.key, self.function)
        return getattr(dataset, self.step)(self.function)
