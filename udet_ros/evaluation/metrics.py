"""Metrics of box covariances and of scores. A metric of no detections is NaN.

For an edge with the error e and the predicted deviation s, both in pixels:

    coverage at p   the share of edges with |e| / s <= Phi^-1((1 + p) / 2)
    NLL             the mean of (e^2 / s^2 + log(2 pi s^2)) / 2, in nats

For a box with the 4 errors e and the covariance S, and X and X' drawn from N(0, S):

    Mahalanobis     the mean of e^T S^-1 e, which is 4 if S is right
    energy score    the mean of E|X + e| - E|X - X'| / 2, in pixels
"""

import math

import numpy as np
from scipy.special import ndtri

from udet_ros.evaluation.matching import MatchedDetections
from udet_ros.structures.boxes import OUTWARD, areas, edge_scales
from udet_ros.structures.gaussians import deviations, squared_distances
from udet_ros.utils.arrays import Bools, Floats

PAPER_LOSS = 0.015
"""The share of true positives that the paper's cut on class variance loses."""
MIN_PROBABILITY = 0.3
"""Rejection is measured on detections whose raw class probability is at least this."""
MIN_RELIABILITY_SCORE = 0.1
"""Reliability is measured on detections that score at least this."""

_RELIABILITY_BINS = 10
_HELD_WITHIN_PX = 1
_ENERGY_DRAWS = 256
_ENERGY_BATCH = 512


def mean(values: Floats | Bools) -> float:
    """Return the mean, or NaN for no values."""
    return float(values.mean()) if values.size else math.nan


def coverage(errors: Floats, covariances: Floats, level: float = 0.9) -> float:
    """Return the share of N x 4 errors inside the central interval of this probability."""
    return mean(np.abs(errors) <= ndtri((1 + level) / 2) * deviations(covariances))


def mahalanobis(errors: Floats, covariances: Floats) -> float:
    """Return the mean squared Mahalanobis distance of N x 4 errors."""
    return mean(squared_distances(errors, covariances))


def nll(errors: Floats, covariances: Floats) -> float:
    """Return the negative log-likelihood of an edge under its own Gaussian."""
    variances = deviations(covariances) ** 2
    return mean((errors**2 / variances + np.log(2 * math.pi * variances)) / 2)


def energy_score(errors: Floats, covariances: Floats) -> float:
    """Return the energy score, from fixed antithetic draws. Lower is better."""
    half = np.random.default_rng(0).standard_normal((4, _ENERGY_DRAWS))
    draws, scores = np.hstack([half, -half]), np.empty(len(errors))
    for start in range(0, len(errors), _ENERGY_BATCH):
        rows = slice(start, start + _ENERGY_BATCH)
        samples = np.linalg.cholesky(covariances[rows]) @ draws
        to_label = np.linalg.norm(samples + errors[rows, :, None], axis=1)
        # X - X' has the distribution of sqrt(2) X.
        between = math.sqrt(2) * np.linalg.norm(samples, axis=1)
        scores[rows] = (to_label - between / 2).mean(axis=1)
    return mean(scores)


def size_only_covariances(true_positives: MatchedDetections) -> Floats:
    """Return the baseline's N x 4 x 4: each edge's deviation is a constant share of the box.

    The constants are fitted to these very detections, which favours the baseline.
    """
    extents = edge_scales(true_positives.boxes)
    shares = ((true_positives.errors / extents) ** 2).sum(axis=0) / max(len(extents), 1) + 1e-12
    covariances: Floats = np.eye(4) * (shares * extents**2)[:, None]
    return covariances


def nll_gain(true_positives: MatchedDetections) -> float:
    """Return by how many nats an edge the published variances beat the size-only baseline."""
    baseline = nll(true_positives.errors, size_only_covariances(true_positives))
    return baseline - nll(true_positives.errors, true_positives.covariances)


def box_metrics(true_positives: MatchedDetections) -> dict[str, float]:
    """Return every metric of box covariances, beside the size-only baseline's."""
    errors, covariances = true_positives.errors, true_positives.covariances
    baseline = size_only_covariances(true_positives)
    return {
        "count": len(errors),
        "coverage_90": coverage(errors, covariances),
        "mahalanobis": mahalanobis(errors, covariances),
        "nll": nll(errors, covariances),
        "size_only_nll": nll(errors, baseline),
        "energy": energy_score(errors, covariances),
        "size_only_energy": energy_score(errors, baseline),
    }


def outer_box_metrics(true_positives: MatchedDetections) -> dict[str, float]:
    """Return the share of outer boxes that hold their label, and the median ratio of areas."""
    boxes, outer = true_positives.boxes, true_positives.outer_boxes
    overhangs = OUTWARD * (boxes - true_positives.errors - outer)
    return {
        "count": len(boxes),
        "held": mean((overhangs <= _HELD_WITHIN_PX).all(axis=1)),
        "median_area": float(np.median(areas(outer) / areas(boxes))) if len(boxes) else math.nan,
    }


def probable(matched: MatchedDetections) -> MatchedDetections:
    """Return the detections on which rejection is measured."""
    return matched[matched.probabilities >= MIN_PROBABILITY]


def rejection_threshold(confidences: Floats, correct: Bools, loss: float = PAPER_LOSS) -> float:
    """Return the highest threshold below which lies at most the share `loss` of true positives."""
    true = np.sort(confidences[correct])
    return float(true[int(loss * len(true))]) if len(true) else math.nan


def rejection(confidences: Floats, correct: Bools, loss: float = PAPER_LOSS) -> float:
    """Return the share of false positives below the `rejection_threshold`."""
    if not correct.any():
        return math.nan
    return mean(confidences[~correct] < rejection_threshold(confidences, correct, loss))


def variance_cut_metrics(matched: MatchedDetections, max_variance: float) -> dict[str, float]:
    """Return a row of the paper's Tables I and II: detections before and after this cut."""
    true = matched.class_variances[matched.correct]
    false = matched.class_variances[~matched.correct]
    return {
        "false_before": len(false),
        "false_after": int((false <= max_variance).sum()),
        "true_before": len(true),
        "true_after": int((true <= max_variance).sum()),
        "false_mean_variance": mean(false),
        "true_mean_variance": mean(true),
    }


def reliability(scores: Floats, correct: Bools) -> Floats:
    """Return 10 x 2: for bins of equal count, the mean score and the share that is correct."""
    order = np.argsort(scores, kind="stable")
    bins = np.array_split(order[scores[order] >= MIN_RELIABILITY_SCORE], _RELIABILITY_BINS)
    return np.array([[mean(scores[rows]), mean(correct[rows])] for rows in bins])


def calibration_error(scores: Floats, correct: Bools) -> float:
    """Return the mean gap between score and accuracy over the bins of `reliability`."""
    claimed, achieved = reliability(scores, correct).T
    return mean(np.abs(claimed - achieved))
