"""The layout of the one vector that the dense module returns."""

from typing import NamedTuple

import numpy as np

from udet_ros.arrays import Floats
from udet_ros.model.architecture import STRIDES, Architecture
from udet_ros.uncertainty.heatmap import CELL
from udet_ros.uncertainty.redundancy import Candidates

_MAX_CANDIDATES = 1024


class Packing(NamedTuple):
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

    def unpack(self, packed: Floats) -> tuple[Candidates, Floats | None, Floats]:
        """Copy out float64 candidates, the learned grid if there is one, and the features."""
        classes, learned = len(self.architecture.classes), self.architecture.variances
        rows = (4 + classes) * (1 + learned)
        cells = self.grid_shape[0] * self.grid_shape[1] * learned
        table, grid, scene = np.split(packed, [rows * self.count, rows * self.count + cells])
        columns = table.reshape(rows, -1).T.astype(float)
        candidates = Candidates(*np.hsplit(columns, [4, 4 + classes, 8 + classes]))
        return candidates, grid.reshape(self.grid_shape).copy() if learned else None, scene.copy()
