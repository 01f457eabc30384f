"""From boxes with covariance to object centres in metres with covariance.

An object is an upright cuboid with the centre X, Y, Z and the half extents w, h, d in a level
optical frame. Each edge of its box is a ray that grazes it. For the left ray, of slope x:

    X - w = x Z + |x| d

and likewise for the others. That is linear in all six unknowns. So are the class's size prior and
ground contact (Y + h = the camera's height), so least squares gives the mean and the covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udet_ros.structures.calibration import RangeCalibration, SizePrior
from udet_ros.structures.camera import CameraModel
from udet_ros.structures.detections import UNKNOWN_VARIANCE, Detections
from udet_ros.structures.transforms import Extrinsics
from udet_ros.utils.arrays import Bools, Floats

_CUT_PX = 2.0
"""An edge this near the image's border is where the image ends, not the object."""
_HIDDEN_SHARE = 0.4
"""The mean and the deviation of a cut object's hidden part, as shares of the visible part."""
_SHAPE_NOISE_M = np.array([0.12, 0.04, 0.12, 0.04])
"""How far the outline of a real object lies from that of a cuboid, for each edge."""
_GROUND_NOISE_M = 0.1
_GROUND_SLOPE = 0.015
"""The deviation of the road's gradient, with the vehicle's own pitching, in radians."""
_MIN_DEPTH_M = 0.3
_MAX_SLOPE = 8.0
"""Of a ray: 83 degrees off the axis."""

_OUTWARD = np.array([-1.0, -1, 1, 1])
_EDGES, _AXES = np.arange(4), np.array([0, 1, 0, 1])
_MIDDLES = np.array(
    [[[2, 0, 0, 0], [0, 1, 0, 1]], [[1, 0, 1, 0], [0, 2, 0, 0]],
     [[0, 0, 2, 0], [0, 1, 0, 1]], [[1, 0, 1, 0], [0, 0, 0, 2]]]
).reshape(8, 4).T / 2  # fmt: skip
"""Takes a box to the middle of each of its edges."""
_ONE_PIXEL_ON = np.stack([np.zeros((4, 2)), np.eye(2)[_AXES]])[:, None]
_CONTACT = np.outer(*[np.array([0.0, 1, 0, 0, 1, 0])] * 2)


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
    def unknown(cls, count: int) -> "Positions":
        """Return positions about which nothing is known."""
        huge = np.tile(np.eye(3) * UNKNOWN_VARIANCE, (count, 1, 1))
        return cls(np.zeros(count, bool), np.zeros((count, 3)), huge, np.zeros((count, 3)))


