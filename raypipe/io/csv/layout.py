"""A file's separator and header, from its first lines."""

import codecs
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from raypipe.io import manifest
from raypipe.io.csv.syntax import LINE_END, BrokenQuotes, Syntax, syntax_of
from raypipe.io.files import File
from raypipe.io.lines import not_utf8, open_text, refuse_utf16

DELIMITERS = ",;\t|"
HEAD_BYTES = 16 << 10
MOST_HEAD_BYTES = 4 << 20
SAMPLE_ROWS = 50

_EXCEL_HINT = re.compile(rb'"?sep=([^\w\r\n"])"?(?:\r\n|\n|\r)')
_QUOTED = re.compile(rb'"[^"]*"')
_NUMBER_OR_DATE = re.compile(rb"[-+]?[.,]?\d[-\d.,:/ TZ+]*")


@dataclass(frozen=True, slots=True)
class Layout:
    delimiter: str
    names: tuple[str, ...] = ()  # none when the file is blank
    unnamed: frozenset[str] = frozenset()  # the names that were made up for empty header cells
    header_line: int = 1
    title_lines: int = 0  # above the header, and not blank
    data_start: int = 0  # the offset and the line just after the header
    data_line: int = 1
    padded: bool = False  # whether spaces stand around the separators
    keeps_blank_rows: bool = False

    @property
    def may_lack_header(self) -> bool:
        return bool(self.names) and all(_NUMBER_OR_DATE.fullmatch(n.encode()) for n in self.names)


class _Row(NamedTuple):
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
        return any(map(_NUMBER_OR_DATE.fullmatch, self.cells))


def _read_head(file: File, encoding: str, lines: int) -> bytes:
    """The first whole lines."""
    with open_text(file, encoding) as (stream, _):
        head = b""
        while len(head) < MOST_HEAD_BYTES and max(map(head.count, (b"\n", b"\r"))) < lines:
            more = stream.read(max(HEAD_BYTES, len(head)))
            if not more:
                return head if head.endswith(b"\n") else head + b"\n"
            head += more
    whole = head[: max(head.rfind(b"\n"), head.rfind(b"\r", 0, -1)) + 1]
    if not whole:
        raise ValueError(f"the header is over the limit of {MOST_HEAD_BYTES >> 20} MB")
    return whole


def _rows(head: bytes, start: int, syntax: Syntax, most: int) -> list[_Row]:
    """The first rows that are not blank."""
    rows: list[_Row] = []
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
            rows.append(_Row(line, next_line, start, text, cells, record is None))
        line = next_line
    return rows


def _detect_delimiter(sample: bytes, default: str) -> str:
    lines = [line for line in _QUOTED.sub(b"q", sample).splitlines() if line.strip()][:SAMPLE_ROWS]
    present = [d for d in DELIMITERS if any(d.encode() in line for line in lines)]
    if len(present) <= 1:
        return present[0] if present else default
    in_first = [d for d in present if d.encode() in lines[0]]
    if len(in_first) == 1 or "\t" in in_first:  # names hold commas far more often than tabs
        likely = "\t" if "\t" in in_first else in_first[0]
        first, *others = (line.count(likely.encode()) for line in lines)
        if others.count(first) * 2 >= len(others):
            return likely

    import clevercsv  # slow to import, and most files leave no doubt

    text = b"\n".join(line[:2000] for line in lines).decode(errors="replace")
    dialect = clevercsv.Detector().detect(text, delimiters=present)
    return (dialect and dialect.delimiter) or (in_first or [default])[0]


