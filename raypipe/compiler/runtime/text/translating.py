"""`translate`, which is quickest with a table that is known while compiling."""

import sys
from typing import Any

import numpy as np

from raypipe.compiler.runtime.characters import SIZE_SHIFT, decoded, mapped, packing_table
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import (
    Bytes,
    Ints,
    checked_multiply,
    copy,
    decline,
    find_byte,
    is_constant,
    known_ascii,
    new_array,
    part,
    store_word,
    text_of,
    utf8,
)

_MOST_PACKED = SIZE_SHIFT // 8
# No UTF-8 holds this byte.
_END = 0xFF


@implements(str.maketrans)
def maketrans(*given: Any) -> dict[int, Any]:
    if len(given) == 1 and not is_constant(given):
        return {_code_point(key): new for key, new in given[0].items()}
    return _made(*given)


def _code_point(key: Any) -> int:
    return ord(key) if isinstance(key, str) and len(key) == 1 else decline()


@at_compile_time
def _made(*given: Any) -> dict[int, Any]:
    try:
        return str.maketrans(*given)
    except (TypeError, ValueError):
        raise NotImplementedError("these arguments of str.maketrans") from None


@implements(str.translate)
def translate(text: str, table: Any, /) -> str:
    if not is_constant(table):
        return "".join(_looked_up(character, table) for character in text)
    entries, long_ones, growth, keeps_ascii = _plan(table)
    out = _translated(utf8(text), entries, long_ones, growth)
    return text_of(out, keeps_ascii and known_ascii(text))


def _looked_up(character: str, table: Any) -> str:
    new = table.get(ord(character), character) if type(table) is dict else decline()
    return chr(new) if isinstance(new, int) else "" if new is None else new


@at_compile_time
def _plan(table: Any) -> tuple[Ints, Bytes, int, bool]:
    """An entry is packed, or else is `~place` for a replacement among the long ones."""
    if type(table) is not dict or not all(type(key) is int for key in table):
        raise NotImplementedError("a table for translate that is not a dict of code points")
    changes = {key: _encoded(new) for key, new in table.items() if 0 <= key <= sys.maxunicode}
    short = {key: new for key, new in changes.items() if len(new) <= _MOST_PACKED}
    entries = packing_table(short, max(changes, default=0) + 1)
    long_ones = bytearray()
    for key in changes.keys() - short.keys():
        entries[key] = ~len(long_ones)
        long_ones += changes[key] + bytes([_END])
    growth = max([1, *map(len, changes.values())])
    keeps_ascii = all(new.isascii() for key, new in changes.items() if key < 0x80)
    return entries, np.array(long_ones, np.uint8), growth, keeps_ascii


def _encoded(new: object) -> bytes:
    try:
        if new is None or type(new) is str:
            return (new or "").encode()
        if type(new) is int:
            return chr(new).encode()
    except (ValueError, OverflowError):
        pass
    raise NotImplementedError(f"{new!r} in a table for translate")


@separate
def _translated(data: Bytes, entries: Ints, long_ones: Bytes, growth: int) -> Bytes:
    out: Bytes = new_array(np.uint8, checked_multiply(len(data), growth) + 8)
    size = 0
    at = 0
    while at < len(data):
        code_point, at = decoded(data, at)
        new = mapped(entries, code_point)
        if new >= 0:
            store_word(out, size, new)
            size += new >> SIZE_SHIFT
        else:
            piece = part(long_ones, ~new, find_byte(long_ones, _END, ~new))
            copy(out, size, piece)
            size += len(piece)
    return part(out, 0, size)
