"""WARC web archives, and the WET files of their text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar

import pyarrow as pa

from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.io.formats import lines
from raypipe.io.formats.streamed import BUFFER_BYTES, StreamedSource
from raypipe.io.records import Record
from raypipe.io.source import InputSplit, Planner
from raypipe.support.extras import require

_MOST_HEADER_BYTES = 1 << 20
_READ_BYTES = 64 << 10  # FastWARC sets aside as much memory as a read asks for
_ROW_BYTES = 500  # apart from the body
_TYPES = {
    "url": pa.string(),
    "date": pa.timestamp("us", "UTC"),
    "status": pa.int64(),
    "content_type": pa.string(),
    "bytes": pa.binary(),
}


def _fastwarc() -> Any:
    return require("fastwarc.warc", "warc", "read_warc")


class _Counted:
    """FastWARC asks a stream for its position, which a decompressor cannot tell."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._position = stream, 0

    def read(self, size: int = -1) -> bytes:
        data = self._stream.read(size)
        self._position += len(data)
        return data

    def tell(self) -> int:
        return self._position


def _decoded_body(record: Any) -> bytes:
    parts, size = [], 0
    while part := record.reader.read(_READ_BYTES):
        parts.append(part)
        if (size := size + len(part)) > lines.MOST_RECORD_BYTES:
            raise lines.RecordTooLarge
    return b"".join(parts)


def _response(record: Any, content: bytes) -> tuple[int, str | None, bytes]:
    """The status, type and decoded body of an HTTP response."""
    blank_line = content.find(b"\r\n\r\n")
    head = content[: blank_line + 4] if blank_line >= 0 else content  # or more, if lines end in LF
    names = head.lower()
    is_encoded = b"content-encoding" in names or b"transfer-encoding" in names
    # From a copy, since a body that cannot be decoded would end FastWARC's reading of the file.
    record.set_bytes_content(content if is_encoded else head)
    record.parse_http("all", _MOST_HEADER_BYTES, quirks_mode=True)
    headers = record.http_headers
    if (status := headers.status_code) is None:
        raise ValueError(f"the response has no HTTP status line. It starts with {content[:40]!r}")
    body = _decoded_body(record) if is_encoded else content[len(head) - record.content_length :]
    return status, headers.get("Content-Type"), body


def _row(record: Any, content: bytes) -> Record:
    headers, date = record.headers, record.record_date
    url = headers.get("WARC-Target-URI")
    if url and url.startswith("<"):  # as wget writes it
        url = url[1:].removesuffix(">")
    try:
        if date is None:
            raise ValueError(f"its WARC-Date is {headers.get('WARC-Date')!r:.80}, not a time")
        if record.is_http:
            status, content_type, content = _response(record, content)
        else:
            status, content_type = None, headers.get("Content-Type")
    except (OSError, ValueError) as error:
        return ValueError(f"{url}: {error}")
    return {
        "url": url,
        "date": date,
        "status": status,
        "content_type": content_type,
        "bytes": content,
    }


@dataclass(frozen=True, eq=False, kw_only=True)
class WarcSource(StreamedSource):
    kind: ClassVar[str] = "read_warc"
    extensions: ClassVar[frozenset[str]] = frozenset({".warc", ".wet"})

    def __post_init__(self) -> None:
        super().__post_init__()
        _fastwarc()
        self.gunzip()

    def gunzip(self) -> Any:
        return require("isal.igzip", "warc", "read_warc").open

    def size_of(self, record: Record) -> int:
        return _ROW_BYTES + (len(record["bytes"]) if isinstance(record, dict) else 0)

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        own = {name: KnownColumn(kind) for name, kind in _TYPES.items()}
        return self.with_added_columns(own, splits)

    def records(self, stream: IO[bytes], path: str) -> Iterator[Record]:
        warc = _fastwarc()
        with_rows = warc.WarcRecordType.response, warc.WarcRecordType.conversion
        # FastWARC's own decompression takes a cut-off file for a whole one.
        archive = warc.ArchiveIterator(
            _Counted(stream),
            parse_http=False,
            max_header_len=_MOST_HEADER_BYTES,
            stream_detect=False,
            inplace=True,
            buffer_size=BUFFER_BYTES,
        )
        for number, record in enumerate(archive, 1):
            size, has_row = record.content_length, record.record_type in with_rows
            is_read = has_row and size <= lines.MOST_RECORD_BYTES
            content = record.reader.read() if is_read else b""
            present = len(content) if is_read else record.consume()
            if present < size or not (size or record.headers.get("Content-Length")):
                raise ValueError(f"the file is cut off or damaged in record {number:,}")
            if is_read:
                yield _row(record, content)
            else:
                yield lines.RecordTooLarge() if has_row else None
