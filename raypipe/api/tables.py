"""Datasets that start from a Delta, Iceberg or SQL table."""

from collections.abc import Mapping
from typing import Annotated, Any, Unpack

from raypipe.api import arguments, registry
from raypipe.api.dataset import Dataset
from raypipe.api.types import InYaml, PoolOptions
from raypipe.driver.settings import PathLike
from raypipe.operator.options import check_count


@registry.source
def read_delta(
    path: PathLike,
    version: int | None = None,
    *,
    filesystem: Any = None,
    storage_options: Mapping[str, str] | None = None,
    **options: Unpack[PoolOptions],
) -> Dataset:
    """Read one version of a Delta table. It needs the `delta` extra.

    Args:
        path: The table's folder or URI.
        version: By default the latest when the job starts.
        filesystem: A pyarrow or fsspec file system.
        storage_options: deltalake's, for a store whose settings it does not find by itself.
        **options: A `name`, `max_failures`, or those that give it a pool of its own.

    Returns:
        Its rows. A failure names a row's data file and its place there.

    Example:
        >>> for mode in ("error", "append"):
        ...     _ = rp.range(2).write_delta("table", mode=mode)
        >>> rp.read_delta("table").count(), rp.read_delta("table", version=0).count()
        (4, 2)
    """
    from raypipe.io.tables import delta_log

    if version is not None:
        check_count("version", version, 0)
    folder, storage = delta_log.locate_table("read_delta", path, filesystem, storage_options)
    source = delta_log.DeltaSource(locations=(folder,), version=version, storage_options=storage)
    return Dataset(arguments.node(source, (), options))


@registry.source
def read_iceberg(
    table: Annotated[Any, InYaml.IMPORTED],
    snapshot_id: int | None = None,
    **options: Unpack[PoolOptions],
) -> Dataset:
    """Read one snapshot of an Iceberg table. It needs the `iceberg` extra.

    Args:
        table: A pyiceberg `Table`.
        snapshot_id: By default the one that its catalog has when the job starts.
        **options: See `rp.read_delta`.

    Returns:
        Its rows. A failure names a row's data file and its place there.

    Example:
        >>> from pyiceberg.catalog import load_catalog
        >>> catalog = load_catalog("own", uri="sqlite:///catalog.db", warehouse=str(Path.cwd()))
        >>> catalog.create_namespace("shop")
        >>> table = catalog.create_table("shop.orders", pa.schema({"id": pa.int64()}))
        >>> table.append(pa.table({"id": [7]}))
        >>> rp.read_iceberg(table).collect()
        [{'id': 7}]
    """
    from raypipe.io.tables.iceberg_log import Handle, IcebergSource

    source = IcebergSource(table=Handle(table, "read_iceberg"), snapshot_id=snapshot_id)
    return Dataset(arguments.node(source, (), options))


@registry.source
def read_sql(
    uri: str, query: str, partition_by: str | None = None, **options: Unpack[PoolOptions]
) -> Dataset:
    """Read one snapshot of a table or a query in PostgreSQL or SQLite. It needs the `sql` extra.

    Args:
        uri: `postgresql://user:password@host/database` or `sqlite:///path`.
        query: A SELECT, or a table's name.
        partition_by: A column, best an indexed one, by whose ranges the workers share a PostgreSQL
            query. A table needs none, and nor does SQLite.
        **options: See `rp.read_delta`.

    Returns:
        Its rows. A failure names a row's partition and its place there.

    Example:
        >>> _ = rp.range(5).write_sql("sqlite:///shop.db", "orders")
        >>> rp.read_sql("sqlite:///shop.db", "SELECT id FROM orders WHERE id > 2").collect()
        [{'id': 3}, {'id': 4}]
    """
    from raypipe.io.tables.sql import database
    from raypipe.io.tables.sql.source import SqlSource

    shown, whole = database.parse(uri, "read_sql")
    database.check_text("query", query)
    if partition_by is not None:
        database.check_text("partition_by", partition_by)
    source = SqlSource(uri=shown, whole_uri=whole, query=query, partition_by=partition_by)
    return Dataset(arguments.node(source, (), options))
