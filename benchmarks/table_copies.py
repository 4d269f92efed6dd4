"""Copies between Parquet and a Delta, Iceberg, SQLite or PostgreSQL table, on each engine.

Libraries are imported where they are used, as no one environment has them all.
"""

import atexit
import contextlib
import functools
import shutil
import sqlite3
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

if TYPE_CHECKING:
    from benchmarks.task import Task

ICEBERG_NAME = "bench.rows"
SQL_TYPES = {pa.int64(): "bigint", pa.float64(): "double precision", pa.string(): "text"}


@dataclass(frozen=True)
class Place:
    """Where a table is."""

    kind: str
    folder: str
    server: str = ""
    name: str = "rows"

    @property
    def uri(self) -> str:
        return self.server or f"sqlite:///{self.folder}/rows.db"

    @property
    def catalog_options(self) -> dict[str, str]:
        return {"type": "sql", "uri": self.uri, "warehouse": f"file://{self.folder}"}

    def catalog(self) -> Any:
        from pyiceberg.catalog import load_catalog

        return load_catalog("default", **self.catalog_options)

    def iceberg(self) -> Any:
        return self.catalog().load_table(ICEBERG_NAME)

    def adbc(self) -> Any:
        if self.server:
            from adbc_driver_postgresql import dbapi
        else:
            from adbc_driver_sqlite import dbapi
        return dbapi.connect(self.uri.removeprefix("sqlite:///"), autocommit=True)

    def create(self, schema: pa.Schema) -> None:
        """An empty table. Each engine makes a Delta table itself."""
        shutil.rmtree(self.folder, ignore_errors=True)
        Path(self.folder).mkdir(parents=True)
        if self.kind == "iceberg":
            self.catalog().create_namespace("bench")
            self.catalog().create_table(ICEBERG_NAME, schema)
        elif self.kind != "delta":
            columns = ", ".join(f'"{field.name}" {SQL_TYPES[field.type]}' for field in schema)
            with self.adbc() as connection, connection.cursor() as cursor:
                cursor.execute(f"DROP TABLE IF EXISTS {self.name}")
                cursor.execute(f"CREATE TABLE {self.name} ({columns})")

    def append(self, rows: pa.Table) -> None:
        if self.kind == "delta":
            from deltalake import write_deltalake

            write_deltalake(self.folder, rows, mode="append")
        elif self.kind == "iceberg":
            self.iceberg().append(rows)
        else:
            with self.adbc() as connection, connection.cursor() as cursor:
                cursor.adbc_ingest(self.name, rows, "append")

    def rows(self) -> Any:
        if self.kind == "delta":
            from deltalake import DeltaTable

            return DeltaTable(self.folder).to_pyarrow_dataset().to_table()
        if self.kind == "iceberg":
            return self.iceberg().scan().to_arrow()
        with self.adbc() as connection, connection.cursor() as cursor:
            cursor.execute(f"SELECT * FROM {self.name}")
            return cursor.fetch_arrow_table()


@dataclass(frozen=True)
class TableCopy:
    kind: str
    is_read: bool
    place: Place | None = None  # set for each task


@functools.cache
def _postgres() -> str:
    from tests.support.postgres import postgres_server

    running = contextlib.ExitStack()
    atexit.register(running.close)
    return running.enter_context(postgres_server())


@functools.cache
def _filled(place: Place, paths: tuple[str, ...]) -> Place:
    place.create(pq.read_schema(paths[0]))
    for path in paths:
        place.append(pq.read_table(path))
    return place


def made_ready(task: "Task") -> "Task":
    """The task with a table to read, which the format's own library wrote, or an empty one."""
    copy, source = task.operation, task.source
    server = _postgres() if copy.kind == "postgres" else ""
    if copy.is_read:
        place = Place(copy.kind, f"{source.folder}.{copy.kind}", server, f"rows_{source.rows}")
        _filled(place, tuple(source.paths))
    else:
        place = Place(copy.kind, f"{task.output}/_table", server)
        place.create(source.schema)
    return replace(task, operation=replace(copy, place=place))


def export(task: "Task") -> None:
    """Put a written table's rows where the output is looked for."""
    if not task.operation.is_read:
        pq.write_table(task.operation.place.rows(), f"{task.output}/rows.parquet")


def on_raypipe(rp: Any, task: "Task") -> None:
    place = task.operation.place
    name, arguments = "sql", (place.uri, place.name)
    if place.kind in ("delta", "iceberg"):
        name, arguments = place.kind, (place.folder if place.kind == "delta" else place.iceberg(),)
    if task.operation.is_read:
        getattr(rp, f"read_{name}")(*arguments).write_parquet(task.output)
    else:
        getattr(rp.read_parquet(task.source.folder), f"write_{name}")(*arguments)


def on_ray_data(data: Any, task: "Task") -> None:
    import psycopg

    place, is_read = task.operation.place, task.operation.is_read
    connect = functools.partial(sqlite3.connect, f"{place.folder}/rows.db", timeout=600)
    connect = functools.partial(psycopg.connect, place.uri) if place.server else connect
    marks = ", ".join(["%s" if place.server else "?"] * len(task.source.schema))
    sql = f"SELECT * FROM {place.name}" if is_read else f"INSERT INTO {place.name} VALUES ({marks})"
    name, arguments = {
        "delta": ("delta", {"path": place.folder}),
        "iceberg": (
            "iceberg",
            {"table_identifier": ICEBERG_NAME, "catalog_kwargs": place.catalog_options},
        ),
    }.get(place.kind, ("sql", {"sql": sql, "connection_factory": connect}))
    if is_read:
        getattr(data, f"read_{name}")(**arguments).write_parquet(task.output)
    else:
        getattr(data.read_parquet(task.source.folder), f"write_{name}")(**arguments)


def on_daft(daft: Any, task: "Task", cores: int) -> None:
    place, is_read = task.operation.place, task.operation.is_read
    name, arguments, options = "sql", (place.name, place.uri.replace("ql:", "ql+psycopg:")), {}
    if place.kind in ("delta", "iceberg"):
        name = place.kind.replace("delta", "deltalake")
        arguments = (place.folder if place.kind == "delta" else place.iceberg(),)
    elif is_read:
        arguments = f"SELECT * FROM {place.name}", place.uri
        options = {"partition_col": "id", "num_partitions": cores}
    if is_read:
        getattr(daft, f"read_{name}")(*arguments, **options).write_parquet(task.output)
    else:
        getattr(daft.read_parquet(f"{task.source.folder}/*"), f"write_{name}")(*arguments)
