"""The risk grid: the probability that a detected object occupies each cell of the ground.

In the ground frame (x forward, y left, in metres) an object's centre c is Gaussian. It touches the
cell at g when |c - g| < (size + cell) / 2 on both axes. Objects are independent:

    P(touch) = score * P(x in reach) * P(y in reach | x in reach)
    P(cell)  = 1 - product over objects of (1 - P(touch))

The first probability is exact. For the second, y is taken as Gaussian, with the mean and variance
that it has when x is truncated to its interval.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from udet_ros.scene.localization import Positions
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats, Ints

CELL_M = 0.5
ORIGIN_M = (0.0, -25.0)
"""The corner of the first cell in the ground frame."""
SHAPE = (100, 140)
"""Rows (along y) and columns (along x): 25 m to each side and 70 m ahead."""
UNKNOWN = -1

type Grid = NDArray[np.int8]

_TAIL = 2.9
"""Deviations beyond which a Gaussian's tail is negligible."""
_COLUMN_X_M = ORIGIN_M[0] + (np.arange(SHAPE[1]) + 0.5) * CELL_M
_ROW_Y_M = ORIGIN_M[1] + (np.arange(SHAPE[0]) + 0.5) * CELL_M


class Footprints(NamedTuple):
    """N located objects on the ground frame's x and y, in metres."""

    indices: Ints
    """Into the frame's detections."""
    centres: Floats
    """N x 2."""
    covariances: Floats
    """N x 2 x 2."""
    sizes: Floats
    """N x 2: length and width."""

    @classmethod
    def of(cls, positions: Positions, extrinsics: Extrinsics) -> Self:
        """Project the valid positions on to the ground."""
        indices, axes = np.flatnonzero(positions.valid), extrinsics.ground_axes[:, :2]
        widths, _, lengths = positions.sizes[indices].T
        return cls(
            indices,
            positions.centres[indices] @ axes,
            axes.T @ positions.covariances[indices] @ axes,
            np.array([lengths, widths]).T,
        )


class _Strips(NamedTuple):
    """S pairs of an object and a grid column that it may touch."""

    objects: Ints
    columns: Ints
    probabilities: Floats
    """That the object's x is in reach of the column."""
    y_means: Floats
    """Of the object's centre, given that it is."""
    y_deviations: Floats


def unknown_grid() -> Grid:
    """Return a grid that says nothing."""
    return np.full(SHAPE, UNKNOWN, np.int8)


def risk_grid(footprints: Footprints, scores: Floats) -> Grid:
    """Return percentages from 1 to 100, or `UNKNOWN`. A detector cannot know that ground is free.

    `scores` are those of all the frame's detections.
    """
    x_reaches, y_reaches = (footprints.sizes.T + CELL_M) / 2
    strips = _strips(footprints, x_reaches)
    grid = unknown_grid()
    if not len(strips.objects):
        return grid
    y_reaches = y_reaches[strips.objects]
    weights = scores[footprints.indices][strips.objects] * strips.probabilities

    # Only the rows within reach of each strip are computed.
    margins = y_reaches + _TAIL * strips.y_deviations
    limits = np.array([strips.y_means - margins, strips.y_means + margins])
    first_rows, end_rows = np.rint((limits - ORIGIN_M[1]) / CELL_M).clip(0, SHAPE[0]).astype(int)
    strip, rows = _concatenated_ranges(first_rows, end_rows)
    offsets = _ROW_Y_M[rows] - strips.y_means[strip]
    reaches, deviations = y_reaches[strip], strips.y_deviations[strip]
    in_reach = ndtr((offsets + reaches) / deviations) - ndtr((offsets - reaches) / deviations)
    touching = np.minimum(weights[strip] * in_reach, 1 - 1e-9)

    cells = rows * SHAPE[1] + strips.columns[strip]
    log_untouched = np.bincount(cells, np.log1p(-touching))
    percentages = np.rint(-100 * np.expm1(log_untouched[cells]))
    grid.put(cells, np.where(percentages >= 1, percentages, UNKNOWN))
    return grid


def _strips(footprints: Footprints, x_reaches: Floats) -> _Strips:
    centres, covariances = footprints.centres, footprints.covariances
    x_deviations = np.sqrt(covariances[:, 0, 0])
    # Along x, everything is in deviations from the object's centre.
    offsets = (_COLUMN_X_M - centres[:, :1]) / x_deviations[:, None]
    reaches = x_reaches / x_deviations
    objects, columns = np.nonzero(np.abs(offsets) < _TAIL + reaches[:, None])
    offsets, reaches = offsets[objects, columns], reaches[objects]
    probabilities, x_means, x_variances = _truncated_normal(offsets - reaches, offsets + reaches)

    y_per_deviation = (covariances[:, 0, 1] / x_deviations)[objects]
    y_means = centres[objects, 1] + y_per_deviation * x_means
    y_variances = covariances[objects, 1, 1] + y_per_deviation**2 * (x_variances - 1)
    return _Strips(objects, columns, probabilities, y_means, np.sqrt(np.maximum(y_variances, 1e-6)))


def _truncated_normal(low: Floats, high: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the mass, mean and variance of a standard Gaussian between two limits.

    scipy.stats.truncnorm takes its moments one element at a time, which is too slow here.
    """
    at_low, at_high = np.exp(-(np.array([low, high]) ** 2) / 2) / math.sqrt(2 * math.pi)
    masses = np.maximum(ndtr(high) - ndtr(low), 1e-9)
    means = (at_low - at_high) / masses
    return masses, means, 1 + (low * at_low - high * at_high) / masses - means**2


def _concatenated_ranges(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Lay each range(start, end) end to end. Return which range each item is from, and the item."""
    lengths = ends - starts
    owners = np.repeat(np.arange(len(starts)), lengths)
    items_before = lengths.cumsum() - lengths
    return owners, np.arange(len(owners)) + (starts - items_before)[owners]
