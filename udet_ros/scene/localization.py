"""From boxes with covariance to object centres in metres with covariance.

Each edge of a box becomes a ray in the camera's level frame. `ground` finds the road under each
object, `cuboids` fits the class's size to the rays, and `ranging` sharpens that with lidar or
depth.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from udet_ros.scene.cuboids import EdgeRays, Sides, fit_cuboids
from udet_ros.scene.ground import GroundEstimator
from udet_ros.scene.mask import Mask
from udet_ros.scene.ranging import Points, Ranger, depth_scan, update
from udet_ros.structures.boxes import OUTWARD, edge_scales
from udet_ros.structures.calibration import RangeCalibration, SizePrior
from udet_ros.structures.camera import CameraModel, Depth, Scan
from udet_ros.structures.detections import UNKNOWN_VARIANCE, Detections
from udet_ros.structures.transforms import LEVEL, Extrinsics
from udet_ros.utils.arrays import Bools, Floats
from udet_ros.utils.errors import UdetError

UNKNOWN_COVARIANCE = np.eye(3) * UNKNOWN_VARIANCE

_BORDER_PX = 2.0
_BORDER_DEVIATIONS = 1.5
"""An edge within this, and those pixels, of the image's border may be where the image ends."""
_MAX_SLOPE = 8.0
"""Of a ray: 83 degrees off the axis."""

_ACROSS_EDGE = np.array([[1.0, 0], [0, 1], [1, 0], [0, 1]])
"""The image axis along which each edge moves: left, top, right, bottom."""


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
    ranged: Bools
    """N: whether lidar or depth sharpened the position."""
    bearings: Floats
    """N x 2: the slopes x / z, in the level frame, between which an object lies whose position is
    withheld. NaN where there is a position, and for a box that cannot be standing on the ground."""
    warning: str = ""
    """What was stated or sent, but is not in use because it contradicts the boxes."""

    @classmethod
    def unknown(cls, count: int) -> Self:
        """Return positions about which nothing is known, not even the bearing."""
        return cls(
            valid=np.zeros(count, bool),
            centres=np.zeros((count, 3)),
            covariances=np.tile(UNKNOWN_COVARIANCE, (count, 1, 1)),
            sizes=np.zeros((count, 3)),
            ranged=np.zeros(count, bool),
            bearings=np.tile([-_MAX_SLOPE, _MAX_SLOPE], (count, 1)),
        )


