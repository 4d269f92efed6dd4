"""A workbook's sheet, as columns of cells below its header."""

import datetime
import functools
import io
from collections.abc import Sequence
from types import NoneType
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data import columns as cols
from raypipe.data.origins import Ints
from raypipe.errors import suggest
from raypipe.io.formats.csv import evidence as ev
from raypipe.io.formats.csv import spelling
from raypipe.io.formats.csv.choice import Reading
from raypipe.io.formats.csv.layout import Layout, LayoutFinder
from raypipe.io.formats.csv.notations import COMMA, MISSING, POINT, SPACES, notations_for
from raypipe.io.formats.csv.sample import Row
from raypipe.io.formats.excel import formulas
from raypipe.io.storage.files import File
from raypipe.operator.context import Errors
from raypipe.support.extras import require


def calamine() -> Any:
    return require("python_calamine", "excel", "read_excel")


def _spelled(cell: Any) -> str | None:
    """A sheet has no integers, so a whole number is spelled as one."""
    if type(cell) is float:
        return str(int(cell)) if cell.is_integer() and abs(cell) <= 2**53 else repr(cell)
    if cell is None or type(cell) is str:
        return cell or None
    if isinstance(cell, datetime.date | datetime.time | datetime.timedelta | int):
        return str(spelling.spell_value(cell))
    return str(cell.value)  # an error, such as #DIV/0!


def _spelled_numbers(numbers: pa.Array) -> pa.Array:
    """As `_spelled` does, for a whole column at once."""
    is_whole = pc.and_(
        pc.equal(pc.floor(numbers), numbers), pc.less_equal(pc.abs(numbers), 2.0**53)
    )
    integers = pc.if_else(is_whole, numbers, None).cast(pa.int64()).cast(pa.string())
    return pc.coalesce(integers, spelling.spell_array(pc.if_else(is_whole, None, numbers)))


class Cells:
    """One column. People type numbers and dates as text too, so all are judged by their text."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._values = values
        self.kinds = cols.types_in(values) - {NoneType}
        self.errors: dict[int, str] = {}
        if self.kinds == {float}:
            self.texts = _spelled_numbers(cols.from_values(values, pa.float64()))
            return
        texts = [v or None for v in values] if self.kinds == {str} else list(map(_spelled, values))
        if (error_type := calamine().CellError) in self.kinds:
            self.kinds.remove(error_type)
            for row in (row for row, value in enumerate(values) if type(value) is error_type):
                if texts[row] not in MISSING:
                    self.errors[row] = str(texts[row])
                texts[row] = None
        self.texts = cols.from_values(texts, pa.string())

    @functools.cached_property
    def _is_number(self) -> Any:
        return np.array([type(value) is float for value in self._values], bool)

    def evidence(self, places: Ints, declared: pa.DataType | None) -> ev.Evidence:
        if declared is not None and not notations_for(declared):
            return ev.Evidence()
        if float not in self.kinds:
            return ev.examine(self.texts, places, declared)
        # A stored number shows nothing about the decimal mark of those that were typed as text.
        found = ev.examine(pc.if_else(self._is_number, self.texts, None), places, declared)
        found.of(POINT).pop(ev.MARKED, None)
        found.traits[COMMA.name] = dict(found.of(POINT))
        found.add(ev.examine(pc.if_else(self._is_number, None, self.texts), places, declared))
        return found

    def as_read_by(self, reading: Reading) -> pa.Array:
        if reading.notation != COMMA.name:
            return self.texts
        return pc.if_else(self._is_number, pc.replace_substring(self.texts, ".", ","), self.texts)


class Sheet(NamedTuple):
    name: str
    others: list[str]  # the workbook's other visible sheets
    layout: Layout
    columns: dict[str, Cells]
    rows: Ints  # the index in the sheet of each row that is not blank

    def errors(self) -> Errors:
        return {
            row: ValueError(f"the cell in column {name!r} holds {text}")
            for name, cells in reversed(self.columns.items())
            for row, text in cells.errors.items()
        }


def _chosen(book: Any, sheet: str | int | None) -> tuple[str, list[str]]:
    """The sheet's name, and those of the other visible sheets that have cells."""
    library, names = calamine(), book.sheet_names
    usual = library.SheetTypeEnum.WorkSheet, library.SheetVisibleEnum.Visible
    visible = [one.name for one in book.sheets_metadata if (one.typ, one.visible) == usual]
    if sheet is None:
        sheet = visible[0] if visible else 0
    name = names[sheet] if isinstance(sheet, int) and sheet < len(names) else sheet
    if name not in names:
        raise ValueError(f"the workbook has no sheet {sheet!r}. {suggest(sheet, names)}")
    return str(name), [other for other in visible if other != name]


def _is_blank(row: list[Any]) -> bool:
    for cell in row:
        if cell is not None and (type(cell) is not str or cell.strip(SPACES)):
            return False
    return True


def _sample_row(line: int, row: list[Any]) -> Row:
    cells = [(_spelled(cell) or "").strip(SPACES).encode() for cell in row]
    return Row(line, line + 1, 0, b",".join(cells), cells, False)


def read_sheet(file: File, sheet: str | int | None, finder: LayoutFinder) -> Sheet:
    with file.open() as (stream, _):
        content = io.BytesIO(stream.read())
    with calamine().load_workbook(content) as book:
        name, others = _chosen(book, sheet)
        found = book.get_sheet_by_name(name, load_merged_cells=False)
    rows = found.to_python(preserve_errors=True, empty_as_none=True)
    top, left = found.start or (0, 0)
    for row, column, reference in formulas.uncalculated(content, name):
        if not (0 <= row - top < found.height and 0 <= column - left < found.width):
            raise ValueError(f"the cell {reference} holds {formulas.NO_VALUE}")
        error = calamine().CellError(calamine().CellErrorType.Other, formulas.NO_VALUE)
        rows[row - top][column - left] = error
    first_line = top + 1
    lines = [line for line, row in enumerate(rows, first_line) if not _is_blank(row)]
    sample = (_sample_row(line, rows[line - first_line]) for line in lines)
    layout = finder.of_rows(sample, file)
    lines = [line for line in lines if line >= layout.data_line]
    if lines and len(layout.names) != found.width:
        raise ValueError(f"header= has {len(layout.names)} names for {found.width} columns")
    columns = list(zip(*(rows[line - first_line] for line in lines))) or [()] * len(layout.names)
    cells = dict(zip(layout.names, map(Cells, columns)))
    return Sheet(name, others, layout, cells, np.array(lines, np.int64) - 1)
