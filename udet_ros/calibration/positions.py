"""Fitting size priors and corrections to positions."""

from collections.abc import Sequence

import numpy as np

from udet_ros.evaluation.positions import Ranged
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.calibration import RangeCalibration, SizePrior
from udet_ros.structures.gaussians import ELLIPSE_90, INTERVAL_90, deviations, squared_distances

_MIN_LABELS = 10
_MIN_POSITIONS = 50
_LEAST_SPREAD = 0.04
"""Of an extent, as a share of it: a few labels of one object would otherwise claim none."""


def fit_size_priors(labels: Sequence[Annotations], classes: Sequence[str]) -> dict[str, SizePrior]:
    """Return the prior of each class that has enough labelled cuboids."""
    priors = {}
    for name in classes:
        cuboids = np.concatenate(
            [part.cuboids[part.named([name]) & part.placed] for part in labels]
        )
        if len(cuboids) >= _MIN_LABELS:
            height, width, length = cuboids[:, :3].T
            cos, sin = np.abs(np.cos(cuboids[:, 6])), np.abs(np.sin(cuboids[:, 6]))
            extents = np.array([length * cos + width * sin, height, length * sin + width * cos])
            mean = extents.mean(axis=1)
            covariance = np.cov(extents) + np.diag((_LEAST_SPREAD * mean) ** 2)
            fields = {"mean": mean.tolist(), "covariance": covariance.tolist()}
            priors[name] = SizePrior.checked(fields, name)
    return priors


def fit_ranges(ranged: Ranged) -> RangeCalibration | None:
    """Fit to positions found with no correction, so that 90% ellipses hold 90%. None if too few."""
    if len(ranged.truths) < _MIN_POSITIONS:
        return None
    ranges = np.linalg.norm(ranged.centres, axis=1)
    scale = np.median(np.linalg.norm(ranged.truths, axis=1) / ranges)
    along = ranged.centres / ranges[:, None]
    axes = np.stack([along, along[:, ::-1] * [1, -1]], axis=1)
    errors = np.einsum("nij,nj->ni", axes, ranged.centres * scale - ranged.truths)
    covariances = axes @ ranged.covariances @ axes.swapaxes(1, 2)
    factors = np.quantile(np.abs(errors) / deviations(covariances), 0.9, axis=0) / INTERVAL_90
    distances = squared_distances(errors / factors, covariances)
    factors *= np.sqrt(np.quantile(distances, 0.9)) / ELLIPSE_90
    return RangeCalibration(scale=float(scale), along=float(factors[0]), across=float(factors[1]))
