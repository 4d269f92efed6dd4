"""Ready-made functions for arrays."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray


def normalize(
    array: ArrayLike,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    scale: float = 1.0,
    dtype: DTypeLike = "float32",
) -> NDArray[Any]:
    """Compute `(array * scale - mean) / std`. Channels are the last axis.

    Args:
        array: The values.
        mean, std: One value, or one for each channel.
        scale: For 8-bit pixels and statistics from 0 to 1, pass `1 / 255`.
        dtype: The result's type, a floating-point one.

    Returns:
        A new array of the same shape.

    Example:
        >>> rp.transforms.normalize([0, 255], mean=0.5, std=0.5, scale=1 / 255)
        array([-1.,  1.], dtype=float32)
    """
    if np.dtype(dtype).kind != "f":
        raise ValueError(f"dtype must be a floating-point type, not {np.dtype(dtype)}")
    if array is None:  # NumPy would make it NaN
        raise TypeError("the array is null")
    result = np.array(array, dtype)
    centre, spread = (np.asarray(_without_column_names(value), dtype) for value in (mean, std))
    if not spread.all():
        raise ValueError("std must not be 0")
    result *= scale
    result -= centre
    result /= spread
    return result


def space_to_batch_nd(array: ArrayLike, block_shape: Any, paddings: Any = None) -> NDArray[Any]:
    """Move blocks of the spatial dimensions into the first, as `tf.space_to_batch_nd` does.

    Args:
        array: Of shape [batch, *spatial, *rest].
        block_shape: One size for each spatial dimension.
        paddings: How many zeros to add first, as a [before, after] for each spatial dimension.

    Returns:
        An array with a longer first dimension, and shorter spatial ones.

    Example:
        >>> rp.transforms.space_to_batch_nd([[1, 2, 3, 4]], block_shape=[2]).tolist()
        [[1, 3], [2, 4]]
    """
    blocks, amounts = check_blocks(block_shape, paddings, "paddings")
    values, rank = _with_spatial_dimensions(array, blocks), len(blocks)
    batch, rest = values.shape[0], values.shape[1 + rank :]
    padded = np.pad(values, [(0, 0), *amounts, *[(0, 0)] * len(rest)])
    sizes = padded.shape[1 : 1 + rank]
    if any(size % block for size, block in zip(sizes, blocks)):
        raise ValueError(
            f"the padded sizes {list(sizes)} are not multiples of block_shape {blocks}"
        )
    counts = [size // block for size, block in zip(sizes, blocks)]
    split = padded.reshape(batch, *(n for pair in zip(counts, blocks) for n in pair), *rest)
    moved = np.moveaxis(split, range(2, 2 * rank + 1, 2), range(rank))
    return moved.reshape(batch * math.prod(blocks), *counts, *rest)


def batch_to_space_nd(array: ArrayLike, block_shape: Any, crops: Any = None) -> NDArray[Any]:
    """Undo `space_to_batch_nd`, as `tf.batch_to_space` does.

    Args:
        array: Of shape [batch, *spatial, *rest].
        block_shape: One size for each spatial dimension.
        crops: What to cut off at the end, as a [before, after] for each spatial dimension.

    Returns:
        An array with a shorter first dimension, and longer spatial ones.

    Example:
        >>> rp.transforms.batch_to_space_nd([[1, 3], [2, 4]], block_shape=[2]).tolist()
        [[1, 2, 3, 4]]
    """
    blocks, amounts = check_blocks(block_shape, crops, "crops")
    values, rank = _with_spatial_dimensions(array, blocks), len(blocks)
    batch, left_over = divmod(len(values), math.prod(blocks))
    if left_over:
        raise ValueError(
            f"the batch size {len(values)} is not a multiple of {math.prod(blocks)}, "
            f"the product of block_shape {blocks}"
        )
    sizes = [count * block for count, block in zip(values.shape[1:], blocks)]
    if any(before + after > size for (before, after), size in zip(amounts, sizes)):
        raise ValueError(f"crops {amounts} take more than the sizes {sizes}")
    split = values.reshape(*blocks, batch, *values.shape[1:])
    moved = np.moveaxis(split, range(rank), range(2, 2 * rank + 1, 2))
    whole = moved.reshape(batch, *sizes, *values.shape[1 + rank :])
    kept = (slice(before, size - after) for (before, after), size in zip(amounts, sizes))
    return whole[:, *kept].copy()


def check_blocks(block_shape: Any, amounts: Any, name: str) -> tuple[list[int], list[list[int]]]:
    """Both as plain lists, or a ValueError. `name` is what `amounts` is called; None is zeros."""
    blocks = _integers(block_shape, "block_shape")
    if blocks.ndim != 1 or not blocks.size or (blocks < 1).any():
        raise ValueError(
            f"block_shape must be a list of sizes, each 1 or more, not {blocks.tolist()}"
        )
    pairs = np.zeros((len(blocks), 2), int) if amounts is None else _integers(amounts, name)
    if pairs.shape != (len(blocks), 2):
        raise ValueError(
            f"{name} must have shape ({len(blocks)}, 2), a [before, after] for each size in "
            f"block_shape, not {pairs.shape}"
        )
    if (pairs < 0).any():
        raise ValueError(f"{name} must not be negative: {pairs.tolist()}")
    return blocks.tolist(), pairs.tolist()


def _check_captured(name: str, values: Mapping[str, Any]) -> None:
    if values.keys() >= {"block_shape", name}:
        check_blocks(values["block_shape"], values[name], name)


# What the plan calls with these functions' captured values, before any row is read.
vars(space_to_batch_nd)["check_captured"] = functools.partial(_check_captured, "paddings")
vars(batch_to_space_nd)["check_captured"] = functools.partial(_check_captured, "crops")


def _integers(value: Any, name: str) -> NDArray[Any]:
    problem = f"{name} must be a regular array of whole numbers, not"
    try:
        array = np.asarray(_without_column_names(value))
    except ValueError:
        raise ValueError(f"{problem} {value!r:.80}") from None
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{problem} {value!r:.80}")
    return array


def _without_column_names(value: Any) -> Any:
    """A captured dataset arrives as rows. One column makes a vector, and more make a matrix."""
    if not isinstance(value, list) or not value or not isinstance(value[0], dict):
        return value
    names = list(value[0])
    if len(names) == 1:
        return [row.get(names[0]) for row in value]
    return [[row.get(name) for name in names] for row in value]


def _with_spatial_dimensions(array: ArrayLike, blocks: list[int]) -> NDArray[Any]:
    values = np.asarray(array)
    if values.ndim <= len(blocks):
        raise ValueError(
            f"block_shape {blocks} needs a batch dimension and {len(blocks)} more, "
            f"but the array has shape {values.shape}"
        )
    return values
