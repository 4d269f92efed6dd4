"""`json.dumps`, on one line."""

import json
from typing import Any, NamedTuple

import numpy as np

from raypipe.compiler.runtime import primitives as p
from raypipe.compiler.runtime.characters import decoded
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.json_scanning import BACKSLASH, MOST_DEPTH, QUOTE, plain_end
from raypipe.compiler.runtime.primitives import Bytes, Json

_HEX = b"0123456789abcdef"
_SHORT = dict(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt'))
_ESCAPES = bytes(_SHORT.get(code, 0) for code in range(128))


class _Style(NamedTuple):
    comma: str
    colon: str
    ensure_ascii: bool
    sort_keys: bool


def _put_unit(out: Bytes, size: int, unit: int) -> int:
    out[size] = BACKSLASH
    out[size + 1] = ord("u")
    for index in range(4):
        out[size + 5 - index] = _HEX[unit >> 4 * index & 15]
    return size + 6


@separate
def _quoted(text: str, ensure_ascii: bool) -> str:
    data = p.utf8(text)
    is_allowed = not ensure_ascii or (p.known_ascii(text) and p.find_byte(data, 0x7F, 0) < 0)
    if is_allowed and plain_end(data, 0) == len(data):
        return f'"{text}"'
    out = p.new_array(np.uint8, 6 * len(data) + 2)
    out[0] = QUOTE
    at, size = 0, 1
    while at < len(data):
        byte = data[at]
        if byte < 0x80 and _ESCAPES[byte]:
            out[size] = BACKSLASH
            out[size + 1] = _ESCAPES[byte]
            at, size = at + 1, size + 2
        elif byte < 0x20 or (byte >= 0x7F and ensure_ascii):
            code, at = decoded(data, at)
            if code > 0xFFFF:
                size = _put_unit(out, size, 0xD800 + (code - 0x10000 >> 10))
                code = 0xDC00 | code & 0x3FF
            size = _put_unit(out, size, code)
        else:
            out[size] = byte
            at, size = at + 1, size + 1
    out[size] = QUOTE
    return p.text_of(p.part(out, 0, size + 1), ensure_ascii or p.known_ascii(text))


def _scalar_text(value: Any, style: _Style) -> str:
    if value is None:
        return "null"
    if isinstance(value, str):
        return _quoted(value, style.ensure_ascii)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float) and value - value != 0.0:
        return "Infinity" if value > 0.0 else "-Infinity" if value < 0.0 else "NaN"
    if not isinstance(value, int | float):
        p.unsupported("json.dumps of this type")
    return repr(value)


def _key_text(key: Any, style: _Style) -> str:
    if isinstance(key, str) and p.is_constant(key) and p.is_constant(style.ensure_ascii):
        return _constant_text(key, style.ensure_ascii)
    return _scalar_text(key, style) if isinstance(key, str) else f'"{_scalar_text(key, style)}"'


@at_compile_time
def _constant_text(text: str, ensure_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=ensure_ascii)


@separate
def _in_key_order(keys: list[str], texts: list[str]) -> list[str]:
    return [texts[at] for at in sorted(range(len(keys)), key=lambda at: keys[at])]


@separate
def _joined(opening: str, texts: list[str], comma: str, closing: str) -> str:
    return opening + comma.join(texts) + closing


def _container_text(value: Any, style: _Style, depth: int) -> str:
    texts = []
    if isinstance(value, dict):
        keys = []
        for key, item in value.items():
            texts.append(f"{_key_text(key, style)}{style.colon}{_text(item, style, depth)}")
            if style.sort_keys:
                keys.append(key)
        texts = _in_key_order(keys, texts) if style.sort_keys else texts
        return _joined("{", texts, style.comma, "}")
    for item in value:
        texts.append(_text(item, style, depth))
    return _joined("[", texts, style.comma, "]")


def _text(value: Any, style: _Style, depth: int) -> str:
    """The type of any container but `Json`'s says how deep it goes, so its code is written out."""
    if p.is_json(value):
        return _json_text(value, style, depth)
    if isinstance(value, dict | list | tuple):
        return _container_text(value, style, depth)
    return _scalar_text(value, style)


@separate
def _json_text(value: list[Json] | dict[str, Json], style: _Style, depth: int) -> str:
    return _container_text(value, style, depth + 1) if depth <= MOST_DEPTH else p.decline()


@implements(json.dumps)
def _dumps(
    obj: Any,
    *,
    ensure_ascii: bool = True,
    sort_keys: bool = False,
    separators: tuple[str, str] | None = None,
    indent: None = None,
    default: Any = None,
) -> str:
    comma, colon = (", ", ": ") if separators is None else separators
    return _text(obj, _Style(comma, colon, ensure_ascii, sort_keys), 0)
