"""Geometry of N x 4 boxes: left, top, right, bottom, in pixels."""

import numpy as np

from udet_ros.utils.arrays import Floats

OUTWARD = np.array([-1, -1, 1, 1])
"""The direction in which each edge moves to enlarge a box."""

_TINY_AREA = 1e-9


def areas(boxes: Floats) -> Floats:
    """Return N areas in pixels squared."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def edge_scales(boxes: Floats) -> Floats:
    """Return N x 4: the box's extent across each edge (width, height, width, height)."""
    sides = boxes[:, 2:] - boxes[:, :2]
    return np.concatenate([sides, sides], axis=1)


def intersections(first: Floats, second: Floats) -> Floats:
    """Return the N x M areas that pairs of boxes share."""
    a, b = first.T[:, :, None], second.T.copy()
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    shared: Floats = np.maximum(width, 0) * np.maximum(height, 0)
    return shared


def ious(first: Floats, second: Floats) -> Floats:
    """Return N x M intersections over unions."""
    shared = intersections(first, second)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, _TINY_AREA)


def shares_inside(boxes: Floats, regions: Floats) -> Floats:
    """Return N x M: the share of each box's area that lies in each region."""
    return intersections(boxes, regions) / np.maximum(areas(boxes)[:, None], _TINY_AREA)
