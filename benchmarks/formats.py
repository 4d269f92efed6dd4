"""The inputs of the jobs on JSON, Excel, WARC and shards, and how each engine reads them."""

import gzip
import os
import tarfile
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from numpy.random import Generator

from benchmarks import tables

_HTTP_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\nServer: nginx\r\n\r\n"
_WARC_RECORD = (
    b"WARC/1.0\r\nWARC-Type: %b\r\nWARC-Date: 2024-01-31T05:06:07Z\r\n"
    b"WARC-Record-ID: <urn:uuid:%08x-0000-4000-8000-000000000000>\r\nWARC-Target-URI: %b\r\n"
    b"Content-Type: application/http; msgtype=%b\r\nContent-Length: %d\r\n\r\n%b\r\n\r\n"
)


def pages(rng: Generator, ids: tables.Ids) -> pa.Table:
    """About 20 KB of text a row, which gzip shrinks about as much as HTML."""
    vocabulary = np.array([rng.bytes(size).hex() for size in rng.integers(1, 6, 300)], object)
    texts = [" ".join(rng.choice(vocabulary, 3000)) for _ in ids]
    return pa.table({"url": [f"https://example.com/{n}" for n in ids], "text": texts})


def samples(rng: Generator, ids: tables.Ids) -> pa.Table:
    """A key, a caption and 2 KB of noise."""
    noise = [rng.bytes(2048) for _ in ids]
    captions = tables.lines(rng, ids)["text"]
    return pa.table({"__key__": ids.astype(str), "txt": captions, "bin": noise})


def vectors(rng: Generator, ids: tables.Ids) -> pa.Table:
    """An embedding and some tokens."""
    floats = rng.random((len(ids), 256), np.float32)
    tokens = [rng.integers(50_000, size=size) for size in rng.integers(2, 200, len(ids))]
    return pa.table({"id": ids, "embedding": list(floats), "tokens": tokens})


def _write_archive(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        for number, page in enumerate(table.to_pylist()):
            response = _HTTP_HEAD + page["text"].encode()
            for kind, content in (b"request", b"GET / HTTP/1.1\r\n\r\n"), (b"response", response):
                fields = kind, number, page["url"].encode(), kind, len(content), content
                file.write(gzip.compress(_WARC_RECORD % fields, 6))


def _write_workbook(table: pa.Table, path: Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    for row in [table.column_names, *zip(*table.to_pydict().values())]:
        sheet.append(row)
    book.save(path)


def _write_examples(table: pa.Table, path: Path) -> None:
    from tfrecord import TFRecordWriter

    names = {pa.int64(): "int", pa.string(): "byte"}
    kinds = [names.get(getattr(kind, "value_type", kind), "float") for kind in table.schema.types]
    writer = TFRecordWriter(str(path))
    for row in table.to_pylist():
        values = (value.encode() if isinstance(value, str) else value for value in row.values())
        writer.write(dict(zip(row, zip(values, kinds))))
    writer.close()


def _write_arrow(table: pa.Table, path: Path) -> None:
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)  # as the datasets library does


WRITERS = {
    "json": lambda table, path: path.write_bytes(msgspec.json.encode(table.to_pylist())),
    "warc.gz": _write_archive,
    "xlsx": _write_workbook,
    "tfrecords": _write_examples,
    "arrow": _write_arrow,
}


def _huggingface(paths: list[str]) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"  # Ray Data would look for the dataset on the Hub.
    import datasets

    return datasets.concatenate_datasets(list(map(datasets.Dataset.from_file, paths)))


def _pages_on_raypipe(rp: Any, files: Any) -> Any:
    """Sizes, so that writing the pages again does not take most of the time."""
    return (
        rp.read_warc(files.folder)
        .map(len, inputs=["bytes"], outputs=["size"])
        .select("url", "size")
    )


def _pages_on_daft(daft: Any, files: Any) -> Any:
    responses = daft.read_warc(files.paths).where(daft.col("WARC-Type") == "response")
    size = daft.col("warc_content").length().cast(daft.DataType.int64()) - len(_HTTP_HEAD)
    return responses.select(daft.col("WARC-Target-URI").alias("url"), size.alias("size"))


# By format: a function of the engine's module and the input.
ON_RAYPIPE = {
    "json": lambda rp, files: rp.read_json(files.folder),
    "warc.gz": _pages_on_raypipe,
    "xlsx": lambda rp, files: rp.read_excel(files.folder),
    "tfrecords": lambda rp, files: rp.read_tfrecord(files.folder),
    "arrow": lambda rp, files: rp.from_huggingface(_huggingface(files.paths)),
}
ON_RAY_DATA = {
    "tfrecords": lambda data, files: data.read_tfrecords(files.folder),
    "arrow": lambda data, files: data.from_huggingface(_huggingface(files.paths)),
}
ON_DAFT = {"warc.gz": _pages_on_daft}


def _examples_in(path: str) -> list[dict[str, Any]]:
    from tfrecord import example_pb2, tfrecord_iterator

    parsed = (example_pb2.Example.FromString(bytes(r)) for r in tfrecord_iterator(path))
    return [
        {name: feature.SerializeToString() for name, feature in one.features.feature.items()}
        for one in parsed
    ]


def _members_of(path: str) -> list[dict[str, Any]]:
    with tarfile.open(path) as shard:
        return [{"name": m.name, "content": shard.extractfile(m).read()} for m in shard]


# The outputs that DuckDB cannot read, by a function that gives a part's rows.
READ_BACK = {"tfrecord": _examples_in, "webdataset": _members_of}
