"""The layout of the one vector that the dense module returns."""

from typing import NamedTuple

import numpy as np

from udet_ros.arrays import Floats
from udet_ros.model.architecture import STRIDES, Architecture
from udet_ros.uncertainty.heatmap import CELL
from udet_ros.uncertainty.redundancy import Candidates

_MAX_CANDIDATES = 1024


class Packing(NamedTuple):
    """The candidates' fields row by row, then the heatmap's grid if the model learned one."""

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

    def unpack(self, packed: Floats) -> tuple[Candidates, Floats | None]:
        """Copy out float64 candidates and the learned grid, if any."""
        classes, learned = len(self.architecture.classes), self.architecture.variances
        rows = (4 + classes) * (1 + learned)
        table, grid = np.split(packed, [rows * self.count])
        columns = table.reshape(rows, -1).T.astype(float)
        candidates = Candidates(*np.hsplit(columns, [4, 4 + classes, 8 + classes]))
        return candidates, grid.reshape(self.grid_shape).copy() if learned else None
