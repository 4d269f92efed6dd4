"""`str`, `repr` and `format`."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from raypipe.compiler.runtime.characters import decoded
from raypipe.compiler.runtime.declaring import at_compile_time, implements, separate
from raypipe.compiler.runtime.number_text import (
    bits_text,
    decimal_text,
    fixed_text,
    grouped,
    int_text,
    is_negative,
    magnitude,
    shortest_text,
)
from raypipe.compiler.runtime.parsing import float_of_number, int_of_int
from raypipe.compiler.runtime.primitives import (
    Bytes,
    decline,
    float_text,
    known_ascii,
    new_array,
    part,
    text_of,
    unsupported,
    utf8,
)
from raypipe.compiler.runtime.text.building import appended, padded
from raypipe.compiler.runtime.text.classes import is_printable

_NESTING = list, tuple, dict
_SPEC = (
    r"(?s)(?:(?P<fill>.)?(?P<align>[<>=^]))?(?P<sign>[-+ ])?(?P<prefix>#)?(?P<zero>0)?"
    r"(?P<width>[0-9]{0,4})(?P<mark>[,_])?(?:\.(?P<precision>[0-9]{1,3}))?(?P<kind>[bdeEfFgGosxX%])?"
)


class Spec(NamedTuple):
    """A format spec, with its defaults filled in for one type."""

    # "!" if Python refuses the spec for that type.
    kind: str
    fill: str = " "
    align: str = ">"
    plus: str = ""
    prefix: str = ""
    width: int = 0
    mark: str = ""
    precision: int = -1


@at_compile_time
def _parsed(spec: str, sample: str | int | float) -> Spec:
    try:
        format(sample, spec)
    except ValueError:
        return Spec("!")
    match = re.fullmatch(_SPEC, spec)
    if match is None:
        raise NotImplementedError(f"the format {spec!r}")
    found = match.groupdict("")
    kind, mark = found["kind"], found["mark"]
    is_text = isinstance(sample, str)
    fill = found["fill"] or found["zero"] or " "
    align = found["align"] or ("<" if is_text else "=" if found["zero"] else ">")
    is_in_bits = kind in ("b", "o", "x", "X")
    if (found["prefix"] and not is_in_bits) or (mark and (is_in_bits or fill + align == "0=")):
        raise NotImplementedError(f"the format {spec!r}")
    precision = int(found["precision"] or (6 if kind and kind in "eEfFgG%" else -1))
    plus = found["sign"].strip("-")
    prefix = f"0{kind}" if found["prefix"] else ""
    return Spec(kind, fill, align, plus, prefix, int(found["width"] or 0), mark, precision)


@implements(str)
def same_text(text: str = "", /) -> str:
    return text


@implements(str, repr)
def text_of_scalar(value: int | float | bool | None, /) -> str:
    if value is None:
        return "None"
    if isinstance(value, bool):
        return "True" if value else "False"
    return int_text(value) if isinstance(value, int) else shortest_text(value)


@implements(str, repr)
def text_of_list(items: list[Any], /) -> str:
    return f"[{_listed(items)}]"


@implements(str, repr)
def text_of_tuple(items: tuple[Any, ...], /) -> str:
    return f"({_listed(items)},)" if len(items) == 1 else f"({_listed(items)})"


def _listed(items: Iterable[Any]) -> str:
    # Inlining would have no end for values that may nest to any depth.
    return ", ".join(
        unsupported("the text of nested values") if isinstance(item, _NESTING) else repr(item)
        for item in items
    )


@implements(repr)
@separate
def quoted(text: str, /) -> str:
    data = utf8(text)
    quote = utf8('"' if "'" in text and '"' not in text else "'")
    out, size = appended(new_array(np.uint8, len(data) + 8), 0, quote)
    start = 0
    at = 0
    while at < len(data):
        code_point, after = decoded(data, at)
        if code_point == quote[0] or code_point == ord("\\") or not is_printable(code_point):
            out, size = appended(out, size, part(data, start, at))
            out, size = appended(out, size, _escape(code_point))
            start = after
        at = after
    out, size = appended(out, size, part(data, start, len(data)))
    out, size = appended(out, size, quote)
    return text_of(part(out, 0, size), known_ascii(text))


def _escape(code_point: int) -> Bytes:
    for at in range(5):
        if code_point == b"\t\n\r'\\"[at]:
            return part(utf8(r"\t\n\r\'\\"), 2 * at, 2 * at + 2)
    start, width = ("\\x", 2) if code_point < 0x100 else ("\\u", 4)
    if code_point > 0xFFFF:
        start, width = "\\U", 8
    return utf8(start + bits_text(code_point, 4).rjust(width, "0"))


@implements(format)
def format_text(text: str, spec: str = "", /) -> str:
    plan = _parsed(spec, "")
    if plan.kind == "!":
        raise ValueError
    return _aligned(text if plan.precision < 0 else text[: plan.precision], plan)


@implements(format)
def format_other(value: list[Any] | tuple[Any, ...] | None, spec: str = "", /) -> str:
    if spec != "":
        raise TypeError
    return str(value)


@implements(format)
def format_int(number: int | bool, spec: str = "", /) -> str:
    if spec == "":
        return text_of_scalar(number)
    plan = _parsed(spec, 0)
    value = int_of_int(number)
    if plan.kind == "!":
        raise ValueError
    if plan.precision >= 0:
        return format_float(float_of_number(value), spec)
    if plan.kind == "" or plan.kind == "d":
        return _laid_out(decimal_text(magnitude(value), 0, False), value < 0, plan)
    bits_each = 1 if plan.kind == "b" else 3 if plan.kind == "o" else 4
    return _laid_out(bits_text(magnitude(value), bits_each), value < 0, plan)


@implements(format)
def format_float(value: float, spec: str = "", /) -> str:
    plan = _parsed(spec, 0.0)
    if plan.kind == "!":
        raise ValueError
    return _laid_out(
        _digits(abs(value), plan.kind.lower(), plan.precision), is_negative(value), plan
    )


def _digits(value: float, kind: str, precision: int) -> str:
    if kind == "f":
        return fixed_text(value, precision)
    if kind == "%":
        return fixed_text(value * 100.0, precision) + "%"
    if kind != "":
        return float_text(value, kind, precision)
    if precision < 0:
        return shortest_text(value)
    digits = float_text(value, "g", precision)
    if not digits.isdecimal():
        return digits
    # Unlike "g", this takes to an exponent when no digit is left for after the point.
    return digits + ".0" if len(digits) < precision else decline()


def _laid_out(digits: str, has_minus: bool, plan: Spec) -> str:
    if plan.kind.isupper():
        digits = digits.upper()
    if plan.mark != "":
        digits = grouped(digits, ord(plan.mark))
    if not has_minus and plan.plus + plan.prefix == "":
        return _aligned(digits, plan)
    start = "-" + plan.prefix if has_minus else plan.plus + plan.prefix
    if plan.align == "=":
        return start + digits.rjust(plan.width - len(start), plan.fill)
    return _aligned(start + digits, plan)


def _aligned(text: str, plan: Spec) -> str:
    if plan.width == 0:
        return text
    missing = max(plan.width - len(text), 0)
    before = 0 if plan.align == "<" else missing >> 1 if plan.align == "^" else missing
    return padded(text, before, missing - before, plan.fill)


@implements(bin)
def binary(value: int, /) -> str:
    return format_int(value, "#b")


@implements(oct)
def octal(value: int, /) -> str:
    return format_int(value, "#o")


@implements(hex)
def hexadecimal(value: int, /) -> str:
    return format_int(value, "#x")
