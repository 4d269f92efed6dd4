"""Plain text: a row for each line."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from raypipe.data.block import Block
from raypipe.data.known import KnownColumn, KnownColumns
from raypipe.data.origins import Ints, Origins
from raypipe.io.formats.lines import LineSource, not_utf8, raw_records
from raypipe.io.source import InputSplit, Planner
from raypipe.operator.context import OperatorContext


def _decode(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        raise not_utf8(error) from None


@dataclass(frozen=True, eq=False, kw_only=True)
class TextSource(LineSource):
    kind = "read_text"
    extensions = frozenset({".txt", ".text", ".log", ".md", ".rst"})

    def known_columns(self, splits: Sequence[InputSplit], planner: Planner) -> KnownColumns:
        return {"text": KnownColumn(pa.string())} | self.added_columns(splits)

    def parse(self, data: bytes, ends: Ints, origins: Origins, context: OperatorContext) -> Block:
        if b"\r" not in data:
            offsets = np.append(0, ends - np.arange(1, len(ends) + 1)).astype(np.int32)
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.replace(b"\n", b""))]
            try:
                data.isascii() or data.decode()
                return Block(
                    {"text": pa.Array.from_buffers(pa.string(), len(ends), buffers)}, origins
                )
            except UnicodeDecodeError:
                pass
        lines = data.replace(b"\r\n", b"\n").split(b"\n")[:-1]
        texts, errors = context.attempt(_decode, origins, lines)
        if errors:
            origins = context.reject(raw_records(lines, origins), errors).origins
        return Block({"text": texts}, origins)
