"""`key=value` folders."""

import datetime
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from raypipe.core import columns as cols

NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAME_BYTES = 255
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")


def _escape(text: str) -> str:
    return quote(text, safe="")


def _escape_first(text: str) -> str:
    return f"%{ord(text[0]):X}{text[1:]}"


def folder_name(column: str, value: Any) -> str:
    """A name that holds no separator, is not hidden, and gives the value back."""
    value = value.item() if hasattr(value, "dtype") and not value.shape else value
    if not isinstance(value, str | int | float | datetime.date | None):
        raise TypeError(f"{column!r} cannot name a folder: it is a {type(value).__name__}")
    text = _escape(str(value).lower() if isinstance(value, bool) else str(value))
    text = NULL if value is None else _escape_first(text) if text == NULL else text
    key = _escape_first(_escape(column)) if column.startswith((".", "_")) else _escape(column)
    if len(key) + len(text) >= _MOST_NAME_BYTES:
        raise ValueError(f"{column!r} is too long for a folder's name ({_MOST_NAME_BYTES} bytes)")
    return f"{key}={text}"


def parse(path: str) -> dict[str, str | None]:
    """The keys and values in the folders of a path."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if text == NULL else unquote(text) for key, _, text in pairs}


def guess_types(found: Sequence[Mapping[str, str | None]]) -> dict[str, pa.DataType]:
    """Integers where every folder holds one, written plainly. Otherwise text."""
    types: dict[str, pa.DataType] = {}
    for values in found:
        for key, text in values.items():
            if text is not None and not _INTEGER.fullmatch(text):
                types[key] = pa.string()
            types.setdefault(key, pa.int64())
    return types


def value(text: str | None, kind: pa.DataType) -> pa.Scalar:
    return cols.as_type(cols.from_values([text], pa.string()), kind)[0]
