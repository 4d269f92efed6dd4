"""Loops over bytes that the methods share. They test many bytes at once, and visit only a few."""

from collections.abc import Iterator

from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    Chunk,
    among,
    chunk_at,
    known_ascii,
    part,
    same,
    spend,
    text_of,
    trailing_zeros,
    utf8,
)

WHOLE_MASK = (1 << MASK_BYTES) - 1


def cut(text: str, start: int, stop: int) -> str:
    """The text between two places."""
    return text_of(part(utf8(text), start, stop), known_ascii(text))


def rest(text: str, start: int) -> str:
    return cut(text, start, len(utf8(text)))


def continuing(chunk: Chunk) -> int:
    """A bit for each byte that is not the first of its character."""
    return among(chunk, 0x80, 0xBF)


def starting(chunk: Chunk) -> int:
    """A bit for each byte that is the first of its character."""
    return among(chunk, 0, 0xFF) ^ continuing(chunk)


def ascii_spaces(chunk: Chunk) -> int:
    return among(chunk, 9, 13) | among(chunk, 28, 32)


def chunks(data: Bytes) -> Iterator[tuple[int, Chunk]]:
    """Each with its place. There is one at least."""
    at = 0
    while True:
        yield at, chunk_at(data, at)
        at += MASK_BYTES
        if at >= len(data):
            break


def places(at: int, bits: int) -> Iterator[int]:
    """Those of the bytes whose bits are set, in the chunk that starts here."""
    while bits:
        yield at + trailing_zeros(bits)
        bits &= bits - 1


def occurrences(data: Bytes, wanted: Bytes) -> Iterator[int]:
    """Each place where `wanted`, which is not empty, starts. They do not overlap."""
    size = len(wanted)
    if size <= len(data):
        first, last = wanted[0], wanted[size - 1]
        free_from = 0
        for at, ends in chunks(part(data, size - 1, len(data))):
            bits = among(ends, last, last)
            if size > 1:
                bits &= among(chunk_at(data, at), first, first)
            for place in places(at, bits):
                if place >= free_from and (size <= 2 or is_at(data, place, wanted)):
                    free_from = place + size
                    yield place


def is_at(data: Bytes, place: int, wanted: Bytes) -> bool:
    # A long text that nearly matches everywhere would take quadratic time.
    spend(len(wanted) >> 6)
    return same(part(data, place, place + len(wanted)), wanted)
