"""`rp.Reducer`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from raypipe.functions.captured import Captured


@dataclass(frozen=True)
class Reducer:
    """How `group_by_reducer` folds a key's rows into one. A class with these methods also works.

    Args:
        init: `init(key)` gives the first state.
        reduce: `reduce(state, row)` gives the next state.
        finalize: `finalize(state)` gives the result: a dict of columns, or one value.
        merge: `merge(a, b)` joins two states, which lets every worker share in a large key.

    Example:
        >>> total = rp.Reducer(init=lambda key: 0, reduce=lambda n, row: n + row["x"])
        >>> rows = rp.from_items([{"k": "a", "x": 1}, {"k": "a", "x": 2}])
        >>> rows.group_by_reducer("k", total).collect()
        [{'k': 'a', 'value': 3}]
    """

    init: Callable[..., Any] | Captured
    reduce: Callable[..., Any] | Captured
    finalize: Callable[..., Any] | Captured | None = None
    merge: Callable[..., Any] | Captured | None = None
