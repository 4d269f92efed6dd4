"""NumPy arrays as Arrow values that keep their shape and dtype."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from raypipe.errors import GraphError


@dataclass(frozen=True)
class Tensor:
    """The dtype and shape that an output must have. A row whose output differs fails.

    Args:
        dtype: A NumPy dtype, or its name.
        shape: A length for each dimension. `None` matches any length.

    Example:
        >>> outputs = {"x": rp.Tensor("float64", (None, 3))}
        >>> rp.range(2).map(lambda n: np.zeros((n, 3)), inputs="id", outputs=outputs).count()
        2
    """

    dtype: Any
    shape: tuple[int | None, ...]

    def __post_init__(self) -> None:
        try:
            np.dtype(self.dtype)
        except TypeError:
            raise GraphError(f"Tensor: {self.dtype!r} is not a NumPy dtype.") from None
        if not isinstance(self.shape, tuple | list):
            raise GraphError(f"Tensor: a shape is a tuple such as (None, 3), not {self.shape!r}.")

    def check(self, value: Any, column: str) -> None:
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"{column!r} must be a NumPy array, not {type(value).__name__}")
        if value.dtype != np.dtype(self.dtype):
            raise TypeError(f"{column!r} has dtype {value.dtype}, not {np.dtype(self.dtype)}")
        if value.ndim != len(self.shape) or any(
            wanted not in (None, found) for wanted, found in zip(self.shape, value.shape)
        ):
            raise ValueError(f"{column!r} has shape {value.shape}, not {tuple(self.shape)}")


class TensorType(pa.ExtensionType):  # type: ignore[misc]
    """Vectors are stored as lists, and other ranks as `struct<data, shape>` in row-major order."""

    def __init__(self, storage: pa.DataType) -> None:
        super().__init__(storage, "raypipe.tensor.v1")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage: pa.DataType, serialized: bytes) -> "TensorType":
        return cls(storage)

    def __hash__(self) -> int:
        return hash(self.storage_type)

    @property
    def shaped(self) -> bool:
        return bool(pa.types.is_struct(self.storage_type))

    @property
    def element(self) -> pa.DataType:
        return (self.storage_type[0].type if self.shaped else self.storage_type).value_type


@functools.cache
def tensor_type(element: pa.DataType, shaped: bool) -> TensorType:
    data = pa.large_list(element)
    return TensorType(pa.struct({"data": data, "shape": pa.list_(pa.int64())}) if shaped else data)


pa.register_extension_type(tensor_type(pa.float32(), False))


def is_tensor(kind: pa.DataType) -> bool:
    return isinstance(kind, TensorType | pa.FixedShapeTensorType)


def to_arrow(arrays: Sequence[NDArray[Any] | None], shaped: bool = False) -> pa.Array:
    """Pack arrays of one dtype."""
    present = [array for array in arrays if array is not None]
    values = np.concatenate([array.ravel() for array in present])
    if any(map(np.ma.is_masked, present)):
        raise TypeError("a masked array would lose its mask. Use its filled()")
    flat = pa.array(np.asarray(values))
    offsets = np.cumsum([0, *(0 if array is None else array.size for array in arrays)])
    nulls = None if len(present) == len(arrays) else pa.array([a is None for a in arrays])
    shaped = shaped or any(array.ndim != 1 for array in present)
    storage = pa.LargeListArray.from_arrays(offsets, flat, mask=nulls)
    if shaped:
        shapes = pa.array([None if a is None else a.shape for a in arrays], pa.list_(pa.int64()))
        storage = pa.StructArray.from_arrays([storage, shapes], ["data", "shape"], mask=nulls)
    return pa.ExtensionArray.from_storage(tensor_type(flat.type, shaped), storage)


def to_numpy(array: pa.Array) -> list[NDArray[Any] | None]:
    """Unpack into arrays that the caller may change."""
    data = array.storage
    if isinstance(array.type, pa.FixedShapeTensorType):
        shapes = [array.type.shape] * len(array)
    elif array.type.shaped:
        data, shape_column = data.flatten()
        shapes = shape_column.to_pylist()
    else:
        shapes = [(-1,)] * len(array)
    flat = data.flatten().to_numpy(zero_copy_only=False, writable=True)
    lengths = data.value_lengths().to_pylist()
    result: list[NDArray[Any] | None] = []
    start = 0
    for length, shape in zip(lengths, shapes):
        result.append(None if length is None else flat[start : start + length].reshape(shape))
        start += length or 0
    if order := getattr(array.type, "permutation", None):
        return [None if stored is None else stored.transpose(order) for stored in result]
    return result
