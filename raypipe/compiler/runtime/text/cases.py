"""Changes of case."""

import string

import numpy as np

from raypipe.compiler.runtime.characters import (
    SIZE_SHIFT,
    case_table,
    cased_table,
    decoded,
    entry,
    mapped,
    packed,
    start_before,
)
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import (
    MASK_BYTES,
    Bytes,
    Chunk,
    Ints,
    among,
    chunk_at,
    flipped,
    is_in_a_loop,
    known_ascii,
    new_array,
    part,
    store_chunk,
    store_word,
    text_of,
    utf8,
)
from raypipe.compiler.runtime.text.scanning import chunks, places

# No character grows more than this, as "ΐ" does.
_MOST_GROWTH = 3
_SIGMA = ord("Σ")
_SMALL_SIGMA = packed(ord("σ"))
_FINAL_SIGMA = packed(ord("ς"))
# What a character next to a sigma is. A row with a later one there is declined.
_UNCASED, _IGNORED, _CASED = range(3)
_NEIGHBOURS_END = 0x2100


@implements(str.lower)
def lower(text: str, /) -> str:
    if is_in_a_loop() and len(utf8(text)) <= MASK_BYTES:
        chunk = chunk_at(utf8(text), 0)
        if known_ascii(text) or not _may_change(chunk, True):
            out: Bytes = new_array(np.uint8, MASK_BYTES)
            store_chunk(out, 0, flipped(chunk, ord("A"), ord("Z"), 0x20))
            return text_of(part(out, 0, len(utf8(text))), known_ascii(text))
    return _lower(text)


@separate
def _lower(text: str) -> str:
    return _recased(text, "lower")


@implements(str.casefold)
@separate
def casefold(text: str, /) -> str:
    return _recased(text, "casefold")


@implements(str.upper)
@separate
def upper(text: str, /) -> str:
    return _recased(text, "upper")


@implements(str.title)
def title(text: str, /) -> str:
    return _one_by_one(text, case_table("title"), case_table("lower"), True, True)


@implements(str.capitalize)
def capitalize(text: str, /) -> str:
    return _one_by_one(text, case_table("title"), case_table("lower"), False, True)


@implements(str.swapcase)
def swapcase(text: str, /) -> str:
    return _one_by_one(text, case_table("swapcase"), case_table("swapcase"), False, True)


@implements(string.capwords)
def capwords(text: str, /) -> str:
    return " ".join(capitalize(word) for word in text.split())


def _recased(text: str, method: str) -> str:
    """Copy it with ASCII's letters changed, and then mend any other characters that change."""
    data = utf8(text)
    out: Bytes = new_array(np.uint8, len(data) + MASK_BYTES)
    first_letter = ord("a") if method == "upper" else ord("A")
    unsure = 0
    for at, chunk in chunks(data):
        store_chunk(out, at, flipped(chunk, first_letter, first_letter + 25, 0x20))
        if not known_ascii(text):
            unsure |= _may_change(chunk, method != "upper")
    out = part(out, 0, len(data))
    if unsure:
        return _mended(text, out, case_table(method), method != "upper", method == "lower")
    return text_of(out, known_ascii(text))


def _may_change(chunk: Chunk, is_lowering: bool) -> int:
    """The first bytes of characters beyond ASCII, less the commonest that need no change."""
    leads = among(chunk, 0xC2, 0xE2) | among(chunk, 0xEA, 0xF0)
    if is_lowering:
        small_cyrillic = among(chunk, 0xD0, 0xD0) & among(chunk, 0xB0, 0xBF) >> 1
        small_cyrillic |= among(chunk, 0xD1, 0xD1) & among(chunk, 0x80, 0x9F) >> 1
        return leads & ~small_cyrillic
    return leads


@separate
def _mended(text: str, out: Bytes, table: Ints, is_lowering: bool, ends_sigma: bool) -> str:
    data = utf8(text)
    for at, chunk in chunks(data):
        for place in places(at, _may_change(chunk, is_lowering)):
            code_point, after = decoded(data, place)
            if new := entry(table, code_point):
                if new >> SIZE_SHIFT != after - place or code_point == _SIGMA:
                    return _one_by_one(text, table, table, False, ends_sigma)
                for byte_place in range(place, after):
                    out[byte_place] = new
                    new >>= 8
    return text_of(out, False)


@separate
def _one_by_one(
    text: str, for_first: Ints, for_others: Ints, in_each_word: bool, ends_sigma: bool
) -> str:
    data = utf8(text)
    out: Bytes = new_array(np.uint8, len(data) * (1 if known_ascii(text) else _MOST_GROWTH) + 8)
    size = 0
    at = 0
    table = for_first
    while at < len(data):
        code_point, after = decoded(data, at)
        new = mapped(table, code_point)
        if code_point == _SIGMA and ends_sigma and new == _SMALL_SIGMA and _is_final(data, at):
            new = _FINAL_SIGMA
        store_word(out, size, new)
        size += new >> SIZE_SHIFT
        at = after
        table = for_first if in_each_word and not entry(cased_table(), code_point) else for_others
    return text_of(part(out, 0, size), known_ascii(text))


@separate
def _is_final(data: Bytes, sigma_at: int) -> bool:
    """Whether the sigma ends a word: a letter with a case comes before it, and none after."""
    before = _IGNORED
    at = sigma_at
    while at > 0 and before == _IGNORED:
        at = start_before(data, at)
        before = _neighbours()[decoded(data, at)[0]]
    after = _IGNORED
    at = sigma_at + 2
    while at < len(data) and after == _IGNORED:
        code_point, at = decoded(data, at)
        after = _neighbours()[code_point]
    return before == _CASED and after != _CASED


@at_compile_time
def _neighbours() -> Bytes:
    # Python has no test for the characters that it ignores here, so see what it does with each.
    def ends_word(before: str) -> Bytes:
        apart = "\u4e00"
        probes = f"Σ{apart}{before}".join(map(chr, range(_NEIGHBOURS_END)))
        codes = np.frombuffer(f"{before}{probes}Σ{apart}".lower().encode("utf-32-le"), "<u4")
        ends: Bytes = codes[np.flatnonzero(codes == ord(apart)) - 1] == ord("ς")
        return ends.view(np.uint8)

    return ends_word("") + ends_word("A")
