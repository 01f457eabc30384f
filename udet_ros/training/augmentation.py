"""Augmentation of pixels: colour, sharpness and noise, and dirt or glare on the lens."""

from typing import cast

import cv2
import numpy as np
from scipy.special import ndtri

from udet_ros.utils.arrays import Floats, Image

_NORMAL_QUANTILES = ndtri((np.arange(256) + 0.5) / 256)
_DARK_LEVEL = 45
_DIRT_REDUCTION = 4
"""Dirt is drawn at this fraction of the image's sides, since it is out of focus."""


def recolour(image: Image, random: np.random.Generator) -> Image:
    """Vary the hue, saturation, gamma, exposure, white balance and haze of a BGR image."""
    # Each row of `mixing` sums to 1, so grey stays grey.
    saturation = 0 if random.random() < 0.03 else random.uniform(0.4, 1.5)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if random.random() < 0.3:
        mixing = random.permutation(mixing)
    mixing *= random.uniform(0.92, 1.08, (3, 1))  # White balance.
    if _is_dark(image):
        exposure = random.uniform(0.9, 1.8)
    elif random.random() < 0.1:
        exposure = random.uniform(0.25, 0.7)
    else:
        exposure = random.uniform(0.7, 1.35)
    levels = exposure * (np.arange(256) / 255) ** np.exp(random.uniform(-0.45, 0.3))
    if random.random() < 0.12:
        haze = random.uniform(0.1, 0.55)
        levels = (1 - haze) * levels + haze * random.uniform(0.5, 0.9)
    return cv2.LUT(cv2.transform(image, mixing), _bytes(np.rint(255 * levels)))


def shade(image: Image, random: np.random.Generator) -> Image:
    """Sometimes cast soft, deep shadows over parts of a BGR image."""
    if random.random() < 0.7 or _is_dark(image):
        return image
    patches = np.where(random.random((4, 6)) < 0.4, random.uniform(80, 170), 255).astype(np.uint8)
    light = cv2.resize(patches, image.shape[1::-1])
    return cv2.multiply(image, cv2.merge([light] * 3), scale=1 / 255)


