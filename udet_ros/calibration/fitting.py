"""What the fits share: a weight for each data set, folds by drive, and penalised regression."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from udet_ros.datasets.frames import LabelledFrame
from udet_ros.utils.arrays import Bools, Floats, Ints

type Loss = Callable[[Floats], tuple[Floats, Floats, Floats]]
"""From N predictions to their losses in nats, and the first and second derivatives."""

_FOLDS = 10
_COEFFICIENT_PRECISION = 5.0
"""Of the Gaussian prior on the coefficient of each standardised feature."""
_OFFSET_PRECISION = 1000.0
"""Of the prior on each offset. It is strong, since a drive shows a few objects many times."""


def sample_weights(frames: Sequence[LabelledFrame], frame_ids: Ints) -> Floats:
    """Return weights of mean 1 for N samples, given the index of each one's frame.

    A data set's samples together weigh in proportion to its `weight`, however many they are.
    """
    names, set_ids = np.unique([frame.dataset.name for frame in frames], return_inverse=True)
    counts = np.bincount(set_ids[frame_ids], minlength=len(names))
    weights = np.array([frame.dataset.weight for frame in frames], float)[frame_ids]
    weights /= counts[set_ids[frame_ids]]
    return weights * len(weights) / weights.sum() if len(weights) else weights


def weighted_quantile(values: Floats, weights: Floats, share: float) -> float:
    """Return the least value at or below which lies more than this share of the weight."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    return float(values[order[np.searchsorted(shares[:-1], share, side="right")]])


def drive_folds(drives: Sequence[str]) -> Ints:
    """Give each frame a cross-validation fold by its drive. A lone drive is cut into stretches."""
    folds = np.unique(drives, return_inverse=True)[1] % _FOLDS
    return folds if folds.any() else np.arange(len(drives)) * _FOLDS // len(drives)


class Grouping(NamedTuple):
    """Which of `groups` groups each of N samples is in. Each group has an offset."""

    ids: Ints
    groups: int


class LinearFit(NamedTuple):
    """prediction = intercept + features @ coefficients + the sample's offset in each grouping."""

    intercept: float
    coefficients: Floats
    offsets: Sequence[Floats]


def log_loss(truths: Bools) -> Loss:
    """Return the loss of logistic regression on N outcomes."""

    def loss(logits: Floats) -> tuple[Floats, Floats, Floats]:
        chances = expit(logits)
        return np.logaddexp(0, logits) - truths * logits, chances - truths, chances * (1 - chances)

    return loss


def regress(
    features: Floats,
    groupings: Sequence[Grouping],
    loss: Loss,
    weights: Floats,
    start: float = 0,
) -> LinearFit:
    """Minimise the weighted sum of a convex loss, plus Gaussian priors, by Newton's method.

    Args:
        features: N x F.
        groupings: Groups whose offsets are shrunk toward 0.
        loss: Of each sample.
        weights: N, with a mean of about 1.
        start: The first guess at every prediction.
    """
    centre, spread = features.mean(axis=0), features.std(axis=0) + 1e-3
    indicators = [np.eye(grouping.groups)[grouping.ids] for grouping in groupings]
    design = np.column_stack([np.ones(len(features)), (features - centre) / spread, *indicators])
    sizes = [1, features.shape[1], *(grouping.groups for grouping in groupings)]
    precisions = np.repeat(
        [0, _COEFFICIENT_PRECISION] + [_OFFSET_PRECISION] * len(groupings), sizes
    )

    def objective(values: Floats) -> tuple[float, Floats]:
        losses, slopes, _ = loss(design @ values)
        total = weights @ losses + precisions @ values**2 / 2
        return float(total), (weights * slopes) @ design + precisions * values

    def hessian(values: Floats) -> Floats:
        _, _, curvatures = loss(design @ values)
        return np.asarray((design.T * (weights * curvatures)) @ design + np.diag(precisions))

    first = np.zeros(design.shape[1])
    first[0] = start
    values = minimize(objective, first, jac=True, hess=hessian, method="trust-exact").x
    _, standardised, *offsets = np.split(values, np.cumsum(sizes)[:-1])
    coefficients = standardised / spread
    return LinearFit(float(values[0] - centre @ coefficients), coefficients, offsets)
