"""Columns of text end to end, so that one loop can take any number of them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from raypipe.compiler.buffers import allocate
from raypipe.compiler.readers.spans import padded
from raypipe.compiler.runtime.primitives import Bytes, Int32s
from raypipe.data.buffers import content

# The longest escape takes six bytes for one, and Arrow's offsets have 32 bits.
MOST_BYTES = 128 << 20


def end_to_end(columns: Sequence[pa.Array]) -> tuple[Bytes, Int32s]:
    """The padded text of string arrays of one length, and its cells' offsets."""
    rows, size = len(columns[0]), 0
    offsets = allocate(len(columns) * rows + 1, np.int32)
    for index, column in enumerate(columns):
        own = np.frombuffer(column.buffers()[1], np.int32, rows + 1, 4 * column.offset)
        np.add(own, size - own[0], out=offsets[index * rows : (index + 1) * rows + 1])
        size += int(own[-1] - own[0])
    return padded(*map(content, columns)), offsets
