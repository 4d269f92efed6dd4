"""The Excel source: plans by a survey of every sheet, then reads each with the types it settled."""

import datetime
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from raypipe.data import origins as orig
from raypipe.data.block import Block, Chunk
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.errors import GraphError, RaypipeError, SchemaError, suggest
from raypipe.failures.records import message_of
from raypipe.io.formats.csv import choice, earlier
from raypipe.io.formats.csv.choice import Hints, Reading
from raypipe.io.formats.csv.convert import convert
from raypipe.io.formats.csv.evidence import Evidence
from raypipe.io.formats.csv.layout import Header, Layout, LayoutFinder
from raypipe.io.formats.csv.source import CsvSource
from raypipe.io.formats.excel.sheet import Sheet, calamine, read_sheet
from raypipe.io.source import InputSplit, Planner, Scan
from raypipe.io.storage.file_source import FileSource, FileSplit, file_of
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext, survivors

# The kinds of cell that the rules of CSV would leave as text.
_TIMES = {datetime.time: pa.time64("us"), datetime.timedelta: pa.duration("us")}


@dataclass
class _SheetSplit(FileSplit):
    sheet: str | int | None = field(default=None, kw_only=True)

    @property
    def label(self) -> str:
        return super().label + ("" if self.sheet is None else f"#{self.sheet}")


class _Survey(NamedTuple):
    sheet: str
    others: list[str]
    layout: Layout
    evidence: dict[str, Evidence]
    kinds: dict[str, set[type]]  # of the cells in each column


def _survey(source: "ExcelSource", file: File, number: int) -> _Survey | Exception:
    """An error is given back, to count as a bad file when the file's turn comes."""
    try:
        sheet = source.sheet_of(file)
    except RaypipeError:
        raise
    except Exception as error:
        return ValueError(message_of(error))
    places, types = orig.place(number, 0) + sheet.rows, source.declared_types()
    evidence = {name: c.evidence(places, types.get(name)) for name, c in sheet.columns.items()}
    kinds = {name: cells.kinds for name, cells in sheet.columns.items()}
    return _Survey(sheet.name, sheet.others, sheet.layout, evidence, kinds)


