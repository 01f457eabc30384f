"""The anchors of an input size, in the order that the network predicts them."""

import torch
from torch import Tensor

from udet_ros.models.ssd.architecture import STRIDES, Architecture


def make_anchors(architecture: Architecture, height: int, width: int) -> Tensor:
    """Return 4 x A corners in input pixels, ordered by level, shape, row and column."""
    anchors = []
    for stride, shapes in zip(STRIDES, architecture.anchors, strict=True):
        rows, columns = (torch.arange(stride / 2, side, stride) for side in (height, width))
        centres = torch.cartesian_prod(rows, columns).flip(1).T
        for shape in shapes:
            half = torch.tensor(shape)[:, None] / 2
            anchors.append(torch.cat([centres - half, centres + half]))
    return torch.cat(anchors, dim=1)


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
