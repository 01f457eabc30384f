"""Position filters for objects that either stand still or move: an interacting multiple model.

The state is the centre p [m] and the velocity v [m/s]. Each object has two Kalman filters. In one v
is zero, and in the other it has white-noise acceleration. They are mixed before each step by the
chance that the object starts or stops, and weighted after it by how well each foresaw the measured
centre z.

The error of z, of covariance R, comes mostly from the object's unknown size and heading. It changes
slowly, so more frames do not average it away. The filters therefore follow the object as it
appears, and the part of the error that lasts is added when they are read:

    predict   P = F P F' + Q + 0.3 R dt       the apparent centre drifts as the view changes
    report    P + 0.8 R + (z - p) (z - p)'    with the last z and R
"""

from typing import NamedTuple, Self

import numpy as np

from udet_ros.scene.kalman import KalmanFilters, constant_velocity
from udet_ros.structures.gaussians import squared_distances
from udet_ros.utils.arrays import Floats

_DRIFT_PER_S = 0.3
_LASTING_SHARE = 0.8
_MAX_RESIDUAL = 2.0
"""In deviations of z. A larger z - p is mostly a wrong match, and is shortened to this."""
_UNMODELLED_SPEED = 0.15
"""In m/s. It is added to the deviation of each reported velocity."""
_SWITCHES_PER_S = 0.05
_TAIL = 5.0
"""Degrees of freedom of an innovation's Student's t."""
_MOVING_PRIOR = 0.35
_AT_REST = 0.07**2
"""The variance of a standing object's velocity, and of its drift in a second."""


class Dynamics(NamedTuple):
    """How moving objects move. Each pair is along the ground, and up."""

    speed: tuple[float, float]
    """The deviation of a new object's velocity, in m/s."""
    acceleration: tuple[float, float]
    """The root of its acceleration's spectral density, in m / s^1.5."""
    may_stand: bool


IN_FIXED_FRAME = Dynamics(speed=(9, 0.5), acceleration=(1.5, 0.4), may_stand=True)
FROM_CAMERA = Dynamics(speed=(12, 1), acceleration=(3, 1), may_stand=False)
"""This includes the camera's own braking and turning."""


class MotionFilters(NamedTuple):
    """The two filters of each of N objects: standing, then moving."""

    means: Floats
    """N x 2 x 6."""
    covariances: Floats
    """N x 2 x 6 x 6."""
    weights: Floats
    """N x 2, summing to 1."""
    noise: Floats
    """N x 3 x 3: the last R."""
    residuals: Floats
    """N x 3: the last z - p."""

    @classmethod
    def start(cls, centres: Floats, noise: Floats, dynamics: Dynamics, up: Floats) -> Self:
        """Start from N x 3 measurements with N x 3 x 3 covariances. `up` is a unit vector."""
        count = len(centres)
        means, covariances = np.zeros((count, 2, 6)), np.zeros((count, 2, 6, 6))
        means[..., :3], covariances[..., :3, :3] = centres[:, None], noise[:, None]
        covariances[..., 3:, 3:] = _AT_REST * np.eye(3), _covariance(*dynamics.speed, up)
        moving = _MOVING_PRIOR if dynamics.may_stand else 1.0
        weights = np.full((count, 2), (1 - moving, moving))
        return cls(means, covariances, weights, noise, np.zeros((count, 3)))

    @property
    def centres(self) -> Floats:
        """N x 3: the mean p over both filters."""
        return (self.weights[:, None] @ self.means[..., :3])[:, 0]

    def predict(self, seconds: float, dynamics: Dynamics, up: Floats) -> "MotionFilters":
        """Return the filters `seconds` later."""
        switch = -np.expm1(-_SWITCHES_PER_S * seconds) if dynamics.may_stand else 0
        joint = self.weights[:, None] * np.array([[1 - switch, switch], [switch, 1 - switch]])
        weights = joint.sum(axis=2)
        means, covariances = self._mixed((joint + 1e-30) / (weights[..., None] + 2e-30))

        transitions, process_noise = np.zeros((2, 2, 6, 6))
        transitions[0, :3, :3] = np.eye(3)
        process_noise[0] = _AT_REST * np.diag([seconds] * 3 + [1] * 3)
        acceleration = _covariance(*dynamics.acceleration, up)
        transitions[1], process_noise[1] = constant_velocity(seconds, acceleration)
        means = (transitions @ means[..., None])[..., 0]
        covariances = transitions @ covariances @ transitions.swapaxes(1, 2) + process_noise
        covariances[..., :3, :3] += _DRIFT_PER_S * seconds * self.noise[:, None]
        return self._replace(means=means, covariances=covariances, weights=weights)

    def update(self, centres: Floats, noise: Floats) -> "MotionFilters":
        """Return the filters after one measurement each."""
        cross = self.covariances[..., :3, :]
        spreads = cross[..., :3] + noise[:, None]
        innovations = (centres[:, None] - self.means[..., :3])[..., None]
        inverses = np.linalg.inv(spreads)
        squared = (innovations * (inverses @ innovations)).sum(axis=(2, 3))

        weights = self.weights * (1 + squared / _TAIL) ** (-(_TAIL + 3) / 2)
        weights /= np.sqrt(np.linalg.det(spreads))
        weights /= weights.sum(axis=1, keepdims=True)
        gains = cross.swapaxes(2, 3) @ inverses
        means = self.means + (gains @ innovations)[..., 0]
        covariances = self.covariances - gains @ cross
        covariances = (covariances + covariances.swapaxes(2, 3)) / 2
        updated = MotionFilters(means, covariances, weights, noise, self.residuals)
        residuals = centres - updated.centres
        sizes = np.sqrt(squared_distances(residuals, noise))
        return updated._replace(residuals=residuals / np.maximum(sizes / _MAX_RESIDUAL, 1)[:, None])

    def estimates(self) -> KalmanFilters:
        """Return each object's position and velocity, with the errors that last."""
        means, covariances = (moment[:, 0] for moment in self._mixed(self.weights[:, None]))
        covariances[:, :3, :3] += _LASTING_SHARE * self.noise
        covariances[:, :3, :3] += self.residuals[:, :, None] * self.residuals[:, None]
        covariances[:, 3:, 3:] += _UNMODELLED_SPEED**2 * np.eye(3)
        return KalmanFilters(means, covariances)

    def _mixed(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the moments of M mixtures of each object's filters, given N x M x 2 shares."""
        count, mixtures = shares.shape[:2]
        gaps = self.means[:, 1] - self.means[:, 0]
        between = shares.prod(axis=2)[..., None, None] * (gaps[:, :, None] * gaps[:, None])[:, None]
        within = (shares @ self.covariances.reshape(count, 2, 36)).reshape(count, mixtures, 6, 6)
        return shares @ self.means, within + between


def _covariance(along: float, rising: float, up: Floats) -> Floats:
    """Return the 3 x 3 covariance with these deviations along the ground and up."""
    return along**2 * np.eye(3) + (rising**2 - along**2) * up[:, None] * up
