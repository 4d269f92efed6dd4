"""A few rows of a file, cut into cells one by one, to judge its layout by."""

import re
from typing import NamedTuple

from raypipe.io.formats.csv.syntax import LINE_END, Syntax

NUMBER_OR_DATE = re.compile(rb"[-+]?[.,]?\d[-\d.,:/ TZ+]*")


class Row(NamedTuple):
    line: int
    next_line: int
    end: int
    text: bytes
    cells: list[bytes]
    broken: bool

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_numbers(self) -> bool:
        return any(map(NUMBER_OR_DATE.fullmatch, self.cells))


def sample_rows(head: bytes, start: int, syntax: Syntax, most: int) -> list[Row]:
    """The first rows that are not blank."""
    rows: list[Row] = []
    line = 1 + len(LINE_END.findall(head, 0, start))
    while len(rows) < most:
        record = syntax.record.match(head, start)
        match = record or LINE_END.search(head, start)
        if match is None:
            break
        text, start = head[start : match.end()], match.end()
        next_line = line + len(LINE_END.findall(text))
        cells = [cell or b"" for cell in syntax.cells(text, trim=True)] if record else [text]
        if text.strip(b" \t\r\n" + syntax.delimiter.encode()):
            rows.append(Row(line, next_line, start, text, cells, record is None))
        line = next_line
    return rows
