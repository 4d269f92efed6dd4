"""What a source or sink holds that must not be shown, stored or compared."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(init=False, eq=False)  # with no fields, so that a checkpoint's digest sees nothing
class Hidden(Generic[T]):
    """A password, say, which may change without making the job another."""

    def __init__(self, value: T) -> None:
        self.value = value


class DriverOnly(Hidden[T]):
    """A connection, say. A worker's copy holds None."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,)
