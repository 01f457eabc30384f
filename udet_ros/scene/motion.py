"""Position filters for objects that either stand still or move: an interacting multiple model.

The state is the centre p [m], the velocity v [m/s] and three unit Gaussians s. An object's error of
position comes mostly from its unknown size, so it changes slowly, and more frames do not average it
away. s is that lasting error. With a measurement z of covariance R = L L', and rho = 0.7:

    measure   z = p + sqrt(rho) L s + noise of covariance (1 - rho) R
    predict   s = a s + noise of variance 1 - a^2,      a = exp(-dt / 1.5 s)

Each object has two filters. In one v is zero, and in the other it has white-noise acceleration.
They are mixed before each step by the chance that the object starts or stops, and weighted after it
by how well each foresaw z.
"""

from typing import NamedTuple, Self

import numpy as np

from udet_ros.scene.kalman import KalmanFilters, constant_velocity
from udet_ros.utils.arrays import Floats

_LASTING_SHARE = 0.7
_LASTING_S = 1.5
_SWITCHES_PER_S = 0.05
_TAIL = 5.0
"""Degrees of freedom of an innovation's Student's t."""
_MOVING_PRIOR = 0.35
_AT_REST = 0.07**2
"""The variance of a standing object's velocity, and of its drift in a second."""
_DEPTH_FIRST = [2, 0, 1]


class Dynamics(NamedTuple):
    """How moving objects move. Each pair is along the ground, and up."""

    speed: tuple[float, float]
    """The deviation of a new object's velocity, in m/s."""
    acceleration: tuple[float, float]
    """The root of its acceleration's spectral density, in m / s^1.5."""
    may_stand: bool

    def covariances(self, up: Floats) -> tuple[Floats, Floats]:
        """Return the two as 3 x 3 matrices, in a frame where this unit vector is up."""
        vertical = np.outer(up, up)
        first, second = (
            along**2 * (np.eye(3) - vertical) + rising**2 * vertical
            for along, rising in (self.speed, self.acceleration)
        )
        return first, second


IN_FIXED_FRAME = Dynamics(speed=(9, 0.5), acceleration=(1.5, 0.4), may_stand=True)
FROM_CAMERA = Dynamics(speed=(12, 1), acceleration=(3, 1), may_stand=False)
"""This includes the camera's own braking and turning."""


class Measurements(NamedTuple):
    """N centres in the tracks' frame."""

    centres: Floats
    """N x 3, in metres."""
    roots: Floats
    """N x 3 x 3: L. Its first column is the error of depth, so s keeps its meaning over time."""

    @classmethod
    def of(cls, centres: Floats, covariances: Floats, pose: Floats) -> Self:
        """Take them from the optical frame, given its 4 x 4 pose."""
        roots = np.linalg.cholesky(covariances[:, _DEPTH_FIRST][:, :, _DEPTH_FIRST])
        return cls(centres @ pose[:3, :3].T + pose[:3, 3], pose[:3, _DEPTH_FIRST] @ roots)


class MotionFilters(NamedTuple):
    """The two filters of each of N objects: standing, then moving."""

    means: Floats
    """N x 2 x 9."""
    covariances: Floats
    """N x 2 x 9 x 9."""
    weights: Floats
    """N x 2, summing to 1."""

    @classmethod
    def start(cls, measured: Measurements, dynamics: Dynamics, up: Floats) -> Self:
        """Start each object from its first measurement."""
        count, roots = len(measured.centres), measured.roots[:, None]
        means, covariances = np.zeros((count, 2, 9)), np.zeros((count, 2, 9, 9))
        means[..., :3] = measured.centres[:, None]
        covariances[..., :3, :3] = roots @ roots.swapaxes(2, 3)
        covariances[..., 3:6, 3:6] = _AT_REST * np.eye(3), dynamics.covariances(up)[0]
        covariances[..., 6:, 6:] = np.eye(3)
        covariances[..., :3, 6:] = -(_LASTING_SHARE**0.5) * roots
        covariances[..., 6:, :3] = covariances[..., :3, 6:].swapaxes(2, 3)
        moving = _MOVING_PRIOR if dynamics.may_stand else 1
        return cls(means, covariances, np.tile([1.0 - moving, moving], (count, 1)))

    def predict(self, seconds: float, dynamics: Dynamics, up: Floats) -> "MotionFilters":
        """Return the filters `seconds` later."""
        switch = -np.expm1(-_SWITCHES_PER_S * seconds) if dynamics.may_stand else 0
        joint = self.weights[:, None] * np.array([[1 - switch, switch], [switch, 1 - switch]])
        weights = joint.sum(axis=2)
        means, covariances = self._mixed((joint + 1e-30) / (weights[..., None] + 2e-30))

        kept = np.exp(-seconds / _LASTING_S)
        transitions, noise = np.zeros((2, 2, 9, 9))
        transitions[:, 6:, 6:], noise[:, 6:, 6:] = kept * np.eye(3), (1 - kept**2) * np.eye(3)
        transitions[0, :3, :3] = np.eye(3)
        noise[0, :6, :6] = _AT_REST * np.diag([seconds] * 3 + [1] * 3)
        acceleration = dynamics.covariances(up)[1]
        transitions[1, :6, :6], noise[1, :6, :6] = constant_velocity(seconds, acceleration)
        covariances = transitions @ covariances @ transitions.swapaxes(1, 2) + noise
        return MotionFilters((transitions @ means[..., None])[..., 0], covariances, weights)

    def update(self, measured: Measurements) -> "MotionFilters":
        """Return the filters after one measurement each."""
        roots = measured.roots[:, None]
        observation = np.zeros((len(roots), 1, 3, 9))
        observation[..., :3], observation[..., 6:] = np.eye(3), _LASTING_SHARE**0.5 * roots
        cross = observation @ self.covariances
        noise = (1 - _LASTING_SHARE) * roots @ roots.swapaxes(2, 3)
        spreads = cross @ observation.swapaxes(2, 3) + noise
        innovations = measured.centres[:, None, :, None] - observation @ self.means[..., None]
        inverses = np.linalg.inv(spreads)
        squared = (innovations * (inverses @ innovations)).sum(axis=(2, 3))

        weights = self.weights * (1 + squared / _TAIL) ** (-(_TAIL + 3) / 2)
        weights /= np.sqrt(np.linalg.det(spreads))
        gains = cross.swapaxes(2, 3) @ inverses
        covariances = self.covariances - gains @ cross
        return MotionFilters(
            self.means + (gains @ innovations)[..., 0],
            (covariances + covariances.swapaxes(2, 3)) / 2,
            weights / weights.sum(axis=1, keepdims=True),
        )

    def estimates(self) -> KalmanFilters:
        """Return each object's position and velocity, over both filters."""
        means, covariances = self._mixed(self.weights[:, None])
        return KalmanFilters(means[:, 0, :6], covariances[:, 0, :6, :6])

    def _mixed(self, shares: Floats) -> tuple[Floats, Floats]:
        """Return the moments of M mixtures of each object's filters, given N x M x 2 shares."""
        count, mixtures = shares.shape[:2]
        gaps = self.means[:, 1] - self.means[:, 0]
        between = shares.prod(axis=2)[..., None, None] * (gaps[:, :, None] * gaps[:, None])[:, None]
        within = (shares @ self.covariances.reshape(count, 2, 81)).reshape(count, mixtures, 9, 9)
        return shares @ self.means, within + between