def _find_header(rows: list[_Row], declared: frozenset[str]) -> int:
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
    if not above or any(map(_NUMBER_OR_DATE.fullmatch, header.cells[:1])):
        return 0
    set_apart = header.line > above[-1].next_line
    if set_apart and all(row.filled == 1 or row.filled * 2 <= width for row in above):
        return index if not header.has_numbers or b" " in above[0].text.strip() else 0
    if header.has_numbers or not below:
        return 0
    heads_numbers = any(row.has_numbers for row in below)
    is_even = all(len(row.cells) == width for row in below)

    def is_title(row: _Row) -> bool:
        if row.text.startswith(b"#"):
            return len(row.cells) != width or (heads_numbers and b":" in row.cells[0])
        if len(row.cells) == width and all(row.cells[1:]):  # a header over an unnamed index
            return False
        if heads_numbers:
            return set_apart or len(row.cells) <= width
        # With no numbers to go by, `full name` above `Smith, J` is a header above a bad row.
        return row.filled == 1 and b" " in row.cells[0] and b", " not in header.text and is_even

    return index if all(map(is_title, above)) else 0


def _distinct_names(cells: list[str]) -> tuple[str, ...]:
    """`a,a,` becomes a, a_2 and column_3, unless the file has those names too."""
    given = set(cells)
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, 1):
        name = stem = cell or f"column_{position}"
        copy = 1
        while name in names or (name != cell and name in given):
            copy += 1
            name = f"{stem}_{copy}"
        names[name] = None
    return tuple(names)


def _header_cells(header: _Row) -> list[str]:
    if header.broken:
        raise ValueError(f"the header on line {header.line} cannot be read: {BrokenQuotes()}")
    try:
        return [cell.decode() for cell in header.cells]
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None


def _is_padded(header: _Row, delimiter: str) -> bool:
    names = _QUOTED.sub(b"q", header.text).rstrip(b"\r\n").split(delimiter.encode())
    return sum(name != name.strip(b" ") for name in names) * 2 >= max(len(names), 2)


class LayoutFinder:
    """Finds layouts. Files that begin with the same header are worked out once."""

    def __init__(
        self,
        encoding: str = "utf-8",
        delimiter: str | None = None,
        header_line: int | None = None,
        declared: frozenset[str] = frozenset(),
    ) -> None:
        self._encoding, self._delimiter = encoding, delimiter
        self._header_line, self._declared = header_line, declared
        self._known: dict[tuple[bytes, str, bool], Layout] = {}

    def of(self, file: File) -> Layout:
        head = _read_head(file, self._encoding, (self._header_line or 1) + 20)
        first_end = LINE_END.search(head)
        assert first_end is not None
        default = "\t" if file.extension in (".tsv", ".tab") else ","
        key = head[: first_end.end()], default, bool(manifest.PART.search(file.location.path))
        layout = self._known.get(key) or self._work_out(head, *key[1:])
        if layout.names and layout.data_line == 2:
            self._known[key] = layout
        return layout

    def _work_out(self, head: bytes, default: str, is_own_output: bool) -> Layout:
        refuse_utf16(head)
        start = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        # raypipe's own parts are read with no guesses, so that every row comes back.
        header_line = self._header_line or (1 if is_own_output else None)
        delimiter = self._delimiter or ("," if is_own_output else None)
        if header_line:
            start += sum(map(len, head[start:].splitlines(True)[: header_line - 1]))
        elif hint := _EXCEL_HINT.match(head, start):
            start, delimiter = hint.end(), delimiter or hint[1].decode("latin-1")
        found = delimiter or _detect_delimiter(head[start:], default)
        rows = _rows(head, start, syntax_of(found), 1 if header_line else SAMPLE_ROWS)
        if not rows:
            if len(head) >= HEAD_BYTES:
                raise ValueError("no header was found in the first lines. Pass header_line=")
            return Layout(found)
        index = _find_header(rows, self._declared)
        header = rows[index]
        cells = _header_cells(header)
        names = _distinct_names(cells)
        return Layout(
            delimiter=found if len(names) > 1 else delimiter or default,
            names=names,
            unnamed=frozenset(name for name, cell in zip(names, cells) if not cell),
            header_line=header.line,
            title_lines=index,
            data_start=header.end,
            data_line=header.next_line,
            padded=_is_padded(header, found),
            keeps_blank_rows=is_own_output,
        )
