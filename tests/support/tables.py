"""Each kind of table behind one interface. What a table holds is read by its own library."""

import contextlib
import json
import sqlite3
import subprocess
import uuid
from pathlib import Path

import pyarrow as pa

import raypipe as rp
from tests.support.postgres import programs


class Delta:
    def __init__(self, folder):
        self.path = Path(folder, "delta table")

    def write(self, rows, **options):
        return rows.write_delta(self.path, **options)

    def read(self, **options):
        return rp.read_delta(self.path, **options)

    def open(self):
        from deltalake import DeltaTable

        return DeltaTable(self.path)

    def create(self, schema, **options):
        from deltalake import DeltaTable

        DeltaTable.create(self.path, pa.schema(schema), **options)

    def append(self, columns, **options):
        from deltalake import write_deltalake

        write_deltalake(self.path, pa.table(columns), **{"mode": "append"} | options)

    def rows(self):
        has_log = any(self.path.glob("_delta_log/*.json"))
        return pa.table(self.open().scan()).to_pylist() if has_log else []

    def leftovers(self):
        table = self.open()
        live = set()
        for version in range(table.version() + 1):
            table.load_as_version(version)
            live.update(table.file_uris())
        return [path for path in self.path.rglob("*.parquet") if str(path) not in live]


class Iceberg:
    def __init__(self, folder):
        self.path = Path(folder)

    @property
    def catalog(self):
        from pyiceberg.catalog import load_catalog

        uri = f"sqlite:///{self.path}/catalog.db"
        return load_catalog("tests", uri=uri, warehouse=f"file://{self.path}/warehouse")

    def open(self):
        return self.catalog.load_table("shop.orders")

    def create(self, schema, **options):
        catalog = self.catalog
        catalog.create_namespace("shop")
        return catalog.create_table("shop.orders", pa.schema(schema), **options)

    def append(self, columns):
        table = self.open()
        table.append(pa.table(columns))

    def write(self, rows, **options):
        return rows.write_iceberg(self.open(), **options)

    def read(self, **options):
        return rp.read_iceberg(self.open(), **options)

    def rows(self):
        return self.open().scan().to_arrow().to_pylist()

    def leftovers(self):
        table = self.open()
        scans = (table.scan(snapshot_id=one.snapshot_id) for one in table.snapshots())
        live = {task.file.file_path for scan in scans for task in scan.plan_files()}
        return [path for path in self.path.rglob("*.parquet") if f"file://{path}" not in live]


class Sql:
    name = "orders"

    def write(self, rows, **options):
        return rows.write_sql(self.uri, self.name, **options)

    def read(self, query=None, **options):
        return rp.read_sql(self.uri, query or self.name, **options)

    def create(self, schema):
        names = {pa.int64(): "bigint", pa.string(): "text"}
        columns = (
            f"{f.name} {names[f.type]}{' NOT NULL' * (not f.nullable)}" for f in pa.schema(schema)
        )
        self.run(f"CREATE TABLE {self.name} ({', '.join(columns)})")

    def rows(self):
        return self.query(f"SELECT * FROM {self.name}") if self.name in self.tables() else []


class Sqlite(Sql):
    def __init__(self, folder):
        self.path = Path(folder, "shop #1.db")
        self.uri = f"sqlite:///{self.path}"

    def run(self, script):
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(script)

    def query(self, query):
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            connection.row_factory = sqlite3.Row
            return list(map(dict, connection.execute(query)))

    def tables(self):
        return [
            row["name"] for row in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]

    def leftovers(self):
        return list(self.path.parent.glob(".*raypipe*"))


class Postgres(Sql):
    """It has a schema of its own."""

    def __init__(self, server):
        schema = f"s{uuid.uuid4().hex[:8]}"
        self.uri = f"{server}?options=-csearch_path%3D{schema}"
        self.run(f"CREATE SCHEMA {schema}")

    def run(self, script):
        command = [programs() / "psql", "-XAtq", "-v", "ON_ERROR_STOP=1", self.uri]
        done = subprocess.run(command, input=script, capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done.stdout

    def query(self, query):
        return json.loads(self.run(f"SELECT coalesce(json_agg(q), '[]') FROM ({query}) q"))

    def tables(self):
        found = self.query("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
        return [row["tablename"] for row in found]

    def leftovers(self):
        return [name for name in self.tables() if name.startswith(("_raypipe_tmp", "_raypipe_job"))]


def ids(table):
    return sorted(row["id"] for row in table.rows())
