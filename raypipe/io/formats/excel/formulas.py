"""Formulas that a program saved without calculating them. calamine takes those for empty cells."""

import functools
import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.etree import ElementTree

NO_VALUE = "a formula with no value. Open the workbook in a spreadsheet and save it"

_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_NO_RESULT = re.compile(rb"</f>(?:<v></v>|<v ?/>)?</c>")
_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^>]* t="str")')  # empty text is a result
_READ_BYTES = 1 << 20


def _path_of(book: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(book.read(_BOOK)).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
    link_id = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(book.read(_LINKS))
    target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def uncalculated(content: IO[bytes], sheet: str) -> Iterator[tuple[int, int, str]]:
    """The row and column, from 0, and the name of each such cell in an .xlsx."""
    if not zipfile.is_zipfile(content):
        return
    with zipfile.ZipFile(content) as book:
        if not {_BOOK, _LINKS} <= set(book.namelist()):
            return
        with book.open(_path_of(book, sheet)) as stream:
            text = b""
            while more := stream.read(_READ_BYTES):
                text += more
                for end in _NO_RESULT.finditer(text):
                    if cell := _CELL.match(text, text.rfind(b"<c ", 0, end.start())):
                        column = functools.reduce(lambda n, code: n * 26 + code - 64, cell[1], 0)
                        yield int(cell[2]) - 1, column - 1, (cell[1] + cell[2]).decode()
                text = text.rpartition(b"</c>")[2]
