"""Ways in which a camera's picture goes bad. Each takes and returns H x W x 3 uint8 BGR."""

import zlib
from collections.abc import Callable

import cv2
import numpy as np

from udet_ros.utils.arrays import Image

_NIGHT = (90 * np.linspace(0, 1, 256) ** 2.2).astype(np.uint8)


def noisy(image: Image, deviation: float) -> Image:
    """Add Gaussian noise, in grey levels, that depends only on the image."""
    random = np.random.default_rng(zlib.crc32(image[::16, ::16].tobytes()))
    noise = random.standard_normal(image.shape, dtype=np.float32) * deviation
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def _covered(image: Image) -> Image:
    """A hand or a leaf on the lens lets through only a dim glow."""
    glow = cv2.GaussianBlur(cv2.resize(image, (16, 8), interpolation=cv2.INTER_AREA), (0, 0), 2)
    spread = cv2.resize(glow, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return noisy(cv2.multiply(spread, np.array([0.15, 0.2, 0.45, 0])), 3)


MODERATE: dict[str, Callable[[Image], Image]] = {
    "blur": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "noise": lambda image: noisy(image, 15),
    "darkness": lambda image: cv2.convertScaleAbs(image, alpha=0.3),
    "fog": lambda image: cv2.convertScaleAbs(image, alpha=0.5, beta=0.5 * 211),
}
"""The detector should still work under these, with error bars that still hold."""

SEVERE: dict[str, Callable[[Image], Image]] = {
    "covered": _covered,
    "black": lambda image: noisy(cv2.convertScaleAbs(image, alpha=0.01), 2),
    "saturated": lambda image: cv2.convertScaleAbs(image, alpha=8, beta=100),
    "night": lambda image: noisy(cv2.LUT(image, _NIGHT), 3),
    "heavy blur": lambda image: cv2.GaussianBlur(image, (0, 0), 8),
}
"""Scene trust should flag these."""
