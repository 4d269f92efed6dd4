"""A dataset's writes to users' own formats and sinks."""

from typing import Annotated, Any, Literal, Unpack, overload

from raypipe.api import registry
from raypipe.api.actions import LazyWrite, action
from raypipe.api.types import (
    InYaml,
    LazyWriteOptions,
    Names,
    RunOptions,
    Schema,
    TextCompression,
    WriteMode,
    WriteOptions,
)
from raypipe.api.writes import Writes, folder_sink
from raypipe.driver.settings import PathLike
from raypipe.io.formats.custom import CustomFormat, Writer
from raypipe.io.sink import Sink
from raypipe.io.storage.files import locate
from raypipe.monitor.report import Report


class CustomWrites(Writes):
    __slots__ = ()

    @overload
    def write_with(
        self,
        writer: Writer,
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
    def write_with(
        self,
        writer: Writer,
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
    def write_with(
        self,
        writer: Writer,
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
    def write_with(
        self,
        writer: Annotated[Writer, InYaml.INSTANCE],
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
        """Write a folder of parts in a format of your own. It is written whole or not at all.

        Args:
            writer: An instance of a subclass of `rp.Writer`.
            folder, mode, schema, partition_by, rows_per_file, lazy, filesystem, name, incremental:
                As in `write_parquet`.
            compression: "gzip", "zstd" or "bz2". By default none.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> class Ids(rp.Writer):
            ...     def encode(self, row):
            ...         return b"%d;" % row["id"]
            >>> rp.range(3).write_with(Ids(), "out").rows_written
            3
        """
        format = CustomFormat(writer=writer, compression=compression)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_sink(
        self,
        sink: Sink,
        *,
        lazy: Literal[False] = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report: ...
    @overload
    def write_sink(
        self,
        sink: Sink,
        *,
        lazy: Literal[True],
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> LazyWrite: ...
    @overload
    def write_sink(
        self,
        sink: Sink,
        *,
        lazy: bool,
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_sink(
        self,
        sink: Annotated[Sink, InYaml.INSTANCE],
        *,
        lazy: bool = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write to a sink of your own, which commits once, when every row has been staged.

        Args:
            sink: An instance of a subclass of `rp.Sink`.
            lazy, name: As in `write_parquet`.
            incremental: As in `write_parquet`. The sink needs `appending` and `taken`.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> class Ids(list, rp.SinkWriter):
            ...     def write(self, row):
            ...         self.append(row["id"])
            ...     def finish(self):
            ...         return list(self)
            >>> class ToFile(rp.Sink):
            ...     def writer(self, job):
            ...         return Ids()
            ...     def commit(self, job, messages):
            ...         Path(job.id).write_text(str(sum(messages, [])))
            ...     def is_committed(self, job):
            ...         return Path(job.id).exists()
            >>> rp.range(3).write_sink(ToFile()).rows_written
            3
        """
        from raypipe.io.adapters import WriteSink

        return self._write(WriteSink(sink=sink), lazy, name, options, incremental)
