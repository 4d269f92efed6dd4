"""Spreadsheets, web archives and shards, as other libraries write and read them."""

import io
from pathlib import Path
from typing import Any


def workbook(path: Path, hidden: str | None = None, **sheets: Any) -> Path:
    import openpyxl

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.active = len(sheets) - 1
    book.save(path)
    return path


def archive(path: Path, *records: tuple[str, str, bytes]) -> Path:
    """Each record is a kind, a URL and its content, HTTP headers included."""
    from warcio.recordloader import ArcWarcRecord
    from warcio.statusandheaders import StatusAndHeaders
    from warcio.warcwriter import WARCWriter

    with path.open("wb") as stream:
        writer = WARCWriter(stream, gzip=path.suffix == ".gz")
        for kind, url, content in records:
            content_type = "text/plain"
            if kind != "conversion":
                content_type = f"application/http; msgtype={kind}"
            own = {"WARC-Type": kind, "WARC-Target-URI": url, "WARC-Date": "2024-01-31T05:06:07Z"}
            headers = StatusAndHeaders("", list(own.items()), "WARC/1.0")
            parts = headers, io.BytesIO(content), None, content_type, len(content)
            writer.write_record(ArcWarcRecord("warc", kind, *parts))
    return path


def examples(path: Path, *rows: dict[str, tuple[Any, str]]) -> Path:
    """Each feature is its values and "byte", "float" or "int"."""
    from tfrecord import TFRecordWriter

    writer = TFRecordWriter(str(path))
    for row in rows:
        writer.write(row)
    writer.close()
    return path


def examples_in(folder: Path, **options: Any) -> list[dict[str, Any]]:
    """Each feature's kind and values."""
    from tfrecord import example_pb2, tfrecord_iterator

    def plain(feature: Any) -> tuple[str, list[Any]]:
        kind = feature.WhichOneof("kind")
        return kind, list(getattr(feature, kind).value)

    parsed = (
        example_pb2.Example.FromString(bytes(record))
        for part in sorted(folder.rglob("*.tfrecord*"))
        for record in tfrecord_iterator(str(part), **options)
    )
    return [{name: plain(f) for name, f in one.features.feature.items()} for one in parsed]


def samples_in(folder: Path, decoder: Any = None) -> list[dict[str, Any]]:
    import webdataset

    parts = [str(part) for part in sorted(folder.rglob("*.tar*"))]
    samples = webdataset.WebDataset(parts, shardshuffle=False, empty_check=False)
    return [
        {name: value for name, value in sample.items() if name not in ("__url__", "__local_path__")}
        for sample in (samples.decode(decoder) if decoder else samples)
    ]
