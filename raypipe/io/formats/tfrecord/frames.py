"""A TFRecord file is records, each after its length. Length and record each have a checksum."""

import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import IO

from raypipe.io.formats import lines
from raypipe.support.extras import require

_HEAD, _LENGTH, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<Q"), struct.Struct("<I")
_READ_BYTES = 1 << 20


@functools.cache
def checksummer() -> Callable[[bytes], int]:
    crc32c = require("google_crc32c", "tfrecord", "TFRecord").value

    def masked(data: bytes) -> int:
        crc: int = crc32c(data)
        return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF

    return masked


@functools.lru_cache(maxsize=4096)
def _head(size: int) -> bytes:
    return _HEAD.pack(size, checksummer()(_LENGTH.pack(size)))


def framed(records: Sequence[bytes]) -> bytes:
    checksum, pack = checksummer(), _CHECKSUM.pack
    return b"".join([part for r in records for part in (_head(len(r)), r, pack(checksum(r)))])


def _pass_over(stream: IO[bytes], size: int) -> bool:
    while size and (data := stream.read(min(size, _READ_BYTES))):
        size -= len(data)
    return not size


def runs_of_records(stream: IO[bytes]) -> Iterator[list[bytes | Exception]]:
    """A damaged record is given as an error. A damaged length hides the rest, and raises."""
    checksum, data, count, due = checksummer(), b"", 0, 0
    while more := stream.read(max(_READ_BYTES, due)):
        data += more
        run: list[bytes | Exception] = []
        start, due, is_damaged = 0, 0, False
        while (first := start + _HEAD.size) <= len(data):
            (size,) = _LENGTH.unpack_from(data, start)
            if is_damaged := not data.startswith(_head(size), start):
                break
            end = first + size + _CHECKSUM.size
            if end > len(data):
                due = end - len(data)
                break
            record, start = data[first : first + size], end
            is_whole = checksum(record) == _CHECKSUM.unpack_from(data, first + size)[0]
            run.append(record if is_whole else ValueError("the record fails its checksum"))
        data = data[start:]
        if due and size > lines.MOST_RECORD_BYTES and _pass_over(stream, due):
            data, due = b"", 0
            run.append(lines.RecordTooLarge())
        if run:
            yield run
        count += len(run)
        if is_damaged:
            cause = "the file is damaged" if count else "this is not a TFRecord file, or is damaged"
            raise ValueError(f"{cause}: the length of record {count + 1:,} fails its checksum")
        if due and size > lines.MOST_RECORD_BYTES:
            break
    if data:
        raise ValueError(f"the file is cut off in record {count + 1:,}")
