"""Which of a file's first rows is its header, and whether it has one at all."""

import re
from collections import Counter
from collections.abc import Sequence

from raypipe.io.formats.csv.notations import CLEAR_DATE, COMMA, MISSING, POINT, TRUTH
from raypipe.io.formats.csv.sample import NUMBER_OR_DATE, Row

_YEAR = re.compile(r"1[789]\d\d|2[01]\d\d")
_NO_VALUE = frozenset({*MISSING, "?", "-", "."})
_DIGITS = re.compile(r"[-+]?[$€£¥]?\d+(?:\.\d*)?%?")


def _kind(cell: str) -> str | None:
    if cell in _NO_VALUE:
        return None
    if POINT.fits(cell) or COMMA.fits(cell) or _DIGITS.fullmatch(cell):
        return "number"
    if NUMBER_OR_DATE.fullmatch(cell.encode()) or CLEAR_DATE.fits(cell):
        return "date"
    return "truth" if TRUTH.fits(cell) else "text"


def _texts(row: Row) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in row.cells]


def _columns(below: Sequence[Row], width: int) -> list[tuple[str, ...]]:
    rows = [_texts(row) for row in below if len(row.cells) == width and not row.broken]
    return list(zip(*rows)) or [()] * width


def _usual_kind(column: Sequence[str]) -> str | None:
    kinds = Counter(filter(None, map(_kind, column)))
    return kinds.most_common(1)[0][0] if kinds else None


def _is_no_header(row: Row, header: Row, below: Sequence[Row]) -> bool:
    """Whether a row of several cells is a title, and not a header that leaves columns unnamed."""
    is_prose = b", " in row.text and b", " not in header.text
    if row.has_numbers or is_prose or row.cells[0].endswith(b":"):
        return True
    kinds = map(_usual_kind, _columns(below, len(header.cells)))
    return any(
        kind not in (None, "text") and name and not any(row.cells[index : index + 1])
        for index, (name, kind) in enumerate(zip(header.cells, kinds))
    )


def find_header(rows: list[Row], declared: frozenset[str]) -> int:
    """Which row is the header: the first, unless that is clearly a title above another."""
    for index, row in enumerate(rows if declared else ()):
        if declared <= {cell.decode(errors="replace") for cell in row.cells}:
            return index
    widths = Counter(len(row.cells) for row in reversed(rows) if row.filled > 1)
    if not widths:
        return 0
    width = widths.most_common(1)[0][0]
    full = (i for i, row in enumerate(rows) if len(row.cells) == width and row.filled * 2 > width)
    index = next((i for i in full if not rows[i].text.startswith(b"#")), 0)
    header, above, below = rows[index], rows[:index], rows[index + 1 :]
    if not above or any(map(NUMBER_OR_DATE.fullmatch, header.cells[:1])):
        return 0
    set_apart = header.line > above[-1].next_line
    if set_apart and all(row.filled == 1 or row.filled * 2 <= width for row in above):
        is_double_spaced = below and below[0].line > header.next_line
        if is_double_spaced and above[0].filled > 1 and not _is_no_header(above[0], header, below):
            return 0
        return index if not header.has_numbers or b" " in above[0].text.strip() else 0
    if header.has_numbers or not below:
        return 0
    heads_numbers = any(row.has_numbers for row in below)
    is_even = all(len(row.cells) == width for row in below)

    def is_title(row: Row) -> bool:
        if row.text.startswith(b"#"):
            return len(row.cells) != width or (heads_numbers and b":" in row.cells[0])
        if len(row.cells) == width and all(row.cells[1:]):  # a header over an unnamed index
            return False
        if heads_numbers:
            may_be_title = row.filled == 1 or _is_no_header(row, header, below)
            return set_apart or (len(row.cells) <= width and may_be_title)
        # With no numbers to go by, `full name` above `Smith, J` is a header above a bad row.
        return row.filled == 1 and b" " in row.cells[0] and b", " not in header.text and is_even

    return index if all(map(is_title, above)) else 0


def _are_labels(cells: list[str], values: list[str], has_index: bool) -> bool:
    """Whether numbers are years, or pandas' 0, 1, 2, and the values below them are not such."""
    if all(map(_YEAR.fullmatch, cells)) and len(set(cells)) == len(cells):
        if len(cells) == 1:
            return not any(len(value) == 4 and value.isdigit() for value in values)
        return not (values and all(map(_YEAR.fullmatch, values)))
    are_counted = cells == list(map(str, range(len(cells))))
    return are_counted and (has_index or (len(cells) > 2 and not all(map(str.isdigit, values))))


def looks_like_data(first: Row, rest: Sequence[Row]) -> bool:
    """Whether the row that would be the header is just like those below it."""
    cells = _texts(first)
    # Files that were joined repeat their header.
    columns = _columns([row for row in rest if row.cells != first.cells], len(cells))
    alike, values = list[str](), list[str]()
    for cell, column in zip(cells, columns):
        own = _kind(cell)
        usual = _usual_kind(column) if column else own
        if own and usual not in (None, "text"):
            if own != usual:
                return False
            alike.append(cell)
            values += filter(_kind, column)
    if alike:
        return not _are_labels(alike, values, has_index=not cells[0])
    recurring = sum(bool(cell) and cell in column for cell, column in zip(cells, columns))
    return len(cells) > 1 and recurring * 2 >= len(cells)
