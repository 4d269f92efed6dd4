"""A dataset's writes. Each runs at once and gives a report, or with `lazy=True` waits for `rp.run`.

The overloads tell type checkers which it gives.
"""

from collections.abc import Mapping
from typing import Any, Literal, Unpack, get_args, overload

from raypipe.api import actions, arguments, registry
from raypipe.api.actions import LazyWrite, action
from raypipe.api.types import (
    LazyWriteOptions,
    Names,
    ParquetCompression,
    RunOptions,
    Schema,
    TextCompression,
    WriteMode,
    WriteOptions,
)
from raypipe.data import declared
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError, suggest
from raypipe.io.formats.jsonl import JsonlFormat
from raypipe.io.formats.parquet import ParquetFormat
from raypipe.io.storage.file_format import Format
from raypipe.io.storage.file_sink import FileSink
from raypipe.io.storage.files import Location, locate
from raypipe.monitor.report import Report
from raypipe.operator.operation import Operation
from raypipe.operator.options import check_count
from raypipe.plan import increments


def folder_sink(
    format: Format,
    folder: Location,
    mode: WriteMode,
    schema: Schema | None,
    partition_by: Names | None,
    rows_per_file: int | None,
) -> FileSink:
    for what, given, known in (
        ("mode", mode, get_args(WriteMode)),
        ("compression", format.compression, format.compressions),
    ):
        if given is not None and given not in known:
            raise GraphError(f"There is no {what} {given!r} here. {suggest(given, known)}")
    if mode == "overwrite_partitions" and not partition_by:
        raise GraphError('mode="overwrite_partitions" needs partition_by=.')
    if rows_per_file is not None:
        check_count("rows_per_file", rows_per_file, 1)
    return FileSink(
        format=format,
        folder=folder,
        mode=mode,
        types=declared.arrow_fields(schema),
        partition_by=arguments.names(partition_by or (), "partition_by=", may_be_empty=True),
        rows_per_file=rows_per_file,
    )


class Writes(arguments.HasNode):
    __slots__ = ()

    def _write(
        self,
        write: Operation,
        lazy: bool,
        name: str | None,
        options: Mapping[str, Any],
        incremental: bool = False,
    ) -> Report | LazyWrite:
        own = {key: value for key, value in options.items() if lazy and key == "max_failures"}
        node = arguments.node(write, [self], {"name": name, **own})
        if incremental not in (True, False):
            raise GraphError(f"incremental= is True or False, not {incremental!r:.80}.")
        if incremental:
            node = increments.incremental_write(node)
        for_run = {key: value for key, value in options.items() if key not in own}
        return actions.now_or_later(node, lazy, for_run)

    @overload
    def write_parquet(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: Literal[False] = False,
        *,
        compression: ParquetCompression | None = None,
        **options: Unpack[WriteOptions],
    ) -> Report: ...
    @overload
    def write_parquet(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        *,
        lazy: Literal[True],
        compression: ParquetCompression | None = None,
        **options: Unpack[LazyWriteOptions],
    ) -> LazyWrite: ...
    @overload
    def write_parquet(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: ParquetCompression | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_parquet(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: ParquetCompression | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a folder of Parquet parts with one schema. It is written whole or not at all.

        Args:
            folder: A path or URI.
            mode: What to do where there is an output already: "error", "overwrite", "append", or
                "overwrite_partitions", which replaces just the partitions that get rows.
            schema: The types of some or all columns, such as `{"id": int}`, or an Arrow schema.
            partition_by: Columns to make `key=value` folders of.
            rows_per_file: The most rows in a part.
            lazy: Whether to leave it for `rp.run`. Its only option is then `max_failures`.
            filesystem: A pyarrow or fsspec file system.
            name: Its name in reports.
            compression: "snappy", "zstd", "gzip", "lz4", "brotli" or "none".
            incremental: Whether to read only the input files that this output has not taken yet,
                and append their rows. The same commit records them as taken.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).write_parquet("out", mode="overwrite").rows_written
            3
        """
        format = ParquetFormat(compression=compression)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_jsonl(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: Literal[False] = False,
        *,
        compression: TextCompression | None = None,
        nan: Literal["keep", "null"] = "keep",
        **options: Unpack[WriteOptions],
    ) -> Report: ...
    @overload
    def write_jsonl(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        *,
        lazy: Literal[True],
        compression: TextCompression | None = None,
        nan: Literal["keep", "null"] = "keep",
        **options: Unpack[LazyWriteOptions],
    ) -> LazyWrite: ...
    @overload
    def write_jsonl(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: TextCompression | None = None,
        nan: Literal["keep", "null"] = "keep",
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_jsonl(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: TextCompression | None = None,
        nan: Literal["keep", "null"] = "keep",
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a folder of JSON Lines parts. It is written whole or not at all.

        Args:
            folder, mode, schema, partition_by, rows_per_file, lazy, filesystem, name, incremental:
                As in `write_parquet`.
            compression: "gzip", "zstd" or "bz2". By default none.
            nan: "null" writes NaN and the infinities as null, since strict parsers refuse them.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).write_jsonl("out", compression="gzip").rows_written
            3
        """
        format = JsonlFormat(compression=compression, nan=nan)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_csv(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: Literal[False] = False,
        *,
        compression: TextCompression | None = None,
        **options: Unpack[WriteOptions],
    ) -> Report: ...
    @overload
    def write_csv(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        *,
        lazy: Literal[True],
        compression: TextCompression | None = None,
        **options: Unpack[LazyWriteOptions],
    ) -> LazyWrite: ...
    @overload
    def write_csv(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: TextCompression | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_csv(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: bool = False,
        filesystem: Any = None,
        name: str | None = None,
        *,
        compression: TextCompression | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a folder of CSV parts with one header. It is written whole or not at all.

        Args:
            folder, mode, schema, partition_by, rows_per_file, lazy, filesystem, name, incremental:
                As in `write_parquet`.
            compression: "gzip", "zstd" or "bz2". By default none.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).write_csv("out").rows_written
            3
        """
        from raypipe.io.formats.csv import CsvFormat

        format = CsvFormat(compression=compression)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)
