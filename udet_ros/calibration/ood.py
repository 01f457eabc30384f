"""Fitting the out-of-distribution check."""

from collections.abc import Sequence

import numpy as np

from udet_ros.calibration.fitting import drive_folds
from udet_ros.structures.calibration import FeatureStatistics
from udet_ros.utils.arrays import Floats

_SHRINKAGE = 0.1
"""Of the mean variance, added to each. Features that barely vary would otherwise dominate."""
_FAMILIAR_SHARE = 0.99
_MARGIN = 1.125
"""With this, 1 to 2% of the frames of KITTI drives outside the fit are degraded."""


def fit_familiarity(features: Floats, drives: Sequence[str]) -> FeatureStatistics:
    """Fit N x F features. The limit comes from drives left out in turn, as new drives will be."""
    folds = drive_folds(drives)
    distances = np.empty(len(features))
    for fold in np.unique(folds):
        held = folds == fold
        mean, whitening = _gaussian(features[~held])
        distances[held] = np.linalg.norm((features[held] - mean) @ whitening.T, axis=1)
    mean, whitening = _gaussian(features)
    limit = _MARGIN * np.quantile(distances, _FAMILIAR_SHARE)
    fields = {"mean": mean.tolist(), "whitening": whitening.round(5).tolist(), "limit": limit}
    return FeatureStatistics.checked(fields, "scene trust")


def _gaussian(features: Floats) -> tuple[Floats, Floats]:
    covariance = np.cov(features.T, bias=True)
    floor = _SHRINKAGE * covariance.diagonal().mean() + 1e-9
    return features.mean(axis=0), np.linalg.inv(
        np.linalg.cholesky(covariance + floor * np.eye(len(covariance)))
    )
