"""`template % values` and `template.format(...)`: a constant template becomes an f-string."""

import re
import string
from collections.abc import Callable
from typing import Any, NamedTuple

from raypipe.compiler.runtime.declaring import at_compile_time, from_source, implements
from raypipe.compiler.runtime.primitives import decline

_PERCENT = (
    r"%(?:\((?P<key>[^()]*)\))?(?P<flags>[-+ 0#]*)(?P<width>[0-9]*)(?P<precision>\.[0-9]+)?"
    r"(?P<kind>[srdiuxXoeEfFgG%])|%"
)


class _Field(NamedTuple):
    # A position among the values, or a name.
    key: int | str
    convert: Callable[[Any], Any]
    spec: str


@implements(str.__mod__)
def percent(template: str, values: Any, /) -> str:
    if isinstance(values, tuple):
        return _percent_filler(template, len(values))(values, None)
    if isinstance(values, dict):
        return _percent_filler(template, None)((), values)
    return _percent_filler(template, 1)((values,), None)


@implements(str.format)
def format_with(template: str, /, *values: Any, **named: Any) -> str:
    return _braces_filler(template, True)(values, named)


@implements(str.format_map)
def format_map(template: str, named: dict[Any, Any], /) -> str:
    return _braces_filler(template, False)(None, named)


@at_compile_time
def _percent_filler(template: str, count: int | None) -> Callable[[Any, Any], str]:
    """For a tuple of `count` values, or for a dict."""
    pieces: list[str | _Field] = []
    fields = 0
    start = 0
    for match in re.finditer(_PERCENT, template):
        pieces.append(template[start : match.start()])
        start = match.end()
        if match[0] == "%%":
            pieces.append("%")
        elif match["kind"] in (None, "%") or (match["key"] is None) == (count is None):
            raise NotImplementedError(f"the template {template!r}")
        else:
            pieces.append(_percent_field(match, fields if match["key"] is None else match["key"]))
            fields += 1
    if count not in (None, fields):
        raise NotImplementedError(f"the template {template!r} with {count} values")
    return _filler([*pieces, template[start:]])


def _percent_field(match: re.Match[str], key: int | str) -> _Field:
    flags, width, precision, kind = match.groups("")[1:]
    if kind in "sr":
        align = "<" if "-" in flags else ">"
        return _Field(key, str if kind == "s" else repr, align + width + precision)
    if precision and kind in "diuxXo":
        raise NotImplementedError(f"the format {match[0]!r}")
    sign = "+" if "+" in flags else " " if " " in flags else ""
    spec = sign + "#" * ("#" in flags)
    spec = f"<{spec}" if "-" in flags else spec + "0" * ("0" in flags)
    if kind in "diu":
        return _Field(key, _as_whole, f"{spec}{width}d")
    return _Field(key, _as_int if kind in "xXo" else _as_float, spec + width + precision + kind)


@at_compile_time
def _braces_filler(template: str, has_positions: bool) -> Callable[[Any, Any], str]:
    refusal = NotImplementedError(f"the template {template!r}")
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError:
        raise refusal from None
    names = [name for _, name, _, _ in parsed if name is not None]
    ways_to_count = ("" in names) + any(name.isdecimal() for name in names)
    if ways_to_count > has_positions:
        raise refusal
    pieces: list[str | _Field] = []
    unnamed = 0
    for literal, name, spec, conversion in parsed:
        pieces.append(literal)
        if name is None or spec is None:
            continue
        if "{" in spec or "." in name or "[" in name or conversion not in (None, "s", "r"):
            raise refusal
        key = int(name) if name.isdecimal() else name or unnamed
        unnamed += name == ""
        pieces.append(_Field(key, {None: _as_it_is, "s": str, "r": repr}[conversion], spec))
    return _filler(pieces)


def _filler(pieces: list[str | _Field]) -> Callable[[Any, Any], str]:
    names: dict[str, Any] = {}
    parts = []
    for at, piece in enumerate(filter(None, pieces)):
        if isinstance(piece, str):
            names[f"text{at}"] = piece
            parts.append(f"{{text{at}}}")
        else:
            names[f"key{at}"], names[f"convert{at}"], names[f"spec{at}"] = piece
            holder = "values" if isinstance(piece.key, int) else "named"
            parts.append(f"{{format(convert{at}({holder}[key{at}]), spec{at})}}")
    source = f"def fill(values, named):\n    return f'{''.join(parts)}'\n"
    fill: Callable[[Any, Any], str] = from_source(source, names)["fill"]
    return fill


def _as_it_is(value: Any) -> Any:
    return value


def _as_whole(value: Any) -> int:
    if value is None or isinstance(value, str):
        raise TypeError
    return int(value)


def _as_int(value: Any) -> int:
    return int(value) if isinstance(value, int) else decline()


def _as_float(value: Any) -> float:
    if value is None or isinstance(value, str):
        raise TypeError
    return float(value)
