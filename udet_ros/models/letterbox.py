"""Fitting an image of any size to the network's pixel budget."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from udet_ros.models.ssd.architecture import GREY, STRIDES
from udet_ros.utils.arrays import Image, check_size
from udet_ros.utils.errors import UdetError

_MAX_ENLARGEMENT = 2.0
_NOT_WORTH_ENLARGING = 1.1
_MIN_INPUT_SIDE = 96
"""Inception, the least forgiving backbone, needs 75 pixels."""


@dataclass(frozen=True)
class Letterbox:
    """Sizes as width and height. The image sits at the top left of the padded input."""

    image_size: tuple[int, int]
    content_size: tuple[int, int]

    @classmethod
    def fit(
        cls, width: int, height: int, pixel_budget: int, magnification: float = 1
    ) -> "Letterbox":
        """Scale to the budget and then by a model's magnification, keeping the aspect ratio."""
        factor = min(math.sqrt(pixel_budget / (width * height)), _MAX_ENLARGEMENT)
        if 1 <= factor <= _NOT_WORTH_ENLARGING:
            factor = 1
        factor *= magnification
        return cls((width, height), (max(round(width * factor), 1), max(round(height * factor), 1)))

    @property
    def input_size(self) -> tuple[int, int]:
        """The content, padded to whole cells of the coarsest level."""
        width, height = (
            max(math.ceil(side / STRIDES[-1]) * STRIDES[-1], _MIN_INPUT_SIDE)
            for side in self.content_size
        )
        return width, height

    @property
    def zoom(self) -> tuple[float, float]:
        """Image pixels for each input pixel, along x and y."""
        return self.image_size[0] / self.content_size[0], self.image_size[1] / self.content_size[1]

    def placed(self, image: Image) -> Image:
        """Return a new canvas with the image on it."""
        canvas = np.empty((*self.input_size[::-1], 3), np.uint8)
        self.place(image, canvas)
        return canvas

    def place(self, image: Image, canvas: Image) -> None:
        """Overwrite all of `canvas`, which has the input size, with the image and padding."""
        width, height = self.content_size
        # Bilinear sampling aliases beyond a factor of 2, and exact halving is quick.
        while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
            image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, (width, height))
        canvas[:height, :width] = image
        canvas[height:] = GREY
        canvas[:height, width:] = GREY


def check_image(image: object) -> None:
    """Refuse anything but a non-empty H x W x 3 uint8 array."""
    if not isinstance(image, np.ndarray):
        raise UdetError(f"the image must be a NumPy array, not {type(image).__name__}")
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or not image.size:
        raise UdetError(
            f"the image must be H x W x 3 uint8 in BGR order, not {image.shape} {image.dtype}"
        )
    check_size(image.shape[1], image.shape[0])
