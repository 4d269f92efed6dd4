"""Writing WebDataset shards: each row is a sample, with a file for each column that is not null."""

import io
import re
import tarfile
import uuid
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from raypipe.data import columns as cols
from raypipe.data.block import Block, Row
from raypipe.io.formats import lines
from raypipe.io.formats.csv import spelling
from raypipe.io.formats.webdataset import ABOUT_THE_SHARD
from raypipe.io.storage.file_format import Encoder, Format, FramedPart
from raypipe.operator.context import OperatorContext
from raypipe.support.extras import require

KEY = "__key__"
_IMAGES = {"jpg": "JPEG", "jpeg": "JPEG", "png": "PNG", "webp": "WEBP", "ppm": "PPM"}
# Readers take a name's first dot to end the key. A path must not lead out of where it is unpacked.
_USABLE_KEY = re.compile(r"(?:(?!\.\.?/)[^/\0]+/)*[^/.\0]+")
_USABLE_EXTENSION = re.compile(r"[^/\0]+")

_NAME_BYTES, _SIZE_AT, _CHECKSUM_AT = 100, 124, 148
_BLANK = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)
_HEADER = b"%b%b%b%b%%06o\0 %b" % (
    b"%b",
    _BLANK[_NAME_BYTES:_SIZE_AT],
    b"%b\0",
    _BLANK[_SIZE_AT + 12 : _CHECKSUM_AT],
    _BLANK[_CHECKSUM_AT + 8 :],
)
_BLANK_SUM = int(_BLANK[_CHECKSUM_AT : _CHECKSUM_AT + 6], 8) - sum(b"0" * 11)


def _header(path: str, size: int) -> bytes:
    """`tarfile` is many times slower than filling in a blank header, where the name fits one."""
    if len(path) > _NAME_BYTES or not path.isascii():
        member = tarfile.TarInfo(path)
        member.size = size
        return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "strict")
    name, digits = path.encode(), b"%011o" % size
    return _HEADER % (name.ljust(_NAME_BYTES, b"\0"), digits, _BLANK_SUM + sum(name + digits))


def _image(value: Any, format: str) -> bytes:
    pillow, stream = require("PIL.Image", "images", "writing an image"), io.BytesIO()
    if not isinstance(value, pillow.Image):
        pixels = np.asarray(value)
        value = pillow.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    value.save(stream, format, quality=95)
    return stream.getvalue()


def _content(value: Any, extension: str) -> bytes:
    """A value in the form that readers decode files with this extension from."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    kind = extension.rpartition(".")[2].lower()
    if kind in _IMAGES:
        return _image(value, _IMAGES[kind])
    if kind == "npy" or (isinstance(value, np.ndarray) and kind != "json"):
        stream = io.BytesIO()
        np.save(stream, value, allow_pickle=False)
        return stream.getvalue()
    try:
        text = spelling.json_text(value) if kind == "json" else spelling.spell_value(value)
    except TypeError:
        raise TypeError(f"{extension!r} holds what cannot be written: {value!r:.80}") from None
    return str(text).encode()


class _Samples:
    """Encodes the rows of one shard after another."""

    def __init__(self) -> None:
        self._prefix, self._count = uuid.uuid4().hex[:16], 0
        self._last_key = ""

    def _key(self, given: Any) -> str:
        if given is None:
            self._count += 1
            return f"{self._prefix}{self._count:09}"
        key = str(given)
        is_name = isinstance(given, str | int | np.integer | uuid.UUID)
        if not (is_name and _USABLE_KEY.fullmatch(key)) or ABOUT_THE_SHARD.match(key):
            raise ValueError(
                f"{KEY} is {given!r:.80}, not a relative path with no dot in its last part"
            )
        if key == self._last_key:
            raise ValueError(
                f"the row before it has the {KEY} {key!r} too, and would merge with it"
            )
        return key

    def encode(self, row: Row) -> bytes:
        key, parts, used = self._key(row.get(KEY)), list[bytes](), set()
        for extension, value in row.items():
            if cols.is_null(value) or (extension.startswith("__") and extension.endswith("__")):
                continue
            if not _USABLE_EXTENSION.fullmatch(extension):
                raise ValueError(f"the column {extension!r} cannot be a file's extension")
            used.add(extension.lower())
            content = value if type(value) is bytes else _content(value, extension)
            if (size := len(content)) > lines.MOST_RECORD_BYTES:
                raise lines.RecordTooLarge
            parts += _header(f"{key}.{extension}", size), content, bytes(-size % tarfile.BLOCKSIZE)
        if not parts:
            raise ValueError("the row has no value to write, so readers would not see it")
        if len(used) * 3 < len(parts):
            raise ValueError("two columns differ only in case, which readers ignore")
        self._last_key = key
        return b"".join(parts)


@dataclass(frozen=True, kw_only=True)
class WebDatasetFormat(Format):
    name: ClassVar[str] = "webdataset"
    compressions: ClassVar[tuple[str, ...]] = ("gzip", "bz2")  # what Python's tarfile reads

    @property
    def extension(self) -> str:
        return super().extension.replace(self.name, "tar")

    def encoder(self) -> Encoder:
        samples = _Samples()

        def encode(block: Block, context: OperatorContext) -> tuple[bytes, Block]:
            (rows,), block = context.values(block, None)
            encoded, block = context.check(samples.encode, block, rows)
            return b"".join(encoded), block

        return encode

    def open(self, stream: Any, first: bytes) -> FramedPart:
        return FramedPart(super().open(stream, first), b"", lambda: bytes(2 * tarfile.BLOCKSIZE))
