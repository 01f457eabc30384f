"""Outer boxes: boxes that hold the whole true box with a stated probability.

Each edge of a detection moves outward by the same number of its own standard deviations:

    outer edge = edge +- margin * deviation      (pixels, clipped to the image)

The margin is found by split conformal prediction. For each of n true positives on held-out frames,
its nonconformity is the least margin that would have held its label. The margin for a confidence c
is the ceil((n + 1) c)-th smallest of those, which assumes nothing about the errors' distribution.
"""

from collections.abc import Mapping
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from udet_ros.structures.boxes import OUTWARD
from udet_ros.utils.arrays import Floats


class Margin(NamedTuple):
    """How far each edge moves."""

    deviations: float
    calibrated: bool

    @classmethod
    def at(cls, confidence: float, fitted: Mapping[float, float]) -> "Margin":
        """Take the fitted margin of the least confidence that is at least this one.

        If there is none, each edge is allowed a quarter of the risk under its Gaussian.
        """
        if enough := [margin for level, margin in fitted.items() if level >= confidence]:
            return cls(min(enough), calibrated=True)
        gaussian = NormalDist().inv_cdf(1 - (1 - confidence) / 4)
        return cls(max([gaussian, *fitted.values()]), calibrated=False)


def outer_boxes(boxes: Floats, distances: Floats, image_size: tuple[int, int]) -> Floats:
    """Move the edges of N x 4 boxes outward by N x 4 distances, all in pixels."""
    return np.asarray((boxes + OUTWARD * distances).clip(0, image_size * 2))


def nonconformity(errors: Floats, deviations: Floats) -> Floats:
    """Return the N least margins that hold the labels, given N x 4 boxes less their labels."""
    return np.asarray((-OUTWARD * errors / deviations).max(axis=1))
