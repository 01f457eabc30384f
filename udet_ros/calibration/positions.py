"""Fitting what turns boxes into positions: size priors, and corrections to the covariance."""

from collections.abc import Mapping, Sequence

import numpy as np

from udet_ros.calibration.fitting import weighted_quantile
from udet_ros.evaluation.positions import MatchedPositions
from udet_ros.structures.annotations import Annotations
from udet_ros.structures.calibration import RangeCalibration, SizePrior
from udet_ros.structures.gaussians import ELLIPSE_90, INTERVAL_90, deviations, squared_distances
from udet_ros.utils.arrays import Floats

_MIN_LABELS = 10
_MIN_POSITIONS = 50
_LEAST_SPREAD = 0.04
"""Of a side, as a share of it: a few labels of one object would otherwise claim none."""

_PUBLISHED_SIZES_M = {"bus": (2.94, 3.47, 10.5), "motorcycle": (0.77, 1.47, 2.11)}
"""Width, height and length: the anchor sizes for nuScenes in OpenPCDet's
`tools/cfgs/nuscenes_models/cbgs_second_multihead.yaml`."""
_STATED_SPREAD = 0.15
"""Assumed of a size that is only stated: the deviation of each side, as a share of it."""


def fit_size_priors(labels: Sequence[Annotations], classes: Sequence[str]) -> dict[str, SizePrior]:
    """Return the prior of each class that has enough labelled cuboids."""
    priors = {}
    for name in classes if labels else ():
        cuboids = np.concatenate(
            [part.cuboids[part.named([name]) & part.placed] for part in labels]
        )
        if len(cuboids) >= _MIN_LABELS:
            sides = cuboids[:, [1, 0, 2]].T
            priors[name] = _prior(name, sides.mean(axis=1), np.cov(sides), _LEAST_SPREAD)
    return priors


def stated_size_priors(
    classes: Sequence[str], sizes: Mapping[str, Sequence[float]] = _PUBLISHED_SIZES_M
) -> dict[str, SizePrior]:
    """Return priors for the classes whose width, height and length, in metres, are in `sizes`."""
    lowered = {name.lower(): sides for name, sides in sizes.items()}
    return {
        name: _prior(name, np.array(sides), np.zeros((3, 3)), _STATED_SPREAD)
        for name in classes
        if (sides := lowered.get(name.lower()))
    }


def fit_ranges(positions: MatchedPositions, weights: Floats) -> RangeCalibration | None:
    """Fit to N uncorrected positions, so that 90% ellipses hold 90%. None if they are too few.

    The scale is the median of true over estimated range. The deviations along and across the line
    of sight are each scaled to cover 90%, and then both together so that the ellipse does.
    """
    if len(positions.truths) < _MIN_POSITIONS:
        return None
    ranges = np.linalg.norm(positions.centres, axis=1)
    scale = weighted_quantile(np.linalg.norm(positions.truths, axis=1) / ranges, weights, 0.5)
    along = positions.centres / ranges[:, None]
    across = np.column_stack([along[:, 1], -along[:, 0]])
    axes = np.stack([along, across], axis=1)
    errors = np.einsum("nij,nj->ni", axes, positions.centres * scale - positions.truths)
    covariances = axes @ positions.covariances @ axes.swapaxes(1, 2)
    standard = np.abs(errors) / deviations(covariances)
    factors = np.array([weighted_quantile(axis, weights, 0.9) for axis in standard.T]) / INTERVAL_90
    distances = np.sqrt(squared_distances(errors / factors, covariances))
    factors *= weighted_quantile(distances, weights, 0.9) / ELLIPSE_90
    return RangeCalibration(scale=scale, along=float(factors[0]), across=float(factors[1]))


def _prior(name: str, mean: Floats, covariance: Floats, spread: float) -> SizePrior:
    """Make a prior whose every side also deviates independently by this share of its mean."""
    widened = covariance + np.diag((spread * mean) ** 2)
    fields = {"mean": mean.tolist(), "covariance": widened.tolist(), "of_sides": True}
    return SizePrior.checked(fields, name)
