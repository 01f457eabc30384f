"""Constant-velocity Kalman filters, many at a time.

The state x is D measured values followed by their D rates per second, with covariance P. Over dt
seconds, with white-noise acceleration of spectral density q [unit^2 / s^3]:

    predict   x = F x                 F = | I  dt I |     Q = | q dt^3 / 3   q dt^2 / 2 |
              P = F P F' + Q              | 0     I |         | q dt^2 / 2   q dt       |

A measurement z of the values, with covariance R, has H = | I  0 |:

    update    K = P H' (H P H' + R)^-1        x = x + K (z - H x)        P = P - K H P
"""

from typing import NamedTuple

import numpy as np

from udet_ros.utils.arrays import Floats


class KalmanFilters(NamedTuple):
    """N independent filters."""

    means: Floats
    """N x 2D."""
    covariances: Floats
    """N x 2D x 2D."""

    @classmethod
    def start(cls, values: Floats, noise: Floats, rate_prior: Floats) -> "KalmanFilters":
        """Start at rest, at N x D values. The covariances of values and rates are [N x] D x D."""
        count, size = values.shape
        covariances = np.zeros((count, 2 * size, 2 * size))
        covariances[:, :size, :size] = noise
        covariances[:, size:, size:] = rate_prior
        return cls(np.concatenate([values, np.zeros_like(values)], axis=1), covariances)

    def predict(self, seconds: float, process_noise: Floats) -> "KalmanFilters":
        """Return the filters `seconds` later. `process_noise` is q, [N x] D x D."""
        transition, noise = constant_velocity(seconds, process_noise)
        return KalmanFilters(
            self.means @ transition.T, transition @ self.covariances @ transition.T + noise
        )

    def update(self, values: Floats, noise: Floats) -> "KalmanFilters":
        """Return the filters after N x D measurements with N x D x D covariances."""
        size = values.shape[1]
        cross = self.covariances[:, :size]  # H P
        gains = np.linalg.solve(cross[:, :, :size] + noise, cross).swapaxes(1, 2)
        innovations = values - self.means[:, :size]
        covariances = self.covariances - gains @ cross
        return KalmanFilters(
            self.means + (gains @ innovations[..., None])[..., 0],
            (covariances + covariances.swapaxes(1, 2)) / 2,
        )


def constant_velocity(seconds: float, process_noise: Floats) -> tuple[Floats, Floats]:
    """Return F and Q, given q as [N x] D x D."""
    states = 2 * process_noise.shape[-1]
    blocks = np.array([[seconds**3 / 3, seconds**2 / 2], [seconds**2 / 2, seconds]])
    noise = np.einsum("ab,...ij->...aibj", blocks, process_noise)
    transition = np.eye(states) + seconds * np.eye(states, k=states // 2)
    return transition, noise.reshape(*process_noise.shape[:-2], states, states)
