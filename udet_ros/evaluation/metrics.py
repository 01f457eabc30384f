"""Metrics of box covariances and of scores."""

import math

import numpy as np
from scipy.special import ndtri

from udet_ros.evaluation.matching import Samples
from udet_ros.structures.boxes import edge_scales
from udet_ros.structures.gaussians import deviations, squared_distances
from udet_ros.utils.arrays import Bools, Floats

_ENERGY_DRAWS = 256


def mean(values: Floats) -> float:
    """Return the mean, or NaN for no values."""
    return float(values.mean()) if values.size else math.nan


def standard_errors(errors: Floats, covariances: Floats) -> Floats:
    """Return N x 4 errors in deviations of their own edge."""
    return errors / deviations(covariances)


def coverage(hits: Samples, level: float = 0.9) -> float:
    """Return the share of edges inside the central interval of this probability."""
    inside = np.abs(standard_errors(hits.errors, hits.covariances)) <= ndtri((1 + level) / 2)
    return mean(inside.astype(float))


def mahalanobis(hits: Samples) -> float:
    """Return the mean squared Mahalanobis distance of the four edges. A true Gaussian gives 4."""
    return mean(squared_distances(hits.errors, hits.covariances))


def nll(errors: Floats, covariances: Floats) -> float:
    """Return minus the log density of each edge's own Gaussian, in nats, for pixels."""
    log_variances = np.log(2 * math.pi * deviations(covariances) ** 2)
    return mean((standard_errors(errors, covariances) ** 2 + log_variances) / 2)


def energy_score(errors: Floats, covariances: Floats) -> float:
    """Return the energy score of the 4-D Gaussians, in pixels, from fixed draws. Less is better."""
    draws = np.random.default_rng(0).standard_normal((4, _ENERGY_DRAWS))
    spread = np.linalg.cholesky(covariances) @ np.hstack([draws, -draws])
    # Two draws differ as one draw times the root of 2 does.
    own = np.linalg.norm(spread, axis=1) / math.sqrt(2)
    return mean(np.linalg.norm(spread + errors[..., None], axis=1) - own)


def size_only(hits: Samples) -> Floats:
    """Return the baseline's covariances: a constant share of the box for each edge.

    The constants are fitted to these very detections, which favours the baseline.
    """
    extents = edge_scales(hits.boxes)
    shares = ((hits.errors / extents) ** 2).sum(axis=0) / max(len(hits), 1) + 1e-12
    covariances: Floats = np.eye(4) * (shares * extents**2)[:, None]
    return covariances


def nll_gain(hits: Samples) -> float:
    """Return how many nats an edge the published variances beat the size-only baseline by."""
    return nll(hits.errors, size_only(hits)) - nll(hits.errors, hits.covariances)


def box_figures(hits: Samples) -> dict[str, float]:
    """Return all of the above."""
    baseline = size_only(hits)
    return {
        "count": len(hits),
        "coverage_90": coverage(hits),
        "mahalanobis": mahalanobis(hits),
        "nll": nll(hits.errors, hits.covariances),
        "size_only_nll": nll(hits.errors, baseline),
        "energy": energy_score(hits.errors, hits.covariances),
        "size_only_energy": energy_score(hits.errors, baseline),
    }


PAPER_LOSS = 0.015
"""The share of true positives that the paper's cut-off loses."""
_MIN_PROBABILITY = 0.3
_MIN_RELIABILITY_SCORE = 0.1
_BINS = 10


def confident(samples: Samples) -> Samples:
    """Return the detections that figures about rejection take."""
    return samples[samples.probabilities >= _MIN_PROBABILITY]


def cut_losing(confidences: Floats, correct: Bools, loss: float) -> float:
    """Return the highest cut below which at most this share of true positives lies."""
    true = np.sort(confidences[correct])
    return float(true[int(loss * len(true))]) if len(true) else math.nan


def rejection(confidences: Floats, correct: Bools, loss: float = PAPER_LOSS) -> float:
    """Return the share of false positives that such a cut removes."""
    return mean((confidences[~correct] < cut_losing(confidences, correct, loss)).astype(float))


def reliability(samples: Samples) -> Floats:
    """Return, for ten bins of equal count, the mean score and the share that is right."""
    kept = samples[samples.scores >= _MIN_RELIABILITY_SCORE]
    bins = np.array_split(np.argsort(kept.scores, kind="stable"), _BINS)
    return np.array([[mean(kept.scores[at]), mean(kept.correct[at].astype(float))] for at in bins])


def calibration_error(samples: Samples) -> float:
    """Return the mean gap between those two."""
    return mean(np.abs(np.diff(reliability(samples))))


def paper_row(samples: Samples, cut: float) -> dict[str, float]:
    """Return a class's entries of the paper's Tables I and II, for a cut on class variance."""
    true, false = (
        samples.class_variances[samples.correct],
        samples.class_variances[~samples.correct],
    )
    return {
        "false_before": len(false),
        "false_after": int((false <= cut).sum()),
        "true_before": len(true),
        "true_after": int((true <= cut).sum()),
        "false_mean_variance": mean(false),
        "true_mean_variance": mean(true),
    }
