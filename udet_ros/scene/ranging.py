"""Sharpening positions with lidar points or a depth image.

The camera alone gives a joint Gaussian over an object's centre and S, the depth at which the ray
through the middle of its box meets its surface. That prior picks the object's points from those of
an occluder or the background. Their median depth measures S, and a Kalman update carries it to the
centre. All lengths are metres in the level frame.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from udet_ros.scene.cuboids import EdgeRays
from udet_ros.structures.camera import CameraModel, Depth, Scan
from udet_ros.utils.arrays import Floats

_NEAREST_M, _MAX_SLOPE = 0.5, 2.0
_COLUMNS, _ROWS = (0.3, 0.7), (0.4, 0.8)
"""The part of a box that is sampled: its middle, below a car's windows and above the road."""
_CLUSTER_M, _CLUSTER_PER_M = 0.35, 0.015
"""Points within this of one depth are taken to be of one surface."""
_MIN_POINTS, _MAX_POINTS = 2, 128
"""Of an object. More are thinned out."""
_GATE = 3.0
_INSET_M = 0.2
"""How far a real surface lies behind its cuboid's."""
_NOISE_M, _NOISE_PER_M = 0.22, 0.006
_MAX_DEPTH_SAMPLES = 30_000

_RELATIVE_SPEED = 8.0
"""In m/s: how fast ranges may change between the scan's stamp and the image's."""

_SURE_SCORE = 0.5
_CHECKS_PER_FRAME, _MIN_CHECKED_OBJECTS, _CHECKED_OBJECTS = 3, 15, 150
_MAX_ACROSS, _TOP_GAPS = 0.01, (-0.005, 0.025)
"""Limits on the medians of `_offsets`. A lidar's highest ring on an object lies a little low."""


class Points(NamedTuple):
    """M points ahead of the camera, in the order of `across`."""

    across: Floats
    """x / z."""
    down: Floats
    """y / z."""
    depths: Floats
    """z."""

    @classmethod
    def of(cls, scan: Scan, to_level: Floats) -> "Points":
        """Bring a scan into the level frame. Misses, as NaN or as zeros, fall away."""
        transform = (to_level @ scan.to_optical[:3]).astype(np.float32)
        # A matrix product would wake BLAS's threads, and einsum is slow on interleaved axes.
        points = np.einsum("jk,kn->jn", transform[:, :3], np.ascontiguousarray(scan.points.T))
        returned = (points[0] != 0) | (points[2] != 0)
        points += transform[:, 3:]
        x, y, z = points
        in_view = (z > _NEAREST_M) & (np.maximum(np.abs(x), np.abs(y)) < _MAX_SLOPE * z)
        kept = np.flatnonzero(in_view & returned)
        # Sixteen bits resolve a tenth of a pixel, and take a radix sort.
        columns = (x[kept] / z[kept] * (30_000 / _MAX_SLOPE)).astype(np.int16)
        kept = kept[np.argsort(columns, kind="stable")]
        depths = z[kept]
        return cls(x[kept] / depths, y[kept] / depths, depths)

    def inside(
        self, box: Sequence[float], columns: tuple[float, float], rows: tuple[float, float]
    ) -> "Points":
        """Return those between these shares of a box's width, and of its height."""
        left, top, right, bottom = box
        sides = np.array([left + share * (right - left) for share in columns], np.float32)
        first, last = self.across.searchsorted(sides).tolist()
        high, low = (top + share * (bottom - top) for share in rows)
        down = self.down[first:last]
        kept = first + ((down > high) & (down < low)).nonzero()[0]
        return Points(self.across[kept], self.down[kept], self.depths[kept])


class Surfaces(NamedTuple):
    """The measured S of N objects."""

    depths: Floats
    """NaN where no points fit the prior."""
    warning: str
    """Why none was measured. Empty if the points are in use."""


def depth_scan(image: Depth, size: tuple[int, int], camera: CameraModel) -> Scan:
    """Return the points of a depth image that spans a picture of this width and height.

    Depths are sampled and never blended, since a blend across an edge is of no surface.
    """
    depth = image.metres
    step = int(np.sqrt(depth.size / _MAX_DEPTH_SAMPLES)) + 1
    sampled = depth[::step, ::step]
    rows, columns = np.nonzero(np.isfinite(sampled) & (sampled > 0))
    pixels = (np.column_stack([columns, rows]) * step + 0.5) * np.divide(size, depth.shape[::-1])
    rays = np.column_stack([camera.rays(pixels), np.ones(len(pixels))])
    return Scan(
        (rays * sampled[rows, columns, None]).astype(np.float32), "", np.eye(4), image.lag_s
    )


