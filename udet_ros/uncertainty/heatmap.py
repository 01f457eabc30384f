"""The paper's heatmap: at each place, the largest class variance of the boxes that cover it."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from udet_ros.arrays import Floats

CELL = 16
"""The side of a grid cell, in the network's input pixels. A box covers each cell it touches."""

_SMOOTHING_PX = 6.0
_REDUCTION = 4


def paint_all(boxes: Tensor, values: Tensor, rows: int, columns: int) -> Tensor:
    """Return the rows x columns maxima of A values (at least 0) over their 4 x A boxes.

    No loop runs over the boxes. Four blocks whose sides are powers of two cover each box
    exactly. The value is written once for each block, into a table with a layer for each block
    shape. Each layer then hands its maxima to the two halves of its blocks, down to single cells.
    """
    row_levels, column_levels = rows.bit_length(), columns.bit_length()
    row_level, tops = _blocks(boxes[1], boxes[3], rows)
    column_level, lefts = _blocks(boxes[0], boxes[2], columns)
    layers = row_level * column_levels + column_level
    slots = ((layers * rows + tops[:, None]) * columns + lefts).long()
    table = values.new_zeros(row_levels * column_levels * rows * columns)
    table = table.scatter_reduce(0, slots.flatten(), values.repeat(4), "amax")
    table = table.reshape(row_levels, column_levels, rows, columns)
    return _push_down(_push_down(table, dim=-2), dim=-1)


def paint_few(boxes: Floats, values: Floats, rows: int, columns: int) -> Floats:
    """Do as `paint_all` does for N x 4 boxes, by a loop, which is quicker for a few hundred."""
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
        grid: Painted maxima.
        content_size: The width and height that the image has in the network's input.
        image_size: The image's own width and height.
    """
    width, height = (math.ceil(side / _REDUCTION) for side in image_size)
    step = np.divide(content_size, (width, height)) / CELL
    to_grid = np.column_stack([np.diag(step), (step - 1) / 2])
    return np.asarray(
        cv2.warpAffine(
            cv2.GaussianBlur(grid, (3, 3), _SMOOTHING_PX / CELL),
            to_grid,
            (width, height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        ),
        np.float32,
    )


def _blocks(low: Tensor, high: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Cover spans with two blocks each. Return log2 of their length, and 2 x A first cells."""
    start = (low / CELL).floor().clamp(0, cells - 1)
    end = torch.maximum((high / CELL).ceil().clamp(max=cells), start + 1)
    level = ((end - start + 0.5).log() / math.log(2)).floor()
    return level, torch.stack([start, end - (level * math.log(2)).exp().round()])


def _push_down(table: Tensor, dim: int) -> Tensor:
    """Fold away the first axis, whose layer k holds blocks 2^k cells long along `dim`."""
    merged = table[-1]
    for level in reversed(range(table.shape[0] - 1)):
        half = 2**level
        padding = (half, 0) if dim == -1 else (0, 0, half, 0)
        shifted = functional.pad(merged.narrow(dim, 0, merged.shape[dim] - half), padding)
        merged = torch.maximum(table[level], torch.maximum(merged, shifted))
    return merged
