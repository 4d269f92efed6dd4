"""What is known of a column's values in some rows, without reading them."""

from datetime import date, datetime
from typing import Any, NamedTuple

_FAMILIES = {bool: "bool", int: "number", float: "number", str: "text", date: "date"}


def family_of(value: Any) -> str | None:
    """The same for values that can be compared with each other. None for any unusual value."""
    if isinstance(value, datetime):
        return "instant" if value.tzinfo else "time"
    return _FAMILIES.get(type(value))


class Bounds(NamedTuple):
    """Values of one family. `low` and `high` are None where they are not known."""

    family: str | None
    low: Any = None
    high: Any = None
    has_nulls: bool = True  # False only if there are certainly none, as for the next two
    has_values: bool = True
    has_nan: bool = False

    @classmethod
    def between(cls, low: Any, high: Any) -> "Bounds":
        family = family_of(low) if family_of(low) == family_of(high) else None
        if low != low or high != high:
            return cls(family, has_nan=True)
        return cls(family, low, high, has_nan=isinstance(low, float) or isinstance(high, float))

    @classmethod
    def exactly(cls, value: Any) -> "Bounds":
        if value is None:
            return cls(None, has_values=False)
        return cls.between(value, value)._replace(has_nulls=False, has_nan=value != value)
