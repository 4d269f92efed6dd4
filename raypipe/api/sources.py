"""Where datasets start.

`paths` is a file, folder, glob, URI or a list of them. Readers also take `filesystem=`,
`include_path=` (True, or the column's name), `partitions=`, `allow_missing=`, `name=` and
`max_failures=`.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raypipe.api import arguments
from raypipe.api.dataset import Dataset
from raypipe.data import batches, declared
from raypipe.data import columns as cols
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError
from raypipe.io import commit, memory
from raypipe.io.files import locate
from raypipe.io.jsonl import JsonlSource
from raypipe.io.parquet import ParquetSource
from raypipe.io.source import FileSource
from raypipe.io.text import TextSource
from raypipe.monitor.failure_log import failures_source
from raypipe.operator.options import check_count
from raypipe.support import gc

if TYPE_CHECKING:
    from raypipe.io.custom import Reader

Paths = PathLike | Sequence[PathLike]


def _read(
    kind: type[FileSource], paths: Paths, options: dict[str, Any], **settings: Any
) -> Dataset:
    filesystem, include_path = options.pop("filesystem", None), options.pop("include_path", False)
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
    locations = tuple(locate(path, filesystem) for path in (paths if is_many else [paths]))  # type: ignore[union-attr, arg-type]
    if not locations:
        raise GraphError(f"{kind.kind} was given no paths.")
    path_column = "path" if include_path is True else include_path or None
    # A list is most often some of a table's files or partitions, whose keys are in their paths.
    has_keys = is_many and kind.reads_partitions and any("=" in one.path for one in locations)
    source = kind(
        locations=locations,
        path_column=path_column,
        partitions=options.pop("partitions", has_keys or None),
        allow_missing=options.pop("allow_missing", False),
        **settings,
    )
    return Dataset(arguments.node(source, (), options))


def read_jsonl(paths: Paths, encoding: str = "utf-8", **options: Any) -> Dataset:
    """A row for each line, exactly as `json.loads` gives it."""
    return _read(JsonlSource, paths, options, encoding=encoding)


def read_text(paths: Paths, encoding: str = "utf-8", **options: Any) -> Dataset:
    """`{"text": line}` for each line."""
    return _read(TextSource, paths, options, encoding=encoding)


def read_parquet(paths: Paths, columns: Sequence[str] | None = None, **options: Any) -> Dataset:
    """The rows of Parquet files. `key=value` folders become columns."""
    names = None if columns is None else arguments.names(columns, "columns=")
    return _read(ParquetSource, paths, options, columns=names)


def read_csv(
    paths: Paths,
    schema: Mapping[str, Any] | pa.Schema | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: str | None = None,
    day_first: bool | None = None,
    header_line: int | None = None,
    header: bool | Sequence[str] | None = None,
    escape: str | None = None,
    **options: Any,
) -> Dataset:
    """The rows of CSV files, typed by a pass over them unless `schema` names every column.

    For a file with no header, `header` is False, which gives `column_1`, ..., or a list of names.
    """
    from raypipe.io.csv import CsvSource

    return _read(
        CsvSource,
        paths,
        options,
        types=None if schema is None else declared.arrow_fields(schema),
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        day_first=day_first,
        header_line=header_line,
        header=header
        if isinstance(header, str) or not isinstance(header, Iterable)
        else (*header,),
        escape=escape,
    )


def read_files(paths: Paths, **options: Any) -> Dataset:
    """`{"path": ..., "bytes": ...}` for each file."""
    from raypipe.io.binary import FilesSource

    return _read(FilesSource, paths, options)


def read_webdataset(paths: Paths, **options: Any) -> Dataset:
    """A row for each sample of tar shards: `__key__`, and each file's bytes by its extension."""
    from raypipe.io.webdataset import WebDatasetSource

    return _read(WebDatasetSource, paths, options)


def read_with(reader: "Reader", paths: Paths, **options: Any) -> Dataset:
    """The rows of files in a format of your own."""
    from raypipe.io.custom import CustomSource

    return _read(CustomSource, paths, options, reader=reader)


def forget_missing(folder: PathLike, filesystem: Any = None) -> list[str]:
    """Accept for good that parts of an output were deleted. Gives their paths from the folder."""
    return commit.forget_missing(locate(folder, filesystem))


def read_failures(run_dir: PathLike, **options: Any) -> Dataset:
    """A row for each failure of an earlier run."""
    source = failures_source(locate(run_dir, options.pop("filesystem", None)))
    return Dataset(arguments.node(source, (), options))


def from_items(items: Iterable[Mapping[str, Any]], **options: Any) -> Dataset:
    if isinstance(items, Mapping | str):
        raise GraphError("from_items takes a list of dicts, one for each row.")
    # A generator may fill one dict again and again, and its own garbage needs the collector.
    with gc.paused() if isinstance(items, list) else contextlib.nullcontext():
        rows = [cols.copy_value(item) if type(item) is dict else item for item in items]
    return Dataset(arguments.node(memory.Items(count=len(rows), data=rows), (), options))


def range(n: int, **options: Any) -> Dataset:
    """`{"id": i}` for each i from 0 up to `n`."""
    check_count("range", n, 0)
    return Dataset(arguments.node(memory.Range(count=int(n)), (), options))


def from_arrow(table: pa.Table | pa.RecordBatch, **options: Any) -> Dataset:
    try:
        data, count = batches.from_batch(pa.table(table))
    except (TypeError, ValueError) as error:
        raise GraphError(f"from_arrow takes an Arrow table: {error}") from None
    return Dataset(arguments.node(memory.Columns(count=count, data=data), (), options))


def from_pandas(frame: Any, **options: Any) -> Dataset:
    """A DataFrame's rows. A named index becomes a column."""
    if not batches.is_data_frame(frame):
        raise GraphError(f"from_pandas takes a DataFrame, not {type(frame).__name__}.")
    try:
        data, count = batches.from_batch(frame.copy())
    except (TypeError, ValueError) as error:
        raise GraphError(f"from_pandas: {error}") from None
    return Dataset(arguments.node(memory.Frame(count=count, data=data), (), options))


def from_numpy(arrays: Mapping[str, Any], **options: Any) -> Dataset:
    """A row for each slice along dimension 0 of arrays of one length."""
    if not isinstance(arrays, Mapping) or not arrays:
        raise GraphError('from_numpy takes arrays by name, as in {"x": a, "y": b}.')
    data = {name: np.asanyarray(array) for name, array in arrays.items()}
    first = next(iter(data))
    for name, array in data.items():
        if array.ndim == 0:
            raise GraphError(
                f"from_numpy: {name!r} has rank 0, so it has no dimension 0 to map over. "
                "To pass a value whole, use rp.capture."
            )
        if len(array) != len(data[first]):
            raise GraphError(
                f"from_numpy: {name!r} has length {len(array)}, "
                f"and {first!r} has {len(data[first])}."
            )
    return Dataset(arguments.node(memory.Arrays(count=len(data[first]), data=data), (), options))
