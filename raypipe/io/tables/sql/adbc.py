"""A connection through ADBC. Its DB-API layer is passed by, as that imports pandas."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from raypipe.io.tables.sql.database import Session


class AdbcSession(Session):
    def __init__(self, database: Any) -> None:
        import adbc_driver_manager

        self._manager = adbc_driver_manager
        self._connection = adbc_driver_manager.AdbcConnection(database)

    @contextlib.contextmanager
    def _statement(self, options: Mapping[str, Any]) -> Iterator[Any]:
        with self._manager.AdbcStatement(self._connection) as statement:
            statement.set_options(**options)
            yield statement

    def run(self, statement: str) -> int:
        with self._statement({}) as prepared:
            prepared.set_sql_query(statement)
            return int(prepared.execute_update())

    @contextlib.contextmanager
    def reading(self, query: str, options: Mapping[str, str] = {}) -> Iterator[Any]:
        """Gives a stream of Arrow batches."""
        with self._statement(options) as statement:
            statement.set_sql_query(query)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield reader

    def fetch(self, query: str, options: Mapping[str, str] = {}) -> pa.Table:
        with self.reading(query, options) as reader:
            return reader.read_all()

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.fetch(query).columns)))

    def append(self, rows: pa.Table, table: str, schema: str | None = None) -> None:
        options = {"adbc.ingest.target_table": table, "adbc.ingest.mode": "adbc.ingest.mode.append"}
        if schema:
            options["adbc.ingest.target_db_schema"] = schema
        with self._statement(options) as statement:
            statement.bind_stream(rows)
            statement.execute_update()

    def close(self) -> None:
        self._connection.close()
