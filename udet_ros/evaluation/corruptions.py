"""Ways in which a camera's picture goes bad.

Each takes and returns H x W x 3 uint8 BGR. Random choices are seeded by the image, so a frame is
corrupted the same way in every run. Training's augmentation shares no code with these, so that
they test a model on faults that it has not seen.
"""

import zlib
from collections.abc import Callable

import cv2
import numpy as np

from udet_ros.utils.arrays import Floats, Image

type Corruption = Callable[[Image], Image]

HIDDEN_SHARES = (1 / 7, 1 / 3)
"""The least and the most of the view that mud, a smear or glare hides completely."""

_NIGHT = (90 * np.linspace(0, 1, 256) ** 2.2).astype(np.uint8)
_MUD_BGR = np.array([0.42, 0.62, 0.8], np.float32)
_SUN_BGR = np.array([0.8, 0.93, 1.0], np.float32)


def _random(image: Image) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(image[::16, ::16].tobytes()))


def _noisy(image: Image, deviation: float) -> Image:
    """Add Gaussian noise, in grey levels."""
    noise = _random(image).standard_normal(image.shape, dtype=np.float32) * deviation
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def _covered(image: Image) -> Image:
    """A hand or a leaf on the lens lets through only a dim glow."""
    glow = cv2.GaussianBlur(cv2.resize(image, (16, 8), interpolation=cv2.INTER_AREA), (0, 0), 2)
    spread = cv2.resize(glow, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    return _noisy(cv2.multiply(spread, np.array([0.15, 0.2, 0.45, 0])), 3)


def _fractal_noise(image: Image, random: np.random.Generator) -> Floats:
    """Return H x W noise of about unit variance, with detail from a third to 1/48 of the height."""
    height, width = image.shape[:2]
    total = np.zeros((height, width), np.float32)
    for rows in (3, 6, 12, 24, 48):
        grid = random.standard_normal((rows, max(rows * width // height, 1)), dtype=np.float32)
        total += cv2.resize(grid, (width, height), interpolation=cv2.INTER_CUBIC) * 3 / rows
    return total


def _distances(image: Image, random: np.random.Generator, stretch: float = 1) -> Floats:
    """Return H x W distances from a random place, over the square root of the image's area.

    Lines of equal distance are ellipses, `stretch` times longer in a random direction.
    """
    height, width = image.shape[:2]
    x = np.arange(width, dtype=np.float32) - random.uniform(0.15, 0.85) * width
    y = np.arange(height, dtype=np.float32)[:, None] - random.uniform(0.15, 0.85) * height
    angle = random.uniform(0, np.pi)
    cos, sin = float(np.cos(angle)), float(np.sin(angle))
    distances = np.hypot((x * cos + y * sin) / stretch, y * cos - x * sin)
    return np.asarray(distances / (height * width) ** 0.5)


def _radius(distances: Floats, random: np.random.Generator) -> float:
    """Return the distance within which lies a random one of the `HIDDEN_SHARES` of the view."""
    return float(np.quantile(distances, random.uniform(*HIDDEN_SHARES)))


def _overlaid(image: Image, layer: Image, outside: Floats) -> Image:
    """Show `layer` where H x W `outside` is 0 or less, fading into `image` where it reaches 1."""
    clear = outside.clip(0, 1).astype(np.float32)
    return cv2.blendLinear(image, layer, clear, 1 - clear)


def _mud(image: Image) -> Image:
    """An opaque, mottled brown splash with a ragged edge, as bright as the scene lights it."""
    random = _random(image)
    distances = _distances(image, random, 1.5) + 0.07 * _fractal_noise(image, random)
    brightness = image.mean() * random.uniform(0.35, 0.9)
    shades = brightness * (1 + 0.15 * _fractal_noise(image, random))
    layer = cv2.convertScaleAbs(shades[..., None] * _MUD_BGR)
    return _overlaid(image, layer, (distances - _radius(distances, random)) / 0.025)


def _smear(image: Image) -> Image:
    """A streak of grease, which refracts and diffuses the scene into a milky blur."""
    random, (height, width) = _random(image), image.shape[:2]
    distances = _distances(image, random, 3) + 0.015 * _fractal_noise(image, random)
    small = cv2.resize(image, (max(48 * width // height, 1), 48), interpolation=cv2.INTER_AREA)
    rows, columns = np.indices(small.shape[:2], np.float32)
    x, y = columns + 3 * _fractal_noise(small, random), rows + 3 * _fractal_noise(small, random)
    refracted = cv2.remap(
        cv2.GaussianBlur(small, (0, 0), 3), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )
    milky = cv2.convertScaleAbs(refracted, alpha=0.75, beta=0.4 * float(image.mean()))
    layer = cv2.resize(milky, (width, height), interpolation=cv2.INTER_CUBIC)
    return _overlaid(image, layer, (distances - _radius(distances, random)) / 0.05)


def _glare(image: Image) -> Image:
    """The sun or a headlight: a saturated core, in a veil that falls with the cube of distance."""
    random = _random(image)
    distances = _distances(image, random, 1.3) * (1 + 0.04 * _fractal_noise(image, random))
    veil = (_radius(distances, random) / np.maximum(distances, 1e-3)) ** 3
    light = 255 * veil.clip(0, 2)[..., None] * _SUN_BGR / _SUN_BGR.min()
    return cv2.add(image, light.astype(np.float32), dtype=cv2.CV_8U)


MODERATE: dict[str, Corruption] = {
    "blur": lambda image: cv2.GaussianBlur(image, (0, 0), 2),
    "noise": lambda image: _noisy(image, 15),
    "darkness": lambda image: cv2.convertScaleAbs(image, alpha=0.3),
    "fog": lambda image: cv2.convertScaleAbs(image, alpha=0.5, beta=0.5 * 211),
}
"""The detector should still work under these, with error bars that still hold."""

SEVERE: dict[str, Corruption] = {
    "covered": _covered,
    "black": lambda image: _noisy(cv2.convertScaleAbs(image, alpha=0.01), 2),
    "saturated": lambda image: cv2.convertScaleAbs(image, alpha=8, beta=100),
    "night": lambda image: _noisy(cv2.LUT(image, _NIGHT), 3),
    "heavy blur": lambda image: cv2.GaussianBlur(image, (0, 0), 8),
}
"""Severe faults of the whole image. Such a frame's state should not be `ok`."""

VIEW_FAULTS: dict[str, Corruption] = {
    "mud": _mud,
    "smear": _smear,
    "glare": _glare,
    "upside down": lambda image: cv2.rotate(image, cv2.ROTATE_180),
}
"""Faults as severe, which leave much of the image sharp and well exposed."""
