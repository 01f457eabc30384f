"""Constant-velocity Kalman filters, many at a time."""

from typing import NamedTuple

import numpy as np

from udet_ros.utils.arrays import Floats, Ints


class Filters(NamedTuple):
    """N filters, each over D values followed by their D rates."""

    means: Floats
    """N x 2D."""
    covariances: Floats
    """N x 2D x 2D."""

    @classmethod
    def start(cls, values: Floats, noise: Floats, rate_noise: Floats) -> "Filters":
        """Start at N x D measured values, at rest. The two covariances are N x D x D."""
        count, size = values.shape
        covariances = np.zeros((count, 2 * size, 2 * size))
        covariances[:, :size, :size], covariances[:, size:, size:] = noise, rate_noise
        return cls(np.concatenate([values, np.zeros_like(values)], axis=1), covariances)

    def predicted(self, seconds: float, agility: Floats) -> "Filters":
        """Move on in time. `agility` is the N x D x D density of white-noise acceleration."""
        count, size = len(self.means), self.means.shape[1] // 2
        step = np.eye(2 * size) + seconds * np.eye(2 * size, k=size)
        growth = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
        noise = growth[:, None, :, None] * agility[..., None, :, None, :]
        return Filters(
            self.means @ step.T,
            step @ self.covariances @ step.T + noise.reshape(-1, 2 * size, 2 * size)[:count],
        )

    def corrected(self, values: Floats, noise: Floats) -> "Filters":
        """Take in N x D measured values with N x D x D covariances."""
        size = values.shape[1]
        cross = self.covariances[:, :size]
        gains = np.linalg.solve(cross[:, :, :size] + noise, cross).swapaxes(1, 2)
        covariances = self.covariances - gains @ cross
        return Filters(
            self.means + (gains @ (values - self.means[:, :size])[..., None])[..., 0],
            (covariances + covariances.swapaxes(1, 2)) / 2,
        )

    def take(self, rows: Ints) -> "Filters":
        """Return a copy of some of the filters."""
        return Filters(self.means[rows], self.covariances[rows])

    def put(self, rows: Ints, other: "Filters") -> None:
        """Replace some of the filters, in place."""
        self.means[rows], self.covariances[rows] = other

    def joined(self, other: "Filters") -> "Filters":
        """Return these filters followed by the others."""
        return Filters(*map(np.concatenate, zip(self, other, strict=True)))
