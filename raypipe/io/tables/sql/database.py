"""Naming a database without its password, and what a session with either kind can do."""

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple, Self
from urllib.parse import quote, unquote

import pyarrow as pa

from raypipe.errors import GraphError
from raypipe.failures.records import redact
from raypipe.io.tables.hidden import Hidden
from raypipe.support.extras import require

SQLITE = "sqlite:///"
_POSTGRES = re.compile(r"postgres(?:ql)?(?:\+\w+)?://(.*)", re.DOTALL)
_WITHOUT_USER = re.compile(r"[^@/:]*(?::\d+)?(?:/[^@?]*)?\?\w+=")  # so any @ is in an option
_QUERY = re.compile(
    r"(?:\s|\(|--[^\n]*\n|/\*.*?\*/)*+(?:select|with|values|table\s)\b", re.I | re.S
)
_ENDING = re.compile(r";[\s;]*+(?:--[^\n']*+\s*+)*+\Z")


class Column(NamedTuple):
    """One of an existing table's."""

    name: str
    declared: str  # its type in SQL
    kind: pa.DataType | None  # what values must fit, or None where the writer decides
    is_required: bool = False
    default: str | None = None  # the SQL that takes the place of a null which it would refuse


class Table(NamedTuple):
    schema: str
    name: str
    columns: Sequence[Column] | None  # None while it does not exist

    @property
    def sql(self) -> str:
        return self.beside(self.name)

    def beside(self, name: str) -> str:
        return f"{quoted(self.schema)}.{quoted(name)}"


def parse(uri: Any, what: str) -> tuple[str, Hidden[str] | None]:
    """The URI as it may be shown, and in full if that is more."""
    if (
        isinstance(uri, str)
        and uri.startswith(SQLITE)
        and uri[len(SQLITE) :] not in ("", ":memory:")
    ):
        require("adbc_driver_sqlite", "sql", what)
        return SQLITE + os.path.abspath(os.path.expanduser(uri.removeprefix(SQLITE))), None
    if not (isinstance(uri, str) and (found := _POSTGRES.fullmatch(uri.strip()))):
        # Whatever it is, it may hold a password.
        raise GraphError(f"{what} takes a URI: postgresql://user@host/database or {SQLITE}file.db.")
    require("adbc_driver_postgresql", "sql", what)
    login, _, place = (
        ("", "", found[1]) if _WITHOUT_USER.match(found[1]) else found[1].rpartition("@")
    )
    # People do not escape an @ or a / in a password, and libpq would take the rest for the host.
    login = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    shown = redact(f"postgresql://{place}").rstrip("?&")
    whole = f"postgresql://{login and login + '@'}{place}"
    return shown, None if whole == shown else Hidden(whole)


def check_text(argument: str, given: Any) -> None:
    if not (isinstance(given, str) and given.strip()) or "\0" in given:
        raise GraphError(f"{argument}= is text with no NUL in it, not {given!r:.80}.")


def quoted(name: str) -> str:
    if not name or "\0" in name:
        raise ValueError(f"{name!r} cannot be a name in SQL")
    return '"' + name.replace('"', '""') + '"'


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names))


def as_query(text: str) -> str | None:
    """The text in a form that can stand in brackets, unless it is no query."""
    return _ENDING.sub("", text) + "\n" if _QUERY.match(text) else None


class Session:
    """One connection, on which each statement commits unless a transaction was begun."""

    def run(self, statement: str) -> int:
        """Gives the number of rows that it changed."""
        raise NotImplementedError

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        raise NotImplementedError

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def table(self, name: str) -> Table:
        """The table or view of this name, or where a new one would be."""
        raise NotImplementedError

    def begin_reading(self) -> None:
        """Begin a transaction in which every query sees the same rows."""
        raise NotImplementedError

    def has(self, schema: str, name: str) -> bool:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
