"""The tests of what kind of characters a text holds."""

from collections.abc import Callable

import numpy as np

from raypipe.compiler.runtime.characters import class_table, decoded, entry, passes
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    Chunk,
    among,
    chunk_at,
    decline,
    is_in_a_loop,
    utf8,
)
from raypipe.compiler.runtime.text.scanning import ascii_spaces, chunks, places, starting

_LOWER = 1
_UPPER = 2
_TITLE = 4
# Rows that hold later code points are declined, so that this table is quick to build.
_PRINTABLE_END = 0x20000


def _letters(chunk: Chunk) -> int:
    """The first bytes of ASCII's letters, and of blocks that hold only letters."""
    latin = among(chunk, ord("a"), ord("z")) | among(chunk, ord("A"), ord("Z"))
    cyrillic, han = among(chunk, 0xD0, 0xD1), among(chunk, 0xE5, 0xE9)
    early_han = among(chunk, 0xE4, 0xE4) & among(chunk, 0xB8, 0xBF) >> 1
    return latin | cyrillic | han | early_han


def _digits(chunk: Chunk) -> int:
    return among(chunk, ord("0"), ord("9"))


def _letters_and_digits(chunk: Chunk) -> int:
    return _letters(chunk) | _digits(chunk)


def _define(test: str, surely_passing: Callable[[Chunk], int]) -> None:
    """`surely_passing` marks the first bytes of some characters that pass, and of all in ASCII."""

    @separate
    def all_pass(data: Bytes) -> bool:
        for at, chunk in chunks(data):
            for place in places(at, starting(chunk) & ~surely_passing(chunk)):
                if not passes(test, decoded(data, place)[0]):
                    return False
        return len(data) > 0

    @implements(getattr(str, test))
    def method(text: str, /) -> bool:
        data = utf8(text)
        if len(data) == 1:
            return bool(class_table(test)[data[0]])
        if is_in_a_loop() and len(data) <= MASK_BYTES:
            chunk = chunk_at(data, 0)
            others = starting(chunk) & ~surely_passing(chunk)
            if not others & among(chunk, 0x80, 0xFF):
                # A word's answer is hard to foresee, so no branch depends on it.
                return (others == 0) & (len(data) > 0)
        return all_pass(data)


_define("isalpha", _letters)
_define("isalnum", _letters_and_digits)
_define("isdecimal", _digits)
_define("isdigit", _digits)
_define("isnumeric", _digits)
_define("isspace", ascii_spaces)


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
