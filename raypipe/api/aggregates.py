"""The aggregates that `aggregate` takes. All skip nulls."""

from raypipe.api.arguments import names
from raypipe.transforms.keyed import aggregates as kinds
from raypipe.transforms.keyed.aggregates import Aggregate


def _of(kind: type[Aggregate], column: str) -> Aggregate:
    (name,) = names([column], kind.__name__.lower())
    return kind(name)


def count(column: str | None = None) -> Aggregate:
    """The number of rows, or of those in which a column is not null."""
    return kinds.Count(None) if column is None else _of(kinds.Count, column)


def sum(column: str) -> Aggregate:
    """A sum that never wraps. It is null for a group with no values."""
    return _of(kinds.Sum, column)


def mean(column: str) -> Aggregate:
    return _of(kinds.Mean, column)


def min(column: str) -> Aggregate:
    return _of(kinds.Min, column)


def max(column: str) -> Aggregate:
    return _of(kinds.Max, column)


def std(column: str) -> Aggregate:
    """The sample standard deviation (ddof 1)."""
    return _of(kinds.Std, column)


def count_distinct(column: str) -> Aggregate:
    return _of(kinds.CountDistinct, column)
