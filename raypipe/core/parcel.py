"""A block on its way to another task. Sending never changes a value."""

import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.core import pickling
from raypipe.core.block import Block
from raypipe.core.origins import Origins

Buckets = NDArray[np.uint32]


@dataclass(slots=True)
class Parcel:
    """A block, and for a shuffle the bucket of each row."""

    block: Block
    buckets: Buckets | None = None

    def keep(self, mask: NDArray[np.bool_]) -> "Parcel":
        return Parcel(self.block.keep(mask), None if self.buckets is None else self.buckets[mask])

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow's stream format trims slices, which pickling would send with their whole parent.
        data = self.block.data
        arrays = {}
        if isinstance(data, dict):
            arrays = {n: c for n, c in enumerate(data.values()) if not isinstance(c, list)}
            data = {name: c if isinstance(c, list) else None for name, c in data.items()}
        batch = pa.record_batch(list(arrays.values()), names=list(map(str, arrays)))
        packed = np.empty(_write(batch, pa.MockOutputStream()), np.uint8)
        _write(batch, pa.FixedSizeBufferWriter(pa.py_buffer(packed)))
        return unpack_v1, (packed, pickling.dumps(data), self.block.origins, self.buckets)


def _write(batch: pa.RecordBatch, stream: Any) -> int:
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write_batch(batch)
    return int(stream.tell())


class Lost(Exception):
    """Parcels went with the node that held them."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle


def fetch(handle: Any) -> list[Parcel]:
    """The parcels behind a handle: a list of them, a file, or a Ray object."""
    if isinstance(handle, list):
        return handle
    if hasattr(handle, "read"):
        return list(pickle.loads(handle.read()))
    import ray

    try:
        return list(ray.get(handle))
    except ray.exceptions.ObjectLostError:
        raise Lost(handle) from None


def unpack_v1(packed: Any, objects: bytes, origins: Origins, buckets: Buckets | None) -> Parcel:
    """Checkpoints name this function, so its name and arguments are a stored format."""
    data = pickle.loads(objects)
    if isinstance(data, dict):
        arrays = iter(pa.ipc.open_stream(pa.py_buffer(packed)).read_next_batch().columns)
        data = {name: next(arrays) if values is None else values for name, values in data.items()}
    return Parcel(Block(data, origins), buckets)