class Localizer:
    """Places one camera's detections in metres, given the typical size of each class."""

    def __init__(
        self,
        classes: Sequence[str],
        priors: Mapping[str, SizePrior],
        calibration: RangeCalibration,
        scenery: Collection[str] = (),
    ) -> None:
        """Detections of the classes in `scenery` are no obstacles, so they get no bearing."""
        self._is_scenery = np.array([name in scenery for name in classes])
        self._calibration, self._ground, self._ranger = calibration, GroundEstimator(), Ranger()
        self._has_prior = np.array([name in priors for name in classes])
        # The first and second moments of each class's sides, or placeholders.
        self._means, self._second_moments = (
            np.ones((len(classes), 3)),
            np.full((len(classes), 3), 2.0),
        )
        for index, name in enumerate(classes):
            if prior := priors.get(name):
                means, deviations = prior.side_statistics
                self._means[index], self._second_moments[index] = means, means**2 + deviations**2

    def __call__(
        self,
        detections: Detections,
        size: tuple[int, int],
        camera: CameraModel,
        extrinsics: Extrinsics | None,
        ranges: Scan | Depth | None = None,
        mask: Mask | None = None,
    ) -> Positions:
        """Locate the detections of the camera's next image, which has this width and height."""
        if not self._has_prior.any():
            raise UdetError("the model knows no object sizes; run `udet calibrate` with --sizes")
        extrinsics = extrinsics or LEVEL
        to_level = extrinsics.optical_to_level
        rays, in_view = _edge_rays(detections, size, camera, to_level)
        if mask:
            rays.cut[:, 3] |= mask.hides_feet(detections.boxes, size)
        sized = in_view & self._has_prior[detections.class_ids]
        sides = self._sides(detections)
        scores = np.where(sized, detections.scores, 0)
        ground = self._ground(rays, sides, scores, extrinsics.height)
        posterior = fit_cuboids(rays, sides, ground.ground)

        scan = depth_scan(ranges, size, camera) if isinstance(ranges, Depth) else ranges
        values = posterior.centres
        if scan and len(scores):
            surfaces = posterior.surface_depths(rays.slopes[:, ::2].mean(axis=1))
            values = np.concatenate([values, surfaces[None]])
        means, joint = posterior.moments(values)
        means *= self._calibration.scale
        joint[:, :3, :3] += posterior.noise[:, :, None] * np.eye(3)
        centres, scaling = means[:, :3].copy(), self._error_scaling(means[:, :3])
        covariances = scaling @ joint[:, :3, :3] @ scaling
        ranged, warnings = np.zeros(len(centres), bool), [ground.warning]
        if scan and len(scores):
            measured, warning = self._ranger(
                Points.of(scan, to_level), rays, means[:, 3], joint[:, 3, 3], scores
            )
            ranged, warnings = np.isfinite(measured), [*warnings, warning]
            centres[ranged], covariances[ranged] = update(
                means[ranged], joint[ranged], measured[ranged], scan.lag_s
            )

        centres, covariances = centres @ to_level, to_level.T @ covariances @ to_level
        covariances = (covariances + covariances.swapaxes(1, 2)) / 2
        sizes, valid = posterior.extents, sized & ~ground.airborne
        centres[~valid], covariances[~valid], sizes[~valid] = 0, UNKNOWN_COVARIANCE, 0
        bearings = np.where(in_view[:, None], rays.slopes[:, ::2], (-_MAX_SLOPE, _MAX_SLOPE))
        bearings[sized | self._is_scenery[detections.class_ids]] = np.nan
        return Positions(
            valid,
            centres,
            covariances,
            sizes,
            ranged & valid,
            bearings,
            "; ".join(filter(None, warnings)),
        )

    def _sides(self, detections: Detections) -> Sides:
        """Mix the priors of each detection's likely classes."""
        # Training toward IoU flattens class probabilities, and squaring sharpens them again.
        weights = np.where(self._has_prior, detections.class_probabilities**2 + 1e-12, 0)
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ self._means
        return Sides(means, weights @ self._second_moments - means**2)

    def _error_scaling(self, centres: Floats) -> Floats:
        """Return N x 3 x 3 maps that apply the calibration along and across the line of sight."""
        along, across = self._calibration.along, self._calibration.across
        outer = centres[:, :, None] * centres[:, None]
        onto_sight = outer / (outer.trace(axis1=1, axis2=2)[:, None, None] + 1e-12)
        scaling: Floats = across * np.eye(3) + (along - across) * onto_sight
        return scaling


def _edge_rays(
    detections: Detections, size: tuple[int, int], camera: CameraModel, to_level: Floats
) -> tuple[EdgeRays, Bools]:
    """Back-project the midpoint of each edge. Also mark the N boxes for which that works."""
    boxes, deviations = detections.boxes, detections.edge_deviations
    centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
    midpoints = np.where(_ACROSS_EDGE, boxes[:, :, None], centres)
    # A second ray, one pixel on, gives the slope's derivative through any distortion.
    rays = camera.rays(np.array([midpoints, midpoints + _ACROSS_EDGE]))
    directions = rays @ to_level[:, :2].T + to_level[:, 2]
    across = (directions[..., :2] * _ACROSS_EDGE).sum(axis=-1)
    slopes, next_slopes = across / np.maximum(directions[..., 2], 1e-6)
    variances = ((next_slopes - slopes) * deviations) ** 2

    valid = ((np.abs(slopes) < _MAX_SLOPE) & (edge_scales(slopes) > 1e-6)).all(axis=1)
    slopes[~valid], variances[~valid] = OUTWARD, 1  # Placeholders, which keep the rest finite.
    cut = np.abs(boxes - (0, 0, *size)) < _BORDER_PX + _BORDER_DEVIATIONS * deviations
    return EdgeRays(slopes, variances, cut), valid
