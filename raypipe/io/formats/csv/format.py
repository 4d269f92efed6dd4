"""Writing CSV: UTF-8, commas, line feeds, and quotes around names and where values need them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from raypipe.data import columns as cols
from raypipe.data.block import Block
from raypipe.data.buffers import content
from raypipe.data.loose import LooseBlock
from raypipe.io.column_types import table_of, without_unwritable_name
from raypipe.io.formats import compiling
from raypipe.io.formats.csv import spelling
from raypipe.io.formats.csv.cells import parse
from raypipe.io.formats.csv.syntax import quote, syntax_of
from raypipe.io.storage.file_format import Format
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext


def _quoted(texts: pa.Array, alone: bool) -> pa.Array:
    """Cells ready to be joined. Empty text gets quotes, which tell it from null."""
    data = content(texts).to_pybytes()
    present = [mark for mark in ',"\n\r' if mark.encode() in data]
    needs_quotes = pc.equal(pc.binary_length(texts), 0)
    for mark in present:
        needs_quotes = pc.or_(needs_quotes, pc.match_substring(texts, mark))
    if alone:  # readers pass over a line of spaces
        needs_quotes = pc.or_(needs_quotes, pc.utf8_is_space(texts))
    if not needs_quotes.true_count:
        return texts
    escaped = pc.replace_substring(texts, '"', '""') if '"' in present else texts
    marks = pc.if_else(needs_quotes, '"', "")
    return pc.binary_join_element_wise(marks, escaped, marks, "")


def _lines(columns: list[pa.Array]) -> pa.Buffer:
    if len(columns) == 1:  # a null would be a blank line, which readers pass over
        columns = [columns[0].fill_null('""')]
    as_empty = pc.JoinOptions("replace")
    last = pc.binary_join_element_wise(columns[-1], "\n", "", options=as_empty)
    return content(pc.binary_join_element_wise(*columns[:-1], last, ",", options=as_empty))


class _Part:
    def __init__(self, stream: Any, names: list[str], has_rows: bool) -> None:
        self._stream = stream
        # DuckDB takes a file to have no quoting at all if its first rows show none.
        if names != [cols.EMPTY_STRUCT_FIELD] or has_rows:
            stream.write(b",".join(quote(name.encode()) for name in names) + b"\n")

    def write(self, table: pa.Table, compiles: bool = False) -> None:
        for batch in table.to_batches(compiling.WRITTEN_ROWS):
            texts = [cols.as_type(column, pa.string()) for column in batch.columns]
            if compiles and len(texts) > 1 and compiling.suits(batch.nbytes):
                from raypipe.compiler.writers.csv_lines import lines_of

                self._stream.write(lines_of(texts))
            else:
                self._stream.write(_lines([_quoted(text, len(texts) == 1) for text in texts]))

    def close(self) -> None:
        self._stream.close()


@dataclass(frozen=True, kw_only=True)
class CsvFormat(Format):
    name: ClassVar[str] = "csv"
    tabular: ClassVar[bool] = True

    def encode(self, block: Block, context: OperatorContext) -> tuple[pa.Table, Block]:
        texts: dict[str, pa.Array] = {}
        saved = compiling.SECONDS_SAVED_A_CELL * len(names := block.names())
        for name in names:
            if (kept := without_unwritable_name(block, name, context.check)) is not block:
                return self.encode(kept, context)
        compiles = compiling.suits(block.size()) and context.compiles(saved)
        if isinstance(block, LooseBlock):
            columns = {
                n: spelling.spell_mixed(block, n, compiles) or block.column(n) for n in names
            }
        else:
            columns = block.columns()
        for name, column in columns.items():
            array = cols.exact(column)
            texts[name] = None if isinstance(array, list) else spelling.spell_array(array, compiles)
        for name in [name for name, spelled in texts.items() if spelled is None]:
            (values,), left = context.values(block, [name])
            spelled, left = context.check(spelling.spell_value, left, values)
            if len(left) < len(block):
                return self.encode(left, context)
            texts[name] = spelling.as_array(spelled)
        return table_of({str(name): column for name, column in texts.items()}, len(block)), block

    def open(self, stream: Any, first: pa.Table) -> _Part:
        return _Part(super().open(stream, first), first.schema.names, len(first) > 0)

    def write(self, part: _Part, data: pa.Table, context: OperatorContext) -> None:
        part.write(data, context.compiles(compiling.SECONDS_SAVED_A_CELL * data.num_columns))

    def read_back(self, file: File, types: Mapping[str, pa.DataType]) -> Iterator[pa.Table]:
        """The cells as they were written. In a part of one column, `""` stands for null."""
        with file.open_raw() as raw:
            data = pa.input_stream(pa.py_buffer(raw.read()), self.compression).read()
        header = syntax_of(",").record.match(data)
        assert header is not None
        names = [(cell or b"").decode() for cell in syntax_of(",").cells(header[0], trim=False)]
        body = pa.py_buffer(data)[header.end() :]
        columns = parse(body, ",", names, names)
        if len(names) == 1:
            columns = {n: pc.if_else(pc.equal(c, ""), None, c) for n, c in columns.items()}
        yield pa.table(columns)
