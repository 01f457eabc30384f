"""The risk grid: the probability that a detected object occupies each cell of the ground."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from udet_ros.scene.localization import Positions
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Floats, Ints

CELL_M = 0.5
ORIGIN_M = (0.0, -25.0)
"""The corner of the first cell in the ground frame, whose x is forward and y left."""
SHAPE = (100, 140)
"""Rows (along y) and columns (along x): 25 m to each side and 70 m ahead."""
UNKNOWN = -1

Grid = NDArray[np.int8]

_REACH = 2.9
"""Deviations beyond which a Gaussian's tail is negligible."""
_FORWARD_M = ORIGIN_M[0] + (np.arange(SHAPE[1]) + 0.5) * CELL_M


class Footprints(NamedTuple):
    """N located objects on the ground frame's x and y, in metres."""

    indices: Ints
    """Into the frame's detections."""
    centres: Floats
    """N x 2."""
    covariances: Floats
    """N x 2 x 2."""
    sizes: Floats
    """N x 2."""

    @classmethod
    def of(cls, positions: Positions, extrinsics: Extrinsics) -> "Footprints":
        """Project the valid positions on to the ground."""
        indices, axes = np.flatnonzero(positions.valid), extrinsics.ground_pose[:3, :2]
        return cls(
            indices,
            positions.centres[indices] @ axes,
            axes.T @ positions.covariances[indices] @ axes,
            positions.sizes[indices][:, [2, 0]],
        )


def unknown_grid() -> Grid:
    """Return a grid that says nothing."""
    return np.full(SHAPE, UNKNOWN, np.int8)


def risk_grid(footprints: Footprints, scores: Floats) -> Grid:
    """Return percentages from 1 to 100, or `UNKNOWN`. A detector cannot know that ground is free.

    An object touches a cell when its centre lies within its half size, plus half a cell, of the
    cell's centre. Along x that is a Gaussian interval. Given that, y is taken as Gaussian again.
    """
    centres, covariances = footprints.centres, footprints.covariances
    reach = (footprints.sizes + CELL_M) / 2
    scores = scores[footprints.indices]
    deviations = np.sqrt(covariances[:, :1, 0])
    offsets = (_FORWARD_M - centres[:, :1]) / deviations
    owners, columns = np.nonzero(np.abs(offsets) < _REACH + reach[:, :1] / deviations)
    if not len(owners):
        return unknown_grid()

    # The moments of x, in deviations, truncated to where the object touches this column.
    ends = offsets[owners, columns] + np.outer([-1, 1], (reach[:, :1] / deviations)[owners, 0])
    densities = np.exp(-(ends**2) / 2) / math.sqrt(2 * math.pi)
    masses = np.maximum(ndtr(ends[1]) - ndtr(ends[0]), 1e-9)
    shifts = (densities[0] - densities[1]) / masses
    spreads = 1 + (ends[0] * densities[0] - ends[1] * densities[1]) / masses - shifts**2
    leans = (covariances[:, 0, 1] / deviations[:, 0])[owners]
    middles = centres[owners, 1] + leans * shifts
    widths = np.sqrt(np.maximum(covariances[owners, 1, 1] + leans**2 * (spreads - 1), 1e-6))

    # Each strip of a column is as long as it needs to be; all strips lie end to end.
    halves = reach[owners, 1]
    limits = middles - ORIGIN_M[1] + np.outer([-1, 1], halves + _REACH * widths)
    firsts, lasts = np.rint(limits / CELL_M).clip(0, SHAPE[0]).astype(int)
    lengths = lasts - firsts
    strips = np.repeat(np.arange(len(owners)), lengths)
    rows = np.arange(len(strips)) + (firsts + lengths - lengths.cumsum())[strips]
    gaps = (rows + 0.5) * CELL_M + (ORIGIN_M[1] - middles)[strips]
    halves, widths = halves[strips], widths[strips]
    chances = (scores[owners] * masses)[strips] * (
        ndtr((gaps + halves) / widths) - ndtr((gaps - halves) / widths)
    )

    cells = rows * SHAPE[1] + columns[strips]
    log_free = np.bincount(cells, np.log1p(-np.minimum(chances, 1 - 1e-9)))
    percentages = np.rint(-100 * np.expm1(log_free[cells]))
    grid = unknown_grid()
    grid.ravel()[cells] = np.where(percentages >= 1, percentages, UNKNOWN)
    return grid
