"""Loops over bytes that the methods share. They test many bytes at once, and visit only a few."""

from collections.abc import Callable, Iterator

from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    known_ascii,
    matching_before_end,
    part,
    same,
    spend,
    text_of,
    trailing_zeros,
    utf8,
)


def cut(text: str, start: int, stop: int) -> str:
    """The text between two places."""
    return text_of(part(utf8(text), start, stop), known_ascii(text))


def rest(text: str, start: int) -> str:
    return cut(text, start, len(utf8(text)))


def continuing(data: Bytes, at: int) -> int:
    """A bit for each byte that is not the first of its character."""
    return matching_before_end(data, at, 0x80, 0xBF)


def starting(data: Bytes, at: int) -> int:
    """A bit for each byte that is the first of its character."""
    return matching_before_end(data, at, 0, 0xFF) ^ continuing(data, at)


def marked(data: Bytes, marks: Callable[[int], int]) -> Iterator[int]:
    """Each place whose bit is set, where `marks(at)` gives the bits of the bytes from `at` on."""
    at = 0
    while at < len(data):
        bits = marks(at)
        while bits:
            yield at + trailing_zeros(bits)
            bits &= bits - 1
        at += MASK_BYTES


def occurrences(data: Bytes, wanted: Bytes) -> Iterator[int]:
    """Each place where `wanted`, which is not empty, starts. They do not overlap."""
    size = len(wanted)
    if size <= len(data):
        first, last = wanted[0], wanted[size - 1]
        ends = part(data, size - 1, len(data))

        def marks(at: int) -> int:
            bits = matching_before_end(ends, at, last, last)
            return bits if size == 1 else bits & matching_before_end(data, at, first, first)

        free_from = 0
        for place in marked(ends, marks):
            if place >= free_from and (size <= 2 or is_at(data, place, wanted)):
                free_from = place + size
                yield place


def is_at(data: Bytes, place: int, wanted: Bytes) -> bool:
    # A long text that nearly matches everywhere would take quadratic time.
    spend(len(wanted) >> 6)
    return same(part(data, place, place + len(wanted)), wanted)
