"""The paper's heatmap: at each place, the largest class variance of the boxes that cover it."""

import math

import cv2
import numpy as np

from udet_ros.utils.arrays import Floats

CELL = 16
"""The side of a grid cell, in the network's input pixels. A box covers each cell it touches."""
REDUCTION = 4
"""The side of a published map's cell, in the image's pixels."""

_SMOOTHING_PX = 6.0


def grid_shape(input_size: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of cells that cover an input of this width and height."""
    width, height = input_size
    return math.ceil(height / CELL), math.ceil(width / CELL)


def map_shape(image_size: tuple[int, int]) -> tuple[int, int]:
    """Return the rows and columns of a published map, for an image of this width and height."""
    width, height = image_size
    return math.ceil(height / REDUCTION), math.ceil(width / REDUCTION)


def rasterise(boxes: Floats, values: Floats, rows: int, columns: int) -> Floats:
    """Return the rows x columns maxima of N values over their N x 4 boxes, in input pixels."""
    grid = np.zeros((rows, columns), np.float32)
    starts = np.floor(boxes[:, :2] / CELL).clip(0, [columns - 1, rows - 1]).astype(int)
    ends = np.maximum(np.ceil(boxes[:, 2:] / CELL).astype(int), starts + 1)
    for (left, top), (right, bottom), value in zip(starts, ends, values, strict=True):
        block = grid[top:bottom, left:right]
        np.maximum(block, value, out=block)
    return grid


def smoothed(grid: Floats, content_size: tuple[int, int], image_size: tuple[int, int]) -> Floats:
    """Smooth a grid and resample it to a quarter of the image's sides.

    Args:
        grid: The rasterised maxima, in cells of `CELL` input pixels.
        content_size: The width and height that the image has in the network's input.
        image_size: The image's own width and height.
    """
    height, width = map_shape(image_size)
    blurred = cv2.GaussianBlur(grid, (3, 3), _SMOOTHING_PX / CELL)
    across, down = CELL * width / content_size[0], CELL * height / content_size[1]
    padded = cv2.resize(blurred, None, fx=across, fy=down)
    return np.ascontiguousarray(padded[:height, :width], np.float32)