def update(
    means: Floats, covariances: Floats, surfaces: Floats, lag_s: float
) -> tuple[Floats, Floats]:
    """Condition N Gaussians over (X, Y, Z, S) on measured depths. Return those over (X, Y, Z)."""
    noise = _NOISE_M**2 + (_NOISE_PER_M * surfaces) ** 2 + (_RELATIVE_SPEED * lag_s) ** 2
    cross = covariances[:, :3, 3]
    gains = cross / (covariances[:, 3, 3] + noise)[:, None]
    centres = means[:, :3] + gains * (surfaces - means[:, 3])[:, None]
    return centres, covariances[:, :3, :3] - gains[:, :, None] * cross[:, None]


class Ranger:
    """Finds each box's points, and checks on recent objects that the two sensors line up."""

    def __init__(self) -> None:
        self._offsets: deque[tuple[float, float]] = deque(maxlen=_CHECKED_OBJECTS)

    def __call__(
        self, points: Points, rays: EdgeRays, priors: Floats, variances: Floats, scores: Floats
    ) -> Surfaces:
        """Take N boxes, with their scores and the mean and variance of each one's S."""
        found = np.full(len(priors), np.nan)
        if not len(points.depths):
            return Surfaces(found, "no point of the scan is in view; check its frame and axes")
        checked = (scores >= _SURE_SCORE) & ~rays.cut.any(axis=1)
        checked[np.flatnonzero(checked)[_CHECKS_PER_FRAME:]] = False
        for index, box in enumerate(rays.slopes.tolist()):
            depths = points.inside(box, _COLUMNS, _ROWS).depths - _INSET_M
            found[index] = _surface(depths, float(priors[index]), float(variances[index]))
            if checked[index]:
                depth = priors[index] if np.isnan(found[index]) else found[index]
                if offsets := _offsets(points, box, depth):
                    self._offsets.append(offsets)
        if len(self._offsets) >= _MIN_CHECKED_OBJECTS:
            across, down = np.median(self._offsets, axis=0)
            # The first few are all of one or two objects, whose own shapes bias them.
            limit = _MAX_ACROSS * (1 + _MIN_CHECKED_OBJECTS / len(self._offsets))
            if abs(across) > limit or not _TOP_GAPS[0] < down < _TOP_GAPS[1]:
                warning = "the points do not line up with the boxes; check the sensors' transform"
                return Surfaces(np.full(len(priors), np.nan), warning)
        return Surfaces(found, "")


def _offsets(points: Points, box: Sequence[float], depth: float) -> tuple[float, float] | None:
    """Return, as slopes, how far an object's points lie right of its box and below its top."""
    around = points.inside(box, (-0.5, 1.5), (-0.5, _ROWS[1]))
    on_object = np.abs(around.depths - depth - 0.7) < 1.2
    across, down = around.across[on_object], around.down[on_object]
    if len(across) < 8:
        return None
    left, top, right, _ = box
    middle = np.abs(across - (left + right) / 2) < (right - left) / 2
    highest = down[middle].min() if middle.any() else down.min()
    return float(across.mean() - (left + right) / 2), float(highest - top)


def _surface(depths: Floats, prior: float, variance: float) -> float:
    """Return the median of the cluster of depths that is fullest and nearest the prior, or NaN."""
    if len(depths) < _MIN_POINTS:
        return np.nan
    depths = np.sort(depths)[:: 1 + len(depths) // _MAX_POINTS]
    reach = _CLUSTER_M + _CLUSTER_PER_M * prior
    starts, ends = depths.searchsorted(depths - reach), depths.searchsorted(depths + reach)
    squared = (depths - prior) ** 2 / (variance + reach**2)
    best = int((np.log(ends - starts) - squared / 2).argmax())
    if ends[best] - starts[best] < _MIN_POINTS or squared[best] > _GATE**2:
        return np.nan
    return float(depths[(starts[best] + ends[best]) // 2])
