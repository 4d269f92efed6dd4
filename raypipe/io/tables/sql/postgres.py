"""A session with PostgreSQL, and its types."""

import functools
import re
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from raypipe.errors import SchemaError
from raypipe.io.tables.hidden import Hidden
from raypipe.io.tables.sql.adbc import AdbcSession
from raypipe.io.tables.sql.database import Column, Table

# The types whose binary form ADBC both reads and writes, alone and in arrays.
IN_ARRAYS = {
    "bool": pa.bool_(),
    "int2": pa.int16(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "text": pa.string(),
}
PLAIN = IN_ARRAYS | {
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "interval": pa.duration("us"),
    "varchar": pa.string(),
    "bpchar": pa.string(),
}
_MOST_NAME_BYTES = 63
_NAME = r'[^\W\d][\w$]*|"(?:[^"]|"")+"'
_QUALIFIED = re.compile(rf"(?:({_NAME})\.)?({_NAME})")
_COLUMNS = """
    WITH RECURSIVE found AS (
        SELECT attnum, attname, attnotnull, attidentity, atttypid AS base, atttypmod AS modifier
        FROM pg_attribute
        WHERE attrelid = {table}::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
        UNION ALL
        SELECT attnum, attname, attnotnull, attidentity, typbasetype, greatest(modifier, typtypmod)
        FROM found JOIN pg_type ON oid = base AND typtype = 'd'
    )
    SELECT attname::text, typname::text, format_type(base, -1), modifier, attnotnull,
        CASE WHEN attidentity = '' THEN pg_get_expr(adbin, adrelid)
        ELSE format('nextval(%L)', pg_get_serial_sequence({table}, attname)) END
    FROM found JOIN pg_type ON oid = base AND typtype <> 'd'
        LEFT JOIN pg_attrdef ON adrelid = {table}::regclass AND adnum = attnum
    ORDER BY attnum
"""


def decimal_type(modifier: int) -> pa.DataType | None:
    """That of `numeric` with this modifier, if Arrow has one."""
    precision, scale = divmod(modifier - 4, 1 << 16)
    return pa.decimal128(precision, scale) if 0 < precision <= 38 and scale <= precision else None


def _kind(name: str, modifier: int) -> pa.DataType | None:
    if name.startswith("timestamp") and 0 <= modifier < 6:  # which would round the rest away
        return pa.timestamp("s" if modifier < 3 else "ms", PLAIN[name].tz)
    if name[0] == "_" and name[1:] in IN_ARRAYS:
        return pa.list_(IN_ARRAYS[name[1:]])
    return decimal_type(modifier) if name == "numeric" else PLAIN.get(name)


def check_name(name: str) -> None:
    if len(name.encode()) > _MOST_NAME_BYTES:
        raise SchemaError(f"PostgreSQL would cut the name {name!r} at {_MOST_NAME_BYTES} bytes.")


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if name.startswith('"') else name


@functools.lru_cache(maxsize=16)
def _database(uri: str) -> Any:
    """It holds no connection. Making one reads all of the server's types, which takes 30 ms."""
    import adbc_driver_postgresql

    return adbc_driver_postgresql.connect(uri)


class Postgres(AdbcSession):
    def __init__(self, shown: str, whole: Hidden[str] | None) -> None:
        uri = whole.value if whole else shown
        try:
            super().__init__(_database(uri))
        except Exception as error:
            reason = str(error)
            for secret in re.findall(r"(?:://[^:@/]*:(?=[^@/]*@)|password=)([^@&]+)", uri):
                reason = re.sub(
                    rf'"({re.escape(secret)}|{re.escape(unquote(secret))})"', "", reason
                )
            raise ConnectionError(reason.replace(uri, "")) from None

    def literal(self, text: str) -> str:
        """It means the same whatever standard_conforming_strings is."""
        if "\0" in text:
            raise ValueError(f"PostgreSQL has no text with a NUL, as in {text!r:.80}")
        return "E" + super().literal(text.replace("\\", "\\\\"))

    def begin_reading(self) -> None:
        self.run("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def lock(self, name: str) -> None:
        """Wait until no other transaction has a lock of this name."""
        self.rows(f"SELECT pg_advisory_xact_lock(hashtextextended({self.literal(name)}, 0))::text")

    def _schema_of(self, schema: str | None, name: str) -> str | None:
        where = (
            f"nspname::text = {self.literal(schema)}" if schema else "pg_table_is_visible(c.oid)"
        )
        found = self.rows(
            "SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace "
            f"WHERE relname = {self.literal(name)}::text AND {where}"
        )
        return found[0][0] if found else None

    def has(self, schema: str, name: str) -> bool:
        return self._schema_of(schema, name) is not None

    def table(self, name: str) -> Table:
        """A name is first taken as it is, then as `schema.table`, and then in lower case."""
        ways: list[tuple[str | None, str]] = [(None, name)]
        if parts := _QUALIFIED.fullmatch(name):
            folded = [
                part and (part if part[0] == '"' else part.lower()) for part in parts.groups()
            ]
            ways += [(a and _unquoted(a), _unquoted(b)) for a, b in (parts.groups(), folded)]
        for schema, own in ways:
            if found := self._schema_of(schema, own):
                return Table(found, own, self._columns(Table(found, own, None)))
        schema, own = ways[min(1, len(ways) - 1)]
        return Table(schema or self.rows("SELECT current_schema()::text")[0][0], own, None)

    def _columns(self, table: Table) -> list[Column]:
        found = self.rows(_COLUMNS.format(table=self.literal(table.sql)))
        return [
            Column(
                name,
                sql,
                _kind(kind, modifier),
                not_null and not default,
                (not_null and default) or None,
            )
            for name, kind, sql, modifier, not_null, default in found
        ]
