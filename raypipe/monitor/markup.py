"""HTML that is escaped by construction. A template engine would cost more than a small run."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from raypipe.failures.records import printable

MOST_CHARS = 4000
_HARMLESS = re.compile(r"[\w .,%()\[\]-]{0,200}", re.ASCII)  # as most is, and quick to tell


class Html(str):
    """Markup that is safe as it stands. Every other value is text."""


def _text(value: object) -> str:
    text = str(value)
    if _HARMLESS.fullmatch(text):
        return text
    return escape("\n".join(printable(line, MOST_CHARS) for line in text.split("\n")))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An element. Children that are None are left out; `class_` and `aria_label` lose their `_`."""
    pairs = ""
    for key, value in attributes.items():
        pairs += f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
    return Html(f"<{name}{pairs}>{_joined(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    return Html(_joined(children))


def _joined(children: Iterable[object]) -> str:
    return "".join([c if isinstance(c, Html) else _text(c) for c in children if c is not None])


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], class_: str = "") -> Html:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))

    def cells(row: Sequence[object]) -> Iterable[Html]:  # a narrow screen shows no head
        return (tag("td", cell, data_heading=heading) for cell, heading in zip(row, headings))

    body = tag("tbody", *(tag("tr", *cells(row)) for row in rows))
    return tag("table", head, body, class_=class_)
