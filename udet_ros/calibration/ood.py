"""Fitting the out-of-distribution check: a Gaussian over the scene features of clean frames."""

from collections.abc import Sequence

import numpy as np

from udet_ros.calibration.fitting import drive_folds, weighted_quantile
from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.utils.arrays import Floats

_SHRINKAGE = 0.1
"""Of the mean variance, added to each. Features that barely vary would otherwise dominate."""
_IN_DISTRIBUTION_SHARE = 0.99
_MARGIN = 1.125
"""With this, 1 to 2% of the frames of KITTI drives outside the fit are degraded."""


def fit_feature_statistics(
    features: Floats, drives: Sequence[str], weights: Floats
) -> FeatureStatistics:
    """Fit the N x F features of N frames.

    The limit on the Mahalanobis distance is cross-validated by drive, since a new drive lies
    further from the mean than those in the fit do.
    """
    folds, distances = drive_folds(drives), np.empty(len(features))
    for fold in np.unique(folds):
        held_out = folds == fold
        mean, whitening = _gaussian(features[~held_out], weights[~held_out])
        distances[held_out] = np.linalg.norm((features[held_out] - mean) @ whitening.T, axis=1)
    mean, whitening = _gaussian(features, weights)
    limit = _MARGIN * weighted_quantile(distances, weights, _IN_DISTRIBUTION_SHARE)
    fields = {"mean": mean.tolist(), "whitening": whitening.round(5).tolist(), "limit": limit}
    return FeatureStatistics.checked(fields, "scene trust")


def _gaussian(features: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the mean, and the inverse of the Cholesky factor of the shrunken covariance."""
    covariance = np.cov(features.T, bias=True, aweights=weights)
    floor = _SHRINKAGE * covariance.diagonal().mean() + 1e-9
    factor = np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))
    return np.average(features, axis=0, weights=weights), np.linalg.inv(factor)
