"""Users' own file formats. They get folders, compression, origins and the commit like any other."""

import abc
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import IO, Any, ClassVar

from raypipe.data.block import Block, Row
from raypipe.errors import GraphError
from raypipe.io.adapters import check_instance
from raypipe.io.formats.streamed import StreamedSource
from raypipe.io.records import Record
from raypipe.io.storage.file_format import Format, FramedPart
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext


class Reader(abc.ABC):
    """Subclass this to read a format of your own, and pass an instance to `rp.read_with`.

    Example:
        >>> class Numbers(rp.Reader):
        ...     def read(self, stream, path):
        ...         return ({"n": int(line)} for line in stream)
        >>> _ = Path("a.log").write_text("7")
        >>> rp.read_with(Numbers(), "a.log").collect()
        [{'n': 7}]
    """

    #: In a folder, only files with these extensions are read, such as `[".log"]`. None takes all.
    extensions: Sequence[str] | None = None

    @abc.abstractmethod
    def read(self, stream: IO[bytes], path: str) -> Iterable[Record]:
        """Yield one item for each record of a file, given its decompressed content.

        An item is a row; or an exception, which fails that record and no other; or None, for a
        record that is not a row, such as a comment. Failures call the nth item line n.
        Raising makes the file a bad file.
        """


class Writer(abc.ABC):
    """Subclass this to write a format of your own, and pass an instance to `write_with`.

    Example:
        >>> class Numbers(rp.Writer):
        ...     def encode(self, row):
        ...         return b"%d;" % row["id"]
        >>> rp.range(3).write_with(Numbers(), "out").bytes_written
        6
    """

    #: How the parts' names end, such as `".log"`.
    extension: str = ".bin"

    def header(self) -> bytes:
        """What each part starts with."""
        return b""

    @abc.abstractmethod
    def encode(self, row: Row) -> bytes:
        """One row's bytes. Raising fails that row and no other."""

    def footer(self) -> bytes:
        """What each part ends with."""
        return b""


def _dotted(extension: str) -> str:
    return "." + extension.removeprefix(".")


@dataclass(frozen=True, eq=False, kw_only=True)
class CustomSource(StreamedSource):
    kind: ClassVar[str] = "read_with"

    reader: Reader

    def __post_init__(self) -> None:
        super().__post_init__()
        check_instance(self.reader, Reader, "reader")

    def label(self) -> str:
        return type(self.reader).__name__

    def takes(self, file: File) -> bool:
        own = self.reader.extensions
        if own is None:
            return True
        endings = tuple(_dotted(e).lower() for e in ([own] if isinstance(own, str) else own))
        return file.extension in endings or file.location.path.lower().endswith(endings)

    def records(self, stream: IO[bytes], path: str) -> Iterable[Record]:
        return self.reader.read(stream, path)


@dataclass(frozen=True, kw_only=True)
class CustomFormat(Format):
    name: ClassVar[str] = "with"

    writer: Writer

    def __post_init__(self) -> None:
        check_instance(self.writer, Writer, "writer")
        if not re.fullmatch(r"[\w.]+", self.writer.extension):
            raise GraphError(
                f"A Writer's extension is like '.log', not {self.writer.extension!r:.80}."
            )

    @property
    def extension(self) -> str:
        return super().extension.replace(f".{self.name}", _dotted(self.writer.extension), 1)

    def _encode_row(self, row: Row) -> bytes:
        data = self.writer.encode(row)
        if not isinstance(data, bytes | bytearray):
            raise TypeError(f"encode() returned {type(data).__name__} where bytes are due")
        return data

    def encode(self, block: Block, context: OperatorContext) -> tuple[bytes, Block]:
        (rows,), block = context.values(block, None)
        encoded, block = context.call(self._encode_row, block, rows)
        return b"".join(encoded), block

    def open(self, stream: Any, first: bytes) -> FramedPart:
        return FramedPart(super().open(stream, first), self.writer.header(), self.writer.footer)
