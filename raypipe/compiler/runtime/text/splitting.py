"""Cutting text into a list of views."""

from raypipe.compiler.runtime.characters import decoded, is_space, start_before
from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    known_ascii,
    leading_zeros,
    matching_before_end,
    part,
    text_of,
    trailing_zeros,
    utf8,
)
from raypipe.compiler.runtime.text.scanning import cut, marked, occurrences, rest
from raypipe.compiler.runtime.text.searching import last_place, separator

_WHOLE_MASK = (1 << MASK_BYTES) - 1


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
    start = -1
    # One curly quote should not slow down every word of a document.
    ascii_from = 0
    spaces = 0
    for at in range(0, len(data) + 1, MASK_BYTES):
        # A wide space may have run over from the bytes before.
        spaces = spaces >> MASK_BYTES | matching_before_end(data, at, 9, 13)
        spaces |= matching_before_end(data, at, 28, 32)
        wide = matching_before_end(data, at, 0x80, 0xFF)
        if wide:
            ascii_from = at + 64 - leading_zeros(wide)
            spaces |= _wide_spaces(data, at)
        in_words = matching_before_end(data, at, 0, 0xFF) & ~spaces
        edges = (in_words ^ (in_words << 1 | (1 if start >= 0 else 0))) & _WHOLE_MASK
        while edges:
            place = at + trailing_zeros(edges)
            edges &= edges - 1
            if start >= 0:
                words.append(text_of(part(data, start, place), start >= ascii_from))
                start = -1
            elif len(words) == most_cuts:
                words.append(rest(text, place))
                return words
            else:
                start = place
    return words


def _wide_spaces(data: Bytes, at: int) -> int:
    """A bit for each byte of the spaces beyond ASCII that start in these bytes."""
    spaces = 0
    leads = matching_before_end(data, at, 0xC2, 0xC2) | matching_before_end(data, at, 0xE1, 0xE3)
    while leads:
        bit = trailing_zeros(leads)
        leads &= leads - 1
        code_point, stop = decoded(data, at + bit)
        if is_space(code_point):
            spaces |= (1 << (stop - at)) - (1 << bit)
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

    def marks(at: int) -> int:
        bits = matching_before_end(data, at, 10, 13) | matching_before_end(data, at, 28, 30)
        if not known_ascii(text):
            bits |= matching_before_end(data, at, 0xC2, 0xC2)
            bits |= matching_before_end(data, at, 0xE2, 0xE2)
        return bits

    lines: list[str] = []
    start = 0
    for place in marked(data, marks):
        code, stop = decoded(data, place)
        if place >= start and (code < 0x80 or code == 0x85 or 0x2028 <= code <= 0x2029):
            if code == ord("\r") and stop < len(data) and data[stop] == ord("\n"):
                stop += 1
            lines.append(cut(text, start, stop if keeps_ends else place))
            start = stop
    if start < len(data):
        lines.append(rest(text, start))
    return lines
