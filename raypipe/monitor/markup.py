"""HTML that is escaped by construction. A template engine would cost more than a small run."""

from collections.abc import Iterable, Sequence
from html import escape

from raypipe.failures.records import printable

MOST_CHARS = 4000


class Html(str):
    """Markup that is safe as it stands. Every other value is text."""


def _text(value: object) -> str:
    return escape("\n".join(printable(line, MOST_CHARS) for line in str(value).split("\n")))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An element. Children that are None are left out; `class_` and `aria_label` lose their `_`."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(value)}"'
        for key, value in attributes.items()
    )
    return Html(f"<{name}{pairs}>{join(children)}</{name}>")


def join(children: Iterable[object]) -> Html:
    present = (child for child in children if child is not None)
    return Html("".join(child if isinstance(child, Html) else _text(child) for child in present))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], class_: str = "") -> Html:
    head = tag("thead", tag("tr", *(tag("th", heading) for heading in headings)))

    def cells(row: Sequence[object]) -> Iterable[Html]:  # a narrow screen shows no head
        return (tag("td", cell, data_heading=heading) for cell, heading in zip(row, headings))

    body = tag("tbody", *(tag("tr", *cells(row)) for row in rows))
    return tag("table", head, body, class_=class_)
