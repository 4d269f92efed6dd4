"""A dataset's writes to the shard formats that training jobs read."""

from typing import Any, Literal, Unpack, overload

from raypipe.api import registry
from raypipe.api.actions import LazyWrite, action
from raypipe.api.types import LazyWriteOptions, Names, RunOptions, Schema, WriteMode, WriteOptions
from raypipe.api.writes import Writes, folder_sink
from raypipe.driver.settings import PathLike
from raypipe.io.storage.files import locate
from raypipe.monitor.report import Report


class ShardWrites(Writes):
    __slots__ = ()

    @overload
    def write_tfrecord(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: Literal[False] = False,
        *,
        compression: Literal["gzip"] | None = None,
        **options: Unpack[WriteOptions],
    ) -> Report: ...
    @overload
    def write_tfrecord(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        *,
        lazy: Literal[True],
        compression: Literal["gzip"] | None = None,
        **options: Unpack[LazyWriteOptions],
    ) -> LazyWrite: ...
    @overload
    def write_tfrecord(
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
        compression: Literal["gzip"] | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_tfrecord(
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
        compression: Literal["gzip"] | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a folder of TFRecord shards of `tf.train.Example`, whole or not at all.

        A column is a feature, which a null leaves out. The format's floats have 32 bits.

        Args:
            folder, mode, schema, partition_by, rows_per_file, lazy, filesystem, name, incremental:
                As in `write_parquet`.
            compression: "gzip". By default none.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> _ = rp.from_items([{"label": 7, "tokens": [1]}]).write_tfrecord("out")
            >>> rp.read_tfrecord("out").collect()
            [{'label': 7, 'tokens': [1]}]
        """
        from raypipe.io.formats.tfrecord import TfRecordFormat

        format = TfRecordFormat(compression=compression)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_webdataset(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        lazy: Literal[False] = False,
        *,
        compression: Literal["gzip", "bz2"] | None = None,
        **options: Unpack[WriteOptions],
    ) -> Report: ...
    @overload
    def write_webdataset(
        self,
        folder: PathLike,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        partition_by: Names | None = None,
        rows_per_file: int | None = None,
        *,
        lazy: Literal[True],
        compression: Literal["gzip", "bz2"] | None = None,
        **options: Unpack[LazyWriteOptions],
    ) -> LazyWrite: ...
    @overload
    def write_webdataset(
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
        compression: Literal["gzip", "bz2"] | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_webdataset(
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
        compression: Literal["gzip", "bz2"] | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a folder of WebDataset's tar shards, whole or not at all.

        A row is a sample, named by `__key__` or else at random. Each other column is a file, with
        the column's name as its extension.

        Args:
            folder, mode, schema, partition_by, rows_per_file, lazy, filesystem, name, incremental:
                As in `write_parquet`.
            compression: "gzip" or "bz2". By default none.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> _ = rp.from_items([{"__key__": "a", "cls": 7}]).write_webdataset("out")
            >>> rp.read_webdataset("out").collect()
            [{'__key__': 'a', 'cls': b'7'}]
        """
        from raypipe.io.formats.webdataset_format import WebDatasetFormat

        format = WebDatasetFormat(compression=compression)
        write = folder_sink(
            format, locate(folder, filesystem), mode, schema, partition_by, rows_per_file
        )
        return self._write(write, lazy, name, options, incremental)
