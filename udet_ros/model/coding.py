"""Box coding. Tensors are ... x 4 x A: left, top, right and bottom for each anchor.

Each edge is coded as a shift of the anchor's edge. That is linear, so a predicted variance
decodes exactly and needs no sampling.
"""

import torch
from torch import Tensor

_SHIFT_UNIT = 0.5
"""An offset of 1 moves an edge by this share of the anchor's extent."""

_SPREAD_UNIT = 0.05
"""A log variance of 0 means a deviation of this share of the box: a typical edge error."""


def extents(boxes: Tensor) -> Tensor:
    """Return the extent across each edge (width, height, width, height), at least 1 pixel."""
    sides = (boxes[..., 2:, :] - boxes[..., :2, :]).clamp(min=1)
    return torch.cat([sides, sides], dim=-2)


def decode_boxes(offsets: Tensor, anchors: Tensor) -> Tensor:
    """Turn predicted offsets into corners in input pixels."""
    return anchors + offsets * (_SHIFT_UNIT * extents(anchors))


def deviation_units(boxes: Tensor) -> Tensor:
    """Return the deviation of each edge, in pixels, that a log variance of 0 stands for."""
    return _SPREAD_UNIT * extents(boxes)


def decode_variances(log_variances: Tensor, boxes: Tensor) -> Tensor:
    """Turn predicted log variances, which are relative to `boxes`, into pixels squared."""
    return log_variances.exp() * deviation_units(boxes).square()
