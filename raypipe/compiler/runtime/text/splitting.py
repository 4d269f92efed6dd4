"""Cutting text into a list of views."""

from raypipe.compiler.runtime.characters import decoded, is_space, start_before
from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    Chunk,
    among,
    chunk_at,
    leading_zeros,
    part,
    text_of,
    trailing_zeros,
    utf8,
)
from raypipe.compiler.runtime.text.scanning import (
    WHOLE_MASK,
    ascii_spaces,
    chunks,
    cut,
    occurrences,
    places,
    rest,
)
from raypipe.compiler.runtime.text.searching import last_place, separator


@implements(str.split)
def split(text: str, /, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    if sep is None:
        return _words(text, maxsplit)
    return _pieces(text, separator(sep), maxsplit)


@implements(str.rsplit)
def rsplit(text: str, /, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    if sep is None:
        return _last_words(text, maxsplit)
    return _last_pieces(text, separator(sep), maxsplit)


@implements(str.splitlines)
def splitlines(text: str, /, keepends: bool | int = False) -> list[str]:
    return _lines(text, bool(keepends))


@separate
def _pieces(text: str, sep: Bytes, most_cuts: int) -> list[str]:
    pieces: list[str] = []
    start = 0
    for place in occurrences(utf8(text), sep):
        if len(pieces) == most_cuts:
            break
        pieces.append(cut(text, start, place))
        start = place + len(sep)
    pieces.append(rest(text, start))
    return pieces


@separate
def _last_pieces(text: str, sep: Bytes, most_cuts: int) -> list[str]:
    pieces: list[str] = []
    while len(pieces) != most_cuts:
        place = last_place(utf8(text), sep)
        if place < 0:
            break
        pieces.append(rest(text, place + len(sep)))
        text = cut(text, 0, place)
    pieces.append(text)
    pieces.reverse()
    return pieces


@separate
def _words(text: str, most_cuts: int) -> list[str]:
    data = utf8(text)
    words: list[str] = []
    # Where the word starts that runs on past the chunks so far.
    start = -1
    # One curly quote should not slow down every word of a document.
    ascii_from = 0
    spaces = 0
    for at in range(0, len(data) + 1, MASK_BYTES):
        chunk = chunk_at(data, at)
        # A wide space may have run over from the chunk before.
        spaces = spaces >> MASK_BYTES | ascii_spaces(chunk)
        if wide := among(chunk, 0x80, 0xFF):
            ascii_from = at + 64 - leading_zeros(wide)
            spaces |= _wide_spaces(data, at, chunk)
        in_words = among(chunk, 0, 0xFF) & ~spaces
        after_words = in_words << 1 | (start >= 0)
        starts = in_words & ~after_words
        if start < 0:
            start = at + trailing_zeros(starts)
            starts &= starts - 1
        for stop in places(at, after_words & ~in_words & WHOLE_MASK):
            if len(words) == most_cuts:
                words.append(rest(text, start))
                return words
            words.append(text_of(part(data, start, stop), start >= ascii_from))
            start = at + trailing_zeros(starts)
            starts &= starts - 1
        if start >= at + MASK_BYTES:
            start = -1
    return words


def _wide_spaces(data: Bytes, at: int, chunk: Chunk) -> int:
    """A bit for each byte of the spaces beyond ASCII that start in the chunk."""
    spaces = 0
    for place in places(at, among(chunk, 0xC2, 0xC2) | among(chunk, 0xE1, 0xE3)):
        code_point, stop = decoded(data, place)
        if is_space(code_point):
            spaces |= (1 << (stop - at)) - (1 << (place - at))
    return spaces


@separate
def _last_words(text: str, most_cuts: int) -> list[str]:
    data = utf8(text)
    words: list[str] = []
    stop = -1
    at = len(data)
    while at > 0:
        before = start_before(data, at)
        if is_space(decoded(data, before)[0]):
            if stop >= 0:
                words.append(cut(text, at, stop))
            stop = -1
        elif stop < 0:
            stop = at
            if len(words) == most_cuts:
                break
        at = before
    if stop >= 0:
        words.append(cut(text, 0, stop))
    words.reverse()
    return words


@separate
def _lines(text: str, keeps_ends: bool) -> list[str]:
    data = utf8(text)
    lines: list[str] = []
    start = 0
    for at, chunk in chunks(data):
        leads = among(chunk, 0xC2, 0xC2) | among(chunk, 0xE2, 0xE2)
        for place in places(at, among(chunk, 10, 13) | among(chunk, 28, 30) | leads):
            code, stop = decoded(data, place)
            if place >= start and (code < 0x80 or code == 0x85 or 0x2028 <= code <= 0x2029):
                if code == ord("\r") and stop < len(data) and data[stop] == ord("\n"):
                    stop += 1
                lines.append(cut(text, start, stop if keeps_ends else place))
                start = stop
    if start < len(data):
        lines.append(rest(text, start))
    return lines
