"""A dataset's writes to Delta, Iceberg and SQL tables. Each is one commit, or none."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Unpack, get_args, overload

from raypipe.api import arguments, registry
from raypipe.api.actions import LazyWrite, action
from raypipe.api.types import InYaml, Names, RunOptions, Schema, WriteMode
from raypipe.api.writes import Writes
from raypipe.data import declared
from raypipe.driver.settings import PathLike
from raypipe.errors import GraphError, suggest
from raypipe.monitor.report import Report

SqlMode = Literal["error", "overwrite", "append"]


def _settings(mode: str, modes: Any, schema: Schema | None) -> dict[str, Any]:
    if mode not in get_args(modes):
        raise GraphError(f"There is no mode {mode!r} here. {suggest(mode, get_args(modes))}")
    return {"mode": mode, "types": declared.arrow_fields(schema)}


class TableWrites(Writes):
    __slots__ = ()

    @overload
    def write_delta(
        self,
        path: PathLike,
        partition_by: Names | None = None,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[False] = False,
        filesystem: Any = None,
        storage_options: Mapping[str, str] | None = None,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report: ...
    @overload
    def write_delta(
        self,
        path: PathLike,
        partition_by: Names | None = None,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[True],
        filesystem: Any = None,
        storage_options: Mapping[str, str] | None = None,
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> LazyWrite: ...
    @overload
    def write_delta(
        self,
        path: PathLike,
        partition_by: Names | None = None,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool,
        filesystem: Any = None,
        storage_options: Mapping[str, str] | None = None,
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_delta(
        self,
        path: PathLike,
        partition_by: Names | None = None,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool = False,
        filesystem: Any = None,
        storage_options: Mapping[str, str] | None = None,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a Delta table, which is made if there is none. It needs the `delta` extra.

        Args:
            path, filesystem, storage_options: As in `rp.read_delta`.
            partition_by: The columns that a new table is partitioned by.
            mode: What to do if the table has rows: "error", "append", "overwrite", which also
                replaces its columns, or "overwrite_partitions".
            schema: The types of some or all of a new table's columns.
            lazy, name, incremental: As in `write_parquet`.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).write_delta("table").rows_written
            3
        """
        from raypipe.io.tables.delta_log import locate_table
        from raypipe.io.tables.delta_sink import DeltaSink

        folder, storage = locate_table("write_delta", path, filesystem, storage_options)
        keys = arguments.names(partition_by or (), "partition_by=", may_be_empty=True)
        settings = _settings(mode, WriteMode, schema)
        write = DeltaSink(folder=folder, partition_by=keys, storage_options=storage, **settings)
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_iceberg(
        self,
        table: Any,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[False] = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report: ...
    @overload
    def write_iceberg(
        self,
        table: Any,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[True],
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> LazyWrite: ...
    @overload
    def write_iceberg(
        self,
        table: Any,
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool,
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_iceberg(
        self,
        table: Annotated[Any, InYaml.IMPORTED],
        mode: WriteMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write to an Iceberg table, with its columns and partitions. It needs the `iceberg` extra.

        Args:
            table: A pyiceberg `Table`.
            mode: What to do if it has rows: "error", "append", "overwrite" or
                "overwrite_partitions".
            schema: Types that some of its columns are expected to have.
            lazy, name, incremental: As in `write_parquet`.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> from pyiceberg.catalog import load_catalog
            >>> catalog = load_catalog("own", uri="sqlite:///catalog.db", warehouse=str(Path.cwd()))
            >>> catalog.create_namespace("shop")
            >>> table = catalog.create_table("shop.orders", pa.schema({"id": pa.int64()}))
            >>> _ = rp.range(3).write_iceberg(table)
            >>> len(table.scan().to_arrow())
            3
        """
        from raypipe.io.tables.iceberg_log import Handle
        from raypipe.io.tables.iceberg_sink import IcebergSink

        settings = _settings(mode, WriteMode, schema)
        write = IcebergSink(table=Handle(table, "write_iceberg"), **settings)
        return self._write(write, lazy, name, options, incremental)

    @overload
    def write_sql(
        self,
        uri: str,
        table: str,
        mode: SqlMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[False] = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report: ...
    @overload
    def write_sql(
        self,
        uri: str,
        table: str,
        mode: SqlMode = "error",
        schema: Schema | None = None,
        *,
        lazy: Literal[True],
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> LazyWrite: ...
    @overload
    def write_sql(
        self,
        uri: str,
        table: str,
        mode: SqlMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool,
        name: str | None = None,
        incremental: bool = False,
        max_failures: float = ...,
    ) -> Report | LazyWrite: ...
    @registry.write
    @action
    def write_sql(
        self,
        uri: str,
        table: str,
        mode: SqlMode = "error",
        schema: Schema | None = None,
        *,
        lazy: bool = False,
        name: str | None = None,
        incremental: bool = False,
        **options: Unpack[RunOptions],
    ) -> Report | LazyWrite:
        """Write a table in PostgreSQL or SQLite, in one transaction. It needs the `sql` extra.

        Args:
            uri: As in `rp.read_sql`.
            table: Its name. It is made if there is none, and otherwise keeps its definition: a row
                that does not fit that is one failure.
            mode: What to do if it has rows: "error", "append" or "overwrite".
            schema: The types of some or all of a new table's columns.
            lazy, name, incremental: As in `write_parquet`.
            **options: See `rp.options`.

        Returns:
            The run's report, or with `lazy` a `LazyWrite`.

        Example:
            >>> rp.range(3).write_sql("sqlite:///shop.db", "orders").rows_written
            3
        """
        from raypipe.io.tables.sql import database
        from raypipe.io.tables.sql.postgres_sink import PostgresSink
        from raypipe.io.tables.sql.sqlite_sink import SqliteSink

        shown, whole = database.parse(uri, "write_sql")
        database.check_text("table", table)
        kind = SqliteSink if shown.startswith(database.SQLITE) else PostgresSink
        write = kind(uri=shown, whole_uri=whole, table=table, **_settings(mode, SqlMode, schema))
        return self._write(write, lazy, name, options, incremental)
