"""Ready-made functions for images, which are arrays of shape (height, width, channels)."""

import io
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from raypipe.support.extras import require

Resampling = Literal["nearest", "box", "bilinear", "hamming", "bicubic", "lanczos"]


def decode_image(data: bytes, mode: str | None = "RGB") -> NDArray[Any]:
    """Decode an image file, upright by its EXIF tag. One that is corrupt or cut short raises.

    Args:
        data: The file's bytes.
        mode: One of Pillow's modes, or None to keep the file's.

    Returns:
        Its pixels, of shape (height, width, channels).

    Example:
        >>> from PIL import Image
        >>> Image.new("RGB", (4, 2)).save("a.png")
        >>> rp.transforms.decode_image(Path("a.png").read_bytes()).shape
        (2, 4, 3)
    """
    pillow = _pillow("Image")
    try:
        image = pillow.open(io.BytesIO(data))
    except pillow.UnidentifiedImageError:
        # Pillow's message holds only the address of a buffer.
        raise pillow.UnidentifiedImageError(f"these {len(data):,} bytes are not an image") from None
    with image:
        _pillow("ImageOps").exif_transpose(image, in_place=True)
        if mode is None and image.mode == "P":  # its values are indexes, not colours
            mode = "RGBA" if image.has_transparency_data else "RGB"
        elif mode in ("L", "LA", "RGB", "RGBA") and image.mode.startswith("I;16"):
            # Pillow would clip 16 bits to 8, and so turn nearly everything white.
            image = pillow.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.atleast_3d(np.array(image if mode in (None, image.mode) else image.convert(mode)))


def resize(
    image: ArrayLike, size: int | Sequence[int], method: Resampling = "bilinear"
) -> NDArray[Any]:
    """Scale an image.

    Args:
        image: Of shape (height, width) or (height, width, channels).
        size: (height, width), or one number for both.
        method: "nearest", "box", "bilinear", "hamming", "bicubic" or "lanczos".

    Returns:
        The image at that size, with the same dtype.

    Example:
        >>> rp.transforms.resize(np.zeros((8, 8, 3), np.uint8), (2, 4)).shape
        (2, 4, 3)
    """
    pillow = _pillow("Image")
    pixels = np.asarray(image)
    if pixels.ndim not in (2, 3):
        raise ValueError(f"an image has 2 or 3 dimensions, but this has shape {pixels.shape}")
    sides = np.asarray(size)
    if sides.shape not in ((), (2,)) or sides.dtype.kind not in "iu" or (sides < 1).any():
        raise ValueError(f"size must be (height, width) or one number, above 0, not {size!r}")
    height, width = np.broadcast_to(sides, 2).tolist()
    methods = {choice.name.lower(): choice for choice in pillow.Resampling}
    if method not in methods:
        raise ValueError(f"method must be one of {', '.join(methods)}, not {method!r}")

    def scaled(plane: NDArray[Any]) -> NDArray[Any]:
        return np.array(pillow.fromarray(plane).resize((width, height), methods[method]))

    if method == "nearest":  # picked, not computed, so that labels of any dtype stay exact
        rows = (2 * np.arange(height) + 1) * pixels.shape[0] // (2 * height)
        columns = (2 * np.arange(width) + 1) * pixels.shape[1] // (2 * width)
        return np.asarray(pixels[np.ix_(rows, columns)])
    if pixels.dtype == np.uint8 and pixels.shape[2:] in ((), (3,)):
        return scaled(pixels)
    planes = np.moveaxis(np.atleast_3d(pixels).astype(np.float32), 2, 0)
    result = np.stack([scaled(plane) for plane in planes], axis=2)
    if pixels.dtype.kind in "iu":
        limits = np.iinfo(pixels.dtype)
        result = np.rint(result, dtype=np.float64).clip(limits.min, limits.max)
    return result.reshape(height, width, *pixels.shape[2:]).astype(pixels.dtype)


def _pillow(module: str) -> Any:
    return require(f"PIL.{module}", "images", "an image function")
