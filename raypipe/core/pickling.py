"""Serialising functions and values, with large buffers kept out of the pickle."""

import pickle
import sys
from typing import Any, NamedTuple

import numpy as np


class Pickled(NamedTuple):
    data: bytes
    buffers: list[Any]

    @property
    def size(self) -> int:
        return len(self.data) + sum(int(buffer.nbytes) for buffer in self.buffers)

    def load(self) -> Any:
        return pickle.loads(self.data, buffers=self.buffers)


def cloudpickle() -> Any:
    """Ray's copy once Ray is loaded: only that one knows Ray's handles and the classes it sent."""
    if "ray" in sys.modules:
        import ray.cloudpickle as module
    else:
        import cloudpickle as module
    return module


def dumps(value: Any) -> bytes:
    data: bytes = cloudpickle().dumps(value, protocol=5)
    return data


def dumps_shared(value: Any) -> Pickled:
    """Pickle so that arrays are read straight from Ray's object store, one copy per node."""
    buffers: list[pickle.PickleBuffer] = []
    data = cloudpickle().dumps(value, protocol=5, buffer_callback=buffers.append)
    return Pickled(data, [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])
