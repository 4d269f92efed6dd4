"""The pieces of JSON text, as `json.loads` takes them, NaN and Infinity included.

Each function gives a place in the text, or one of two negative numbers. None declines, so that a
reader can go on to its next line. The text is taken to be UTF-8.
"""

import math
from typing import NamedTuple

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import separate
from raypipe.compiler.runtime.digit_runs import digits
from raypipe.compiler.runtime.parsing import decimal_float
from raypipe.compiler.runtime.primitives import Bytes

MALFORMED = -1  # `json.loads` surely raises JSONDecodeError
UNSURE = -2  # only Python can tell, or hold the value

QUOTE, BACKSLASH, COMMA, COLON = b'"\\,:'
OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY = b"{}[]"
MOST_DEPTH = 62  # `value_end` keeps a bit for each open bracket

_MOST_NUMBER_BYTES = 1000
_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t'))
_ESCAPED = bytes(_ESCAPES.get(code, 0) for code in range(256))
_HEX = np.array(["0123456789abcdef".find(chr(code).lower()) for code in range(256)], np.int64)


class Number(NamedTuple):
    end: int
    is_float: bool
    integer: int
    real: float


def byte_at(data: Bytes, at: int) -> int:
    """Zero past the end, where it is as wrong as a zero byte is."""
    return data[at] if p.below(at, len(data)) else 0


def after_space(data: Bytes, at: int) -> int:
    byte = byte_at(data, at)
    while byte <= 32 and p.shift_right(1 << 32 | 1 << 13 | 1 << 10 | 1 << 9, byte) & 1:
        at += 1
        byte = byte_at(data, at)
    return at


@separate
def word_end(data: Bytes, at: int, word: str) -> int:
    """Just past this word, such as "null"."""
    wanted = p.utf8(word)
    for index in range(len(wanted)):
        if byte_at(data, at + index) != wanted[index]:
            return MALFORMED
    return at + len(wanted)


# Strings


def special_bytes(data: Bytes, at: int) -> int:
    """A bit for each quote, backslash and control character in the next `MASK_BYTES`."""
    quotes = p.matching(data, at, QUOTE, QUOTE)
    return quotes | p.matching(data, at, BACKSLASH, BACKSLASH) | p.matching(data, at, 0, 31)


@separate
def plain_end(data: Bytes, at: int) -> int:
    """The next quote, backslash or control character, or the end of the text."""
    while at + p.MASK_BYTES <= len(data):
        found = special_bytes(data, at)
        if found:
            return at + p.trailing_zeros(found)
        at += p.MASK_BYTES
    byte = byte_at(data, at)
    while byte >= 32 and byte != QUOTE and byte != BACKSLASH:
        at += 1
        byte = byte_at(data, at)
    return at


@separate
def _code_unit(data: Bytes, at: int) -> int:
    """The value of the `\\uXXXX` that starts here, or a negative number."""
    if at + 6 > len(data) or data[at] != BACKSLASH or data[at + 1] != ord("u"):
        return MALFORMED
    unit: int = _HEX[data[at + 2]] << 12 | _HEX[data[at + 3]] << 8
    return unit | _HEX[data[at + 4]] << 4 | _HEX[data[at + 5]]  # type: ignore[no-any-return]


@separate
def string_end(data: Bytes, at: int) -> int:
    """Where the closing quote is, from any place after the opening one that is in no escape."""
    while True:
        if byte_at(data, at) != BACKSLASH:
            at = plain_end(data, at)
            byte = byte_at(data, at)
            if byte != BACKSLASH:
                return at if byte == QUOTE else MALFORMED
        if _ESCAPED[byte_at(data, at + 1)]:
            at += 2
        elif _code_unit(data, at) >= 0:
            at += 6
        else:
            return MALFORMED


