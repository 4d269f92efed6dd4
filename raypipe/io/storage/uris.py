"""A path or URI as a file system, and a path on it."""

import importlib.util
import os
import re
from typing import Any
from urllib.parse import quote, unquote

from pyarrow import fs as pafs

from raypipe.errors import SourceError
from raypipe.failures.records import redact
from raypipe.io.storage.retries import retried

_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")
_OPTIONS = re.compile(r"\?\w+=.*", re.DOTALL)
_FILE_URI = re.compile(r"file:(?://localhost(?=/)|//|(?=/))")


def _local_path(text: str) -> str:
    if prefix := _FILE_URI.match(text):
        # `as_uri()` escapes a path, and "file://" + path does not. The one that exists tells which.
        text = max(unquote(text[prefix.end() :]), text[prefix.end() :], key=_depth_found)
    return os.path.abspath(os.path.expanduser(text))


def _depth_found(path: str) -> int:
    while path and not os.path.exists(path):
        path = path.rpartition("/")[0]
    return path.count("/")


def _from_arrow(scheme: str, rest: str) -> tuple[Any, str]:
    """A key is taken as written, as the stores' own tools take it. Arrow would unescape it."""
    place = _OPTIONS.sub("", rest)
    authority, slash, key = place.partition("/")
    uri = f"{scheme}://{authority}{slash}{quote(key)}{rest[len(place) :]}"
    filesystem, path = retried(pafs.FileSystem.from_uri, uri)  # which may ask for the region
    return filesystem, path


def _from_fsspec(uri: str) -> tuple[Any, str]:
    import fsspec

    filesystem, path = fsspec.url_to_fs(uri.removeprefix("fsspec+"))
    return pafs.PyFileSystem(pafs.FSSpecHandler(filesystem)), path


def resolve(text: str, filesystem: Any) -> tuple[Any, str, str]:
    """The file system, the path, and how to show it: as it was written, less any credentials."""
    scheme, is_uri, rest = text.partition("://")
    if filesystem is not None and not isinstance(filesystem, pafs.FileSystem):
        path = filesystem._strip_protocol(text)
        if type(filesystem).__module__ == "fsspec.implementations.local":
            return pafs.LocalFileSystem(), path, text
        return pafs.PyFileSystem(pafs.FSSpecHandler(filesystem)), path, redact(text)
    if filesystem is not None and not isinstance(filesystem, pafs.LocalFileSystem):
        return filesystem, (rest if is_uri else text).rstrip("/"), redact(text)
    if not is_uri or scheme == "file":
        return pafs.LocalFileSystem(), _local_path(text), text
    shown = redact(text if scheme in ("http", "https") else _OPTIONS.sub("", text))
    if scheme in ("s3a", "s3n"):  # Hadoop's names for S3
        has_options = _OPTIONS.search(rest) or "@" in rest.partition("/")[0]
        if has_options or scheme == "s3n" or not importlib.util.find_spec("s3fs"):
            scheme = "s3"
    try:
        found = _from_arrow(scheme, rest) if scheme in _ARROW_SCHEMES else _from_fsspec(text)
    except (ValueError, OSError, ImportError) as error:
        # The error may quote the URI in a form whose password `redact` would not know.
        reason = re.sub(r"\w+://[^\s']+", lambda _: shown, str(error))
        raise SourceError(f"{shown} cannot be opened: {reason}") from None
    return *found, shown
