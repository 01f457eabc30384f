"""Random changes of colour and sharpness, like those between cameras and weathers."""

from typing import cast

import cv2
import numpy as np

from udet_ros.utils.arrays import Image


def recolour(image: Image, random: np.random.Generator) -> Image:
    """Vary the hue, saturation, gamma, exposure, white balance and haze of a BGR image."""
    # Each row of `mixing` sums to 1, so grey stays grey.
    saturation = random.uniform(0.4, 1.5)
    mixing = saturation * np.eye(3) + (1 - saturation) / 3
    if random.random() < 0.3:
        mixing = random.permutation(mixing)
    levels = np.linspace(0, 1, 256)[:, None] ** np.exp(random.uniform(-0.5, 0.3))
    exposure = random.uniform(0.25, 0.7) if random.random() < 0.1 else random.uniform(0.7, 1.35)
    levels = levels * exposure * random.uniform(0.92, 1.08, 3)
    if random.random() < 0.12:
        haze = random.uniform(0.1, 0.55)
        levels = (1 - haze) * levels + haze * random.uniform(0.5, 0.9)
    table = (levels * 255).round().clip(0, 255).astype(np.uint8)
    return cv2.LUT(cv2.transform(image, mixing), table[:, None])


def shade(image: Image, random: np.random.Generator) -> Image:
    """Sometimes cast soft, deep shadows over parts of a BGR image."""
    if random.random() < 0.7:
        return image
    patches = np.where(random.random((4, 6)) < 0.4, random.uniform(80, 170), 255).astype(np.uint8)
    light = cv2.resize(patches, image.shape[1::-1])
    return cv2.multiply(image, cv2.merge([light] * 3), scale=1 / 255)


def degrade(image: Image, random: np.random.Generator) -> Image:
    """Sometimes blur a BGR image, add sensor noise, or compress it."""
    if random.random() < 0.12:
        image = cv2.GaussianBlur(image, (0, 0), random.uniform(0.5, 2.0))
    if random.random() < 0.12:
        noise = random.standard_normal(image.shape, dtype=np.float32) * random.uniform(2, 16)
        image = cv2.add(image, noise, dtype=cv2.CV_8U)
    if random.random() < 0.5:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(35, 96))]
        packed = cv2.imencode(".jpg", image, quality)[1]
        image = cast("Image", cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return image
