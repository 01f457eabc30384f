"""Array types for annotations, and checks on images."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from udet_ros.utils.errors import UdetError

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Image = NDArray[Any]
"""H x W x 3 uint8, in BGR order."""

MAX_PIXELS = 40_000_000
"""More than 8K video has."""
MAX_SIDE = 16_384


def check_size(width: int, height: int) -> None:
    """Refuse an image that is empty or too large, before memory is spent on it."""
    if min(width, height) < 1:
        raise UdetError(f"the image is empty: {width}x{height} pixels")
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise UdetError(
            f"the image is {width}x{height} pixels; the limit is {MAX_PIXELS // 10**6} megapixels "
            f"and {MAX_SIDE} pixels a side"
        )


def check_image(image: object) -> None:
    """Refuse anything but a non-empty H x W x 3 uint8 array."""
    if not isinstance(image, np.ndarray):
        raise UdetError(f"the image must be a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise UdetError(
            f"the image must be H x W x 3 uint8 in BGR order, not {image.shape} {image.dtype}"
        )
    check_size(image.shape[1], image.shape[0])
