"""The heatmap's grid over every anchor's box, in tensor operations of static shape."""

import torch
from torch import Tensor
from torch.nn import functional

from udet_ros.uncertainty.heatmap import CELL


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


def _blocks(low: Tensor, high: Tensor, cells: int) -> tuple[Tensor, Tensor]:
    """Cover spans with two blocks each. Return log2 of their length, and 2 x A first cells."""
    start = (low / CELL).floor().clamp(0, cells - 1)
    end = torch.maximum((high / CELL).ceil().clamp(max=cells), start + 1)
    # Comparisons fuse into one kernel, where a logarithm would be a slow one of its own.
    level, length = torch.zeros_like(start), torch.ones_like(start)
    for power in range(1, cells.bit_length()):
        fits = (end - start >= 2**power).float()
        level, length = level + fits, length + fits * length
    return level, torch.stack([start, end - length])


def _push_down(table: Tensor, dim: int) -> Tensor:
    """Fold away the first axis, whose layer k holds blocks 2^k cells long along `dim`."""
    merged = table[-1]
    for level in reversed(range(table.shape[0] - 1)):
        half = 2**level
        padding = (half, 0) if dim == -1 else (0, 0, half, 0)
        shifted = functional.pad(merged.narrow(dim, 0, merged.shape[dim] - half), padding)
        merged = torch.maximum(table[level], torch.maximum(merged, shifted))
    return merged