@dataclass(frozen=True, eq=False, kw_only=True)
class ExcelSource(FileSource):
    kind: ClassVar[str] = "read_excel"
    reads_partitions: ClassVar[bool] = True
    extensions: ClassVar[frozenset[str]] = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"})

    sheet: str | int | None = None
    types: dict[str, pa.DataType] | None = None
    decimal: str | None = None
    day_first: bool | None = None
    header_line: int | None = None
    header: Header = None

    def __post_init__(self) -> None:
        super().__post_init__()
        calamine()
        is_position = type(self.sheet) is int and self.sheet >= 0
        if not (is_position or isinstance(self.sheet, str | None)):
            raise GraphError(f"sheet= is a name, or a position from 0, not {self.sheet!r:.80}.")
        CsvSource(  # which checks the options that the two share
            decimal=self.decimal,
            day_first=self.day_first,
            header_line=self.header_line,
            header=self.header,
        )

    def takes(self, file: File) -> bool:
        """Excel keeps a lock file, `~$book.xlsx`, beside a workbook that is open."""
        return super().takes(file) and not file.location.name.startswith("~$")

    def declared_types(self) -> Mapping[str, pa.DataType]:
        return self.types or {}

    def sheet_of(self, file: File) -> Sheet:
        declared = frozenset(self.declared_types())
        finder = LayoutFinder(header_line=self.header_line, declared=declared, header=self.header)
        return read_sheet(file, self.sheet, finder)

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        readings = next((s.detail for s in splits if isinstance(s.detail, dict)), {})
        own = {name: KnownColumn(kind) for name, (kind, _) in readings.items()}
        return self.with_added_columns(own, splits)

    def splits(self, scan: Scan) -> Sequence[InputSplit]:
        splits = [
            _SheetSplit(file.location.path, file.size, 0, file.size, file=file, sheet=self.sheet)
            for file in scan.snapshot
            if file.size
        ]
        calls = [(self.for_workers(), split.file, number) for number, split in enumerate(splits)]
        found = scan.planner.map(_survey, calls)
        surveys = {s.label: one for s, one in zip(splits, found) if isinstance(one, _Survey)}
        self._log_choices(surveys, scan.planner)
        readings = self._readings(list(surveys.values()), splits, scan)
        for split, one in zip(splits, found):
            split.detail = readings if isinstance(one, _Survey) else one
        return splits

    def _log_choices(self, surveys: Mapping[str, _Survey], planner: Planner) -> None:
        titled = [f"{p}:{s.layout.header_line}" for p, s in surveys.items() if s.layout.title_lines]
        if titled:
            planner.log("lines above the header passed over", count=len(titled), headers=titled[:5])
        with_others = [(label, survey) for label, survey in surveys.items() if survey.others]
        for label, survey in with_others[: self.sheet is None]:
            event = "only the first sheet is read. Pass sheet= to choose"
            planner.log(event, "warning", path=label, sheet=survey.sheet, others=survey.others[:5])

    def _readings(
        self, surveys: list[_Survey], splits: Sequence[FileSplit], scan: Scan
    ) -> dict[str, Reading]:
        """The type of each column, less those with neither a name nor a value."""
        types, planner = self.declared_types(), scan.planner
        evidence: dict[str, Evidence] = defaultdict(Evidence)
        kinds: dict[str, set[type]] = defaultdict(set)
        for survey in surveys:
            for name, found in survey.evidence.items():
                if found.cells or name in types or name not in survey.layout.unnamed:
                    evidence[name].add(found)
                    kinds[name] |= survey.kinds[name]
        if scan.notes is not None:
            earlier.with_earlier(evidence, scan.notes)
            scan.notes.update(earlier.as_notes(evidence))
        keys = {key for split in splits for key, _, _ in split.file.keys}
        for name in sorted(types.keys() - evidence.keys() - keys) if evidence else ():
            hint = suggest(name, evidence)
            raise SchemaError(f"schema= names the column {name!r}, which no header has. {hint}")
        hints = Hints(self.decimal, self.day_first, frozenset(), choice.marks_in_use(evidence))
        readings = {}
        for name, found in evidence.items():
            if name in types:
                readings[name] = choice.for_declared(types[name], found, hints)
            elif len(kinds[name]) == 1 and (kind := _TIMES.get(next(iter(kinds[name])))):
                readings[name] = Reading(kind)
            else:
                readings[name] = _inferred(name, found, hints, splits, planner)
                if kinds[name] == {str} and readings[name].notation:
                    note = f"to keep it, pass schema={{{name!r}: str}}"
                    planner.log("text read as numbers or dates", "warning", column=name, note=note)
        return readings

    def chunks(self, split: InputSplit, context: OperatorContext) -> Iterator[Chunk]:
        if isinstance(split.detail, Exception):
            raise split.detail
        file = file_of(split)
        sheet, keys = self.sheet_of(file), {key for key, _, _ in file.keys}
        origins, errors = orig.at(split.number, sheet.rows), sheet.errors()
        texts, columns = {}, {}
        for name, reading in split.detail.items():
            if cells := sheet.columns.get(name):
                texts[name] = cells.texts
                columns[name], misfits = convert(name, cells.as_read_by(reading), reading)
                errors = misfits | errors
            elif name not in keys:
                columns[name] = pa.nulls(len(origins), reading.kind)
        del sheet  # whose cells are Python objects
        is_good = survivors(len(origins), errors)

        def load(start: int, stop: int) -> Block:
            if failed := np.flatnonzero(~is_good[start:stop]).tolist():
                shown = Block(texts, origins).slice(start, stop)
                context.reject(shown, {row: errors[start + row] for row in failed})
            block = Block(columns, origins).slice(start, stop).keep(is_good[start:stop])
            return self.with_file_columns(block, file)

        yield Chunk(len(origins), load)


def _inferred(
    name: str, evidence: Evidence, hints: Hints, splits: Sequence[FileSplit], planner: Planner
) -> Reading:
    try:
        return choice.infer(evidence, hints)
    except choice.StaysText as doubt:
        if doubt.witness == earlier.EARLIER:
            return Reading(pa.string())
        number, index = divmod(doubt.witness.place, 1 << orig.INDEX_BITS)
        reason = f"{doubt.witness.value!r} {doubt.reason}"
        place = {"path": splits[number].label, "line": index + 1}
        planner.log("column left as text", "warning", column=name, **place, reason=reason)
        return Reading(pa.string())
