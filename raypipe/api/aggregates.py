"""The aggregates that `aggregate` takes. All skip nulls."""

from raypipe.api import registry
from raypipe.api.arguments import names
from raypipe.transforms.keyed import aggregates as kinds
from raypipe.transforms.keyed.aggregates import Aggregate


def _of(kind: type[Aggregate], column: str) -> Aggregate:
    (name,) = names([column], kind.__name__.lower())
    return kind(name)


@registry.aggregate
def count(column: str | None = None) -> Aggregate:
    """Count rows.

    Args:
        column: Count only the rows in which this column is not null.

    Returns:
        An aggregate. It is never null.

    Example:
        >>> rp.range(3).aggregate(x=rp.count()).collect()
        [{'x': 3}]
    """
    return kinds.Count(None) if column is None else _of(kinds.Count, column)


@registry.aggregate
def sum(column: str) -> Aggregate:
    """Add up a column. Integers never wrap.

    Args:
        column: A column of numbers. Nulls are skipped.

    Returns:
        An aggregate. It is null for a group with no values.

    Example:
        >>> rp.range(3).aggregate(x=rp.sum("id")).collect()
        [{'x': 3}]
    """
    return _of(kinds.Sum, column)


@registry.aggregate
def mean(column: str) -> Aggregate:
    """Take a column's mean.

    Args:
        column: A column of numbers. Nulls are skipped.

    Returns:
        An aggregate. It is null for a group with no values.

    Example:
        >>> rp.range(3).aggregate(x=rp.mean("id")).collect()
        [{'x': 1.0}]
    """
    return _of(kinds.Mean, column)


@registry.aggregate
def min(column: str) -> Aggregate:
    """Take a column's least value.

    Args:
        column: A column of values that can be sorted. Nulls are skipped.

    Returns:
        An aggregate. It is null for a group with no values.

    Example:
        >>> rp.range(3).aggregate(x=rp.min("id")).collect()
        [{'x': 0}]
    """
    return _of(kinds.Min, column)


@registry.aggregate
def max(column: str) -> Aggregate:
    """Take a column's greatest value.

    Args:
        column: A column of values that can be sorted. Nulls are skipped.

    Returns:
        An aggregate. It is null for a group with no values.

    Example:
        >>> rp.range(3).aggregate(x=rp.max("id")).collect()
        [{'x': 2}]
    """
    return _of(kinds.Max, column)


@registry.aggregate
def std(column: str) -> Aggregate:
    """Take a column's sample standard deviation (ddof 1).

    Args:
        column: A column of numbers. Nulls are skipped.

    Returns:
        An aggregate. It is null for a group with fewer than two values.

    Example:
        >>> rp.range(3).aggregate(x=rp.std("id")).collect()
        [{'x': 1.0}]
    """
    return _of(kinds.Std, column)


@registry.aggregate
def count_distinct(column: str) -> Aggregate:
    """Count a column's different values, exactly.

    Args:
        column: A column of values that can be keys. Nulls are skipped.

    Returns:
        An aggregate. It is never null.

    Example:
        >>> rp.range(3).aggregate(x=rp.count_distinct("id")).collect()
        [{'x': 3}]
    """
    return _of(kinds.CountDistinct, column)
