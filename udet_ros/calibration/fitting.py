"""Regression and cross-validation."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from udet_ros.utils.arrays import Floats, Ints

_WEIGHT_PENALTY = 5.0
"""A Gaussian prior on each standardised weight, as a precision."""
_OFFSET_PENALTY = 1000.0
"""The same on each offset. It is strong, because a drive shows the same few objects many times."""


class Fit(NamedTuple):
    """prediction = intercept + features @ weights + each grouping's offset."""

    intercept: float
    weights: Floats
    offsets: Sequence[Floats]
    predictions: Floats


def regress(
    features: Floats,
    groupings: Sequence[Ints],
    group_counts: Sequence[int],
    loss: Callable[[Floats], tuple[Floats, Floats]],
    start: float = 0,
) -> Fit:
    """Fit N x F features. `loss` gives each prediction's loss in nats, and its derivative."""
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    memberships = [np.eye(n)[groups] for groups, n in zip(groupings, group_counts, strict=True)]
    design = np.column_stack([np.ones(len(features)), (features - centre) / spread, *memberships])
    sizes = [1, features.shape[1], *group_counts]
    penalties = np.repeat([0, _WEIGHT_PENALTY, *[_OFFSET_PENALTY] * len(group_counts)], sizes)

    def objective(values: Floats) -> tuple[float, Floats]:
        losses, slopes = loss(design @ values)
        total = losses.sum() + penalties @ values**2 / 2
        return float(total / len(design)), (slopes @ design + penalties * values) / len(design)

    first = start * np.eye(design.shape[1])[0]
    values = minimize(objective, first, jac=True, method="L-BFGS-B", tol=1e-10).x
    (intercept,), weights, *offsets = np.split(values, np.cumsum(sizes)[:-1])
    weights = weights / spread
    return Fit(float(intercept - centre @ weights), weights, offsets, design @ values)


_FOLDS = 10


def drive_folds(drives: Sequence[str]) -> Ints:
    """Give each frame a fold by its drive. One recording alone is cut into stretches."""
    folds = np.unique(drives, return_inverse=True)[1] % _FOLDS
    return folds if folds.any() else np.arange(len(drives)) * _FOLDS // len(drives)
