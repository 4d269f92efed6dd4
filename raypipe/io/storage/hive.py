"""`key=value` folders."""

import datetime
import functools
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from raypipe.data import columns as cols

NULL = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAME_BYTES = 255
_UNSAFE = re.compile(r"[^\w.~\x80-\U0010ffff-]+", re.ASCII)
_DAY = r"[1-9]\d{3}-\d\d-\d\d"
# Spellings that lose nothing when read as these types.
_SPELLINGS = [
    (re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII), pa.int64()),
    (re.compile(r"true|false|True|False"), pa.bool_()),
    (re.compile(_DAY, re.ASCII), pa.date32()),
    (re.compile(rf"{_DAY}[ T]\d\d:\d\d:\d\d(?:\.\d{{1,6}}0*)?", re.ASCII), pa.timestamp("us")),
]


def _escape(text: str) -> str:
    """Only ASCII is escaped, as Spark takes each escaped byte for a character."""
    return _UNSAFE.sub(lambda match: quote(match[0], safe=""), text)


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
    if len(f"{key}{text or NULL}".encode()) >= _MOST_NAME_BYTES:
        raise ValueError(f"{column!r} is too long for a folder's name ({_MOST_NAME_BYTES} bytes)")
    return f"{key}={text}"


def without_empty_values(folders: str) -> tuple[str, list[int]]:
    """Spark refuses a folder `key=`, and writes empty text as null. Also gives where it was."""
    empty = [level for level, name in enumerate(folders.split("/")) if name.endswith("=")]
    return folders.replace("=/", f"={NULL}/"), empty


def parse(path: str) -> dict[str, str | None]:
    """The keys and values in the folders of a path."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1] if "=" in folder[1:])
    return {unquote(key): None if text == NULL else unquote(text) for key, _, text in pairs}


def _guess_type(texts: Collection[str]) -> pa.DataType:
    for spelling, kind in _SPELLINGS:
        if all(map(spelling.fullmatch, texts)):
            try:
                if pa.types.is_temporal(kind):
                    list(map(datetime.datetime.fromisoformat, texts))
            except ValueError:  # there is no such day
                break
            return kind
    return pa.string()


def guess_types(found: Iterable[Mapping[str, str | None]]) -> dict[str, pa.DataType]:
    """Integers, truth values, dates or times where every folder holds one. Otherwise text."""
    texts: dict[str, set[str | None]] = {}
    for values in found:
        for key, text in values.items():
            texts.setdefault(key, set()).add(text)
    return {key: _guess_type([t for t in some if t is not None]) for key, some in texts.items()}


@functools.lru_cache(maxsize=1024)
def value(text: str | None, kind: pa.DataType) -> pa.Scalar:
    if text and pa.types.is_timestamp(kind):
        text = re.sub(r"(?<=\.\d{6})0+$", "", text)
    return cols.as_type(cols.from_values([text], pa.string()), kind)[0]
