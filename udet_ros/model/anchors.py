"""The anchors of an input size, in the order that the network predicts them."""

import torch
from torch import Tensor

from udet_ros.model.architecture import STRIDES, Architecture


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
