"""Sets of characters, and the tables by which a matcher tests them.

A set is an integer with a bit for each code point, so `~chars` is all the others.
"""

import _sre  # type: ignore[import-not-found]
import functools
import re
import string
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raypipe.compiler.runtime.characters import CASED, class_table

EVERY = ~0
ASCII = (1 << 128) - 1
NEWLINE = 1 << ord("\n")

# A table starts with one of these for each byte. A bit for each code point follows, and the last
# byte of those stands for all later ones.
REFUSE, TAKE, DECODE = range(3)
BITS_START = 256

_TESTS = {"DIGIT": "isdecimal", "SPACE": "isspace", "WORD": "isalnum"}


@functools.lru_cache(maxsize=256)
def of_item(op: Any, value: Any, flags: int) -> int:
    """What an item of Python's parse takes, if it is one character wide."""
    if op is _parser.ANY:
        return EVERY if flags & re.DOTALL else ~NEWLINE
    chars = _members(op, value, flags)
    if not flags & re.IGNORECASE:
        return chars
    # The rules for case have many exceptions, which differ by version. So `re` itself is asked.
    cased, cased_chars = _cased()
    probe = _compiler.compile(_parser.SubPattern(_parser.State(), [(op, value)]), flags)
    return chars & ~cased_chars | of_text("".join(probe.findall(cased)))


@functools.cache
def category(name: str, is_ascii: bool) -> int:
    chars = _of_flags(class_table(_TESTS[name]))
    if name == "WORD":
        chars |= 1 << ord("_")
    if not is_ascii:
        return chars
    return of_text(string.whitespace) if name == "SPACE" else chars & ASCII


def only_member(chars: int) -> bytes:
    """Its UTF-8, if the set has just one character, and else nothing."""
    if chars <= 0 or chars.bit_count() > 1:
        return b""
    return chr(chars.bit_length() - 1).encode(errors="surrogatepass")


@functools.lru_cache(maxsize=256)
def table(chars: int) -> bytes:
    low = chars & ASCII
    actions = [TAKE if low >> byte & 1 else REFUSE for byte in range(0x80)]
    # A byte that continues a character is met only once its first byte has been taken.
    actions += [TAKE] * 0x40
    for leads, bits in (32, 6), (16, 12), (16, 18):
        block = (1 << (1 << bits)) - 1
        for lead in range(leads):
            some = chars >> (lead << bits) & block
            actions.append(TAKE if some == block else DECODE if some else REFUSE)
    return bytes(actions) + chars.to_bytes(chars.bit_length() // 8 + 2, "little", signed=True)


def _members(op: Any, value: Any, flags: int) -> int:
    match op.name:
        case "LITERAL":
            return int(1 << value)
        case "NOT_LITERAL":
            return int(~(1 << value))
        case "RANGE":
            return int((2 << value[1]) - (1 << value[0]))
        case "CATEGORY" if (name := value.name.rpartition("_")[2]) in _TESTS:
            chars = category(name, bool(flags & re.ASCII))
            return ~chars if "_NOT_" in value.name else chars
        case "IN":
            is_negated = value[0][0] is _parser.NEGATE
            chars = 0
            for item in value[is_negated:]:
                chars |= _members(item[0], item[1], flags)
            return ~chars if is_negated else chars
    raise NotImplementedError("this kind of character class")


@functools.cache
def _cased() -> tuple[str, int]:
    """The characters that IGNORECASE may treat differently, as text and as a set."""
    cased = "".join(map(chr, filter(_sre.unicode_iscased, range(CASED))))
    cased = "".join(set(cased + cased.lower() + cased.upper()))
    return cased, of_text(cased)


def of_text(text: str) -> int:
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    flags = np.zeros(codes.max(initial=0) + 1, np.uint8)
    flags[codes] = 1
    return _of_flags(flags)


def _of_flags(flags: NDArray[np.uint8]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")
