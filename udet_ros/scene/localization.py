"""From boxes with covariance to object centres in metres with covariance.

An object is an upright cuboid with the centre (X, Y, Z) and the half extents (w, h, d), in metres
in the camera's level frame (x right, y down, z forward). Each edge of its box is a ray that grazes
the cuboid. With the rays' slopes l, r = x / z and t, b = y / z:

    left     X - w = l Z + |l| d            top      Y - h = t Z + |t| d
    right    X + w = r Z - |r| d            bottom   Y + h = b Z - |b| d
    size     (w, h, d) = the class's prior
    ground   Y + h = the camera's height, if that is known

Each equation is linear in the six unknowns and has Gaussian noise, so weighted least squares gives
their mean and covariance. An edge's noise is that of its slope times the depth, plus a constant.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.calibration import RangeCalibration, SizePrior
from udet_ros.structures.camera import CameraModel
from udet_ros.structures.detections import UNKNOWN_VARIANCE, Detections
from udet_ros.structures.transforms import LEVEL, Extrinsics
from udet_ros.utils.arrays import Bools, Floats
from udet_ros.utils.errors import UdetError

UNKNOWN_COVARIANCE = np.eye(3) * UNKNOWN_VARIANCE

_BORDER_PX = 2.0
"""An edge this near the image's border is where the image ends, not the object."""
_TRUNCATED_SHARE = 0.4
"""The mean and the deviation of a truncated object's hidden part, as shares of the visible part."""
_SHAPE_NOISE_M = np.array([0.12, 0.04, 0.12, 0.04])
"""How far the outline of a real object lies from that of a cuboid, for each edge."""
_GROUND_NOISE_M = 0.1
_GROUND_SLOPE = 0.015
"""The deviation of the road's gradient, with the vehicle's own pitching, in radians."""
_MIN_DEPTH_M = 0.3
_MAX_SLOPE = 8.0
"""Of a ray: 83 degrees off the axis."""

# These have a row for each edge: left, top, right, bottom.
_OUTWARD = np.array([-1.0, -1, 1, 1])
_ACROSS_EDGE = np.array([[1.0, 0], [0, 1], [1, 0], [0, 1]])
"""The image axis along which an edge moves."""

_GROUND_ROW = np.array([0.0, 1, 0, 0, 1, 0])
"""Y + h, as coefficients of the unknowns (X, Y, Z, w, h, d)."""


@dataclass(frozen=True)
class Positions:
    """N objects in the optical frame. Where `valid` is false the variances are huge."""

    valid: Bools
    centres: Floats
    """N x 3, in metres."""
    covariances: Floats
    """N x 3 x 3, in metres squared."""
    sizes: Floats
    """N x 3: extents across, down and along the camera's level heading, in metres."""

    @classmethod
    def unknown(cls, count: int) -> Self:
        """Return positions about which nothing is known."""
        covariances = np.tile(UNKNOWN_COVARIANCE, (count, 1, 1))
        return cls(np.zeros(count, bool), np.zeros((count, 3)), covariances, np.zeros((count, 3)))


class _EdgeRays(NamedTuple):
    """The rays through the edges of N boxes, in the level frame."""

    slopes: Floats
    """N x 4: l, t, r, b."""
    covariances: Floats
    """N x 4 x 4."""
    valid: Bools
    """N. The other rows hold placeholders that keep the equations solvable."""


class Localizer:
    """Places detections in metres, given the typical size of each class."""

    def __init__(
        self, classes: Sequence[str], priors: Mapping[str, SizePrior], calibration: RangeCalibration
    ) -> None:
        self._calibration = calibration
        self._has_any_prior = bool(priors)
        self._has_prior = np.array([name in priors for name in classes])
        # The first and second moments of each class's half extents, or placeholders.
        self._means = np.ones((len(classes), 3))
        self._second_moments = np.tile(np.eye(3) + 1, (len(classes), 1, 1))
        for index, name in enumerate(classes):
            if prior := priors.get(name):
                half = np.divide(prior.mean, 2)
                self._means[index] = half
                self._second_moments[index] = np.divide(prior.covariance, 4) + np.outer(half, half)

    def __call__(
        self,
        detections: Detections,
        size: tuple[int, int],
        camera: CameraModel,
        extrinsics: Extrinsics | None,
    ) -> Positions:
        """Locate the detections of an image of this width and height."""
        if not self._has_any_prior:
            raise UdetError("the model knows no object sizes; run `udet calibrate`")
        to_level = (extrinsics or LEVEL).optical_to_level
        rays = _edge_rays(detections, size, camera, to_level)
        prior_halves, prior_covariances = self._size_prior(detections)
        height = extrinsics.height if extrinsics else None
        cuboids, covariances = _fit_cuboids(rays, prior_halves, prior_covariances, height)

        centres = cuboids[:, :3] @ to_level * self._calibration.scale
        to_output = self._error_scaling(centres) @ to_level.T
        covariances = to_output @ covariances[:, :3, :3] @ to_output.swapaxes(1, 2)
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
        sizes = np.maximum(2 * cuboids[:, 3:], prior_halves)  # At least half the typical size.

        valid = rays.valid & self._has_prior[detections.class_ids] & (cuboids[:, 2] > _MIN_DEPTH_M)
        if not valid.all():
            centres[~valid], covariances[~valid], sizes[~valid] = 0, UNKNOWN_COVARIANCE, 0
        return Positions(valid, centres, covariances, sizes)

    def _size_prior(self, detections: Detections) -> tuple[Floats, Floats]:
        """Return N x 3 half extents and their covariances, mixed over each one's likely classes."""
        # Training toward IoU flattens class probabilities, and squaring sharpens them again.
        weights = np.where(self._has_prior, detections.class_probabilities**2, 0) + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ self._means
        second_moments = (weights @ self._second_moments.reshape(-1, 9)).reshape(-1, 3, 3)
        return means, second_moments - means[:, :, None] * means[:, None]

    def _error_scaling(self, centres: Floats) -> Floats:
        """Return N x 3 x 3 maps that apply the calibration along and across the line of sight."""
        along, across = self._calibration.along, self._calibration.across
        outer = centres[:, :, None] * centres[:, None]
        onto_sight = outer / (outer.trace(axis1=1, axis2=2)[:, None, None] + 1e-12)
        scaling: Floats = across * np.eye(3) + (along - across) * onto_sight
        return scaling