@separate
def unescape(data: Bytes, at: int, stop: int, target: Bytes, size: int) -> int:
    """Put the text of a string that `string_end` passed at `target[size:]`, and give the new size.

    It takes at most `stop - at` bytes, and may be put over the string itself. A lone surrogate,
    which UTF-8 cannot hold, gives UNSURE.
    """
    while at < stop:
        if data[at] != BACKSLASH:
            end = plain_end(data, at)
            p.copy(target, size, p.part(data, at, end))
            size += end - at
            at = end
            continue
        code = _ESCAPED[data[at + 1]]
        if code:
            at += 2
        else:
            code = _code_unit(data, at)
            at += 6
            if code >> 11 == 0xD800 >> 11:
                low = _code_unit(data, at)
                if code >= 0xDC00 or low >> 10 != 0xDC00 >> 10:
                    return UNSURE
                code = 0x10000 + ((code & 0x3FF) << 10 | low & 0x3FF)
                at += 6
        more = 0 if code < 0x80 else 1 if code < 0x800 else 2 if code < 0x10000 else 3
        for index in range(more):
            target[size + more - index] = 0x80 | code & 0x3F
            code >>= 6
        target[size] = code | 0xF80 >> more if more else code
        size += more + 1
    return size


# Numbers


@separate
def number(data: Bytes, start: int) -> Number:
    """The number that starts here. An integer near or past 64 bits is UNSURE."""
    is_negative = byte_at(data, start) == ord("-")
    first = start + 1 if is_negative else start
    mantissa, at = digits(data, first, len(data), 0)
    if at == first:
        if byte_at(data, start) == ord("N"):
            return Number(word_end(data, at, "NaN"), True, 0, math.nan)
        infinity = -math.inf if is_negative else math.inf
        return Number(word_end(data, at, "Infinity"), True, 0, infinity)
    if data[first] == ord("0") and at > first + 1:
        return Number(MALFORMED, False, 0, 0.0)
    after, exponent = byte_at(data, at), 0
    if after == ord("."):
        first = at + 1
        mantissa, at = digits(data, first, len(data), mantissa)
        after, exponent = byte_at(data, at), first - at
    elif after | 0x20 != ord("e"):
        integer = -mantissa if is_negative else mantissa
        return Number(UNSURE if mantissa < 0 else at, False, integer, 0.0)
    if after | 0x20 == ord("e") and at > first:
        sign = byte_at(data, at + 1)
        first = at = at + (2 if sign == ord("-") or sign == ord("+") else 1)
        written = 0
        while p.below(byte_at(data, at) - ord("0"), 10):
            written = min(written * 10 + data[at] - ord("0"), 1 << 40)
            at += 1
        exponent += -written if sign == ord("-") else written
    if at == first:
        return Number(MALFORMED, False, 0, 0.0)
    real = math.nan if mantissa < 0 else decimal_float(mantissa, exponent)
    if real == real:
        return Number(at, True, 0, -real if is_negative else real)
    if at - start > _MOST_NUMBER_BYTES:
        return Number(UNSURE, True, 0, 0.0)
    return Number(at, True, 0, p.parsed_float(p.part(data, start, at)))


# Any value


@separate
def value_end(data: Bytes, at: int) -> int:
    """Just past the value that comes next, which is checked and not made."""
    opened = 1  # after the leading 1, a bit for each open bracket: set for an object
    needs_key = False
    while True:
        at = after_space(data, at)
        byte = byte_at(data, at)
        if byte == QUOTE:
            at = string_end(data, at + 1)
            if at < 0:
                return at
            at += 1
        elif needs_key:
            return MALFORMED
        elif byte | 0x20 == OPEN_OBJECT:
            at = after_space(data, at + 1)
            if byte_at(data, at) != byte + 2:
                if opened >> MOST_DEPTH:
                    return UNSURE
                needs_key = byte == OPEN_OBJECT
                opened = opened << 1 | (1 if needs_key else 0)
                continue
            at += 1
        elif byte > ord("Z"):
            word = "true" if byte == ord("t") else "false" if byte == ord("f") else "null"
            at = word_end(data, at, word)
        else:
            at = number(data, at).end
        while at >= 0 and opened > 1:
            at = after_space(data, at) + 1
            byte = byte_at(data, at - 1)
            if byte == (COLON if needs_key else COMMA):
                needs_key = not needs_key and opened & 1 == 1
                break
            if needs_key or byte != (CLOSE_OBJECT if opened & 1 else CLOSE_ARRAY):
                return MALFORMED
            opened >>= 1
        if at < 0 or opened == 1:
            return at
