"""The layout of the one vector that the dense module returns."""

from dataclasses import dataclass

import numpy as np

from udet_ros.models.ssd.architecture import STRIDES, Architecture
from udet_ros.uncertainty.heatmap import CELL
from udet_ros.uncertainty.redundancy import Candidates
from udet_ros.utils.arrays import Floats

_MAX_CANDIDATES = 1024
_MIN_PROBABILITY = 0.02
"""Predictions below this are background: they neither make nor support a detection."""
_MIN_SIDE_PX = 2


@dataclass(frozen=True)
class Packing:
    """The candidates' fields row by row, the heatmap's grid if learned, and scene features."""

    architecture: Architecture
    width: int
    """Of the network's input, in pixels."""
    height: int

    @property
    def count(self) -> int:
        """K, the number of candidates."""
        anchors = sum(
            len(shapes) * (self.width // stride) * (self.height // stride)
            for stride, shapes in zip(STRIDES, self.architecture.anchors, strict=True)
        )
        return min(_MAX_CANDIDATES, anchors)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """The rows and columns of the heatmap's grid."""
        return self.height // CELL, self.width // CELL

    def unpack(
        self, packed: Floats, size: tuple[int, int]
    ) -> tuple[Candidates, Floats | None, Floats]:
        """Copy out the candidates, the learned grid if there is one, and the scene features.

        Boxes are clipped to an image of this `size`. Background and slivers are left out.
        """
        classes, learned = len(self.architecture.classes), self.architecture.variances
        end = (4 + classes) * (1 + learned) * self.count
        cells = self.grid_shape[0] * self.grid_shape[1] * learned
        table = packed[:end].reshape(-1, self.count)
        rows = table.T[table[4 : 4 + classes].max(axis=0) >= _MIN_PROBABILITY].astype(float)
        rows[:, :4] = np.minimum(np.maximum(rows[:, :4], 0), size * 2)
        rows = rows[np.minimum(rows[:, 2] - rows[:, 0], rows[:, 3] - rows[:, 1]) >= _MIN_SIDE_PX]
        candidates = Candidates(*np.hsplit(rows, [4, 4 + classes, 8 + classes]))
        grid = packed[end : end + cells].reshape(self.grid_shape).copy() if learned else None
        return candidates, grid, packed[end + cells :].copy()
