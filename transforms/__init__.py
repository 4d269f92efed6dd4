"""Ready-made functions, for `map(rp.capture(f, ...), inputs=..., outputs=...)`."""

from raypipe.transforms.library.arrays import batch_to_space_nd, normalize, space_to_batch_nd
from raypipe.transforms.library.images import decode_image, resize

__all__ = ["batch_to_space_nd", "decode_image", "normalize", "resize", "space_to_batch_nd"]
