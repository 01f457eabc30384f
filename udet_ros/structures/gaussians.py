"""Intervals and distances under N Gaussians of D dimensions."""

import math
from statistics import NormalDist

import numpy as np

from udet_ros.utils.arrays import Floats

INTERVAL_90 = NormalDist().inv_cdf(0.95)
"""Deviations to each side that hold 90% of a Gaussian."""
ELLIPSE_90 = math.sqrt(-2 * math.log(0.1))
"""The Mahalanobis radius that holds 90% of a Gaussian in a plane."""


def deviations(covariances: Floats) -> Floats:
    """Return the N x D standard deviations of N x D x D covariances."""
    return np.sqrt(covariances.diagonal(axis1=1, axis2=2))


def squared_distances(errors: Floats, covariances: Floats) -> Floats:
    """Return the N squared Mahalanobis distances of N x D errors."""
    return np.asarray(np.einsum("ni,nij,nj->n", errors, np.linalg.inv(covariances), errors))