def _edge_rays(
    detections: Detections, size: tuple[int, int], camera: CameraModel, to_level: Floats
) -> _EdgeRays:
    """Back-project the midpoint of each edge, and carry the box's covariance along."""
    boxes = detections.boxes
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    midpoints = np.where(_ACROSS_EDGE, boxes[:, :, None], centres)
    # A second ray, one pixel on, gives the slope's derivative through any distortion.
    rays = camera.rays(np.array([midpoints, midpoints + _ACROSS_EDGE]))
    directions = rays @ to_level[:, :2].T + to_level[:, 2]
    across = (directions[..., :2] * _ACROSS_EDGE).sum(axis=-1)
    slopes, next_slopes = across / np.maximum(directions[..., 2], 1e-6)
    per_pixel = next_slopes - slopes
    covariances = per_pixel[:, :, None] * per_pixel[:, None] * detections.box_covariances

    spans = edge_scales(slopes)
    valid = ((np.abs(slopes) < _MAX_SLOPE) & (spans > 1e-6)).all(axis=1)
    truncated = np.abs(boxes - (0, 0, *size)) < _BORDER_PX
    hidden = np.where(truncated, _TRUNCATED_SHARE * spans, 0)
    slopes = slopes + _OUTWARD * hidden
    covariances += hidden[:, :, None] ** 2 * np.eye(4)
    if not valid.all():
        slopes[~valid], covariances[~valid] = _OUTWARD, np.eye(4)
    return _EdgeRays(slopes, covariances, valid)


def _fit_cuboids(
    rays: _EdgeRays, prior_halves: Floats, prior_covariances: Floats, camera_height: float | None
) -> tuple[Floats, Floats]:
    """Solve the module's equations. Return N x 6 unknowns and their N x 6 x 6 covariances."""
    count, steepness = len(rays.slopes), np.abs(rays.slopes)
    # The four edge equations, as `rows` @ (X, Y, Z, w, h, d) = 0.
    rows = np.empty((count, 4, 6))
    rows[:, :, 0:2] = _ACROSS_EDGE
    rows[:, :, 2] = -rays.slopes
    rows[:, :, 3:5] = _OUTWARD[:, None] * _ACROSS_EDGE
    rows[:, :, 5] = _OUTWARD * steepness

    # The noise needs a first depth, which is bottom minus top at the prior's size.
    _, top, _, bottom = rays.slopes.T
    _, h, d = prior_halves.T
    depths = ((2 * h + d * (np.abs(top) + np.abs(bottom))) / (bottom - top))[:, None, None]
    edge_noise = rays.covariances * depths**2 + np.diag(_SHAPE_NOISE_M**2)

    # Each group of equations A x = y with noise R adds A' R^-1 A and A' R^-1 y.
    information = rows.swapaxes(1, 2) @ np.linalg.solve(edge_noise, rows)
    information_vector = np.zeros((count, 6, 1))
    prior_precisions = np.linalg.inv(prior_covariances)
    information[:, 3:, 3:] += prior_precisions
    information_vector[:, 3:] += prior_precisions @ prior_halves[..., None]
    if camera_height is not None:
        ground_precisions = 1 / (_GROUND_NOISE_M**2 + (_GROUND_SLOPE * depths) ** 2)
        weighted_row = ground_precisions * _GROUND_ROW[:, None]
        information += weighted_row * _GROUND_ROW
        information_vector += weighted_row * camera_height
    covariances = np.linalg.inv(information)
    return (covariances @ information_vector)[..., 0], covariances
