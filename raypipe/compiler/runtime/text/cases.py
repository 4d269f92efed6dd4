"""Changes of case. Text that needs none is not copied."""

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
    Bytes,
    Ints,
    copy,
    known_ascii,
    matching_before_end,
    new_array,
    part,
    store_word,
    text_of,
    utf8,
    word,
    wrapped,
)
from raypipe.compiler.runtime.text.scanning import marked

_EACH_BYTE = 0x0101010101010101
_HIGH_BITS = wrapped(0x80 * _EACH_BYTE)
# No character grows more than this, as "ΐ" does.
_MOST_GROWTH = 3
_SIGMA = ord("Σ")
_SMALL_SIGMA = packed(ord("σ"))
_FINAL_SIGMA = packed(ord("ς"))
# What a character next to a sigma is. A row with a later one there is declined.
_UNCASED, _IGNORED, _CASED = range(3)
_NEIGHBOURS_END = 0x2100


@implements(str.lower)
@separate
def lower(text: str, /) -> str:
    return _recased(text, "lower", ord("A"))


@implements(str.casefold)
@separate
def casefold(text: str, /) -> str:
    return _recased(text, "casefold", ord("A"))


@implements(str.upper)
@separate
def upper(text: str, /) -> str:
    return _recased(text, "upper", ord("a"))


@implements(str.title)
def title(text: str, /) -> str:
    return _in_two_cases(text, case_table("title"), case_table("lower"), True)


@implements(str.capitalize)
def capitalize(text: str, /) -> str:
    return _in_two_cases(text, case_table("title"), case_table("lower"), False)


@implements(str.swapcase)
def swapcase(text: str, /) -> str:
    return _in_two_cases(text, case_table("swapcase"), case_table("swapcase"), False)


def _recased(text: str, method: str, first_letter: int) -> str:
    """`first_letter` starts the 26 of ASCII that the method changes."""
    data = utf8(text)
    table = case_table(method)

    def marks(at: int) -> int:
        bits = matching_before_end(data, at, first_letter, first_letter + 25)
        if not known_ascii(text):
            # The leads in between start the characters of China and Japan, which have no case.
            bits |= matching_before_end(data, at, 0xC2, 0xE2)
            bits |= matching_before_end(data, at, 0xEA, 0xF4)
        return bits

    for place in marked(data, marks):
        if entry(table, decoded(data, place)[0]):
            return _recased_from(text, place, table, first_letter, method == "lower")
    return text


@separate
def _recased_from(text: str, at: int, table: Ints, first_letter: int, ends_sigma: bool) -> str:
    data = utf8(text)
    out = _room_for(text)
    if at > 0:
        copy(out, 0, part(data, 0, at))
    size = at
    # Adding these sets the high bit of each byte from the first letter on, and past the last.
    from_first = (0x80 - first_letter) * _EACH_BYTE
    past_last = from_first - 26 * _EACH_BYTE
    while at < len(data):
        eight = word(data, at) if at + 8 <= len(data) else _HIGH_BITS
        if eight & _HIGH_BITS == 0:
            letters = ((eight + from_first) ^ (eight + past_last)) >> 2 & 0x20 * _EACH_BYTE
            store_word(out, size, eight ^ letters)
            at += 8
            size += 8
        else:
            at, size = _put_mapped(data, at, table, ends_sigma, out, size)
    return text_of(part(out, 0, size), known_ascii(text))


@separate
def _in_two_cases(text: str, for_first: Ints, for_others: Ints, in_each_word: bool) -> str:
    data = utf8(text)
    out = _room_for(text)
    size = 0
    at = 0
    table = for_first
    while at < len(data):
        ends_word = in_each_word and not entry(cased_table(), decoded(data, at)[0])
        at, size = _put_mapped(data, at, table, True, out, size)
        table = for_first if ends_word else for_others
    return text_of(part(out, 0, size), known_ascii(text))


def _room_for(text: str) -> Bytes:
    return new_array(np.uint8, len(utf8(text)) * (1 if known_ascii(text) else _MOST_GROWTH) + 8)


def _put_mapped(
    data: Bytes, at: int, table: Ints, ends_sigma: bool, out: Bytes, size: int
) -> tuple[int, int]:
    code_point, after = decoded(data, at)
    new = mapped(table, code_point)
    if code_point == _SIGMA and ends_sigma and new == _SMALL_SIGMA and _is_final(data, at):
        new = _FINAL_SIGMA
    store_word(out, size, new)
    return after, size + (new >> SIZE_SHIFT)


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
