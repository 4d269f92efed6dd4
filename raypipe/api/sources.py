"""Datasets that start from files."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Unpack

from raypipe.api import arguments, registry
from raypipe.api.dataset import Dataset
from raypipe.api.types import InYaml, Names, Paths, PoolOptions, ReadOptions, Schema
from raypipe.data import declared
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError
from raypipe.io.formats.custom import CustomSource, Reader
from raypipe.io.formats.jsonl import JsonlSource
from raypipe.io.formats.parquet import ParquetSource
from raypipe.io.formats.text import TextSource
from raypipe.io.source import Source
from raypipe.io.storage import commit
from raypipe.io.storage.file_source import FileSource
from raypipe.io.storage.files import locate
from raypipe.monitor.failure_log import failures_source


class ReadWithOptions(ReadOptions, total=False):
    version: str | int | None


def file_dataset(
    kind: type[FileSource], paths: Paths, given: Mapping[str, Any], **settings: Any
) -> Dataset:
    options = dict(given)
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


def header_option(header: Any) -> Any:
    """Names as a tuple. Anything else is left for the source to check."""
    return header if isinstance(header, str) or not isinstance(header, Iterable) else (*header,)


@registry.source
def read_jsonl(paths: Paths, encoding: str = "utf-8", **options: Unpack[ReadOptions]) -> Dataset:
    """Read JSON Lines files. A malformed line is one failed row.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        encoding: Any encoding that Python knows.
        filesystem: A pyarrow or fsspec file system.
        include_path: True to add a "path" column, or a name for that column.
        partitions: True to make columns of the `key=value` folders that `paths` differ in, as well
            as of those below them. False for none.
        allow_missing: Whether to read an output of which parts were deleted.
        **options: See `rp.Dataset`.

    Returns:
        A row for each line, exactly as `json.loads` gives it.

    Example:
        >>> _ = Path("a.jsonl").write_text('{"id": 1}')
        >>> rp.read_jsonl("*.jsonl").collect()
        [{'id': 1}]
    """
    return file_dataset(JsonlSource, paths, options, encoding=encoding)


@registry.source
def read_text(paths: Paths, encoding: str = "utf-8", **options: Unpack[ReadOptions]) -> Dataset:
    r"""Read lines of text.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        encoding: Any encoding that Python knows.
        **options: See `rp.read_jsonl`.

    Returns:
        `{"text": line}` for each line.

    Example:
        >>> _ = Path("a.txt").write_text("one\ntwo\n")
        >>> rp.read_text("a.txt").collect()
        [{'text': 'one'}, {'text': 'two'}]
    """
    return file_dataset(TextSource, paths, options, encoding=encoding)


@registry.source
def read_parquet(
    paths: Paths, columns: Names | None = None, **options: Unpack[ReadOptions]
) -> Dataset:
    """Read Parquet files.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        columns: The columns to read. By default, those that later steps use.
        **options: See `rp.read_jsonl`.

    Returns:
        Their rows, with `key=value` folders as columns.

    Example:
        >>> _ = rp.range(2).write_parquet("out")
        >>> rp.read_parquet("out").collect()
        [{'id': 0}, {'id': 1}]
    """
    names = None if columns is None else arguments.names(columns, "columns=")
    return file_dataset(ParquetSource, paths, options, columns=names)


@registry.source
def read_csv(
    paths: Paths,
    schema: Schema | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    header_line: int | None = None,
    header: bool | Sequence[str] | None = None,
    escape: str | None = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    r"""Read CSV files. What is not given is detected, by a pass over them.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        schema: The types of some or all columns, such as `{"zip": str}`, or an Arrow schema.
        delimiter: One ASCII character.
        encoding: Any encoding that Python knows.
        decimal: The decimal mark, "." or ",".
        day_first: Whether 01/02/2024 is 1 February.
        header_line: The header's line, from 1.
        header: True; False, which gives `column_1`, ...; or names for a file that has no header.
        escape: How a quote is written inside quotes: a quote for twice, or a backslash.
        **options: See `rp.read_jsonl`.

    Returns:
        A typed row for each record.

    Example:
        >>> _ = Path("a.csv").write_text("zip,rent\n00501,12.5\n")
        >>> rp.read_csv("a.csv").collect()
        [{'zip': '00501', 'rent': 12.5}]
    """
    from raypipe.io.formats.csv import CsvSource

    return file_dataset(
        CsvSource,
        paths,
        options,
        types=None if schema is None else declared.arrow_fields(schema),
        delimiter=delimiter,
        encoding=encoding,
        decimal=decimal,
        day_first=day_first,
        header_line=header_line,
        header=header_option(header),
        escape=escape,
    )


@registry.source
def read_files(paths: Paths, **options: Unpack[ReadOptions]) -> Dataset:
    """Read whole files, such as images.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        **options: See `rp.read_jsonl`.

    Returns:
        `{"path": ..., "bytes": ...}` for each file.

    Example:
        >>> _ = Path("a.bin").write_bytes(b"abc")
        >>> rp.read_files("a.bin").select("bytes").collect()
        [{'bytes': b'abc'}]
    """
    from raypipe.io.formats.binary import FilesSource

    return file_dataset(FilesSource, paths, options)


@registry.source
def read_webdataset(paths: Paths, **options: Unpack[ReadOptions]) -> Dataset:
    """Read WebDataset's tar shards.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        **options: See `rp.read_jsonl`.

    Returns:
        A row for each sample: `__key__`, and each file's bytes by its extension.

    Example:
        >>> import tarfile
        >>> _ = Path("1.txt").write_text("cat")
        >>> with tarfile.open("a.tar", "w") as shard:
        ...     shard.add("1.txt")
        >>> rp.read_webdataset("a.tar").collect()
        [{'__key__': '1', 'txt': b'cat'}]
    """
    from raypipe.io.formats.webdataset import WebDatasetSource

    return file_dataset(WebDatasetSource, paths, options)


@registry.source
def read_with(
    reader: Annotated[Reader, InYaml.INSTANCE], paths: Paths, **options: Unpack[ReadWithOptions]
) -> Dataset:
    """Read files in a format of your own.

    Args:
        reader: An instance of a subclass of `rp.Reader`.
        paths: A file, folder, glob, URI, or a list of them.
        version: Stands for the reader's source in a checkpoint.
        **options: See `rp.read_jsonl`.

    Returns:
        The rows that the reader yields.

    Example:
        >>> class Words(rp.Reader):
        ...     def read(self, stream, path):
        ...         return ({"word": word} for word in stream.read().decode().split())
        >>> _ = Path("a.log").write_text("one two")
        >>> rp.read_with(Words(), "a.log").collect()
        [{'word': 'one'}, {'word': 'two'}]
    """
    return file_dataset(CustomSource, paths, options, reader=reader)


@registry.source
def read_source(
    source: Annotated[Source, InYaml.INSTANCE], **options: Unpack[PoolOptions]
) -> Dataset:
    """Read from a source of your own, such as a database or a service.

    Args:
        source: An instance of a subclass of `rp.Source`.
        **options: See `rp.Dataset`.

    Returns:
        The rows of its splits, in order.

    Example:
        >>> class Days(rp.Source):
        ...     def snapshot(self, log):
        ...         return ["mon", "tue"]
        ...     def splits(self, scan):
        ...         return [rp.InputSplit(day) for day in scan.snapshot]
        ...     def read(self, split):
        ...         yield {"day": split.id}
        >>> rp.read_source(Days()).collect()
        [{'day': 'mon'}, {'day': 'tue'}]
    """
    from raypipe.io.adapters import ReadSource

    return Dataset(arguments.node(ReadSource(source=source), (), options))


def forget_missing(folder: PathLike, filesystem: Any = None) -> list[str]:
    """Accept for good that parts of an output were deleted, so that it can be read again.

    Args:
        folder: The output.
        filesystem: A pyarrow or fsspec file system.

    Returns:
        The missing parts' paths from the folder.

    Example:
        >>> _ = rp.range(2).write_jsonl("out", rows_per_file=1)
        >>> next(Path("out").glob("*.jsonl")).unlink()
        >>> len(rp.forget_missing("out")), rp.read_jsonl("out").count()
        (1, 1)
    """
    return commit.forget_missing(locate(folder, filesystem))


@registry.source
def read_failures(
    run_dir: PathLike, *, filesystem: Any = None, **options: Unpack[PoolOptions]
) -> Dataset:
    """Read the failures of an earlier run.

    Args:
        run_dir: The run's folder.
        filesystem: A pyarrow or fsspec file system.
        **options: See `rp.Dataset`.

    Returns:
        A row for each failure, with its step, error, message, paths and line.

    Example:
        >>> _ = rp.range(1).map(lambda row: row["typo"]).count(max_failures=1, run_dir="run")
        >>> rp.read_failures("run").select("error", "line").collect()
        [{'error': 'KeyError', 'line': 1}]
    """
    source = failures_source(locate(run_dir, filesystem))
    return Dataset(arguments.node(source, (), options))
