"""A session with a user's SQLite file, and the types that SQLite lacks.

ADBC has its own copy of SQLite, and two copies in one process do not see each other's locks, which
can corrupt a file. So a user's file is opened only with Python's, as their own code would, and it
moves rows to and from private files, on which ADBC works.
"""

import contextlib
import os
import re
import shutil
import sqlite3
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa

from raypipe.io.storage import process
from raypipe.io.tables.sql.adbc import AdbcSession
from raypipe.io.tables.sql.database import Column, Session, Table, quoted

# What the columns of a new table are declared as. The names make SQLite keep the values as they
# are, and tell `read_sql` what they stand for.
DECLARED = {
    pa.int64(): "INTEGER",
    pa.float64(): "REAL",
    pa.string(): "TEXT",
    pa.binary(): "BLOB",
    pa.bool_(): "BOOLEAN_INT",
    pa.date32(): "DATE_TEXT",
    pa.time64("us"): "TIME_TEXT",
    pa.timestamp("us"): "TIMESTAMP_TEXT",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ_TEXT",
}
JSON, DECIMAL = "JSON_TEXT", "DECIMAL_TEXT"
_AFFINITIES = {
    "INT": pa.int64(),
    "CHAR|CLOB|TEXT": pa.string(),
    "BLOB": pa.binary(),
    "REAL|FLOA|DOUB": pa.float64(),
}
FOR_SCRATCH = "page_size = 65536", "journal_mode = OFF", "synchronous = OFF"
_BUSY_SECONDS = 600


def kind_of(declared: str) -> pa.DataType | None:
    """The type that one of the names above stands for, or else the column's affinity."""
    if digits := re.fullmatch(rf"{DECIMAL}\((\d+), *(\d+)\)", declared):
        precision, scale = map(int, digits.groups())
        return (pa.decimal128 if precision <= 38 else pa.decimal256)(precision, scale)
    if "_" in declared:
        return next((kind for kind, name in DECLARED.items() if name == declared), None)
    return next((kind for words, kind in _AFFINITIES.items() if re.search(words, declared)), None)


def file_uri(path: str, options: str) -> str:
    return f"{Path(path).as_uri()}?{options}"


class PrivateFile(AdbcSession):
    def __init__(self, path: str, options: str) -> None:
        import adbc_driver_sqlite

        self._database = adbc_driver_sqlite.connect(file_uri(path, options))
        super().__init__(self._database)

    def close(self) -> None:
        super().close()
        self._database.close()


def scratch_folder(database: str) -> str:
    """Beside the database, where workers see it too. Those of dead processes are removed."""
    parent, name = os.path.split(database)
    parent = parent if os.access(parent, os.W_OK) else tempfile.gettempdir()
    prefix = f".{name}-raypipe-tmp-"
    for other in os.listdir(parent):
        if other.startswith(prefix):
            with contextlib.suppress(ValueError):
                if process.is_alive(other.removeprefix(prefix).partition("-")[0]) is False:
                    shutil.rmtree(os.path.join(parent, other), ignore_errors=True)
    return tempfile.mkdtemp(prefix=f"{prefix}{process.name()}-", dir=parent)


class Sqlite(Session):
    def __init__(self, path: str, options: str) -> None:
        self.connection = sqlite3.connect(
            file_uri(path, options), _BUSY_SECONDS, isolation_level=None, uri=True
        )

    def run(self, statement: str) -> int:
        return self.connection.execute(statement).rowcount

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def begin_reading(self) -> None:
        self.run("BEGIN")

    def attach(self, path: str, name: str) -> None:
        self.connection.execute(f"ATTACH ? AS {name}", [file_uri(path, "mode=rw")])

    def has(self, schema: str, name: str) -> bool:
        return self.table(name).columns is not None

    def table(self, name: str) -> Table:
        named = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') AND name = ?"
        found = self.connection.execute(f"{named} COLLATE NOCASE", [name]).fetchone()
        own = found[0] if found else name
        return Table("main", own, self.columns("main", own) if found else None)

    def row_id(self, schema: str, name: str) -> str | None:
        """The column that is a table's rowid. Any other primary key has an index."""
        indexes = self.rows(f"PRAGMA {schema}.index_list({quoted(name)})")
        keys = [
            row[1] for row in self.rows(f"PRAGMA {schema}.table_info({quoted(name)})") if row[5]
        ]
        return keys[0] if keys and all(index[3] != "pk" for index in indexes) else None

    def columns(self, schema: str, name: str) -> list[Column]:
        found = self.rows(f"PRAGMA {schema}.table_info({quoted(name)})")
        row_id = self.row_id(schema, name)
        return [
            Column(
                own,
                kind.upper(),
                kind_of(kind.upper()),
                bool(not_null and default is None and own != row_id),
                default if not_null else None,
            )
            for _, own, kind, not_null, default, _ in found
        ]

    def close(self) -> None:
        self.connection.close()
