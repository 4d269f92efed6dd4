"""Comparing a kernel's results with the interpreter's."""

from typing import Any


def are_identical(a: Any, b: Any) -> bool:
    """In value, type and order of keys, at every depth."""
    if type(a) is not type(b):
        return False
    if type(a) is dict:
        return are_identical(list(a.items()), list(b.items()))
    if type(a) in (list, tuple):
        return len(a) == len(b) and all(map(are_identical, a, b))
    return repr(a) == repr(b) if type(a) is float else bool(a == b)
