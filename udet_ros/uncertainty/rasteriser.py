"""The heatmap's grid over every anchor's box, in tensor operations of static shape."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from udet_ros.uncertainty.heatmap import CELL


class Rasteriser(nn.Module):
    """Finds each cell's largest value among the boxes that cover it, with no loop over boxes.

    It gives what `heatmap.rasterise` does, by running a 2D sparse table in reverse.

    Four blocks whose sides are powers of two cover each box exactly. The value is written once
    for each block, into a table with a layer for each block shape. Each layer then hands its
    maxima to the two halves of its blocks, down to single cells.
    """

    def __init__(self, rows: int, columns: int) -> None:
        super().__init__()
        self._shape = rows.bit_length(), columns.bit_length(), rows, columns
        layer = rows * columns
        self.down = _Blocks(rows, level_step=self._shape[1] * layer, cell_step=columns)
        self.across = _Blocks(columns, level_step=layer, cell_step=1)

    def forward(self, boxes: Tensor, values: Tensor) -> Tensor:
        """Return the rows x columns maxima of A values (at least 0) over their 4 x A boxes."""
        slots = self.down(boxes[1], boxes[3])[:, None] + self.across(boxes[0], boxes[2])
        table = values.new_zeros(self._shape).flatten()
        table = table.scatter_reduce(0, slots.flatten(), values.repeat(4), "amax")
        return _push_down(_push_down(table.reshape(self._shape), dim=-2), dim=-1)


class _Blocks(nn.Module):
    """Looks up the two blocks that cover a span along one axis, as offsets into the table."""

    offsets: Tensor

    def __init__(self, cells: int, level_step: int, cell_step: int) -> None:
        super().__init__()
        self._cells = cells
        start, end = torch.cartesian_prod(torch.arange(cells), torch.arange(cells + 1)).T
        end = torch.maximum(end, start + 1)
        level = torch.frexp((end - start).float()).exponent.long() - 1
        firsts = torch.stack([start, end - 2**level])
        self.register_buffer("offsets", level * level_step + firsts * cell_step)

    def forward(self, low: Tensor, high: Tensor) -> Tensor:
        """Take A ends of spans, in pixels. Return 2 x A offsets."""
        start = (low / CELL).floor().clamp(0, self._cells - 1)
        end = (high / CELL).ceil().clamp(0, self._cells)
        # A NaN passes a float clamp and casts to any integer. An index out of range would be a
        # device-side assertion on CUDA, after which the process cannot use the GPU.
        spans = (start * (self._cells + 1) + end).long().clamp(0, self.offsets.shape[1] - 1)
        return self.offsets.index_select(1, spans)


def _push_down(table: Tensor, dim: int) -> Tensor:
    """Fold away the first axis, whose layer k holds blocks 2^k cells long along `dim`."""
    merged = table[-1]
    for level in reversed(range(table.shape[0] - 1)):
        half = 2**level
        padding = (half, 0) if dim == -1 else (0, 0, half, 0)
        shifted = functional.pad(merged.narrow(dim, 0, merged.shape[dim] - half), padding)
        merged = torch.maximum(table[level], torch.maximum(merged, shifted))
    return merged
