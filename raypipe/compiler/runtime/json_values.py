"""`json.loads`."""

import json

import numpy as np

from raypipe.compiler.runtime import json_scanning as scan
from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.declaring import implements, separate
from raypipe.compiler.runtime.json_scanning import after_space, byte_at
from raypipe.compiler.runtime.primitives import Bytes, Json
from raypipe.compiler.runtime.tables import new_object

# As in `json_scanning`, a place may be MALFORMED or UNSURE. No byte is there, so it is handed on.


@separate
def _string(text: str, at: int) -> tuple[str, int]:
    """The string whose quote is here, and the place after it."""
    data = p.utf8(text)
    stop = scan.plain_end(data, at + 1)
    if byte_at(data, stop) == scan.QUOTE:
        return p.text_of(p.part(data, at + 1, stop), p.known_ascii(text)), stop + 1
    stop = scan.string_end(data, stop)
    if stop < 0:
        return "", stop
    plain = p.new_array(np.uint8, stop - at)
    size = scan.unescape(data, at + 1, stop, plain, 0)
    return p.text_of(p.part(plain, 0, size), False), stop + 1


@separate
def _after(data: Bytes, at: int, byte: int) -> int:
    """Past this byte, which has to come next, and the spaces on either side of it."""
    at = after_space(data, at)
    return after_space(data, at + 1) if byte_at(data, at) == byte else min(at, scan.MALFORMED)


@separate
def _value(text: str, at: int, depth: int) -> tuple[Json, int]:
    """The value that starts here, and the place after it."""
    data = p.utf8(text)
    byte = byte_at(data, at)
    if byte == scan.QUOTE:
        return _string(text, at)
    if byte | 0x20 == scan.OPEN_OBJECT:
        if depth > scan.MOST_DEPTH:
            p.decline()
        at = after_space(data, at + 1)
        return _object(text, at, depth) if byte == scan.OPEN_OBJECT else _array(text, at, depth)
    if byte > ord("Z"):
        word = "true" if byte == ord("t") else "false" if byte == ord("f") else "null"
        return None if byte == ord("n") else byte == ord("t"), scan.word_end(data, at, word)
    number = scan.number(data, at)
    return number.real if number.is_float else number.integer, number.end


def _array(text: str, at: int, depth: int) -> tuple[Json, int]:
    data = p.utf8(text)
    items: list[Json] = []
    following = -1 if byte_at(data, at) == scan.CLOSE_ARRAY else at
    while following >= 0:
        item, at = _value(text, following, depth + 1)
        items.append(item)
        following = _after(data, at, scan.COMMA)
    return items, _after(data, at, scan.CLOSE_ARRAY)


def _object(text: str, at: int, depth: int) -> tuple[Json, int]:
    data, fields = p.utf8(text), new_object()
    following = -1 if byte_at(data, at) == scan.CLOSE_OBJECT else at
    while following >= 0:
        if byte_at(data, following) != scan.QUOTE:
            return fields, scan.MALFORMED
        key, at = _string(text, following)
        at = _after(data, at, scan.COLON)
        if at < 0:
            break
        item, at = _value(text, at, depth + 1)
        fields[key] = item
        following = _after(data, at, scan.COMMA)
    return fields, _after(data, at, scan.CLOSE_OBJECT)


@separate
def _document(text: str) -> Json:
    data = p.utf8(text)
    value, at = _value(text, after_space(data, 0), 0)
    if at == scan.UNSURE:
        p.decline()
    if after_space(data, at) != len(data):
        raise json.JSONDecodeError  # type: ignore[call-arg]
    return value


@implements(json.loads)
def _loads(s: str) -> Json:
    return _document(s)


@implements(json.loads)
def _loads_of_no_text(s: int | float | bool | None) -> Json:
    raise TypeError
