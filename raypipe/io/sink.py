"""The end of a graph: rows written as staged parts, or handed to the caller."""

from dataclasses import dataclass
from typing import Any

from raypipe.operator.operation import Operation


@dataclass(frozen=True, eq=False, kw_only=True)
class Collect(Operation):
    """Rows go to the caller, in order."""

    kind = "result"

    streams: bool = False  # whether the caller takes them at its own pace
    as_python: bool = True  # whether the caller will turn the values into Python's


@dataclass(frozen=True, eq=False, kw_only=True)
class CountRows(Operation):
    kind = "count"

    def needs(self, wanted: frozenset[str] | None, side: int = 0) -> frozenset[str]:
        return frozenset()


def __getattr__(name: str) -> Any:  # until every import has moved
    moved = {"Write": "file_sink FileSink", "Part": "parts Part", "writing": "files writing"}
    if name not in moved:
        raise AttributeError(name)
    module, new = moved[name].split()
    return getattr(__import__(f"raypipe.io.storage.{module}", fromlist=[new]), new)
