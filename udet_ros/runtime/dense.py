"""All of a frame's dense work as one static-shape module, which each back end compiles."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from udet_ros.arrays import Floats
from udet_ros.model.anchors import make_anchors
from udet_ros.model.coding import decode_boxes, decode_variances
from udet_ros.model.network import Network
from udet_ros.uncertainty.attenuation import class_moments
from udet_ros.uncertainty.heatmap import CELL, paint_all
from udet_ros.uncertainty.redundancy import Candidates

MAX_CANDIDATES = 1024


class Dense(nn.Module):
    """Pixels to the best candidates and the heatmap's grid, with no data-dependent shape."""

    anchors: Tensor
    each_class: Tensor

    def __init__(self, network: Network, height: int, width: int, *, half: bool = False) -> None:
        """Fix the input size. With `half` the network is float16; decoding is always float32."""
        super().__init__()
        self.height, self.width = height, width
        self._precision = torch.float16 if half else torch.float32
        self.network = copy.deepcopy(network).to(self._precision).eval().requires_grad_(False)
        self._learned = network.architecture.variances
        self._classes = len(network.architecture.classes)
        self.register_buffer("anchors", make_anchors(network.architecture, height, width))
        self.register_buffer("each_class", torch.eye(self._classes, self._classes + 1)[..., None])
        self._count = min(MAX_CANDIDATES, self.anchors.shape[1])
        self.grid_shape = height // CELL, width // CELL

    def forward(self, image: Tensor) -> Tensor:
        """Take 1 x H x W x 3 uint8 BGR. Return one float32 vector, so that one copy fetches it."""
        predictions = self.network(image.permute(0, 3, 1, 2).to(self._precision))
        logits, logit_noise, offsets, box_noise = (output[0] for output in predictions)
        boxes = decode_boxes(offsets, self.anchors)
        best = (logits[:-1].amax(dim=0) - logits[-1]).topk(self._count).indices
        best_boxes, best_logits = boxes.index_select(1, best), logits.index_select(1, best)
        if self._learned:
            variances = logit_noise.exp()
            probabilities, class_variances = class_moments(
                best_logits, variances.index_select(1, best), self.each_class
            )
            box_variances = decode_variances(box_noise.index_select(1, best), best_boxes)
            predicted = (logits >= logits.amax(dim=0)).float()
            heat = class_moments(logits, variances, predicted)[1]
            grid = paint_all(boxes, heat, *self.grid_shape)
            parts = [best_boxes, probabilities, box_variances, class_variances, grid]
        else:
            parts = [best_boxes, best_logits.softmax(dim=0)[:-1]]
        return torch.cat([part.flatten() for part in parts])

    def unpack(self, packed: Floats) -> tuple[Candidates, Floats | None]:
        """Split `forward`'s vector into float64 candidates and the learned grid, if any."""
        rows = (4 + self._classes) * (1 + self._learned)
        table, grid = np.split(packed, [rows * self._count])
        columns = table.reshape(rows, -1).T.astype(float)
        candidates = Candidates(*np.hsplit(columns, np.cumsum([4, self._classes, 4])))
        return candidates, grid.reshape(self.grid_shape).copy() if self._learned else None
