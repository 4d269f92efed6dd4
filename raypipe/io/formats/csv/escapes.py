"""Whether a file writes a quote inside quotes as \\", like Spark, or twice, like most tools."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from raypipe.io.formats.csv.layout import Layout
from raypipe.io.formats.csv.records import Records, read_records
from raypipe.io.formats.csv.sample import sample_rows
from raypipe.io.formats.csv.syntax import may_be_escaped, syntax_of
from raypipe.io.storage import manifest
from raypipe.io.storage.files import File

_BACKSLASHED = re.compile(rb'\\["\\]')
_QUOTED = re.compile(rb'"((?:[^"\\]++|\\.|"")*+)"', re.DOTALL)
# Spark doubles every backslash inside quotes, and no quote.
_AS_SPARK_WRITES = re.compile(rb'(?:[^"\\]++|\\["\\])*+')
_SPARK_PART = re.compile(r"part-\d{5,}-.*[-.]c\d{3}\.csv")
_MOST_WINDOWS, _WINDOW_ROWS, _WINDOW_BYTES = 20, 20, 1 << 18


def _windows(records: Records) -> Iterator[bytes]:
    """Runs of lines, each from a record that the two ways may read differently."""
    data, passed = records.data, 0
    while found := _BACKSLASHED.search(data, passed, int(records.ends[-1])):
        index = int(np.searchsorted(records.ends, found.start(), "right"))
        start = int(records.ends[index - 1]) if index else 0
        passed = int(records.ends[min(index + _WINDOW_ROWS, len(records) - 1)])
        yield data[start : passed + _WINDOW_BYTES]


def _faults(window: bytes, layout: Layout, backslashes: bool) -> int:
    rows = sample_rows(window, 0, syntax_of(layout.delimiter, backslashes), _WINDOW_ROWS)
    return sum(row.broken or len(row.cells) != len(layout.names) for row in rows)


def has_backslashes(file: File, encoding: str, layout: Layout) -> bool:
    """Whichever way breaks fewer of the first rows that have one. It depends on the file alone."""
    if manifest.PART.search(file.location.path):
        return False
    chunks = read_records(file, encoding, syntax_of(layout.delimiter), layout.data_start, None)
    doubtful = (window for one in chunks if may_be_escaped(one.data) for window in _windows(one))
    lead, fits_spark = 0, bool(_SPARK_PART.match(file.location.name))
    for window in islice(doubtful, _MOST_WINDOWS):
        lead += _faults(window, layout, False) - _faults(window, layout, True)
        fits_spark = fits_spark and all(map(_AS_SPARK_WRITES.fullmatch, _QUOTED.findall(window)))
    return lead > 0 or (lead == 0 and fits_spark)


def records_of(
    file: File,
    encoding: str,
    layout: Layout,
    start: int,
    stop: int | None,
    backslashes: bool | None,
    plain: bool = False,
    compiles: bool = False,
) -> Iterator[Records]:
    """`read_records`, with the way of escaping found out if it is not given."""
    syntax = syntax_of(layout.delimiter, bool(backslashes))
    ask = (lambda: has_backslashes(file, encoding, layout)) if backslashes is None else None
    return read_records(file, encoding, syntax, start, stop, plain, ask, compiles)
