"""Records as columns of text, with the malformed ones set aside."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from raypipe.data.buffers import content
from raypipe.data.origins import Ints
from raypipe.io.formats.csv.layout import Layout
from raypipe.io.formats.csv.records import Records
from raypipe.io.formats.csv.syntax import syntax_of
from raypipe.io.formats.lines import not_utf8
from raypipe.operator.context import Errors, survivors


@dataclass(slots=True)
class Cells:
    """`columns` has a row for each record in `indexes`. Other records failed, or are blank."""

    columns: dict[str, pa.Array]
    indexes: Ints
    errors: Errors


def where(mask: pa.Array) -> Ints:
    return np.flatnonzero(mask.fill_null(False).to_numpy(zero_copy_only=False))


def _blank(records: Records, texts: pa.Array, layout: Layout) -> list[int]:
    first_bytes = np.frombuffer(records.data, np.uint8).take(np.append(0, records.ends[:-1]))
    suspects = np.flatnonzero((first_bytes <= ord(" ")) | (first_bytes == ord(layout.delimiter)))
    if not len(suspects):
        return []
    pattern = r"^[\r\n]*$" if layout.keeps_blank_rows else syntax_of(layout.delimiter).blank_record
    return list(suspects[where(pc.match_substring_regex(texts.take(suspects), pattern))])


def _undecodable(records: Records, texts: pa.Array) -> Errors:
    if records.data.isascii():
        return {}
    try:
        texts.cast(pa.large_string())
        return {}
    except pa.ArrowInvalid:
        errors: Errors = {}
        for index, text in enumerate(texts.to_pylist()):
            try:
                text.decode()
            except UnicodeDecodeError as error:
                errors[index] = not_utf8(error)
        return errors


def _standardised(records: Records, indexes: Iterable[int], layout: Layout) -> pa.Array:
    texts = records.texts()
    syntax, values = syntax_of(layout.delimiter, records.backslashes), texts.to_pylist()
    for index in indexes:
        values[index] = syntax.standardised(values[index], layout.padded)
    return pa.array(values, texts.type)


def _miscounted(records: Records, texts: pa.Array, layout: Layout) -> Errors:
    unquoted = pc.replace_substring_regex(texts, syntax_of(layout.delimiter).quoted_field, r"\1")
    counts = pc.count_substring(unquoted, layout.delimiter).to_numpy() + 1
    line_counts = np.diff(records.lines_passed, prepend=0)
    may_be_title = layout.header_line and len(layout.names) == 1
    due = f"the header on line {layout.header_line} has" if layout.header_line else "the file has"
    errors: Errors = {}
    for index in np.flatnonzero(counts != len(layout.names)).tolist():
        count, spanned = counts[index], line_counts[index]
        errors[index] = ValueError(
            f"the row has {count} field{'s' * int(count != 1)}, but {due} "
            f"{len(layout.names)} (separated by {layout.delimiter!r})"
            + (f". Its quotes make it {spanned:,} lines long" if spanned > 1 else "")
            + (". If that line is a title, pass header_line=" if may_be_title else "")
        )
    return errors


def parse(
    data: pa.Buffer, delimiter: str, header: Sequence[str], names: Sequence[str]
) -> dict[str, pa.Array]:
    """Some columns of standard records. Raises ArrowInvalid on a wrong number of fields."""
    if not data.size:
        return {name: pa.array([], pa.string()) for name in names}
    if data[:3].to_pybytes() == codecs.BOM_UTF8:  # part of a value here, which Arrow would drop
        data = pa.py_buffer(b"\n" + data.to_pybytes())
    included = list(names or header[:1])
    # `read_csv` has twice the fixed cost, which adds up over small files.
    table = pyarrow.csv.open_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=data.size + 1, column_names=header),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(included, pa.string()),
            include_columns=included,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    ).read_all()
    columns = (table[name] for name in names)
    return {
        name: column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        for name, column in zip(names, columns)
    }


def read_cells(records: Records, layout: Layout, names: Sequence[str]) -> Cells:
    """These columns of the records. A record fails or not whichever columns are asked for."""
    texts = records.texts()
    errors = _undecodable(records, texts) | records.errors
    blank = [index for index in _blank(records, texts, layout) if index not in errors]
    good = survivors(len(records), [*errors, *blank])
    if layout.padded or records.unusual:
        changed = np.flatnonzero(good).tolist() if layout.padded else records.unusual
        texts = _standardised(records, changed, layout)

    def parse_good() -> dict[str, pa.Array]:
        data = content(texts if good.all() else texts.filter(good))
        return parse(data, layout.delimiter, layout.names, names)

    try:
        columns = parse_good()
    except pa.ArrowInvalid:
        miscounted = {i: e for i, e in _miscounted(records, texts, layout).items() if good[i]}
        errors |= miscounted
        good[list(miscounted)] = False
        columns = parse_good()
    return Cells(columns, np.flatnonzero(good), errors)