def degrade(image: Image, random: np.random.Generator) -> Image:
    """Sometimes blur or sharpen a BGR image, add sensor noise, or compress it."""
    sharpness = random.random()
    if sharpness < 0.1:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.5, 2.0))
    elif sharpness < 0.3:  # Unsharp masking.
        gain = random.uniform(0.5, 2)
        image = cv2.addWeighted(image, 1 + gain, cv2.GaussianBlur(image, (3, 3), 0), -gain, 0)
    if random.random() < 0.15:
        # One byte a value is several times quicker to draw than a Gaussian float.
        draws = np.frombuffer(random.bytes(image.size), np.uint8).reshape(image.shape)
        noise = np.rint(_NORMAL_QUANTILES * np.exp(random.uniform(0.5, 2.8))).astype(np.int8)
        image = cv2.add(image, cv2.LUT(draws, noise), dtype=cv2.CV_8U)
    if random.random() < 0.25:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(35, 96))]
        packed = cv2.imencode(".jpg", image, quality)[1]
        image = cast("Image", cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return image


def block_view(image: Image, random: np.random.Generator) -> tuple[Image, Floats]:
    """Hide part of a BGR image behind dirt, a smear or glare.

    Returns the image, and the opacity of what hides it, from 0 to 1, at a quarter of its sides.
    """
    size = image.shape[1::-1]
    small = cv2.resize(image, None, fx=1 / _DIRT_REDUCTION, fy=1 / _DIRT_REDUCTION)
    outline = _outline(small.shape[0], small.shape[1], random)
    opacity = _blurred(outline, np.exp(random.uniform(-1.5, 2.2)))
    kind = random.choice(["dirt", "smear", "glare"], p=[0.4, 0.35, 0.25])
    if kind == "dirt":
        cover = _dirt(small.shape[0], small.shape[1], random)
        opacity *= min(random.uniform(0.8, 1.3), 1)
    elif kind == "smear":
        across, down = np.exp(random.uniform(0.2, 2.3) + random.uniform(-0.5, 0.5, 2))
        cover = cv2.GaussianBlur(small, (0, 0), across, sigmaY=down).astype(np.float32)
        cover += max(random.uniform(-0.4, 0.6), 0) * (random.uniform(60, 240) - cover)
    else:
        # Glare adds light, so what is bright saturates first and a faint picture may remain.
        opacity = _blurred(opacity, np.exp(random.uniform(0, 3)))
        colour = random.uniform(150, 450) * random.uniform([0.6, 0.85, 0.9], 1)
        light = cv2.resize(_bytes(opacity[..., None] * colour), size)
        return cv2.add(image, light), light[::_DIRT_REDUCTION, ::_DIRT_REDUCTION, 1] / 255
    weights = cv2.resize(opacity, size)
    return cv2.blendLinear(cv2.resize(_bytes(cover), size), image, weights, 1 - weights), opacity


def _outline(height: int, width: int, random: np.random.Generator) -> Floats:
    """Return a float32 mask of 0 and 1: blotches, discs, strokes, or one side of a line."""
    mask = np.zeros((height, width), np.float32)

    def point() -> list[int]:
        return [int(random.integers(width)), int(random.integers(height))]

    match random.integers(4):
        case 0:
            field = _texture(height, width, random, int(random.integers(2, 9)))
            mask[field > np.quantile(field, random.uniform(0.3, 0.85))] = 1
        case 1:
            count = int(np.exp(random.uniform(0, 3.5)))
            for _ in range(count):
                axes = (height * random.uniform(0.3, 0.9, 2) / count**0.5).astype(int).tolist()
                cv2.ellipse(mask, point(), axes, random.uniform(0, 180), 0, 360, (1,), -1)
        case 2:
            for _ in range(random.integers(1, 4)):
                cv2.line(mask, point(), point(), (1,), int(height * random.uniform(0.15, 0.6)))
        case _:
            (x, y), angle = point(), random.uniform(0, 2 * np.pi)
            rows, columns = np.ogrid[-y : height - y, -x : width - x]
            ragged = random.uniform(0, 0.2) * height * _texture(height, width, random, 4)
            mask[rows * np.sin(angle) + columns * np.cos(angle) > ragged] = 1
    return mask


def _dirt(height: int, width: int, random: np.random.Generator) -> Floats:
    """Return H x W x 3 BGR grey levels: mud, a leaf, snow or tape, plain or mottled."""
    if random.random() < 0.5:
        colour = random.uniform(15, 150) * np.sort(random.uniform(0.4, 1, 3))  # A brown.
    else:
        colour = 255 * random.random() ** 1.5 * random.uniform(0.55, 1, 3)
    mottling = _texture(height, width, random, int(random.integers(3, 40)))
    return np.asarray(colour * (1 + 0.35 * random.random() ** 2 * mottling[..., None]))


def _texture(height: int, width: int, random: np.random.Generator, cells: int) -> Floats:
    """Return H x W smooth noise of about unit variance, with `cells` blotches to the height."""
    texture = np.zeros((height, width), np.float32)
    for octave, gain in ((1, 1.0), (3, 0.35)):
        rows = cells * octave
        coarse = random.standard_normal((rows, rows * width // height + 1), dtype=np.float32)
        texture += gain * cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return texture


def _is_dark(image: Image) -> bool:
    """Tell a night scene, whose labels would be of nothing visible if it were darkened more."""
    return bool(image[::16, ::16].mean() < _DARK_LEVEL)


def _blurred(values: Floats, deviation_px: float) -> Floats:
    return cast("Floats", cv2.GaussianBlur(values, (0, 0), deviation_px))


def _bytes(levels: Floats) -> Image:
    return levels.clip(0, 255).astype(np.uint8)
