"""Scoring a map of what was missed.

Cells inside a confident detection or an unscored region are left out. Of the rest, a cell is
positive if a labelled road user covers it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.structures.detections import CONFIDENT_SCORE, Result
from udet_ros.uncertainty.heatmap import map_shape
from udet_ros.uncertainty.miss_map import cells_inside
from udet_ros.utils.arrays import Bools, Floats

_LEAST_VALUE = 1e-9
_LEVELS = 4096
"""Values are ranked in this many bins of their logarithm, so that memory does not grow."""


class MissTruth(NamedTuple):
    """Marks over the cells of one frame's maps."""

    scored: Bools
    missed: Bools

    @classmethod
    def of(
        cls,
        frame: LabelledFrame,
        covered: Floats,
        classes: Sequence[str],
        image_size: tuple[int, int],
    ) -> "MissTruth":
        """`covered` holds the N x 4 boxes of the confident detections."""

        def inside(boxes: Floats) -> Bools:
            marks = np.zeros(map_shape(image_size), bool)
            for rows, columns in cells_inside(boxes):
                marks[rows, columns] = True
            return marks

        labels = frame.objects
        is_road_user = frame.dataset.accepts(labels.names, classes).any(axis=1)
        scored = ~inside(covered) & ~inside(labels.boxes[~is_road_user])
        return cls(scored, scored & inside(labels.boxes[is_road_user]))


class MapStatistics:
    """Accumulates one kind of map over frames."""

    def __init__(self) -> None:
        self._cells, self._missed = np.zeros((2, _LEVELS), int)
        self._total = 0.0

    def add(self, values: Floats, truth: MissTruth) -> None:
        """Count a frame's map, whose values are from 0 to 1."""
        scored = values[truth.scored]
        shares = np.log(scored.clip(_LEAST_VALUE, 1)) / math.log(_LEAST_VALUE)
        ranks = np.rint(shares * (_LEVELS - 1)).astype(int)  # The highest value has rank 0.
        self._cells += np.bincount(ranks, minlength=_LEVELS)
        self._missed += np.bincount(ranks[truth.missed[truth.scored]], minlength=_LEVELS)
        self._total += float(scored.sum())

    def metrics(self) -> dict[str, float]:
        """Return the AP, from 0 to 1, and the map's sum over the count of missed cells."""
        missed = int(self._missed.sum())
        if not missed:
            return {"ap": math.nan, "sum_over_missed": math.nan, "missed_share": 0}
        precisions = self._missed.cumsum() / self._cells.cumsum().clip(1)
        return {
            "ap": float(precisions @ self._missed) / missed,
            "sum_over_missed": self._total / missed,
            "missed_share": missed / int(self._cells.sum()),
        }


class MissEvaluation:
    """The miss map, beside the heatmap as a baseline."""

    def __init__(self) -> None:
        self._maps: dict[str, MapStatistics] = {}

    def add(self, frame: LabelledFrame, result: Result) -> None:
        """Count one frame."""
        found = result.detections
        covered = found.boxes[found.scores >= CONFIDENT_SCORE]
        truth = MissTruth.of(frame, covered, result.classes, result.image_size)
        for name, values in (("miss_map", result.miss_map), ("heatmap", result.heatmap)):
            if values is not None:
                self._maps.setdefault(name, MapStatistics()).add(values, truth)

    def table(self) -> dict[str, dict[str, float]]:
        """Return each map's metrics."""
        return {name: statistics.metrics() for name, statistics in self._maps.items()}
