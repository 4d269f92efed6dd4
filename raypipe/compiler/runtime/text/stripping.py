"""`strip`, `lstrip` and `rstrip`."""

from collections.abc import Callable

import numpy as np

from raypipe.compiler.runtime.characters import class_table, decoded, entry, start_before
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.primitives import Bytes, is_constant, part, utf8
from raypipe.compiler.runtime.text.scanning import cut
from raypipe.compiler.runtime.text.searching import first_place

# The bits of a byte that is the first or the last of some character to be stripped.
_LEFT = 1
_RIGHT = 2


@implements(str.strip)
def strip(text: str, chars: str | None = None, /) -> str:
    return _stripped(text, chars, _LEFT | _RIGHT)


@implements(str.lstrip)
def lstrip(text: str, chars: str | None = None, /) -> str:
    return _stripped(text, chars, _LEFT)


@implements(str.rstrip)
def rstrip(text: str, chars: str | None = None, /) -> str:
    return _stripped(text, chars, _RIGHT)


def _stripped(text: str, chars: str | None, sides: int) -> str:
    if chars is not None and not is_constant(chars):
        return _without_chars(text, utf8(chars), sides)
    data = utf8(text)
    if len(data) == 0:
        return text
    edges = _edge_bytes(chars)
    sides &= edges[data[0]] & _LEFT | edges[data[len(data) - 1]] & _RIGHT
    return _without_members(text, _members(chars), sides) if sides else text


@separate
def _without_members(text: str, members: Bytes, sides: int) -> str:
    return _without(text, lambda code_point, _: entry(members, code_point) != 0, sides)


@separate
def _without_chars(text: str, chars: Bytes, sides: int) -> str:
    return _without(text, lambda _, encoded: first_place(chars, encoded) >= 0, sides)


def _without(text: str, is_unwanted: Callable[[int, Bytes], bool], sides: int) -> str:
    data = utf8(text)
    start, stop = 0, len(data)
    while sides & _LEFT and start < stop:
        code_point, after = decoded(data, start)
        if not is_unwanted(code_point, part(data, start, after)):
            break
        start = after
    while sides & _RIGHT and start < stop:
        before = start_before(data, stop)
        if not is_unwanted(decoded(data, before)[0], part(data, before, stop)):
            break
        stop = before
    return cut(text, start, stop)


@at_compile_time
def _members(chars: str | None) -> Bytes:
    if chars is None:
        return class_table("isspace")
    members = np.zeros(ord(max(chars, default="\0")) + 1, np.uint8)
    members[list(map(ord, chars))] = 1
    return members


@at_compile_time
def _edge_bytes(chars: str | None) -> Bytes:
    edges = np.zeros(256, np.uint8)
    for code_point in np.flatnonzero(_members(chars)).tolist():
        encoded = chr(code_point).encode()
        edges[encoded[0]] |= _LEFT
        edges[encoded[-1]] |= _RIGHT
    return edges