class Localizer:
    """Places the detections of one model."""

    def __init__(
        self, classes: Sequence[str], priors: dict[str, SizePrior], calibration: RangeCalibration
    ) -> None:
        self._known = np.array([name in priors for name in classes])
        self._means = np.ones((len(classes), 3))
        self._squares = np.tile(np.eye(3) + 1, (len(classes), 1, 1))
        for index in np.flatnonzero(self._known).tolist():
            prior = priors[classes[index]]
            half = self._means[index] = np.divide(prior.mean, 2)
            self._squares[index] = np.divide(prior.covariance, 4) + np.outer(half, half)
        self._calibration = calibration

    def __call__(
        self,
        detections: Detections,
        size: tuple[int, int],
        lens: CameraModel,
        extrinsics: Extrinsics | None,
    ) -> Positions:
        """Locate the detections of an image of this width and height."""
        levelling = extrinsics.levelling if extrinsics else np.eye(3)
        slopes, noise, valid = _edge_rays(detections, size, lens, levelling)
        half, spread = self._mixed_prior(detections)
        count, reach = len(detections), np.abs(slopes)

        rows = np.zeros((count, 4, 6))
        rows[:, _EDGES, _AXES] = 1
        rows[:, _EDGES, _AXES + 3] = _OUTWARD
        rows[:, :, 2] = -slopes
        rows[:, :, 5] = _OUTWARD * reach
        # An error of a ray's slope is an error in metres that grows with depth.
        depths = (2 * half[:, 1] + half[:, 2] * reach[:, 1::2].sum(axis=1)) / (
            slopes[:, 3] - slopes[:, 1]
        )
        noise = noise * depths[:, None, None] ** 2 + np.diag(_SHAPE_NOISE_M**2)
        information = rows.swapaxes(1, 2) @ np.linalg.solve(noise, rows)
        evidence, precision = np.zeros((count, 6, 1)), np.linalg.inv(spread)
        information[:, 3:, 3:] += precision
        evidence[:, 3:] = precision @ half[..., None]
        if extrinsics:
            weights = 1 / (_GROUND_NOISE_M**2 + (_GROUND_SLOPE * depths[:, None, None]) ** 2)
            information += weights * _CONTACT
            evidence[:, 1::3] += weights * extrinsics.height
        covariances = np.linalg.inv(information)
        state = (covariances @ evidence)[..., 0]

        valid &= self._known[detections.class_ids] & (state[:, 2] > _MIN_DEPTH_M)
        centres = state[:, :3] @ levelling * self._calibration.scale
        stretch = self._stretch(centres) @ levelling.T
        placed = stretch @ covariances[:, :3, :3] @ stretch.swapaxes(1, 2)
        return Positions(
            valid=valid,
            centres=centres * valid[:, None],
            covariances=np.where(
                valid[:, None, None],
                (placed + placed.swapaxes(1, 2)) / 2,
                np.eye(3) * UNKNOWN_VARIANCE,
            ),
            sizes=np.maximum(2 * state[:, 3:], half) * valid[:, None],
        )

    def _mixed_prior(self, detections: Detections) -> tuple[Floats, Floats]:
        """Return N x 3 half extents and their covariances, over the classes that each may be."""
        # The network's probabilities are softened by training toward IoU. Squares undo that.
        weights = detections.class_probabilities**2 * self._known + 1e-12
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights @ self._means
        squares = (weights @ self._squares.reshape(-1, 9)).reshape(-1, 3, 3)
        return means, squares - means[:, :, None] * means[:, None]

    def _stretch(self, centres: Floats) -> Floats:
        """Return N x 3 x 3 maps that apply the calibration along and across the line of sight."""
        along, across = self._calibration.along, self._calibration.across
        outer = centres[:, :, None] * centres[:, None]
        sight = outer / (outer.trace(axis1=1, axis2=2)[:, None, None] + 1e-12)
        stretch: Floats = across * np.eye(3) + (along - across) * sight
        return stretch


def _edge_rays(
    detections: Detections, size: tuple[int, int], lens: CameraModel, levelling: Floats
) -> tuple[Floats, Floats, Bools]:
    """Return N x 4 level slopes of the edges, their N x 4 x 4 covariances, and which are usable."""
    boxes = detections.boxes
    rays = lens.rays((boxes @ _MIDDLES).reshape(-1, 4, 2) + _ONE_PIXEL_ON)
    level = rays @ levelling[:, :2].T + levelling[:, 2]
    slopes, moved = level[:, :, _EDGES, _AXES] / np.maximum(level[..., 2], 1e-6)
    spans = slopes[:, 2:] - slopes[:, :2]
    valid = (np.abs(slopes) < _MAX_SLOPE).all(axis=1) & (spans > 1e-6).all(axis=1)

    cut = np.abs(boxes - (0, 0, *size)) < _CUT_PX
    hidden = cut * _HIDDEN_SHARE * spans[:, _AXES]
    per_pixel = moved - slopes
    noise = per_pixel[:, :, None] * per_pixel[:, None] * detections.box_covariances
    noise[:, _EDGES, _EDGES] += hidden**2
    return (
        np.where(valid[:, None], slopes + _OUTWARD * hidden, _OUTWARD),
        np.where(valid[:, None, None], noise, np.eye(4)),
        valid,
    )
