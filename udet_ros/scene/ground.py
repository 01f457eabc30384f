"""Where the ground is, from the camera's stated mounting and from the boxes that stand on it.

An object's height gives its depth Z, and so how far below the camera its bottom edge lies, y. In
the level frame, in metres, the ground is a plane with a bump for each object:

    y = camera height + offset + pitch Z + roll X + bump

Offset, pitch and roll are each the sum of two Gaussian parts. One is new in every frame: the road's
shape and the vehicle's rocking. The other lasts: the error of the stated mounting, which is
estimated from the recent frames by Bayesian linear regression. Each object's ground is predicted
without its own box, so that its height does not count twice.
"""

from typing import NamedTuple

import numpy as np

from udet_ros.scene.cuboids import EdgeRays, Ground, Sides, depths_from_height
from udet_ros.utils.arrays import Bools, Floats

_UNKNOWN_VARIANCE = 1e4
# These three are deviations of the offset in metres, and of the pitch and the roll in radians.
_ROAD = np.diag([0.04, 0.009, 0.015]) ** 2
_MOUNTING_ERRORS = np.array([[0.02, 0.005, 0.003], [0.02, 0.06, 0.02], [10, 0.06, 0.02]])
"""Under each hypothesis: the mounting is as stated, it is tilted, or its height is wrong."""
_LOG_PRIORS, _WRONG_HEIGHT = np.array([0.0, -3, -5]), 2
_BUMP_M, _BUMP_PER_M = 0.06, 0.003

_MEMORY = 0.98
_FRAME_WEIGHT = 0.15
"""Frames in a row show the same objects, so each counts as only this share of a new one."""
_SURE_SCORE = 0.5
_CHILD_DEVIATIONS = 2.0

# A box is in the air if it is near, above the horizon, and this far over the ground.
_AIRBORNE_M, _AIRBORNE_WITHIN_M = 1.2, 20
_LOWEST_CAMERA_M = 1.2
"""From a lower camera, a person behind a wall would seem to be in the air."""


class GroundFit(NamedTuple):
    """What N boxes say of the ground."""

    ground: Ground
    airborne: Bools
    """N: boxes that cannot be of something that stands on it."""
    warning: str
    """Why the stated height is not in use. Empty if it is."""


class GroundEstimator:
    """Checks one camera's mounting against its boxes, frame after frame."""

    def __init__(self) -> None:
        self._restart(height=0)

    def _restart(self, height: float) -> None:
        self._height, self._pitch = height, 0.0
        # What earlier frames say of the lasting error: an information matrix and vector.
        self._information, self._vector = np.zeros((3, 3)), np.zeros(3)

    def __call__(self, rays: EdgeRays, sides: Sides, scores: Floats, height: float) -> GroundFit:
        """Take a frame's N boxes and their scores, and the stated height, which is 0 if unknown."""
        count = len(scores)
        if not (height and count):
            unknown = Ground(np.zeros(count), np.full(count, _UNKNOWN_VARIANCE), pitch=0)
            return GroundFit(unknown, np.zeros(count, bool), "")
        if height != self._height:
            self._restart(height)

        left, _, right, bottom = rays.slopes.T
        depths, depth_variances = depths_from_height(rays, sides, self._pitch)
        whole = ~(rays.cut[:, 1] | rays.cut[:, 3])
        below_horizon = bottom - self._pitch
        residuals = bottom * depths - height
        errors = below_horizon**2 * depth_variances + rays.variances[:, 3] * depths**2
        bumps = _BUMP_M**2 + (_BUMP_PER_M * depths) ** 2
        design = np.column_stack([np.ones(count), depths, (left + right).clip(-2, 2) / 2 * depths])
        witnesses = whole & (scores >= _SURE_SCORE) & (below_horizon > 0)
        # Taken for an adult, a child seems to stand far below the ground.
        sunken = residuals - self._pitch * depths > _CHILD_DEVIATIONS * np.sqrt(errors + bumps)
        witnesses &= ~(sunken & sides.may_be_child)
        precisions = np.where(witnesses, 1 / (errors + bumps), 0)
        information, vector = (design.T * precisions) @ design, (precisions * residuals) @ design

        hypothesis, lasting, lasting_covariance = self._lasting_error(information, vector)
        prior_information = np.linalg.inv(lasting_covariance + _ROAD)
        covariance = np.linalg.inv(prior_information + information)
        plane = covariance @ (prior_information @ lasting + vector)
        self._pitch = float(lasting[1])

        variances = ((design @ covariance) * design).sum(axis=1)
        leverages = variances * precisions
        predicted = (design @ plane - leverages * residuals) / (1 - leverages)
        variances = variances / (1 - leverages) + bumps
        pitch = float(plane[1])
        ground = Ground(height + predicted - pitch * depths, variances, pitch)

        clearances = predicted - residuals - 3 * np.sqrt(variances + errors)
        airborne = whole & (below_horizon < 0) & (clearances > _AIRBORNE_M)
        airborne &= (depths < _AIRBORNE_WITHIN_M) & (height >= _LOWEST_CAMERA_M)
        warning = ""
        if hypothesis == _WRONG_HEIGHT:
            warning = f"the camera's height of {height:g} m contradicts the boxes, and is not used"
        return GroundFit(ground, airborne, warning)

    def _lasting_error(self, information: Floats, vector: Floats) -> tuple[int, Floats, Floats]:
        """Choose a hypothesis, and remember this frame's evidence.

        Returns the hypothesis, and the lasting error's mean and covariance from earlier frames.
        """
        without_road = np.linalg.inv(np.eye(3) + information @ _ROAD)
        information, vector = without_road @ information, without_road @ vector
        earlier = self._information + np.eye(3) / _MOUNTING_ERRORS[:, None] ** 2
        total, total_vector = earlier + information, self._vector + vector
        evidence = np.linalg.inv(total) @ total_vector @ total_vector / 2
        evidence -= np.linalg.slogdet(total).logabsdet / 2 + np.log(_MOUNTING_ERRORS).sum(axis=1)
        hypothesis = int((_LOG_PRIORS + evidence).argmax())
        covariance = np.linalg.inv(earlier[hypothesis])
        mean = covariance @ self._vector
        if information.any():
            self._information = _MEMORY * self._information + _FRAME_WEIGHT * information
            self._vector = _MEMORY * self._vector + _FRAME_WEIGHT * vector
        return hypothesis, mean, covariance
