"""Telling what a file really holds, once a reader has failed on it."""

import re

from raypipe.io.storage.files import File

_HEAD_BYTES = 2048
_NO_READER = "read it with read_files or read_with"
_UNPACK = "unpack it first"

# How such a file starts, what it is, and the reader for it or else what to do.
_SIGNATURES = [
    (rb"PK\x03\x04.*(xl/|spreadsheetml)", "an Excel workbook", "read_excel"),
    (rb"PK\x03\x04.*opendocument\.spreadsheet", "an OpenDocument spreadsheet", "read_excel"),
    (rb"PK\x03\x04", "a ZIP archive", _UNPACK),
    (rb"\xd0\xcf\x11\xe0", "an old Excel or Office file", "read_excel"),
    (rb"WARC/\d", "a web archive", "read_warc"),
    (rb"PAR1\x15", "Parquet", "read_parquet"),
    (rb"ARROW1\x00", "an Arrow (Feather) file", _NO_READER),
    (rb"Obj\x01", "Avro", _NO_READER),
    (rb"ORC[\x00-\x1f]", "ORC", _NO_READER),
    (rb"SQLite format 3\x00", "an SQLite database", _NO_READER),
    (rb"\x89HDF", "HDF5", _NO_READER),
    (rb"\x93NUMPY", "a NumPy array", _NO_READER),
    (rb"%PDF-", "a PDF", _NO_READER),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", _NO_READER),
    (rb"\x1f\x8b\x08", "compressed with gzip", "end its name in .gz"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "end its name in .zst"),
    (rb"BZh\d1AY&SY", "compressed with bzip2", "end its name in .bz2"),
    (rb"\xfd7zXZ\x00", "compressed with xz", "end its name in .xz"),
    (rb".{257}ustar", "a tar archive", "read_webdataset"),
    (rb"version https://git-lfs", "a Git LFS pointer", "fetch it with git lfs pull"),
    (rb"(?i)\s*<(!doctype html|html)", "a web page", "check the download"),
]
# Text has no signature, so it also takes the name to tell.
_TEXTS = {
    ".csv": (rb"[^{\[\x00][^\x00]*\Z", "CSV", "read_csv"),
    ".tsv": (rb"[^{\[\x00][^\x00]*\Z", "tab-separated text", "read_csv"),
    ".json": (rb"(\xef\xbb\xbf)?\s*\[\s*\{", "a JSON array", "read_json"),
    ".jsonl": (rb"\s*\{", "JSON Lines", "read_jsonl"),
    ".ndjson": (rb"\s*\{", "JSON Lines", "read_jsonl"),
    ".xlsx": (rb"PK\x03\x04", "an Excel workbook", "read_excel"),
}
_TEXT_READERS = ("read_csv", "read_jsonl", "read_json")
_READERS = (
    *_TEXT_READERS,
    *("read_text", "read_parquet", "read_webdataset", "read_excel", "read_warc", "read_tfrecord"),
)


def diagnose(reader: str, file: File | None) -> str | None:
    """What is wrong, if the file is plainly of a format that is not this reader's."""
    if file is None or reader not in _READERS:
        return None
    try:
        with file.open() as (stream, _):
            head = stream.read(_HEAD_BYTES)
    except Exception:  # the reader's own error says why
        return None
    by_name = [_TEXTS[file.extension]] if file.extension in _TEXTS else []
    ordered = [*by_name, *_SIGNATURES] if file.extension == ".xlsx" else [*_SIGNATURES, *by_name]
    for pattern, what, remedy in ordered:
        if re.match(pattern, head, re.DOTALL):
            is_own = remedy == reader or (reader == "read_text" and remedy in _TEXT_READERS)
            remedy = f"use {remedy}" if remedy in _READERS else remedy
            return None if is_own else f"it is {what}, which {reader} does not read: {remedy}"
    return None
