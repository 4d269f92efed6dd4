"""What an output format is. Staging, partitioning and the commit are the same for all."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from raypipe.data.block import CACHE_ROWS, Block
from raypipe.io.storage.files import File
from raypipe.operator.context import OperatorContext

_SUFFIXES = {"gzip": ".gz", "zstd": ".zst", "bz2": ".bz2"}

Encoder = Callable[[Block, OperatorContext], tuple[Any, Block]]


class FramedPart:
    """A part of bytes, between a header and a footer."""

    def __init__(self, stream: Any, header: bytes, footer: Callable[[], bytes]) -> None:
        self._stream, self._footer = stream, footer
        stream.write(header)

    def write(self, data: bytes) -> None:
        self._stream.write(data)

    def close(self) -> None:
        with self._stream:
            self._stream.write(self._footer())


@dataclass(frozen=True, kw_only=True)
class Format:
    name: ClassVar[str]
    # Whether parts have a schema, which must be the same in all. If so `encode` gives tables.
    tabular: ClassVar[bool] = False
    # Whether partition columns live only in folder names, and types come from the values.
    typed: ClassVar[bool] = False
    compressions: ClassVar[tuple[str, ...]] = tuple(_SUFFIXES)

    compression: str | None = None

    @property
    def extension(self) -> str:
        return f".{self.name}{_SUFFIXES.get(self.compression or '', '')}"

    def encode(self, block: Block, context: OperatorContext) -> tuple[Any, Block]:
        """The rows that can be written, as a table or as bytes, and as a block. Others fail."""
        raise NotImplementedError

    def rows_at_once(self, block: Block, context: OperatorContext) -> int:
        """How many of these rows to encode as bytes in one call."""
        return CACHE_ROWS

    def encoder(self) -> Encoder:
        """What encodes one partition's rows as bytes, in order. It may remember earlier rows."""
        return self.encode

    def open(self, stream: Any, first: Any) -> Any:
        """Start a part, given the first of what it will hold.

        The result has `write`, which takes what `encode` gives, and `close`, which ends the stream.
        """
        return pa.output_stream(stream, self.compression)

    def write(self, part: Any, data: Any, context: OperatorContext) -> None:
        """Add what `encode` gave to what `open` did."""
        part.write(data)

    def read_back(self, file: File, types: Mapping[str, pa.DataType]) -> Any:
        """A tabular part's content as tables, for rewriting it with a wider schema."""
        raise NotImplementedError
