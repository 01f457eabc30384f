"""Fitting an image of any size into a network's input, keeping its aspect ratio."""

import math
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from udet_ros.utils.arrays import Floats, Image

PADDING_GREY = 114
_SIDE_MULTIPLE = 32
"""The coarsest stride of a feature pyramid, in pixels."""
_MIN_INPUT_SIDE = 96
"""The first multiple above the 75 pixels that an Inception backbone needs."""
_MAX_ENLARGEMENT = 2.0
_NOT_WORTH_ENLARGING = 1.1
_WORTH_SHRINKING = 0.98


@dataclass(frozen=True)
class Letterbox:
    """Three sizes, each a width and a height in pixels."""

    image_size: tuple[int, int]
    content_size: tuple[int, int]
    """Of the resized image, which lies at the top left of the input."""
    input_size: tuple[int, int]
    """Of the content and its padding."""

    @classmethod
    def fit(cls, width: int, height: int, pixel_budget: int, magnification: float = 1) -> Self:
        """Choose an input of about the budget, times a model's magnification, and fit the image.

        Unless the image is very small, the input's size depends only on its aspect ratio, so that
        one compiled network serves every resolution of a camera.
        """
        ideal = min(math.sqrt(pixel_budget / (width * height)), _MAX_ENLARGEMENT) * magnification
        columns, rows = _whole_cells(width * ideal), _whole_cells(height * ideal)
        factor = min(columns / width, rows / height, ideal)
        if 1 <= factor <= _NOT_WORTH_ENLARGING:
            factor = 1
        content = max(round(width * factor), 1), max(round(height * factor), 1)
        return cls((width, height), content, (columns, rows))

    @classmethod
    def identity(cls, width: int, height: int) -> Self:
        """For a source that works in the image's own pixels."""
        return cls((width, height), (width, height), (width, height))

    @property
    def zoom(self) -> tuple[float, float]:
        """Image pixels for each input pixel, along x and y."""
        return self.image_size[0] / self.content_size[0], self.image_size[1] / self.content_size[1]

    def content(self, grid: Floats) -> Floats:
        """Return the cells of a grid over the whole input that show any of the image."""
        columns, rows = np.ceil(np.multiply(grid.shape[::-1], self.content_size) / self.input_size)
        return grid[: int(rows), : int(columns)]

    def resize(self, image: Image) -> Image:
        """Return the image at the content size. One that has it already is not copied."""
        width, height = self.content_size
        # Bilinear sampling aliases beyond a factor of 2, and exact halving is quick.
        while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
            image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2))
        if image.shape[:2] != (height, width):
            image = cv2.resize(image, (width, height))
        return image

    def place(self, image: Image, input_buffer: Image) -> None:
        """Overwrite all of a buffer of the input size with the resized image and padding."""
        width, height = self.content_size
        input_buffer[:height, :width] = self.resize(image)
        input_buffer[height:] = PADDING_GREY
        input_buffer[:height, width:] = PADDING_GREY

    def placed(self, image: Image) -> Image:
        """Return the network's input for an image, as a new array."""
        width, height = self.input_size
        input_buffer = np.empty((height, width, 3), np.uint8)
        self.place(image, input_buffer)
        return input_buffer


def _whole_cells(side: float) -> int:
    """Round up, unless shrinking the image a little saves a row or a column of cells."""
    return max(
        math.ceil(side * _WORTH_SHRINKING / _SIDE_MULTIPLE) * _SIDE_MULTIPLE, _MIN_INPUT_SIDE
    )
