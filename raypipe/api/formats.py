"""Datasets that start from JSON, spreadsheets, web archives, TFRecord and Hugging Face."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

from raypipe.api import arguments, registry
from raypipe.api.dataset import Dataset
from raypipe.api.sources import file_dataset, header_option
from raypipe.api.types import Paths, PoolOptions, ReadOptions, Schema
from raypipe.data import declared


@registry.source
def read_json(paths: Paths, encoding: str = "utf-8", **options: Unpack[ReadOptions]) -> Dataset:
    """Read JSON files, which may be larger than memory. A malformed item is one failed row.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        encoding: Any encoding that Python knows.
        **options: See `rp.read_jsonl`.

    Returns:
        A row for each item of a file's array, or one for a file that is an object.

    Example:
        >>> _ = Path("a.json").write_text('[{"id": 1}, {"id": 2}]')
        >>> rp.read_json("a.json").collect()
        [{'id': 1}, {'id': 2}]
    """
    from raypipe.io.formats.json_array import JsonSource

    return file_dataset(JsonSource, paths, options, encoding=encoding)


@registry.source
def read_excel(
    paths: Paths,
    sheet: str | int | None = None,
    *,
    schema: Schema | None = None,
    decimal: Literal[".", ","] | None = None,
    day_first: bool | None = None,
    header_line: int | None = None,
    header: bool | Sequence[str] | None = None,
    **options: Unpack[ReadOptions],
) -> Dataset:
    """Read one sheet of each workbook. Headers and types are found as for CSV.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        sheet: Its name, or its position from 0. By default the first that is not hidden.
        schema, decimal, day_first, header_line, header: As in `rp.read_csv`.
        **options: See `rp.read_jsonl`.

    Returns:
        A typed row for each row below the header that is not blank.

    Example:
        >>> import openpyxl
        >>> book = openpyxl.Workbook()
        >>> book.active.append(["zip", "rent"])
        >>> book.active.append(["00501", 12.5])
        >>> book.save("a.xlsx")
        >>> rp.read_excel("a.xlsx").collect()
        [{'zip': '00501', 'rent': 12.5}]
    """
    from raypipe.io.formats.excel import ExcelSource

    return file_dataset(
        ExcelSource,
        paths,
        options,
        sheet=sheet,
        types=None if schema is None else declared.arrow_fields(schema),
        decimal=decimal,
        day_first=day_first,
        header_line=header_line,
        header=header_option(header),
    )


@registry.source
def read_warc(paths: Paths, **options: Unpack[ReadOptions]) -> Dataset:
    r"""Read web archives: WARC files, or WET files of their text.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        **options: See `rp.read_jsonl`.

    Returns:
        `url`, `date`, `status`, `content_type` and `bytes`, for each response or conversion record.

    Example:
        >>> _ = Path("a.wet").write_bytes(
        ...     b"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: https://example.com\r\n"
        ...     b"WARC-Date: 2024-01-31T00:00:00Z\r\nContent-Length: 2\r\n\r\nhi\r\n\r\n"
        ... )
        >>> rp.read_warc("a.wet").select("url", "bytes").collect()
        [{'url': 'https://example.com', 'bytes': b'hi'}]
    """
    from raypipe.io.formats.warc import WarcSource

    return file_dataset(WarcSource, paths, options)


@registry.source
def read_tfrecord(
    paths: Paths, schema: Schema | None = None, **options: Unpack[ReadOptions]
) -> Dataset:
    """Read TFRecord files of `tf.train.Example`. A damaged record is one failed row.

    Args:
        paths: A file, folder, glob, URI, or a list of them.
        schema: The types of some or all features, such as `{"name": str, "tokens": list[int]}`.
        **options: See `rp.read_jsonl`.

    Returns:
        A row for each example. raypipe's own outputs keep their types. In other files, a feature
        is a list if any record has several values in it, and text is bytes.

    Example:
        >>> _ = rp.from_items([{"name": "cat"}]).write_tfrecord("out")
        >>> rp.read_tfrecord("out", schema={"name": list[bytes]}).collect()
        [{'name': [b'cat']}]
    """
    from raypipe.io.formats.tfrecord import TfRecordSource

    types = None if schema is None else declared.arrow_fields(schema)
    return file_dataset(TfRecordSource, paths, options, types=types)


@registry.source
def from_huggingface(dataset: Any, **options: Unpack[PoolOptions]) -> Dataset:
    """Make a dataset of a Hugging Face dataset, without loading all of it into memory.

    Args:
        dataset: A `datasets.Dataset`.
        **options: See `rp.Dataset`.

    Returns:
        Its rows, in its order. Images and sounds are not decoded: each is its `bytes` and `path`.

    Example:
        >>> import datasets
        >>> rp.from_huggingface(datasets.Dataset.from_dict({"a": [1, 2]})).collect()
        [{'a': 1}, {'a': 2}]
    """
    from raypipe.io.huggingface import HuggingFaceSource

    return Dataset(arguments.node(HuggingFaceSource.of(dataset), (), options))
