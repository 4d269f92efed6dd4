"""A source as JSON, from which another process can make it again. It holds no code and no keys."""

import base64
import dataclasses
import importlib
from typing import Any

import pyarrow as pa
from pyarrow import fs as pafs

from raypipe.errors import SourceError
from raypipe.io.source import Read
from raypipe.io.storage.files import Location, locate

# The module and class of each kind of source. Nothing else is imported, whatever a file says.
_SOURCES = {
    "range": ("raypipe.io.memory", "Range"),
    "read_csv": ("raypipe.io.formats.csv.source", "CsvSource"),
    "read_excel": ("raypipe.io.formats.excel.source", "ExcelSource"),
    "read_delta": ("raypipe.io.tables.delta_log", "DeltaSource"),
    "read_files": ("raypipe.io.formats.binary", "FilesSource"),
    "read_json": ("raypipe.io.formats.json_array", "JsonSource"),
    "read_jsonl": ("raypipe.io.formats.jsonl", "JsonlSource"),
    "read_parquet": ("raypipe.io.formats.parquet", "ParquetSource"),
    "read_sql": ("raypipe.io.tables.sql.source", "SqlSource"),
    "read_text": ("raypipe.io.formats.text", "TextSource"),
    "read_tfrecord": ("raypipe.io.formats.tfrecord.source", "TfRecordSource"),
    "read_warc": ("raypipe.io.formats.warc", "WarcSource"),
    "read_webdataset": ("raypipe.io.formats.webdataset", "WebDatasetSource"),
}
_SEQUENCES = {kind.__name__: kind for kind in (tuple, list, frozenset)}


class _NotPlain(Exception):
    pass


def describe(source: Read) -> dict[str, Any] | None:
    """None for a source that holds rows or a user's code."""
    if _SOURCES.get(source.kind) != (type(source).__module__, type(source).__name__):
        return None
    given = [(field, getattr(source, field.name)) for field in dataclasses.fields(source)]
    try:
        fields = {field.name: _plain(value) for field, value in given if value is not field.default}
    except _NotPlain:
        return None
    return {"kind": source.kind, "fields": fields}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if type(value).__name__ in _SEQUENCES:
        return {type(value).__name__: list(map(_plain, value))}
    if isinstance(value, dict):
        return {"dict": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, Location):
        return {"location": [value.filesystem.type_name, value.path, value.shown]}
    if isinstance(value, pa.DataType):
        return {"type": base64.b64encode(pa.schema([("", value)]).serialize()).decode()}
    raise _NotPlain


def rebuild(recipe: dict[str, Any], run_dir: Location, filesystem: Any) -> Read:
    """Remote files are opened with `filesystem`, or as `run_dir` is, or else by their URI alone."""

    def location(kind: str, path: str, shown: str) -> Location:
        if kind == "local":
            return Location(pafs.LocalFileSystem(), path, shown)
        if kind == run_dir.filesystem.type_name:
            return Location(run_dir.filesystem, path, shown)
        if filesystem is None and "://" not in shown:
            raise SourceError(f"{shown} was read with a filesystem=. Pass that here too.")
        return locate(shown, filesystem)

    def value(stored: Any) -> Any:
        if not isinstance(stored, dict):
            return stored
        ((kind, content),) = stored.items()
        if kind == "location":
            return location(*content)
        if kind == "type":
            return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(content))).field(0).type
        if kind == "dict":
            return {value(key): value(item) for key, item in content}
        return _SEQUENCES[kind](map(value, content))

    try:
        module, name = _SOURCES[recipe["kind"]]
        kind: type[Read] = getattr(importlib.import_module(module), name)
        return kind(**{name: value(stored) for name, stored in recipe["fields"].items()})
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        raise SourceError(f"A source of {run_dir.shown} cannot be made again: {error}") from None
