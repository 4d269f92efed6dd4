"""The tests of what kind of characters a text holds."""

import numpy as np

from raypipe.compiler.runtime.characters import class_table, decoded, entry
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import Bytes, decline, matching_before_end, utf8
from raypipe.compiler.runtime.text.scanning import marked, starting

_LOWER = 1
_UPPER = 2
_TITLE = 4
# Rows that hold later code points are declined, so that this table is quick to build.
_PRINTABLE_END = 0x20000


@implements(str.isalpha)
def isalpha(text: str, /) -> bool:
    return _all_pass("isalpha", text, ord("a"), ord("z"))


@implements(str.isalnum)
def isalnum(text: str, /) -> bool:
    return _all_pass("isalnum", text, ord("a"), ord("z"))


@implements(str.isdecimal)
def isdecimal(text: str, /) -> bool:
    return _all_pass("isdecimal", text, ord("0"), ord("9"))


@implements(str.isdigit)
def isdigit(text: str, /) -> bool:
    return _all_pass("isdigit", text, ord("0"), ord("9"))


@implements(str.isnumeric)
def isnumeric(text: str, /) -> bool:
    return _all_pass("isnumeric", text, ord("0"), ord("9"))


@implements(str.isspace)
def isspace(text: str, /) -> bool:
    return _all_pass("isspace", text, ord(" "), ord(" "))


def _all_pass(test: str, text: str, low: int, high: int) -> bool:
    """The bytes from `low` to `high` are the usual ones that pass, and are not looked up."""
    data = utf8(text)
    if len(data) == 1:
        return bool(class_table(test)[data[0]])
    return _all_in(data, class_table(test), low, high)


@separate
def _all_in(data: Bytes, table: Bytes, low: int, high: int) -> bool:
    def marks(at: int) -> int:
        return starting(data, at) & ~matching_before_end(data, at, low, high)

    for place in marked(data, marks):
        if not entry(table, decoded(data, place)[0]):
            return False
    return len(data) > 0


@implements(str.islower)
def islower(text: str, /) -> bool:
    return _has_only(text, _LOWER)


@implements(str.isupper)
def isupper(text: str, /) -> bool:
    return _has_only(text, _UPPER)


def _has_only(text: str, case: int) -> bool:
    data = utf8(text)
    if len(data) == 1:
        return bool(_cases()[data[0]] == case)
    return _has_only_case(data, case)


@separate
def _has_only_case(data: Bytes, case: int) -> bool:
    seen = 0
    at = 0
    while at < len(data) and seen | case == case:
        code_point, at = decoded(data, at)
        seen |= entry(_cases(), code_point)
    return seen == case


@implements(str.istitle)
@separate
def istitle(text: str, /) -> bool:
    data = utf8(text)
    seen = 0
    before = 0
    at = 0
    while at < len(data):
        code_point, at = decoded(data, at)
        case = entry(_cases(), code_point)
        if case != 0 and (case == _LOWER) != (before != 0):
            return False
        before = case
        seen |= case
    return seen != 0


@at_compile_time
def _cases() -> Bytes:
    lower, upper, title = map(class_table, ("islower", "isupper", "istitle"))
    return np.asarray(lower * _LOWER + upper * _UPPER + (title - upper) * _TITLE, np.uint8)


@implements(str.isprintable)
@separate
def isprintable(text: str, /) -> bool:
    data = utf8(text)
    at = 0
    while at < len(data):
        code_point, at = decoded(data, at)
        if not is_printable(code_point):
            return False
    return True


def is_printable(code_point: int) -> bool:
    if code_point >= _PRINTABLE_END:
        decline()
    return bool(_printable()[code_point])


@at_compile_time
def _printable() -> Bytes:
    return np.frombuffer(bytes(map(str.isprintable, map(chr, range(_PRINTABLE_END)))), np.uint8)
